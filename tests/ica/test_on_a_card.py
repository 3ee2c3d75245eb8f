"""What ICA asks of a card, counted on the stand-in."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anypca
from backends import to_numpy
from stand_ins.card import Card, tf32

RNG = np.random.default_rng(0)
MIXTURE = np.c_[RNG.laplace(size=(3000, 2)), RNG.uniform(size=(3000, 2))] @ RNG.random((4, 4))


@pytest.mark.parametrize(("algorithm", "most_waits"), [("parallel", 15), ("deflation", 14)])
def test_waits_and_accuracy_under_tf32(algorithm, most_waits):
    x = MIXTURE.astype("float32")
    expected = anypca.fit_ica(x.astype(float), algorithm=algorithm)
    with Card("RTX 4090") as card, tf32():
        on_card = torch.from_numpy(x).cuda()
        with card.trace() as trace:
            model = anypca.fit_ica(on_card, algorithm=algorithm)
            sources = model.transform(on_card)
        assert_allclose(to_numpy(sources), expected.transform(x), atol=1e-4)
    assert trace.waits <= most_waits
    assert max(p.largest_operand for p in trace.products if p.precision == "float64") < len(x)


def test_taking_steps_ahead_does_not_change_the_path():
    noise = np.random.default_rng(0).standard_normal((300, 5))  # whose steps go back and forth
    expected = anypca.fit_ica(noise, algorithm="deflation")
    with Card():
        model = anypca.fit_ica(torch.from_numpy(noise).cuda(), algorithm="deflation")
        assert_allclose(to_numpy(model.unmixing), expected.unmixing, atol=1e-9)
    assert model.n_iter == expected.n_iter
