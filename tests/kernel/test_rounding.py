"""Kernels whose components are small beside their values: nearly constant, or mostly negative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from kernel_reference import cloud, kernel_matrix, kernel_pca

EPS32 = np.finfo(np.float32).eps


def with_spectrum(values, n):
    """A centred matrix that has these eigenvalues, and otherwise 0."""
    vectors = np.random.default_rng(0).standard_normal((n, len(values)))
    vectors = np.linalg.qr(vectors - vectors.mean(axis=0))[0]
    matrix = (vectors * values) @ vectors.T
    return (matrix + matrix.T) / 2


def eigenvectors(model):
    return (model.coefficients.astype(float) * np.sqrt(model.eigenvalues.astype(float))[:, None]).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [30, 200])
def test_the_rounding_of_negative_eigenvalues_is_no_component(n, dtype):
    matrix = with_spectrum([-1, -0.5, -0.2], n).astype(dtype)
    with pytest.warns(anypca.AccuracyWarning, match="negative"):
        assert anypca.fit_kernel(matrix, 3, kernel="precomputed").rank == 0


@pytest.mark.parametrize("k", [4, None])
def test_positive_eigenvalues_beside_far_larger_negative_ones(k):
    model = anypca.fit_kernel(with_spectrum([2, 1, -1e4], 200), k, kernel="precomputed")
    assert model.rank == 2
    assert_allclose(model.eigenvalues[:2], [2, 1], rtol=2e-9)


def test_float32_values_that_cannot_resolve_the_positive_eigenvalues_are_reported():
    matrix = with_spectrum([2, 1, -1e5], 200).astype(np.float32)
    with pytest.warns(anypca.AccuracyWarning, match="negative"):
        anypca.fit_kernel(matrix, 2, kernel="precomputed")


@pytest.mark.filterwarnings("ignore::anypca.AccuracyWarning")  # which reckons with the worst case
def test_an_iteration_converges_on_a_nearly_saturated_sigmoid():
    x = np.random.default_rng(0).normal(0.5, 0.01, (200, 30)).astype(np.float32)
    model = anypca.fit_kernel(x, 5, kernel="sigmoid", gamma=1.4)
    assert_allclose(model.eigenvalues, kernel_pca(x, 5, kernel="sigmoid", gamma=1.4)[0], rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_saturated_sigmoid_is_reported(dtype):
    with pytest.warns(anypca.AccuracyWarning, match="vary so little"):
        anypca.fit_kernel((cloud(100) + 30).astype(dtype), 2, kernel="sigmoid", gamma=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("n", [10, 200])
def test_constant_rows_have_no_components_and_no_error(n, kernel, dtype):
    model = anypca.fit_kernel(np.full((n, 3), 1.7, dtype), 2, kernel=kernel)
    assert (model.rank, model.diagnostics.error_estimate) == (0, 0)


def test_a_negative_coef0_that_cancels_the_products():
    x = (cloud(200, 25) + 3000).astype(np.float32)
    model = anypca.fit_kernel(x, 2, kernel="poly", coef0=-1)
    values, _ = kernel_pca(x, 2, kernel="poly", gamma=model.kernel.gamma, coef0=-1)
    assert_allclose(model.eigenvalues, values, rtol=1e-4)


def test_working_precision_in_float32_holds_for_the_residual():
    angles = np.arange(56) * 2 * np.pi / 56
    x = (np.c_[np.cos(angles), np.sin(angles)] + 3).astype(np.float32)
    model = anypca.fit_kernel(x, 1, kernel="sigmoid", tol=0)
    centring = np.eye(56) - 1 / np.longdouble(56)
    matrix = centring @ kernel_matrix(x, x, "sigmoid", model.kernel.gamma) @ centring
    vector, value = eigenvectors(model), model.eigenvalues[0]
    assert np.linalg.norm(matrix @ vector - value * vector) <= 20 * EPS32 * value


@pytest.mark.parametrize(("n", "k"), [(100, None), (900, 8)], ids=["dense", "krylov"])
def test_the_smallest_eigenvectors_are_orthonormal(n, k):
    model = anypca.fit_kernel(cloud(n, 1), k, gamma=0.01, memory=n**2 * 6)
    vectors = eigenvectors(model.truncate(model.rank))
    assert model.diagnostics.solver == ("krylov" if k else "dense")
    assert_allclose(vectors.T @ vectors, np.eye(model.rank), rtol=0, atol=1e-12)


def test_the_scores_of_small_float32_components_are_uncorrelated():
    x = (cloud(600) * [1, 0.3, 0.02, 0.01]).astype(np.float32)
    model = anypca.fit_kernel(x, 4, kernel="poly", degree=1, coef0=0, memory=0)
    assert not model.widened
    assert_allclose(np.corrcoef(model.scores.T.astype(float)), np.eye(4), rtol=0, atol=2e-6)
