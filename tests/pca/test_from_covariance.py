"""Matrices that errors in their entries have made indefinite."""

import numpy as np
import pandas as pd
import pytest
import scipy.spatial
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits

import anypca
from backends import to_numpy

CANCER = load_breast_cancer().data


def pairwise(rows, share):
    hidden = np.random.default_rng(0).random(rows.shape) < share
    return pd.DataFrame(rows).mask(hidden).cov().to_numpy()


MATRICES = {
    "six digits": np.corrcoef(CANCER[:20].T).round(6),
    "two digits": np.corrcoef(CANCER.T).round(2),
    "pairwise": pairwise(CANCER, 0.1),
    "pairwise with constants": pairwise(load_digits().data[:100], 0.2),
    "stored in half precision": np.cov(load_digits().data[:30].T).astype("float16").astype(float),
}


@pytest.mark.parametrize("case", MATRICES)
@pytest.mark.parametrize("standardize", [False, True])
def test_the_components_are_those_of_the_matrix(lib, case, standardize):
    matrix, tolerance = MATRICES[case], lib.tolerance()
    scale = np.where(standardize & (np.diag(matrix) > 0), np.diag(matrix) ** 0.5, 1)
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    assert values[0] < -1e-8 * values[-1]
    model = anypca.from_covariance(lib(matrix), standardize=standardize)
    variances = to_numpy(model.explained_variance)
    assert_allclose(variances, values[::-1].clip(0), atol=tolerance * values[-1])
    assert_allclose(abs(to_numpy(model.components)[0] @ vectors[:, -1]), 1, atol=tolerance)
    assert_allclose(to_numpy(model.scale), scale, rtol=tolerance)
    assert to_numpy(model.explained_variance_ratio).sum() < 1 + tolerance
    assert 0 < model.rank <= np.sum(values > -values[0])
    assert model.standardize == standardize
    assert not to_numpy(model.feature_variance)[np.diag(matrix) == 0].any()


def test_a_batch_of_which_one_is_indefinite():
    model = anypca.from_covariance(np.stack([np.corrcoef(CANCER.T), MATRICES["six digits"]]))
    assert model.rank.tolist() == [30, 19]


def test_products_in_bfloat16(torch_lib):
    x = torch_lib(np.random.default_rng(0).standard_normal((20, 64))).bfloat16()
    exact = np.linalg.svd(to_numpy(x.double()), compute_uv=False) ** 2
    for matrix in (x.T @ x, (x.T @ x).float()):
        model = anypca.from_covariance(matrix)
        assert_allclose(to_numpy(model.explained_variance)[:20], exact, rtol=0.01)
        assert model.rank == 20


def test_a_matrix_that_rounding_has_made_asymmetric():
    matrix = np.corrcoef(CANCER.T) + 1e-6 * np.triu(np.ones((30, 30)), 1)
    expected = anypca.fit(CANCER, 3, standardize=True).explained_variance
    assert_allclose(anypca.from_covariance(matrix, 3).explained_variance, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]],
        np.diag([100.0, -1]),
        scipy.spatial.distance.cdist(*[np.random.default_rng(0).random((90, 500))] * 2),
    ],
    ids=["contradiction", "negative variance", "distances"],
)
def test_what_is_plainly_no_covariance(matrix):
    with pytest.raises(ValueError, match="indefinite"):
        anypca.from_covariance(matrix)
