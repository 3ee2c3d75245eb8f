import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from backends import to_numpy


def eigenpairs(covariance, standardize, like=None):
    if standardize:
        deviations = np.sqrt(np.linalg.diagonal(covariance))
        covariance = covariance / deviations[..., None] / deviations[..., None, :]
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = values[..., ::-1], vectors[..., ::-1]
    signs = 1 if like is None else np.sign(np.sum(vectors * like, axis=-2, keepdims=True))
    return values, vectors * signs


def test_closed_forms_of_a_diagonal_covariance(lib):
    model = anypca.from_covariance(lib(np.diag([9.0, 4, 1, 0.25])), n_samples=200)
    intervals = stats.eigenvalue_intervals(model.truncate(2), 0.9, bonferroni=True)
    assert lib.owns(intervals)
    wanted = np.outer([9, 4], [1 / 1.1959963984540054, 1 / 0.8040036015459946])  # z(0.975)/10
    assert_allclose(to_numpy(intervals), wanted, lib.tolerance())
    errors = to_numpy(stats.component_standard_errors(model, 0))[:, 0]
    assert_allclose(errors * 200**0.5, [0, 6 / 5, 3 / 8, 1.5 / 8.75], atol=lib.tolerance())


def test_closed_forms_of_a_correlation():
    """With two variables the variances are 1 ± r, and the axes never move."""
    model = anypca.from_covariance([[4, 1.2], [1.2, 1]], n_samples=100, standardize=True)
    assert_allclose(stats.eigenvalue_standard_errors(model), (1 - 0.6**2) / 10)
    assert_allclose(stats.component_standard_errors(model), 0, atol=1e-8)


def test_tied_components_have_no_direction():
    model = anypca.from_covariance(0.5 + 0.5 * np.eye(4), n_samples=100)
    errors = stats.component_standard_errors(model, correlation=False)
    assert_allclose(errors[:, 0], np.sqrt(2.5 * 0.5 / 2**2 * 0.75 / 100))
    assert np.isinf(errors[:, 1:]).all()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("deficient", [False, True])
def test_errors_are_those_of_a_numerical_delta_method(iris, standardize, deficient):
    x = np.column_stack([iris, iris[:, 0] - iris[:, 1]]) if deficient else iris
    covariance, model = np.cov(x.T), anypca.fit(x, 4, standardize=standardize)
    values, vectors = np.linalg.eigh(covariance)
    root, d = vectors * np.sqrt(abs(values)), len(covariance)
    # The sample covariance varies as root·(Z + Zᵀ)·rootᵀ/√(2n), with standard normal Z.
    units = np.eye(d * d).reshape(-1, d, d)
    steps = root @ (units + units.mT) @ root.T / np.sqrt(2 * 150)
    like = eigenpairs(covariance, standardize)[1]
    up, down = (eigenpairs(covariance + h * steps, standardize, like) for h in (1e-4, -1e-4))
    value_errors, axis_errors = (
        np.linalg.norm(a - b, axis=0)[..., :4] / 2e-4 for a, b in zip(up, down, strict=True)
    )
    assert_allclose(stats.eigenvalue_standard_errors(model), value_errors, 1e-6)
    assert_allclose(stats.component_standard_errors(model), axis_errors, 1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_coverage_on_normal_data(rng, iris, standardize):
    covariance, repeats = np.cov(iris.T), 1000
    truth, axes = eigenpairs(covariance, standardize)
    each, together, entries = [], [], []
    for x in rng.multivariate_normal(np.zeros(4), covariance, (repeats, 400)):
        model = anypca.fit(x, standardize=standardize)
        for hits, bonferroni in ((each, False), (together, True)):
            lower, upper = stats.eigenvalue_intervals(model, bonferroni=bonferroni).T
            hits.append((lower < truth) & (truth < upper))
        mine = model.components.T * np.sign(np.sum(model.components.T * axes, axis=0))
        entries.append(abs(mine - axes) < 1.96 * stats.component_standard_errors(model))
    margin = 3.5 * np.sqrt(0.95 * 0.05 / repeats)
    assert_allclose(np.mean(each, axis=0), 0.95, atol=margin)
    assert np.all(together, axis=1).mean() > 0.95 - margin
    assert np.mean(entries) == pytest.approx(0.95, abs=margin)


def test_the_bootstrap_covers_where_normal_theory_does_not(rng):
    truth, hits, normal_hits = np.array([9, 3, 1.0]), [], []
    for seed in range(50):
        x = rng.laplace(size=(300, 3)) * np.sqrt(truth / 2)
        result = stats.bootstrap(x, level=0.8, n_resamples=60, seed=seed)
        normal = stats.eigenvalue_intervals(result.model, 0.8)
        for record, bounds in ((hits, result.eigenvalue_intervals), (normal_hits, normal)):
            record.append((bounds[:, 0] < truth) & (truth < bounds[:, 1]))
    assert np.mean(hits) == pytest.approx(0.8, abs=3 * np.sqrt(0.8 * 0.2 / 150))
    assert np.mean(normal_hits) < 0.7


@pytest.mark.parametrize("standardize", [False, True])
def test_the_bootstrap_agrees_with_theory_on_normal_data(rng, standardize):
    # The second axis has entries of almost equal size, so resamples disagree on its sign.
    covariance = [[1, 0.5, 0.1], [0.5, 1, 0.1], [0.1, 0.1, 1.1]]
    x = rng.multivariate_normal(np.zeros(3), covariance, 3000)
    result = stats.bootstrap(x, n_resamples=400, standardize=standardize)
    for name in ("eigenvalue_standard_errors", "component_standard_errors"):
        assert_allclose(getattr(result, name), getattr(stats, name)(result.model), 0.15)
    assert_allclose(result.eigenvalue_intervals, stats.eigenvalue_intervals(result.model), 0.02)


def test_resamples_are_the_same_on_every_backend(lib, iris):
    mine, wanted = (stats.bootstrap(x, 0.97, n_resamples=5) for x in (lib(iris), iris))
    for name in ("components", "variances", "eigenvalue_intervals", "component_standard_errors"):
        assert lib.owns(getattr(mine, name))
        assert_allclose(to_numpy(getattr(mine, name)), getattr(wanted, name), atol=lib.tolerance())


def test_the_bootstrap_skips_masked_rows_and_null_components(iris):
    x = np.column_stack([iris, np.ones(150)])
    padded = np.vstack([np.full((5, 5), np.nan), x])
    mine = stats.bootstrap(padded, n_resamples=9, weights=np.arange(155) >= 5)
    wanted = stats.bootstrap(iris, n_resamples=9).eigenvalue_intervals
    assert_allclose(mine.eigenvalue_intervals, [*wanted, [0, 0]], 1e-8)


def z_scores(x, ddof=1):
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=ddof)


