"""What is peculiar to MLX: bfloat16, a GPU without float64, and transformations of functions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from contract import assert_contract, with_spectrum

mx = pytest.importorskip("mlx.core")

ROWS = (with_spectrum(3000, 800, "harmonic") + 1).astype("float32")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_narrow_floats_give_float32_arrays_of_mlx(dtype):
    x = mx.array(ROWS[:, :60]).astype(getattr(mx, dtype))
    stored = np.asarray(x.astype(mx.float32))
    for model in (anypca.fit(x, 3), anypca.Accumulator().update(x[:100]).update(x[100:]).fit(3)):
        assert_contract(model, stored)
        scores = pickle.loads(pickle.dumps(model)).transform(x)
        assert (type(scores), scores.dtype) == (mx.array, mx.float32)
        assert_allclose(scores, (stored - np.asarray(model.mean)) @ model.components.T, atol=1e-4)
        assert model.remove(x, [0]).dtype == x.dtype


def test_integers_give_float32_where_the_default_device_has_nothing_wider(monkeypatch):
    monkeypatch.setattr(mx, "default_device", lambda: mx.gpu)
    rows = np.round(10 * ROWS[:, :9]).astype("int32")
    model = anypca.fit(mx.array(rows), 3)
    assert model.components.dtype == mx.float32
    assert_contract(model, rows.astype("float32"))


@pytest.mark.parametrize("count", [10, len(ROWS)])
def test_a_model_works_under_grad_and_vmap(count):
    model, x = anypca.fit(mx.array(ROWS), 3), mx.array(ROWS[:count])
    gradient = mx.grad(lambda x: model.transform(x)[:, 0].sum())(x)
    assert_allclose(gradient, np.broadcast_to(model.components[0], x.shape), atol=1e-6)
    gradient = mx.grad(lambda x: model.reconstruction_error(x).sum())(x)
    assert_allclose(gradient, 2 * (x - model.project(x)), atol=1e-5)
    assert_array_equal(mx.vmap(model.transform)(x[None]).shape, (1, count, 3))
