import json
import os
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import KernelPCA

import anypca
from backends import to_numpy
from kernel_reference import assert_columns_close, cloud, kernel_matrix, kernel_pca

KERNELS = ["rbf", "laplacian", "poly", "sigmoid", "linear", "cosine"]
REFERENCE = os.environ.get("ANYPCA_REFERENCE")


@cache
def expected(n, kernel):
    x, new = cloud(n).astype(np.float32), cloud(20, seed=1).astype(np.float32)
    return x, new, *kernel_pca(x, 3, np.vstack([new, x]), kernel=kernel, gamma=0.25)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_matches_the_textbook(lib, kernel, n, dtype):
    x, new, values, scores = expected(n, kernel)
    model = anypca.fit_kernel(lib(x, dtype), 3, kernel=kernel, gamma=0.25)
    result = model.transform(lib(new, dtype))
    double = dtype == np.float64 and lib.has_float64
    assert all(lib.owns(array) for array in (result, model.eigenvalues, model.scores))
    assert result.dtype == model.eigenvalues.dtype == lib(x, dtype).dtype
    assert_allclose(to_numpy(model.eigenvalues), values, rtol=2e-9 if double else 1e-4)
    assert_columns_close(result, scores[:20], 1e-5 if double else 2e-3)
    assert_columns_close(model.scores, scores[20:], 1e-5 if double else 2e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_stored_scores_are_those_of_transform(kernel):
    x = cloud(600)
    model = anypca.fit_kernel(x, 3, kernel=kernel)
    assert_columns_close(model.scores, model.transform(x), 1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "cosine"])
def test_shares_are_of_the_variance_in_feature_space(kernel):
    x = cloud(40)
    model = anypca.fit_kernel(x, None, kernel=kernel, gamma=0.5)
    matrix = kernel_matrix(x, x, kernel, 0.5).astype(float)
    assert_allclose(model.total_variance, (np.trace(matrix) - matrix.sum() / 40) / 39)
    assert_allclose(model.explained_variance, model.scores.var(axis=0, ddof=1), rtol=1e-6)
    assert_allclose(model.explained_variance_ratio.sum(), 1)


@pytest.mark.skipif(not REFERENCE, reason="ANYPCA_REFERENCE does not name the outside data")
def test_iris_matches_kernlab(lib):
    x = np.loadtxt(Path(REFERENCE, "data/iris.csv"), delimiter=",", skiprows=1, usecols=range(4))
    for case in json.loads(Path(REFERENCE, "expected/iris.json").read_text())["kpca_rbf"]:
        model = anypca.fit_kernel(lib(x), 5, gamma=case["sigma"])
        assert_allclose(to_numpy(model.eigenvalues) / 150, case["eigenvalues"], lib.tolerance())
        scores = np.array(case["rotated"]) / 150**0.5
        assert_columns_close(model.transform(lib(x)), scores, lib.tolerance(1e-5, 2e-3))


@pytest.mark.parametrize("n", [40, 600])
def test_precomputed_kernel(lib, n):
    x, new, values, scores = expected(n, "rbf")
    among, across = (lib(kernel_matrix(a, x, gamma=0.25), float) for a in (x, new))
    model = anypca.fit_kernel(among, 3, kernel="precomputed")
    assert_allclose(to_numpy(model.eigenvalues), values, rtol=lib.tolerance(2e-9, 1e-4))
    assert_columns_close(model.transform(across), scores[:20], lib.tolerance(1e-5, 2e-3))


@pytest.mark.parametrize("n", [40, 600])
def test_a_function_sees_arrays_of_the_users_library(lib, n):
    def cubic(a, b):
        assert lib.owns(a)
        assert lib.owns(b)
        return (0.25 * (a @ b.T) + 1) ** 3

    x, new, values, scores = expected(n, "poly")
    model = anypca.fit_kernel(lib(x), 3, kernel=cubic)
    assert_allclose(to_numpy(model.eigenvalues), values, rtol=1e-4)
    assert_columns_close(model.transform(lib(new)), scores[:20], 2e-3)