@pytest.mark.parametrize(
    ("model_of", "unit", "tolerance"),
    [
        (lambda x: anypca.from_covariance(np.corrcoef(x.T), n_samples=150), 1, 1e-8),
        (lambda x: anypca.from_covariance(np.corrcoef(x.T).round(4), n_samples=150), 1, 1e-2),
        (lambda x: anypca.fit(z_scores(x)), 1, 1e-8),
        (lambda x: anypca.fit(z_scores(x, ddof=0)), 150 / 149, 1e-8),
        (lambda x: anypca.fit(50 + 10 * z_scores(x)), 100, 1e-8),
        (lambda x: anypca.fit(z_scores(x).astype(np.float32)), 1, 1e-3),
        (lambda x: anypca.fit(z_scores(x).round(3)), 1, 1e-2),
        (lambda x: anypca.fit(z_scores(x).round(2)), 1, 0.1),
    ],
)
def test_correlations_and_z_scores_get_the_errors_of_correlation_pca(
    iris, model_of, unit, tolerance
):
    model, standardised = model_of(iris), anypca.fit(iris, standardize=True)
    assert stats.eigenvalue_standard_errors(model)[0] / unit == pytest.approx(0.073, abs=5e-4)
    for statistic, factor in (
        (stats.eigenvalue_intervals, unit),
        (stats.component_standard_errors, 1),
        (lambda model: stats.parallel_analysis(model, n_draws=5).threshold, unit),
    ):
        assert_allclose(statistic(model), factor * statistic(standardised), tolerance)


def test_a_given_matrix_with_an_equal_diagonal_holds_covariances():
    errors = stats.eigenvalue_standard_errors(
        anypca.from_covariance(2 * np.eye(4) + 2, n_samples=100)
    )
    assert errors[0] == pytest.approx(10 * (2 / 100) ** 0.5)
    assert "a PCA of covariances" in repr(errors)


def test_equal_variances_of_unknown_origin_are_in_doubt():
    """A JAX pytree holds no diagnostics, which tell a given matrix from a fit of rows."""
    jax = pytest.importorskip("jax")
    levels = [[1, 1, 1], [-1, -1, -1], [1, 1, -1], [-1, -1, 1], [1, -1, 1], [-1, 1, -1]]
    x = jax.numpy.asarray(2.0 * np.tile(levels, (20, 1)))
    for model in (anypca.fit(x), anypca.from_covariance(x.T @ x / 119, n_samples=120)):
        stats.eigenvalue_standard_errors(model)
        with pytest.raises(ValueError, match="Pass correlation=True"):
            stats.eigenvalue_standard_errors(jax.tree.map(lambda leaf: leaf, model))


def test_results_name_their_theory(iris_frame):
    for x, name in ((iris_frame, "covariances"), (z_scores(iris_frame), "correlations")):
        model = anypca.fit(x)
        for result in (
            stats.eigenvalue_intervals(model),
            stats.eigenvalue_standard_errors(model),
            stats.component_standard_errors(model),
            stats.parallel_analysis(model, n_draws=5),
            stats.bootstrap(x, n_resamples=5),
        ):
            assert f"a PCA of {name}" in repr(result)


