"""A model as a normal distribution, and rows that the members of a batch share."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import covariance, datasets, decomposition

import anypca
from contract import to_numpy
from transforms import all_transforms

WINE = datasets.load_wine().data
DIGITS = datasets.load_digits().data  # three of its pixels are constant
IRIS = datasets.load_iris().data


def reference(x, k, eps=0.0, standardize=False):
    scale = x.std(axis=0, ddof=1) if standardize else np.ones(x.shape[1])
    values, vectors = np.linalg.eigh(np.cov((x / scale).T))
    if k < len(values):
        values[:-k] = values[:-k].mean()
    matrix = (vectors * (values + eps)) @ vectors.T * np.outer(scale, scale)
    normal = multivariate_normal(x.mean(axis=0), matrix)
    return 2 * (normal.logpdf(normal.mean) - normal.logpdf(x)), normal.logpdf(x)


@pytest.mark.parametrize(
    ("x", "k", "eps", "options"),
    [
        (WINE, 3, 0.0, {}),
        (WINE, 13, 0.0, {"standardize": True}),
        (WINE, 5, 0.1, {"standardize": True, "whiten": "zca"}),
        (DIGITS, 64, 0.01, {"whiten": True}),
    ],
)
def test_against_scipy(lib, x, k, eps, options):
    model = anypca.fit(lib(x), k, **options)
    expected = reference(x, k, eps, "standardize" in options)
    for method, values in zip((model.mahalanobis, model.log_likelihood), expected, strict=True):
        found = method(lib(x), eps)
        assert lib.owns(found)
        assert_allclose(to_numpy(found), values, rtol=lib.tolerance(1e-7))


def test_against_scikit_learn():
    expected = covariance.EmpiricalCovariance().fit(WINE).mahalanobis(WINE)
    assert_allclose(anypca.fit(WINE, correction=0).mahalanobis(WINE), expected)
    expected = decomposition.PCA(10).fit(DIGITS).score_samples(DIGITS)
    assert_allclose(anypca.fit(DIGITS, 10).log_likelihood(DIGITS), expected)


@pytest.mark.parametrize("unit", [1e-18, 1e17])
def test_distances_have_no_unit(unit):
    x = (IRIS * unit).astype(np.float32)
    model = anypca.fit(x, 2)
    far = model.mean + 1000 * (x - model.mean)
    assert_allclose(model.mahalanobis(far), 1e6 * reference(IRIS, 2)[0], rtol=2e-4)


@pytest.mark.parametrize("k", [61, 62, 64])
def test_a_singular_model_asks_for_eps(lib, k):
    model = anypca.fit(lib(DIGITS), k)
    for method in (model.mahalanobis, model.log_likelihood):
        with pytest.raises(ValueError, match="Pass an eps"):
            method(lib(DIGITS))
    with pytest.raises(ValueError, match="eps must be at least 0"):
        model.mahalanobis(lib(DIGITS), -1.0)


@pytest.mark.parametrize(("k", "eps"), [(2, 0.0), (4, 0.0), (5, 0.0), (5, 0.1)])
def test_a_feature_without_values_is_no_direction(k, eps):
    x = np.insert(IRIS, 1, np.nan, axis=1)
    found = anypca.fit(x, k, missing="drop").log_likelihood(x, eps)
    assert_allclose(found, reference(IRIS, k, eps)[1])


def test_wide_rows_need_no_square_matrix():
    x = np.random.default_rng(0).standard_normal((20, 200_000))
    assert np.isfinite(anypca.fit(x, 3).log_likelihood(x)).all()


@all_transforms
def test_under_transforms(transform):
    def score(x):
        model, singular = anypca.fit(x, 2), anypca.fit(x[:3], 3)
        return model.mahalanobis(x), model.log_likelihood(x, 0.5), singular.mahalanobis(x)

    distances, densities, undefined = transform(score, IRIS)
    assert_allclose(distances, reference(IRIS, 2)[0])
    assert_allclose(densities, reference(IRIS, 2, 0.5)[1])
    assert np.isnan(undefined).all()


@pytest.mark.parametrize("k", [2, 3])
def test_gradients_reach_rows_and_a_fit_with_tied_variances(k):
    torch = pytest.importorskip("torch")
    axes = np.diag([2.0, 2.0, 1.0])
    arrays = [torch.tensor(a, requires_grad=True) for a in (np.r_[axes, -axes], IRIS[:4, :3])]

    def score(x, new):
        return anypca.fit(x, k, differentiable=True).log_likelihood(new, 0.1)

    assert torch.autograd.gradcheck(score, arrays)


METHODS = "transform", "project", "remove", "impute", "reconstruction_error", "log_likelihood"


@pytest.mark.parametrize("copies", [1, 1500], ids=["at once", "in blocks"])
def test_members_share_rows(lib, copies):
    model, x = anypca.fit(lib(IRIS.reshape(3, 50, 4)), 2, batch_dims=1), np.tile(IRIS, (copies, 1))
    for name in [*METHODS[: 6 if copies == 1 else 1], "mahalanobis", "inverse_transform"]:
        rows = x[:, :2] if name == "inverse_transform" else x
        found = to_numpy(getattr(model, name)(lib(rows[None])))
        expected = to_numpy(getattr(model[2], name)(lib(rows[-150:])))
        assert found.shape[:2] == (3, len(x))
        assert_allclose(found[2, -150:], expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match=r"pass x\[None\]"):
        model.mahalanobis(lib(x))


def test_shared_rows_stay_lazy_on_dask():
    array = pytest.importorskip("dask.array")
    model = anypca.fit(IRIS.reshape(3, 50, 4), 2, batch_dims=1)
    found = model.mahalanobis(array.from_array(IRIS, 40)[None]).compute()
    assert_allclose(found[1, 50:100], reference(IRIS[50:100], 2)[0])


def test_shared_rows_are_not_repeated_whole():
    rng = np.random.default_rng(0)
    model = anypca.fit(rng.standard_normal((50, 20, 200)), 2, batch_dims=1)
    x = rng.standard_normal((1, 4000, 200))
    tracemalloc.start()
    model.mahalanobis(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * x.nbytes
