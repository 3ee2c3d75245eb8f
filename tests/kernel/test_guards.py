"""Inputs that need the guards and fallbacks of kernel PCA. Each test fails without its guard."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca._linalg import HOST
from anypca.sklearn import KernelPCA
from kernel_reference import assert_columns_close, cloud, kernel_pca


def assert_scores_have_the_eigenvalues(model, x, tolerance):
    scores = model.transform(x).astype(float) / np.sqrt(model.eigenvalues)
    assert_allclose(scores.T @ scores, np.eye(model.n_components), atol=tolerance)


def test_far_clusters_in_float32():
    x = (cloud(600) + 100 * (np.arange(600) % 5 == 0)[:, None]).astype(np.float32)
    model = anypca.fit_kernel(x, 3, gamma=0.25)
    assert_allclose(model.eigenvalues, kernel_pca(x, 3, gamma=0.25)[0], rtol=1e-4)
    assert_scores_have_the_eigenvalues(model, x, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_new_rows_are_shifted_before_they_are_rounded(kernel):
    x, new = (cloud(600) + 1e5).astype(np.float32), cloud(20, seed=1) + 1e5
    _, scores = kernel_pca(x, 2, new, kernel=kernel, gamma=0.25)
    model = anypca.fit_kernel(x, 2, kernel=kernel, gamma=0.25)
    assert not model.widened
    assert_columns_close(model.transform(new), scores, 5e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_cosine_of_rows_whose_squares_leave_the_range(unit):
    values, _ = kernel_pca(cloud(40), 2, kernel="cosine")
    assert_allclose(anypca.fit_kernel(cloud(40) * unit, 2, kernel="cosine").eigenvalues, values)


def test_a_function_never_gets_no_rows():
    def linear(a, b):
        assert len(a)
        return a @ b.T

    x = cloud(40)
    _, scores = kernel_pca(x, 2, kernel="linear")
    assert_columns_close(anypca.fit_kernel(x, 2, kernel=linear).transform(x), scores, 1e-9)


def test_a_kernel_too_large_for_float32_whose_eigenvalues_are_not():
    x, kernel = cloud(600).astype(np.float32), {"kernel": "poly", "degree": 2, "coef0": 1e16}
    # All that varies is 2·coef0·γ·x·y.
    values = 2e16 * 1e10 * kernel_pca(x, 2, kernel="linear")[0]
    assert_allclose(anypca.fit_kernel(x, 2, gamma=1e10, **kernel).eigenvalues, values, rtol=1e-4)


def test_rounding_that_cannot_be_helped_is_no_fault_of_small_components():
    model = anypca.fit_kernel(cloud(80, 3) + 30, None, kernel="poly", degree=1)
    assert (model.rank, model.diagnostics.error_estimate <= 1) == (3, True)


def test_float32_is_widened_for_the_sake_of_small_components():
    x = (cloud(600) * [1, 1.4, 0.012, 0] + 8).astype(np.float32)
    values, _ = kernel_pca(x, 3, kernel="poly", degree=1, gamma=0.25)
    model = anypca.fit_kernel(x, 3, kernel="poly", degree=1, gamma=0.25)
    assert_allclose(model.eigenvalues, values, rtol=1e-4)


def test_even_the_smallest_scores_have_the_mean_zero():
    scores = anypca.fit_kernel(cloud(300, 2), None, gamma=0.25).scores
    assert_allclose(scores.mean(axis=0) / scores.std(axis=0), 0, atol=1e-12)


def test_the_rounding_of_a_half_precision_matrix_adds_no_components():
    x = cloud(60, 3)
    with pytest.warns(anypca.AccuracyWarning):
        model = anypca.fit_kernel((x @ x.T).astype(np.float16), None, kernel="precomputed")
    assert model.rank == 3


def test_stored_coefficients_do_not_pick_up_a_kernels_constant():
    x = (cloud(80, 3) + 1e4).astype(np.float32)
    model = anypca.fit_kernel(x, 2, kernel="poly", degree=1, gamma=0.25, landmarks=40)
    assert_scores_have_the_eigenvalues(model, x, 1e-5)


@pytest.mark.parametrize(("unit", "far"), [(1e-22, 0), (1, 1e4)], ids=["tiny", "far landmarks"])
def test_the_default_gamma_where_one_pass_in_float32_fails(unit, far):
    x = (cloud(60) * unit).astype(np.float32)
    model = anypca.fit_kernel(x, 1, kernel="laplacian", landmarks=x[:10] + far)
    assert_allclose(model.kernel.gamma, 1 / x.astype(float).std(axis=0).sum(), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_units_that_no_gamma_can_undo_are_refused(unit):
    with pytest.raises(ValueError, match="No gamma suits"):
        anypca.fit_kernel(cloud(40) * unit, 2)


def test_landmarks_that_are_nearly_dependent():
    x = cloud(600, 2) * 2
    model = anypca.fit_kernel(x, 3, gamma=0.25, landmarks=x[:100] / 10)
    assert_scores_have_the_eigenvalues(model, x, 1e-6)


def test_landmarks_give_no_component_that_float32_coefficients_would_spoil():
    x = cloud(300, 2).astype(np.float32)
    assert_scores_have_the_eigenvalues(
        anypca.fit_kernel(x, None, gamma=0.25, landmarks=40), x, 5e-3
    )


def test_the_rounding_of_a_function_spans_no_direction_among_landmarks():
    def rbf(a, b):
        return np.exp(-0.05 * ((a[:, None] - b) ** 2).sum(axis=2))

    x = cloud(300, 2).astype(np.float32)
    model = anypca.fit_kernel(x, 2, kernel=rbf, landmarks=40)
    assert_allclose(model.eigenvalues, kernel_pca(x, 2, gamma=0.05)[0], rtol=1e-3)


def test_landmarks_whose_kernel_values_have_no_squares_in_float32():
    x, kernel = (cloud(300, 3) * 1e10).astype(np.float32), {"kernel": "poly", "degree": 1}
    model = anypca.fit_kernel(x, 2, gamma=1, landmarks=4, **kernel)
    assert_allclose(model.eigenvalues, kernel_pca(x, 2, gamma=1, **kernel)[0], rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-13, 1e10])
@pytest.mark.parametrize("how", ["function", "landmarks", "precomputed"])
def test_a_users_kernel_whose_values_have_no_squares_in_float32(how, unit):
    x = (cloud(100, 3) * unit).astype(np.float32)
    if how == "precomputed":
        model = anypca.fit_kernel(x @ x.T, 2, kernel=how)
    else:
        model = anypca.fit_kernel(x, 2, kernel=np.inner, landmarks={"landmarks": 20}.get(how))
    assert_allclose(model.eigenvalues, kernel_pca(x, 2, kernel="linear")[0], rtol=1e-4)


def test_landmarks_that_lie_close_together_do_not_understate_the_total():
    x = cloud(300)
    model = anypca.fit_kernel(x, 4, kernel="poly", degree=1, gamma=1, landmarks=x[:10] / 10)
    assert_allclose(model.total_variance, x.var(axis=0, ddof=1).sum())


def test_a_large_component_of_rows_far_from_zero_is_kept():
    x = np.float32(2**24) + 2 * np.float32([[0], [0], [1], [1]])
    model = anypca.fit_kernel(x, 1, kernel="linear")
    assert_array_equal(abs(model.scores), 1)  # the mean lies between two floats
    assert_array_equal(model.transform(x), model.scores)


def test_the_inverse_stays_within_the_range_of_the_rows():
    x = cloud(100, 2)
    model = anypca.fit_kernel(x, 3)
    rows = model.inverse_transform(100 * model.scores)
    assert np.all((x.min(axis=0) <= rows) & (rows <= x.max(axis=0)))


def test_integers_that_are_too_long_for_a_float():
    steps = np.c_[np.arange(100), np.arange(100) ** 2 % 7]
    _, scores = kernel_pca(steps, 2, kernel="linear")
    model = anypca.fit_kernel(steps + 2**60, 2, kernel="linear")
    assert_columns_close(abs(model.transform(steps + 2**60)), abs(scores), 1e-9)
    with pytest.raises(ValueError, match="Subtract one row"):
        anypca.fit_kernel(steps + 2**60, 2)
    near, far = (anypca.fit_kernel(steps + start, 2).eigenvalues for start in (0, 2**50))
    assert_allclose(far, near)


WIDE = scipy.sparse.eye_array(3000, 200_000, format="csr")
TALL = np.broadcast_to(np.arange(20_000.0)[:, None], (20_000, 2))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: anypca.fit_kernel(WIDE, 2),
        lambda: anypca.fit_kernel(WIDE, 2, landmarks=1000),
        lambda: anypca.fit_kernel(WIDE, 2, landmarks=WIDE[:1000]),
        lambda: anypca.fit_kernel(WIDE, 2, fourier_features=10),
        lambda: anypca.fit_kernel(WIDE.T, 100, kernel="linear"),
        lambda: anypca.fit_kernel(TALL, 2, landmarks=5000),
        lambda: anypca.fit_kernel(TALL, 2, memory=2**40),
        lambda: KernelPCA(2, kernel=np.dot).fit(TALL),
    ],
)
def test_a_fit_that_has_no_room_is_refused(fit, monkeypatch):
    monkeypatch.setattr(type(HOST), "memory", lambda self: 2**28)
    with pytest.raises(ValueError, match=r"needs about .* only 256 MiB"):
        fit()


def test_the_inverse_is_not_traced_in_too_few_digits():
    import jax

    model = anypca.fit_kernel(jax.numpy.asarray(cloud(40), "float32"), 2)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        jax.jit(model.inverse_transform)(model.scores)