def test_variances_that_may_be_equal_by_chance_raise_the_question(iris):
    model = anypca.fit(z_scores(iris) * [1, 1.005, 0.995, 1])
    with pytest.raises(ValueError, match="correlation=True"):
        stats.eigenvalue_standard_errors(model)
    errors = [stats.eigenvalue_standard_errors(model, correlation=c)[0] for c in (True, False)]
    assert errors == pytest.approx([0.073, 0.337], abs=2e-3)


def test_resamples_of_z_scores_are_scaled_anew(iris):
    mine = stats.bootstrap(10 * z_scores(iris), 2, n_resamples=9)
    wanted = stats.bootstrap(iris, 2, n_resamples=9, standardize=True)
    assert_allclose(mine.eigenvalue_intervals, 100 * wanted.eigenvalue_intervals)
    assert_allclose(mine.component_standard_errors, wanted.component_standard_errors)


@pytest.mark.parametrize("noise", [1, 1e-4, 0])
def test_variances_that_are_equal_by_nature_get_andersons_errors(rng, noise):
    for _ in range(20):
        model = anypca.fit(rng.normal(size=(200, 1)) + noise * rng.normal(size=(200, 3)), 1)
        assert_allclose(stats.eigenvalue_standard_errors(model), model.explained_variance / 10)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_covariance_matrix_can_be_differentiated(iris, standardize):
    torch = pytest.importorskip("torch")
    matrix, mean = (torch.tensor(a, requires_grad=True) for a in (np.cov(iris.T), iris.mean(0)))

    def scores(matrix, mean):
        options = {"standardize": standardize, "whiten": True, "differentiable": True}
        model = anypca.from_covariance(matrix + matrix.T, 2, mean=mean, n_samples=150, **options)
        return model.transform(torch.tensor(iris[:2])), model.singular_values

    assert torch.autograd.gradcheck(scores, (matrix, mean), atol=1e-4)
    with pytest.raises(TypeError, match="torch tensor"):
        anypca.from_covariance(np.eye(2), differentiable=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, flag: stats.eigenvalue_intervals(anypca.fit(x), bonferroni=flag),
        lambda x, flag: stats.eigenvalue_standard_errors(anypca.fit(x), correlation=flag),
        lambda x, flag: stats.varimax(anypca.fit(x), normalize=flag),
        lambda x, flag: stats.drop_outliers(x, 2, bonferroni=flag),
        lambda x, flag: stats.monitor(x, 2, robust=flag),
        lambda x, flag: stats.monitor(x, 2).calibrate(x, robust=flag),
        lambda x, flag: anypca.from_covariance(np.cov(x.T), differentiable=flag),
    ],
)
def test_text_is_no_flag(iris, call):
    with pytest.raises(TypeError, match="True or False"):
        call(iris, "false")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: stats.eigenvalue_intervals(anypca.fit(x, 2, standardize=True)), "discarded"),
        (lambda x: stats.component_standard_errors(anypca.fit(x, 2)), "discarded"),
        (lambda x: stats.eigenvalue_intervals(anypca.from_covariance(np.cov(x.T))), "n_samples"),
        (lambda x: stats.eigenvalue_intervals(anypca.fit(x, center=False)), "centred"),
        (lambda x: stats.eigenvalue_intervals(anypca.fit(x.T, 2)), "more rows than features"),
        (lambda x: stats.eigenvalue_intervals(anypca.fit(x), 95), "between 0 and 1"),
        (lambda x: stats.bootstrap(x, weights=0.1 ** np.arange(150)), "amount to 1.2"),
        (lambda x: stats.eigenvalue_intervals(anypca.fit(x), correlation=True), "one variance"),
        (lambda x: stats.bootstrap(x.T), "distinct rows"),
        (lambda x: stats.bootstrap(x, n_resamples=1), "at least 2"),
    ],
)
def test_refusals(iris, call, message):
    with pytest.raises(ValueError, match=message):
        call(iris)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "feature_axis": 0}])
def test_a_batch_of_resamples_is_fitted_as_each_would_be_alone(torch_lib, rng, options):
    """Nine resamples of so few rows make one batch. Its members are checked against NumPy."""
    x, weights = rng.normal(size=(40, 3)) * [3, 2, 1] + 5, rng.integers(3, size=40)
    x[weights == 0] = np.nan
    given = torch_lib(x.T if options else x)
    result = stats.bootstrap(
        given, 2, n_resamples=9, weights=weights, weight_kind="counts", **options
    )
    draws = np.random.default_rng(0).multinomial(weights.sum(), weights / weights.sum(), 9)
    for i, counts in enumerate(draws):
        matrix = (np.corrcoef if options else np.cov)(np.repeat(x, counts, axis=0).T)
        variances, axes = (a[..., :0:-1] for a in np.linalg.eigh(matrix))
        axes *= np.sign(np.vecdot(axes.T, to_numpy(result.model.components)))
        assert_allclose(to_numpy(result.variances)[i], variances, rtol=torch_lib.tolerance())
        assert_allclose(to_numpy(result.components)[i], axes.T, atol=torch_lib.tolerance())


def test_rows_in_place_of_a_model_are_named(iris):
    with pytest.raises(TypeError, match=r"needs the model that anypca\.fit returns"):
        stats.eigenvalue_intervals(iris)
