"""Mapping rows on a card, where the user has turned TF32 on."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anypca
from anypca.torch import PCAModule
from backends import to_numpy
from stand_ins.card import Card, tf32

ROWS = (np.random.default_rng(0).standard_normal((300, 32)) * np.linspace(3, 1, 32) + 3).astype(
    "f4"
)
MODEL = anypca.fit(ROWS, 4, whiten=True, standardize=True)
EXACT = MODEL.to(dtype=np.float64)
WRAPPERS = {
    "plain": lambda function, x: function,
    "vmap": lambda function, x: torch.vmap(function),
}
if hasattr(torch.jit, "trace"):  # which the newest torch has removed
    WRAPPERS["jit"] = lambda function, x: torch.jit.trace(lambda rows: function(rows), x)


@pytest.mark.parametrize(("lowered", "most_launches"), [(False, 4), (True, 14)])
def test_a_transform_never_waits(lowered, most_launches):
    with Card() as card, tf32(lowered):
        x = torch.from_numpy(ROWS).cuda()
        model = MODEL.to(x)
        layer = PCAModule.from_model(model).bfloat16()
        with card.trace() as transform:
            scores = model.transform(x)
        with card.trace() as others:
            model.inverse_transform(scores)
            model.reconstruction_error(x)
            half = layer(x.bfloat16())
        rounded = to_numpy(x.bfloat16()).astype(float)
        assert_allclose(to_numpy(half), EXACT.transform(rounded), rtol=2**-8, atol=1e-6)
    assert transform.launches <= most_launches
    assert transform.waits == others.waits == 0
    assert transform.operations["float64"] == others.operations["float64"] == 0


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_scores_and_gradients_keep_float32s_accuracy(wrap):
    slopes = np.random.default_rng(1).standard_normal((300, 4)).astype("f4")
    gradient = (slopes / EXACT.explained_variance**0.5) @ EXACT.components / EXACT.scale
    with Card(), tf32():
        x = torch.from_numpy(ROWS).cuda()
        model = MODEL.to(x)
        for function in (model.transform, PCAModule.from_model(model)):
            rows = x.clone().requires_grad_()
            scores = wrap(function, x)(rows)
            scores.backward(torch.from_numpy(slopes).cuda())
            assert_allclose(to_numpy(scores), EXACT.transform(ROWS), atol=3e-6)
            assert_allclose(to_numpy(rows.grad), gradient, atol=1e-6)


def test_gradients_through_a_fit_keep_float32s_accuracy():
    exact = torch.from_numpy(ROWS).double().requires_grad_()
    torch.linalg.eigvalsh(torch.cov(exact.T))[-1].backward()
    with Card() as card, tf32():
        x = torch.from_numpy(ROWS).cuda().requires_grad_()
        with card.trace() as trace:
            anypca.fit(x, 2, differentiable=True).explained_variance[0].backward()
        assert_allclose(to_numpy(x.grad), exact.grad, atol=1e-4 * float(exact.grad.max()))
    assert all(p.precision != "float64" for p in trace.products if p.largest_operand >= ROWS.size)
