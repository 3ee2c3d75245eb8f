"""Tall fits of JAX's arrays, with the CPU taken for a GPU where there is none."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import anypca
from contract import assert_contract, with_spectrum
from transforms import Transform, check, each_of, pairs

X = np.float32(with_spectrum(301, 12, "graded") + 1000)
jax_transforms = each_of("jax jit", "jax vmap", "jax scan")


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    for module in ("_backend", "_linalg"):
        monkeypatch.setattr(f"anypca.{module}.jax.HOST_PLATFORMS", set())
    monkeypatch.setattr("anypca._backend.jax.FLOAT64_ACCELERATORS", {jax.default_backend()})
    monkeypatch.setattr("anypca._backend.jax._FEW_VALUES", 1000)
    monkeypatch.setattr("anypca._pca.jax_moments._BLOCK_VALUES", 1000)


@jax_transforms
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_a_traced_fit_meets_the_contract(transform, options):
    check(transform(lambda x: pairs(anypca.fit(x, 9, **options)), X), X, **options)


@jax_transforms
@pytest.mark.parametrize("weights", [np.arange(301) % 3 > 0, np.float32(np.arange(301) % 4) / 3])
def test_rows_without_weight_may_hold_anything(transform, weights):
    x = np.where(weights[:, None] > 0, X, np.float32("nan"))
    answer = transform(lambda x, w: pairs(anypca.fit(x, 9, weights=w)), x, weights)
    check(answer, x, weights=weights)
    assert_contract(anypca.fit(jax.device_put(x), 9, weights=weights), x, weights=weights)


def test_fewer_rows_with_weight_than_components_give_null_ones():
    model = jax.jit(lambda x, w: anypca.fit(x, 3, weights=w))(X, np.arange(301) < 2)
    variance = np.var(np.float64(X[:2]), 0, ddof=1).sum()
    assert_allclose(model.explained_variance / variance, [1, 0, 0], atol=1e-6)


def test_the_rows_of_a_traced_fit_stay_on_the_gpu(monkeypatch):
    sent, callback = [], jax.pure_callback

    def counted(function, results, *arrays, **options):
        sent.extend(array.size * array.dtype.itemsize for array in jax.tree.leaves(arrays))
        return callback(function, results, *arrays, **options)

    monkeypatch.setattr(jax, "pure_callback", counted)
    jax.jit(lambda x: anypca.fit(x, 3).components)(X)
    assert 0 < sum(sent) < X.nbytes / 10


def test_a_new_number_of_rows_costs_one_compilation(caplog):
    first, x = map(jax.device_put, (X[:280], X))
    anypca.fit(first, 3)
    with jax.log_compiles():
        model = anypca.fit(x, 3)
    assert sum("Finished XLA compilation" in record.message for record in caplog.records) == 1
    assert_contract(model, X)
    assert model.components.device == x.device


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "uint8", "int32", "bool"])
@pytest.mark.parametrize("run", [lambda fit: fit, jax.jit], ids=["eager", "jit"])
def test_a_batch_with_a_constant_column_gives_the_hosts_model(dtype, run):
    rows = np.random.default_rng(0).binomial(5, np.linspace(0, 0.4, 6), (2, 150, 6))
    x = jax.numpy.asarray(rows + 3 * np.eye(1, 6), dtype)

    def fit(x):
        return anypca.fit(x, 4, batch_dims=1, standardize=True)

    found, expected = run(fit)(x), fit(np.asarray(x))
    assert found.components.dtype == np.float32
    for name in ("components", "explained_variance", "mean", "scale", "rank", "n_samples"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4)


def test_a_given_centre_and_scale_and_a_start():
    options = {"center": X[0], "standardize": np.arange(1.0, 13)}
    expected, x = anypca.fit(np.float64(X), 3, **options), jax.device_put(X)
    traced = jax.jit(lambda x: anypca.fit(x, 3, **options))(x)
    for found in (traced, anypca.fit(x, 3, start=traced, **options)):
        assert_allclose(found.explained_variance, expected.explained_variance, rtol=1e-5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_sharded_rows(axis_type):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(axis_type,), devices=jax.devices("cpu"))
    x = jax.device_put(X[:300], NamedSharding(mesh, PartitionSpec("rows")))
    with jax.set_mesh(mesh):
        check(jax.jit(lambda x: pairs(anypca.fit(x, 3)))(x), X[:300])


def test_gradients_are_the_hosts():
    def loss(x, weights):
        model = anypca.fit(x, 3, weights=weights, differentiable=True)
        return (model.transform(x)[:5] ** 3).sum()

    rng = np.random.default_rng(0)
    arrays = with_spectrum(301, 12, "harmonic"), rng.random(301)
    found = Transform("jax jit").gradients(loss, *map(np.float32, arrays))
    for ours, exact in zip(found, Transform("torch vmap").gradients(loss, *arrays), strict=True):
        assert_allclose(ours, exact, atol=1e-3 * np.abs(exact).max())


def test_a_bad_value_is_named_or_else_gives_nan():
    x = jax.device_put(X).at[7, 2].set(np.inf)
    assert np.isnan(jax.jit(lambda x: anypca.fit(x, 3).components)(x)).all()
    with pytest.raises(ValueError, match="row 7"):
        anypca.fit(x, 3)
