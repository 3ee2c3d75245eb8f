"""Fits under the compilers and transforms of torch and JAX."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from contract import assert_contract, svd_excess, with_spectrum
from transforms import all_transforms, check, each_of, main_transforms, pairs

RNG = np.random.default_rng(0)
X = np.float32(with_spectrum(60, 8, "harmonic") + 5)


@all_transforms
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(200, 30), (30, 200)])
def test_a_traced_fit_meets_the_contract(transform, dtype, shape):
    x = dtype(with_spectrum(*shape, "graded") + 100)
    check(transform(lambda x: pairs(anypca.fit(x, 20)), x), x)


@all_transforms
def test_svd_and_from_covariance(transform):
    def both(x):
        return *anypca.svd(x, 3), *pairs(anypca.from_covariance(x.mT @ x, 3))

    x = X - 5
    *factors, values, _ = transform(both, x)
    assert max(svd_excess(factors, x).values()) <= 1
    assert_allclose(values, np.linalg.svd(np.float64(x))[1][:3] ** 2, rtol=1e-5)


@main_transforms
@pytest.mark.parametrize("kind", ["mask", "counts", "relative"])
def test_weights(transform, kind):
    rng = np.random.default_rng(1)
    weights = {"mask": rng.random(60) < 0.7, "counts": np.float32(rng.integers(0, 4, 60))}
    weights = weights.get(kind, rng.random(60, np.float32))
    x = np.where(weights[:, None] > 0, X, np.float32("nan"))

    def fit(x, weights):
        model = anypca.fit(x, 3, weights=weights, standardize=True)
        return *pairs(model), model.n_samples

    *answer, count = transform(fit, x, weights)
    check(answer, x, weights=weights, standardize=True)
    w = np.float64(weights)
    assert_allclose(count, w.sum() ** 2 / (w @ w) if kind == "relative" else w.sum(), rtol=1e-6)


@main_transforms
@pytest.mark.parametrize("shape", [(10, 8), (10, 48)], ids=["tall", "wide"])
def test_fewer_rows_with_weight_than_components_give_null_ones(transform, shape):
    x, mask = X.flatten()[: 10 * shape[1]].reshape(shape), np.arange(10) < 2
    values, components = transform(lambda x, w: pairs(anypca.fit(x, 3, weights=w)), x, mask)
    assert_allclose(values, [np.var(x[:2], 0, ddof=1).sum(), 0, 0], atol=1e-5)
    assert_allclose(components @ components.T, np.eye(3), atol=1e-5)

    def loss(x):
        model = anypca.fit(x, 3, weights=[1, 1] + [0] * 8, differentiable=True)
        return model.explained_variance[0]

    gap = np.outer([1, -1] + [0] * 8, x[0] - x[1])
    assert_allclose(transform.gradients(loss, x)[0], gap, atol=1e-5)


def test_each_mapped_members_weights_keep_their_own_meaning():
    torch = pytest.importorskip("torch")
    weights = np.stack([np.full(60, 3.0), np.full(60, 0.5)])
    fit = torch.vmap(lambda w: pairs(anypca.fit(torch.tensor(X), 2, weights=w)))
    for *answer, w in zip(*fit(torch.tensor(weights)), weights, strict=True):
        check(answer, X, weights=w)


@main_transforms
@pytest.mark.parametrize("feature_axis", [1, (2, 3)])
def test_axes(transform, feature_axis):
    x = np.float32(RNG.standard_normal((2, 9, 3, 4)))
    options = {"feature_axis": feature_axis, "batch_dims": 1}
    (scores,) = transform(lambda x: (anypca.fit(x, 2, **options).transform(x),), x)
    assert_allclose(scores, anypca.fit(np.float64(x), 2, **options).transform(x), atol=1e-4)


@main_transforms
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision(transform, half):
    dtype = getattr(pytest.importorskip(transform.library.replace("jax", "jax.numpy")), half)
    x = np.round(X * 8)  # which both hold exactly

    def fit(x):
        return pairs(
            anypca.fit(x.to(dtype) if transform.library == "torch" else x.astype(dtype), 3)
        )

    check(transform(fit, x), x)


@pytest.mark.filterwarnings("ignore:There is a performance drop")  # of `impute`, under torch 2.9
@main_transforms
@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_the_models_methods(transform, whiten):
    if transform.name == "compile" and pytest.importorskip("torch").__version__ < "2.10":
        pytest.skip("this torch cannot compile impute")

    def methods(x):
        model = anypca.fit(x, 4, whiten=whiten, standardize=True)
        scores, fewer = model.transform(x), model.truncate(2)
        return (
            *(scores, model.inverse_transform(scores), model.reconstruction_error(x)),
            *(model.project(x, [0, 2]), model.remove(x), *model.affine(), fewer.transform(x)),
            *(model.singular_values, model.explained_variance_ratio, fewer.noise_variance),
            model.whitened(power=0.75, eps=0.1, zca=True).transform(x),
            *(model.align_to(fewer).components, model.impute(x)),
        )

    for found, expected in zip(transform(methods, X), methods(np.float64(X)), strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@all_transforms
@pytest.mark.parametrize("fault", [np.nan, np.inf, None])
def test_bad_data_give_nan_and_an_infinite_error(transform, fault):
    def fit(x):
        model = anypca.fit(x, 2, whiten=True)
        return model.diagnostics.error_estimate, model.transform(x), anypca.svd(x, 2).U

    x = X.copy()
    x[3, 4] = fault or 0
    excess, *results = transform(fit, x)
    assert excess == np.inf if fault else excess <= 1
    for result in results:
        assert np.isnan(result).all() if fault else np.isfinite(result).all()


def test_a_bad_member_spoils_no_other():
    torch = pytest.importorskip("torch")

    def loss(x):
        return anypca.fit(x, 2, differentiable=True).components[:, 0].square().sum()

    x = torch.tensor(np.stack([X, X * np.nan, X]))
    gradients, losses = torch.vmap(torch.func.grad_and_value(loss))(x)
    assert losses.isnan().tolist() == gradients.isnan().any((1, 2)).tolist() == [False, True, False]
    assert_allclose(gradients[2], torch.func.grad(loss)(x[0]), atol=1e-6)


@each_of("torch compile", "torch vmap", "torch export", "jax jit")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: anypca.fit(x, 0.9),
        lambda x: anypca.from_covariance(x.mT @ x, 0.9),
        lambda x: anypca.fit(x, 2, missing="drop"),
        lambda x: anypca.fit(x, weights=x[:, 0] > 5),
        lambda x: anypca.Accumulator().update(x),
        lambda x: anypca.fit_kernel(x, 2),
        lambda x: anypca.fit_ica(x, 2),
    ],
    ids=["share", "share of a matrix", "missing", "no count", "Accumulator", "kernel", "ICA"],
)
def test_what_cannot_be_traced_names_what_can(transform, call):
    with pytest.raises((TypeError, RuntimeError), match="with a whole number of components"):
        transform(call, X)


@main_transforms
def test_wrong_shapes_are_refused_while_tracing(transform):
    with pytest.raises((ValueError, RuntimeError), match="Ask for at most"):
        transform(lambda x: pairs(anypca.fit(x, 9)), X)


@main_transforms
@pytest.mark.parametrize("center", [X[0] > 5, X[0] * 1j], ids=["mask", "complex"])
def test_a_centre_that_an_eager_fit_refuses_is_not_cast(transform, center):
    with pytest.raises((TypeError, RuntimeError), match=r"center|real numbers"):
        transform(lambda x: pairs(anypca.fit(x, 2, center=center)), X)


def test_a_lack_of_memory_is_an_error_and_not_nan(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("anypca._linalg.numpy.host_memory", lambda: 0)
    with pytest.raises(ValueError, match="of memory"):
        torch.vmap(lambda x: anypca.fit(x, 900).components)(torch.ones(1, 1000, 1000))


def test_a_compiled_function_follows_its_arguments_and_returns_a_model():
    torch = pytest.importorskip("torch")
    fit = torch.compile(anypca.fit, fullgraph=True, backend="aot_eager")
    for n, k, correction in [(60, 2, 1.0), (50, 3, 0.0), (40, 4, 7.5), (30, 1, 2.5)]:
        model = fit(torch.tensor(X[:n]), k, correction=correction)
        assert_contract(model, X[:n], correction=correction)
        assert (model.n_components, model.n_samples) == (k, n)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_model_that_leaves_a_trace_is_an_ordinary_one(library, tmp_path):
    module, weights = pytest.importorskip(library), np.arange(60) % 3 > 0
    fit = partial(anypca.fit, n_components=8)
    if library == "torch":
        fit = module.compile(fit, fullgraph=True, backend="aot_eager")
        model = fit(module.tensor(X), weights=module.tensor(weights))
    else:
        model = module.jit(fit)(X, weights=weights)
    model.save(tmp_path / "model")
    expected = anypca.fit(X[weights])
    for found in (model, anypca.load(tmp_path / "model")):
        assert "40 samples" in repr(found)
        for statistic in (stats.eigenvalue_intervals, stats.t2_limit, stats.loadings):
            assert_allclose(statistic(found), statistic(expected), atol=1e-4)
        assert str(stats.summary(found.truncate(3))) == str(stats.summary(expected.truncate(3)))


def test_a_share_still_runs_with_a_graph_break():
    torch = pytest.importorskip("torch")
    fit = torch.compile(lambda x: anypca.fit(x + 0, 0.7).components * 1, backend="aot_eager")
    assert len(fit(torch.tensor(X))) == anypca.fit(X, 0.7).n_components


def test_a_model_is_the_carry_of_a_scan():
    jax = pytest.importorskip("jax")
    batches = jax.numpy.asarray(X.reshape(3, 20, 8))

    def step(model, x):
        return anypca.fit(x, 2), model.reconstruction_error(x)

    last, errors = jax.lax.scan(step, anypca.fit(batches[0], 2), batches)
    assert_contract(last, X[40:])
    assert_allclose(errors[2], anypca.fit(X[20:40], 2).reconstruction_error(X[40:]), rtol=1e-4)
    assert (last.n_samples, last.rank) == (20, 2)
