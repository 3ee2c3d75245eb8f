import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import anypca
from backends import to_numpy

X = np.c_[load_iris().data[::2] * [1, 1000, 0.001, 10] + [0, 0, 0, 100], np.full(75, 7.0)]
MEAN, SCALE = X.mean(0), np.r_[X[:, :4].std(0, ddof=1), 1]
Z, NEW = (X - MEAN) / SCALE, X[::5] * 1.01


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        *({"kernel": name} for name in ("rbf", "poly", "linear", "cosine")),
        {"kernel": lambda a, b: (1 + a @ b.T) ** 2},
        {"landmarks": 30},
        {"landmarks": X[::3]},
        {"fourier_features": 64},
    ],
)
def test_it_is_the_fit_of_z_scores(options, container):
    model = anypca.fit_kernel(container(X), 3, standardize=True, **options)
    if np.ndim(options.get("landmarks")):
        options = {"landmarks": Z[::3]}
    wanted = anypca.fit_kernel(Z, 3, **options)
    scores = wanted.transform((NEW - MEAN) / SCALE)
    assert_allclose(model.eigenvalues, wanted.eigenvalues, 1e-9)
    assert_allclose(model.transform(container(NEW)), scores, atol=1e-8)
    rows = (model.inverse_transform(scores) - MEAN) / SCALE
    assert_allclose(rows, wanted.inverse_transform(scores), atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_every_backend(lib, kernel):
    model = anypca.fit_kernel(lib(X), 2, kernel=kernel, standardize=True)
    wanted = anypca.fit_kernel(Z, 2, kernel=kernel).scores
    assert_allclose(to_numpy(model.transform(lib(X))), wanted, atol=lib.tolerance())


def test_wide_rows_are_read_by_column():
    x = np.random.default_rng(0).normal(5, 1, (20, 900)) * np.arange(1, 901)
    model = anypca.fit_kernel(x, 19, kernel="linear", standardize=True)
    z = (x - x.mean(0)) / x.std(0, ddof=1)
    assert_allclose(model.eigenvalues, np.linalg.svd(z, compute_uv=False)[:19] ** 2)


def test_the_scale_is_saved_and_kept(tmp_path):
    model = anypca.fit_kernel(X, 3, standardize=True)
    model.save(tmp_path / "model")
    loaded = anypca.load(tmp_path / "model").truncate(2)
    assert_allclose(loaded.transform(X), model.scores[:, :2], atol=1e-12)
    assert "standardised" in repr(loaded)


def test_refusals():
    with pytest.raises(ValueError, match="needs the rows"):
        anypca.fit_kernel(Z @ Z.T, 2, kernel="precomputed", standardize=True)
    with pytest.raises(ValueError, match="NaN at row 1"):
        anypca.fit_kernel([[0, 1], [np.nan, 2], [1, 1]], 1, standardize=True)
    with pytest.raises(TypeError, match="True or False"):
        anypca.fit_kernel(X, 2, standardize="false")