@pytest.mark.parametrize("memory", [0, 2e6])
def test_recomputing_gives_the_answer_of_storing(memory):
    x = cloud(1100).astype(np.float32)
    stored, recomputed = anypca.fit_kernel(x, 3), anypca.fit_kernel(x, 3, memory=memory)
    assert "100%" in stored.diagnostics.reason
    assert "100%" not in recomputed.diagnostics.reason
    assert_columns_close(recomputed.scores, stored.scores, 1e-5)


def test_recomputing_never_holds_the_matrix():
    x = cloud(4000).astype(np.float32)
    tracemalloc.start()
    anypca.fit_kernel(x, 2, memory=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2 * 4 / 4


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("k", [None, 10])
def test_rounding_adds_no_components(lib, kernel, k):
    if kernel == "poly" and lib.name == "strict-no_float64":
        pytest.skip("needs float64 arithmetic")
    x = lib(cloud(60, 3) + 100, np.float32)
    model = anypca.fit_kernel(x, k, kernel=kernel, degree=1)
    assert (model.rank, model.n_components) == (3, k or 3)
    assert not to_numpy(model.eigenvalues)[3:].any()
    assert not to_numpy(model.transform(x))[:, 3:].any()


def test_a_linear_kernel_keeps_the_small_components_of_uneven_columns(lib):
    x = load_wine().data.astype(np.float32)
    values = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False) ** 2
    model = anypca.fit_kernel(lib(x), None, kernel="linear")
    assert_allclose(to_numpy(model.eigenvalues), values, rtol=lib.tolerance(1e-4, 1e-2))


@pytest.mark.parametrize(("kernel", "ranks"), [("linear", [3]), ("cosine", [2, 3])])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_rounding_of_rows_far_from_zero_adds_no_components(kernel, ranks, dtype):
    """Scaled to length 1, these rows lie on a patch of a sphere that is too flat for float32."""
    x = ((cloud(60, 3) + 1000) @ cloud(3, 10, seed=1)).astype(dtype)
    assert anypca.fit_kernel(x, None, kernel=kernel).rank in ranks


def test_a_float32_matrix_far_from_zero_gets_its_rank_and_a_warning(lib):
    x = (cloud(60, 3) + 100).astype(np.float32)
    with pytest.warns(anypca.AccuracyWarning, match="compute the kernel in float64"):
        model = anypca.fit_kernel(lib(x @ x.T), None, kernel="precomputed")
    assert model.rank == 3


def test_an_indefinite_kernel_gives_its_positive_eigenvalues(lib):
    x, kernel = cloud(25, 3) * 2, {"kernel": "sigmoid", "gamma": 1.0}
    values, _ = kernel_pca(x, 5, **kernel)
    model = anypca.fit_kernel(lib(x), 5, **kernel)
    assert_allclose(to_numpy(model.eigenvalues), values, rtol=lib.tolerance())
    everything = anypca.fit_kernel(lib(x), 25, **kernel)
    assert 5 <= everything.rank < 20
    assert np.isfinite(to_numpy(everything.transform(lib(x)))).all()


