"""JAX's own arithmetic, which runs on its GPUs. It compiles each operation, so these are few."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import anypca
from anypca._backend import library_of
from anypca._linalg import engine_for
from contract import assert_contract, with_spectrum

ROWS = (with_spectrum(400, 30, "harmonic") + 100).astype("float32")


@pytest.fixture
def on_device(monkeypatch):
    monkeypatch.setattr("anypca._linalg.jax.HOST_PLATFORMS", set())
    return jax.device_put


def test_a_fit_in_jax_itself(on_device):
    x = on_device(ROWS)
    model = anypca.fit(x, 3)
    assert_contract(model, ROWS)
    assert model.components.device == x.device


def test_variances_that_jax_would_read_as_zero_are_refused():
    with pytest.raises(ValueError, match="too small for float32"):
        anypca.fit(jax.device_put((ROWS - 100) * np.float32(3e-20)), 3)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_rows_sharded_over_two_devices(axis_type):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(axis_type,), devices=jax.devices("cpu"))
    x = jax.device_put(ROWS, NamedSharding(mesh, PartitionSpec("rows")))
    model, on_host = anypca.fit(x, 3), anypca.fit(ROWS, 3)
    assert_contract(model, ROWS)
    for placed in (model, on_host.to(x), on_host.to(jax.device_put(ROWS)).to(x)):
        scores = placed.transform(x)
        assert scores.sharding.is_equivalent_to(x.sharding, 2)
        assert_allclose(scores, on_host.transform(ROWS), atol=1e-4)


def test_plans_use_the_free_memory_of_the_device():
    library = library_of(jax.device_put(ROWS))
    library.device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 100, "bytes_in_use": 70})
    assert engine_for(library).memory() == 30
