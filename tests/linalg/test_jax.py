"""JAX's own arithmetic, which runs on its GPUs. It compiles each operation, so these are few."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from anypca._backend import library_of
from anypca._linalg import engine_for
from anypca._rows.opening import open_rows
from contract import assert_contract, with_spectrum

ROWS = (with_spectrum(400, 30, "harmonic") + 100).astype("float32")


@pytest.fixture
def on_device(monkeypatch):
    monkeypatch.setattr("anypca._linalg.jax.HOST_PLATFORMS", set())
    return jax.device_put


def test_small_fits_on_an_accelerator_compile_nothing_for_a_new_number_of_rows(
    on_device, monkeypatch, caplog
):
    monkeypatch.setattr("anypca._backend.jax.HOST_PLATFORMS", set())
    first, x, weights = map(on_device, (ROWS[:301], ROWS[:333], np.arange(333) % 3))
    anypca.fit(first, 3)
    with jax.log_compiles():
        model = anypca.fit(x, 3, weights=weights)
    assert not caplog.records
    assert_contract(model, x, weights=weights)
    assert model.components.device == x.device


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


def explicitly_sharded(x, axis):
    mesh = jax.make_mesh((2,), ("a",), axis_types=(AxisType.Explicit,), devices=jax.devices("cpu"))
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*[None] * axis, "a")))


@pytest.mark.parametrize(
    ("axis", "layout"),
    [(0, {"batch_dims": 1}), (2, {"batch_dims": 1}), (1, {"feature_axis": -1})],
    ids=["the batch", "the features", "the second axis of samples"],
)
def test_other_explicitly_sharded_axes(axis, layout):
    x = explicitly_sharded(rows := ROWS.reshape(2, 200, 30), axis)
    on_host = anypca.fit(rows, 3, **layout)
    model = on_host.to(x)
    errors = model.reconstruction_error(x)
    assert_allclose(errors, on_host.reconstruction_error(rows), rtol=1e-4)
    assert errors.sharding.shard_shape(errors.shape) == x.sharding.shard_shape(x.shape)[:2]
    edited = jax.jit(model.remove)(x)
    assert_allclose(edited, on_host.remove(rows), atol=1e-4)
    assert edited.sharding.is_equivalent_to(x.sharding, 3)


def test_imputing_explicitly_sharded_rows_under_jit():
    on_host, rows = anypca.fit(ROWS, 3), np.where(np.eye(4, 30), np.nan, ROWS[:4])
    x = explicitly_sharded(rows, 0)
    with jax.set_mesh(x.sharding.mesh):
        assert_allclose(jax.jit(on_host.to(x).impute)(x), on_host.impute(rows), rtol=1e-5)


def test_a_model_computes_on_its_explicit_mesh_after_the_fit():
    heads = ROWS.reshape(2, 200, 30)
    model = anypca.fit(heads, 3, batch_dims=1).to(explicitly_sharded(heads, 0))
    assert_contract(model[1], heads[1])


def test_panels_of_explicitly_sharded_features(monkeypatch):
    monkeypatch.setattr("anypca._linalg.jax._JaxEngine.block_size", 2**11)
    source = open_rows(explicitly_sharded(wide := ROWS.reshape(10, 1200), 1))
    with source.engine.working():
        moments = source.moments(source.dtype, cross=False, each_column=True)
    assert_allclose((moments.shift + moments.offset)[0], wide.mean(0, dtype=float), rtol=1e-6)


def test_statistics_of_explicitly_sharded_rows(monkeypatch):
    monkeypatch.setattr("anypca._linalg.jax._JaxEngine.block_size", 2 * ROWS.size)  # two strips
    x, on_host = explicitly_sharded(ROWS, 0), anypca.fit(ROWS, 3)
    correlations = stats.supplementary_variables(on_host.to(x), x, ROWS[:, 0])
    expected = np.corrcoef(ROWS[:, 0], on_host.transform(ROWS).T)[:1, 1:]
    assert_allclose(correlations, expected, atol=1e-5)
    monitor = stats.monitor(ROWS, 3, limits="theoretical")
    scores = monitor.to(x).score(x)
    assert_allclose(scores.spe, monitor.score(ROWS).spe, rtol=1e-4)


def test_plans_use_the_free_memory_of_the_device():
    library = library_of(jax.device_put(ROWS))
    library.device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 100, "bytes_in_use": 70})
    assert engine_for(library).memory() == 30
