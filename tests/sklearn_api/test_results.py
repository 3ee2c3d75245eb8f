"""Values, above all where scikit-learn's are wrong."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import sklearn.decomposition
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import anypca.stats
from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA, TruncatedSVD
from backends import to_numpy
from contract import assert_contract, with_spectrum
from kernel_reference import assert_columns_close, cloud, kernel_matrix, kernel_pca

X = load_iris().data


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack", "randomized"])
@pytest.mark.parametrize("kind", ["harmonic", "steep", "graded"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_solver_meets_the_contract(solver, kind, dtype):
    x = (with_spectrum(600, 120, kind) + 100).astype(dtype)
    assert_contract(PCA(20, svd_solver=solver).fit(x).model_, x)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [0, 2, 4])
def test_the_likelihood_is_that_of_probabilistic_pca(lib, k, whiten):
    values, vectors = np.linalg.eigh(np.cov(X.T))
    values[: 4 - k] = values[: 4 - k].sum() / max(4 - k, 1)
    covariance, tolerance = vectors * values @ vectors.T, lib.tolerance(single=1e-3)
    pca = PCA(k, whiten=whiten).fit(lib(X))
    expected = scipy.stats.multivariate_normal(X.mean(axis=0), covariance).logpdf(X)
    assert_allclose(to_numpy(pca.score_samples(lib(X))), expected, atol=tolerance)
    assert pca.score(lib(X)) == pytest.approx(expected.mean(), abs=tolerance)
    assert_allclose(to_numpy(pca.get_covariance()), covariance, atol=tolerance)
    assert_allclose(to_numpy(pca.get_precision()) @ covariance, np.eye(4), atol=tolerance)


def test_the_model_of_wide_data_has_their_total_variance():
    x = np.random.default_rng(0).standard_normal((10, 40))
    assert_allclose(np.trace(PCA(3).fit(x).get_covariance()), x.var(axis=0, ddof=1).sum())


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_minkas_rule_survives_ties_and_tiny_units(lib, unit):
    half = np.diag([6.0, 3, 1, 1, 1]) * unit
    assert PCA("mle").fit(lib(np.vstack([half, -half]))).n_components_ == 2


def test_weights_repeat_rows(lib):
    counts = np.arange(150) % 4
    weighted = PCA(2, whiten=True).fit_transform(lib(X), sample_weight=lib(counts))
    repeated = PCA(2, whiten=True).fit(X.repeat(counts, axis=0))
    assert_allclose(to_numpy(weighted), repeated.transform(X), atol=lib.tolerance())


@pytest.mark.parametrize("total", [1e-9, 1, 1.01, 2, 1e9])
def test_the_scale_of_relative_weights_changes_nothing(total):
    weights = np.random.default_rng(0).uniform(size=150)
    pca = PCA().fit(X, sample_weight=weights / weights.sum() * total)
    assert_allclose(
        pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    )
    assert pca.n_samples_ == pytest.approx(weights.sum() ** 2 / np.sum(weights**2))


def test_null_components_do_not_depend_on_how_rows_are_repeated(lib):
    rng, tolerance = np.random.default_rng(0), lib.tolerance()
    x, counts = rng.normal(size=(8, 20)), np.arange(8) % 4
    weighted = PCA().fit(lib(x), sample_weight=counts)
    repeated = PCA().fit(rng.permutation(x.repeat(counts, axis=0)))
    components = to_numpy(weighted.components_)
    assert_allclose(components @ components.T, np.eye(12), atol=tolerance)
    assert_allclose(to_numpy(weighted.transform(lib(x))), repeated.transform(x), atol=tolerance)


def test_null_components_of_batches_do_not_depend_on_the_order_of_the_rows():
    x = np.random.default_rng(0).normal(size=(6, 20))
    forwards, backwards = (IncrementalPCA().partial_fit(rows) for rows in (x, x[::-1]))
    assert_allclose(forwards.components_, backwards.components_, atol=1e-10)


def test_large_counts_do_not_fill_the_memory_with_null_components():
    x = np.random.default_rng(0).normal(size=(30, 40_000))
    assert PCA().fit(x, sample_weight=1000).n_components_ == 30


def test_a_share_that_is_just_reached_is_that_of_fit():
    rows = np.sqrt(np.diag([5.0, 3, 1.5, 0.5]))
    x = np.vstack([rows, -rows])
    counts = PCA(0.8).fit(x).n_components_, anypca.fit(x, 0.8).n_components
    assert (*counts, anypca.stats.share_rule(anypca.fit(x), 0.8)) == (2, 2, 2)


def test_assigned_attributes_take_effect():
    pca = PCA(2).fit(X)
    pca.components_, pca.mean_ = -pca.components_, np.zeros(4)
    assert_allclose(pca.transform(X), X @ pca.components_.T)


def test_variances_that_are_changed_in_place_change_the_whitening():
    pca = PCA(2, whiten=True).fit(X)
    pca.explained_variance_ += 0.5
    expected = (X - pca.mean_) @ pca.components_.T / np.sqrt(pca.explained_variance_)
    assert_allclose(pca.transform(X), expected)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("whiten", [False, True])
def test_saved_arrays_can_take_the_place_of_a_fit(kind, whiten):
    fitted, pca = kind(2, whiten=whiten).fit(X), kind(whiten=whiten)
    for name in ["components_", "mean_"] + ["explained_variance_"] * whiten:
        setattr(pca, name, getattr(fitted, name))
    scores = fitted.transform(X)
    assert_allclose(pca.transform(X), scores)
    assert_allclose(pca.inverse_transform(scores), fitted.inverse_transform(scores))


def test_minkas_rule_finds_no_structure_in_survey_weights():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(200, 20)), rng.uniform(500, 1500, 200)
    assert PCA("mle").fit(x, sample_weight=weights).n_components_ == 1
    scores = PCA("mle").fit_transform(x, sample_weight=weights.round(), weight_kind="relative")
    assert scores.shape == (200, 1)


def test_one_weight_serves_all_rows():
    assert PCA(2).fit(X, sample_weight=3).n_samples_ == 450


def test_the_model_leads_to_statistics():
    pca = PCA(2).fit(X)
    expected = np.corrcoef(X.T, pca.transform(X).T)[:4, 4:]
    assert_allclose(np.asarray(anypca.stats.loadings(pca.model_)), expected)
    with pytest.raises(TypeError, match="its model_"):
        anypca.stats.loadings(pca)


@pytest.mark.parametrize("d", [5, 60, 400])
def test_batches_of_any_size_give_the_fit_of_all_rows(lib, d):
    x = to_numpy(lib(with_spectrum(344, d, "harmonic") + 1e3))
    pca, seen = IncrementalPCA(2), 0
    for size in (2, 1, 21, 320):
        pca.partial_fit(lib(x[seen : seen + size]))
        seen += size
        assert pca.n_samples_seen_ == seen
        assert_allclose(to_numpy(pca.var_), x[:seen].var(axis=0, dtype=float), rtol=1e-3)
    assert_contract(pca.model_, x)


def test_batches_may_follow_a_fit_a_pickle_or_a_bad_batch():
    pca = pickle.loads(pickle.dumps(IncrementalPCA(2).fit(X[:3]).partial_fit(X[3:4])))
    with pytest.raises(ValueError, match="NaN"):
        pca.partial_fit(X * np.nan)
    pca.partial_fit(scipy.sparse.csr_array(X[4:]))
    assert pca.n_samples_seen_ == 150
    assert_contract(pca.model_, X)


def test_a_batch_is_not_kept_by_reference():
    batch, pca = np.empty((2, 4)), IncrementalPCA(2)
    for start in range(0, 150, 2):
        batch[:] = X[start : start + 2]
        pca.partial_fit(batch)
    assert_contract(pca.model_, X)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "sigmoid", "cosine"])
def test_kernels_keep_scikit_learns_gamma_scale_and_sign(kernel):
    x = cloud(40)
    values, scores = kernel_pca(x, 3, kernel=kernel, gamma=1 / 4)
    pca = KernelPCA(3, kernel=kernel).fit(x)
    assert_allclose(pca.eigenvalues_, values)
    assert_columns_close(pca.transform(x), scores, 1e-9)
    assert_columns_close(pca.eigenvectors_, scores / values**0.5, 1e-9)


def test_a_precomputed_kernel_counts_by_its_symmetric_part(lib):
    x, skew = cloud(40), np.triu(np.full((40, 40), 0.01), 1)
    matrix, (values, _) = kernel_matrix(x, x, gamma=1).astype(float), kernel_pca(x, 3, gamma=1)
    for given in (matrix, matrix + skew - skew.T):
        pca = KernelPCA(3, kernel="precomputed").fit(lib(given))
        assert_allclose(to_numpy(pca.eigenvalues_), values, rtol=lib.tolerance())
    with pytest.raises(ValueError, match="infinity at row 0"):
        pca.fit(lib(np.where(skew > 0, np.inf, matrix)))


def test_a_kernel_function_of_two_rows_gets_its_parameters(lib):
    x, tolerance = lib(cloud(20)), lib.tolerance()
    function = {"kernel": lambda a, b, power: (a @ b) ** power, "kernel_params": {"power": 2}}
    ours = KernelPCA(2, fit_inverse_transform=True, **function).fit(x)
    named = KernelPCA(2, fit_inverse_transform=True, kernel="poly", degree=2, gamma=1, coef0=0)
    scores = named.fit_transform(x)
    assert lib.owns(ours.transform(x))
    assert_columns_close(ours.transform(x), to_numpy(scores), tolerance)
    rows = to_numpy(named.inverse_transform(scores))
    assert_columns_close(ours.inverse_transform(scores), rows, tolerance)


def test_a_float32_linear_kernel_far_from_zero_has_its_rank():
    assert KernelPCA().fit_transform((cloud(60, 3) + 100).astype(np.float32)).shape == (60, 3)


def test_the_inverse_of_a_linear_kernel_restores_the_mean():
    x = cloud(60, 2) + np.array([30, -7])
    pca = KernelPCA(fit_inverse_transform=True, alpha=1e-6).fit(x)
    assert_allclose(pca.inverse_transform(pca.transform(x)), x, atol=1e-5)


@pytest.mark.parametrize(("kernel", "mean"), [("rbf", 30), ("sigmoid", 0)])
def test_the_inverse_is_kernel_ridge_regression_with_an_intercept(kernel, mean):
    """The sigmoid's system is not positive definite."""
    x, new = 3 * cloud(40) + mean, cloud(5, 2, seed=1)
    pca = KernelPCA(2, kernel=kernel, alpha=0.01, fit_inverse_transform=True).fit(x)
    known = pca.X_transformed_fit_
    among, across = (kernel_matrix(a, known, kernel, 0.25).astype(float) for a in (known, new))
    system = np.block([[among + 0.01 * np.eye(40), np.ones((40, 1))], [np.ones(40), 0]])
    solution = np.linalg.solve(system, np.vstack([x, np.zeros(4)]))
    assert_allclose(pca.inverse_transform(new), across @ solution[:40] + solution[40])


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_ica_has_scikit_learns_scales(whiten):
    x = np.random.default_rng(0).laplace(size=(2000, 3)) @ X[:3, :3]
    options = {"whiten": whiten, "tol": 1e-12, "random_state": 0, "fun_args": {"alpha": 1.5}}
    ours, theirs = FastICA(**options).fit(x), sklearn.decomposition.FastICA(**options).fit(x)
    assert_allclose(np.sort(abs(ours.components_ @ theirs.mixing_)), [[0, 0, 1]] * 3, atol=1e-5)
    assert_allclose(abs(ours.whitening_), abs(theirs.whitening_), rtol=1e-6)


def test_ica_stops_at_the_rank():
    x = np.random.default_rng(0).laplace(size=(500, 3)) @ X[[0, 60, 120]]
    with pytest.raises(ValueError, match="rank 3"):
        FastICA(4).fit(x)
    ica = FastICA().fit(x)
    assert_allclose(ica.inverse_transform(ica.transform(x)), x, atol=1e-9)


def test_truncated_svd_has_the_variances_of_data_far_from_the_origin():
    x = np.random.default_rng(0).standard_normal((200, 6)) * np.arange(1, 7) + 1e6
    ours = TruncatedSVD(3).fit(x)
    _, values, vectors = np.linalg.svd(x, full_matrices=False)
    variances = np.var(x @ vectors[:3].T, axis=0)
    assert_allclose(ours.singular_values_, values[:3], rtol=1e-8)
    assert_allclose(ours.explained_variance_, variances, rtol=1e-6)
    assert_allclose(ours.explained_variance_ratio_, variances / x.var(axis=0).sum(), rtol=1e-6)