HARD = {
    "large mean": (lambda x: x + 1e4, {"gamma": 0.25}),
    "tiny gamma": (lambda x: x, {"gamma": 1e-9}),
    "small gamma": (lambda x: x, {"gamma": 2e-3}),
    "tiny gamma, laplacian": (lambda x: x, {"kernel": "laplacian", "gamma": 1e-9}),
    "far clusters": (lambda x: x + 100 * (np.arange(600) % 5 == 0)[:, None], {"gamma": 0.25}),
    "remote clusters": (lambda x: x + 1e6 * (np.arange(600) % 5 == 0)[:, None], {"gamma": 0.25}),
    "poly, large mean": (lambda x: x + 300, {"kernel": "poly", "gamma": 0.25}),
    "sigmoid, nearly flat": (lambda x: x, {"kernel": "sigmoid", "gamma": 1e-5}),
    "cosine, large mean": (lambda x: x + 1e3, {"kernel": "cosine"}),
    "linear, large mean": (lambda x: x + 1e4, {"kernel": "linear"}),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", HARD)
def test_kernels_that_cancel(case, dtype):
    change, kernel = HARD[case]
    x = change(cloud(600)).astype(dtype)
    values, scores = kernel_pca(x, 3, **kernel)
    model = anypca.fit_kernel(x, 3, **kernel)
    assert_allclose(model.eigenvalues, values, rtol=1e-4 if dtype == np.float32 else 2e-9)
    assert_columns_close(model.transform(x), scores, 2e-3 if dtype == np.float32 else 1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid", "cosine"])
def test_the_default_gamma_follows_the_units(kernel, unit):
    x = cloud(40).astype(np.float32)
    plain, scaled = (anypca.fit_kernel(rows, 3, kernel=kernel) for rows in (x, x * unit))
    assert_columns_close(scaled.transform(x * unit), plain.scores, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid"])
def test_the_default_gamma_of_standardised_columns(kernel):
    x = load_iris().data
    model = anypca.fit_kernel((x - x.mean(axis=0)) / x.std(axis=0), 2, kernel=kernel)
    assert model.kernel.gamma == pytest.approx(1 / 4)


def test_rows_far_apart_have_a_flat_spectrum():
    x = np.arange(600.0)[:, None] * 50
    assert_allclose(anypca.fit_kernel(x, 12, gamma=1).eigenvalues, 1)


def test_repeated_eigenvalues_of_a_circle():
    angles = np.arange(600) * 2 * np.pi / 600
    x = np.c_[np.cos(angles), np.sin(angles)]
    waves = np.fft.rfft(kernel_matrix(x[:1], x, gamma=2)[0].astype(float)).real  # it is circulant
    assert_allclose(anypca.fit_kernel(x, 6, gamma=2).eigenvalues, np.repeat(waves[1:4], 2))


@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", "cosine"])
def test_equal_rows_have_no_components(kernel, n):
    x = np.full((n, 4), 0.1)
    model = anypca.fit_kernel(x, 2, kernel=kernel)
    assert model.rank == 0
    assert_array_equal(model.transform(cloud(5)), 0)
    assert_allclose(model.inverse_transform(np.zeros(2)), 0.1)


def test_a_saturated_kernel_has_no_components_and_warns():
    with pytest.warns(anypca.AccuracyWarning, match="vary so little"):
        model = anypca.fit_kernel(cloud(40) + 100, 2, kernel="sigmoid", gamma=1)
    assert model.rank == 0


def test_few_distinct_rows_bound_the_rank():
    x = np.tile(cloud(4), (150, 1)).astype(np.float32)
    assert anypca.fit_kernel(x, 8).rank == 3


def test_the_same_call_gives_the_same_bits():
    x = cloud(1100).astype(np.float32)
    assert_array_equal(anypca.fit_kernel(x, 3).scores, anypca.fit_kernel(x, 3).scores)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_repeated_eigenvalues_of_a_grid(k):
    x = np.indices((7, 7, 7)).reshape(3, -1).T / 3
    assert_allclose(anypca.fit_kernel(x, k, gamma=1).eigenvalues, kernel_pca(x, k, gamma=1)[0])


def test_many_columns_share_a_small_exponent_and_still_need_no_float64():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((300, 784)) / np.arange(1, 785) ** 0.5).astype(np.float32)
    theirs = KernelPCA(5, kernel="rbf", eigen_solver="dense")
    scores, values = theirs.fit_transform(x.astype(float)), theirs.eigenvalues_
    model = anypca.fit_kernel(x, 5, gamma=1 / 784)
    assert not model.widened
    assert_allclose(model.eigenvalues, values, rtol=1e-5)
    assert_columns_close(model.scores, scores, 2e-3)
