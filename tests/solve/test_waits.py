"""How often the Krylov solver makes the host wait for a card."""

import numpy as np
import pytest
import torch

import anypca
from contract import assert_contract
from stand_ins.card import Card


def rows(shape, decay):
    x = np.random.default_rng(0).standard_normal(shape) * np.arange(1.0, shape[1] + 1) ** -decay
    return torch.from_numpy(x + 1).float()


@pytest.mark.parametrize(
    ("shape", "k", "decay", "most"),
    [
        ((600, 500), 10, 0.5, 14),
        ((600, 500), 20, 0, 14),
        ((300, 1500), 10, 0.5, 13),
        ((400, 300), 10, 8, 14),
    ],
)
def test_a_whole_fit_waits_little(shape, k, decay, most):
    with Card() as card:
        x = rows(shape, decay).cuda()
        with card.trace() as trace:
            model = anypca.fit(x, k, solver="krylov")
        assert_contract(model, x)
    assert trace.waits <= most, trace.top("waits")
