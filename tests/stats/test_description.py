import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from backends import to_numpy


def correlations(a, b):
    return np.corrcoef(a.T, b.T)[: a.shape[1], a.shape[1] :]


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_iris_by_the_definitions(lib, iris, options):
    model = anypca.fit(lib(iris), 2, **options)
    z = (iris - iris.mean(0)) / (iris.std(0, ddof=1) if options else 1)
    scores, variances = z @ to_numpy(model.components).T, np.linalg.eigvalsh(np.cov(z.T))[::-1]
    extra = np.stack([iris[:, 0] * iris[:, 1], np.arange(150.0)], axis=1)
    for mine, wanted in (
        (stats.summary(model).signal_to_noise, variances[:2].sum() / variances[2:].sum()),
        (stats.loadings(model), correlations(iris, scores)),
        (stats.communalities(model), (correlations(iris, scores) ** 2).sum(1)),
        (stats.row_cos2(model, lib(iris)), scores**2 / (z**2).sum(1, keepdims=True)),
        (stats.row_contributions(model, lib(iris)), 100 * scores**2 / (scores**2).sum(0)),
        (stats.hotelling_t2(model, lib(iris)), (scores**2 / variances[:2]).sum(1)),
        (stats.supplementary_variables(model, lib(iris), lib(extra)), correlations(extra, scores)),
    ):
        assert lib.owns(mine)
        assert_allclose(to_numpy(mine), wanted, lib.tolerance(), lib.tolerance())


def test_diagonal_covariance(lib):
    model = anypca.from_covariance(lib(np.diag([1.0, 16, 4, 9])))
    assert_allclose(to_numpy(stats.loadings(model)), np.eye(4)[:, [1, 3, 2, 0]], atol=1e-6)
    ratios = to_numpy(stats.summary(model).cumulative_signal_to_noise)
    assert_allclose(ratios, [16 / 14, 25 / 5, 29, np.inf], lib.tolerance())


def test_equicorrelation(lib):
    p, rho = 4, 0.6
    first = 1 + (p - 1) * rho
    model = anypca.from_covariance(lib(rho + (1 - rho) * np.eye(p)))
    path = stats.path_analysis(model)
    b, r = (p * first) ** -0.5, (first / p) ** 0.5
    for mine, wanted in (
        (stats.summary(model).share, [first / p] + [(1 - rho) / p] * 3),
        (stats.loadings(model)[:, 0], r),
        (stats.variable_contributions(model)[:, 0], 100 / p),
        (path.direct, b),
        (path.indirect, rho * b * (1 - np.eye(p))),
        (path.total, r),
        (path.decision, 2 * b * r - b * b),
        (path.direct_determination, b * b),
        (path.joint_determination, np.triu(np.full((p, p), 2 * b * rho * b), 1)),
    ):
        assert_allclose(to_numpy(mine), wanted, lib.tolerance())


def test_signal_to_noise_does_not_cancel(rng):
    x = rng.normal(size=(100, 3)) * [1, 1e-9, 1e-9]
    s = np.linalg.svd(x - x.mean(0), compute_uv=False) ** 2
    ratio = stats.summary(anypca.fit(x)).cumulative_signal_to_noise[0]
    assert ratio == pytest.approx(s[0] / s[1:].sum(), 1e-6)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_paths_are_a_regression_on_the_given_rows(iris, options):
    model, rows = anypca.fit(iris, 2, **options), iris[50:]
    path = stats.path_analysis(model, iris, 1, weights=np.arange(150) >= 50)
    z, score = ((a - a.mean(0)) / a.std(0) for a in (rows, model.transform(rows)[:, 1]))
    assert_allclose(path.direct, np.linalg.lstsq(z, score)[0], 1e-9)
    assert_allclose(path.total, z.T @ score / 100, 1e-9)
    assert_allclose(path.direct + path.indirect.sum(1), path.total, 1e-9)
    assert path.direct_determination.sum() + path.joint_determination.sum() == pytest.approx(1)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_constant_column_changes_nothing(iris, standardize):
    x = np.column_stack([iris, np.full(150, 0.1)])
    plain, model = (anypca.fit(rows, standardize=standardize) for rows in (iris, x))
    assert_allclose(stats.loadings(model), np.pad(stats.loadings(plain), (0, 1)), atol=1e-9)
    assert_allclose(stats.hotelling_t2(model, x), stats.hotelling_t2(plain, iris), 1e-9)
    assert stats.t2_limit(model) == stats.t2_limit(plain)
    assert_allclose(stats.path_analysis(model, x).total, [*stats.path_analysis(plain).total, 0])
    assert_allclose(
        stats.varimax(model.truncate(2)).rotation, stats.varimax(plain.truncate(2)).rotation
    )
    assert not stats.supplementary_variables(model, x, x[:, 4]).any()


def test_a_batch_is_its_members(lib, iris):
    x = iris.reshape(3, 50, 4)
    batch, last = anypca.fit(lib(x), 2, batch_dims=1), anypca.fit(x[2], 2)
    pairs = [(f(batch), f(last)) for f in (stats.loadings, stats.communalities)]
    pairs += [(stats.summary(batch).signal_to_noise, stats.summary(last).signal_to_noise)]
    for f in (stats.row_cos2, stats.row_contributions, stats.hotelling_t2):
        pairs.append((f(batch, lib(x)), f(last, x[2])))
    for mine, wanted in pairs:
        assert_allclose(to_numpy(mine)[2], wanted, lib.tolerance(), lib.tolerance())
    assert "\n2 PC1" in repr(stats.summary(batch))
    with pytest.raises(ValueError, match="one at a time"):
        stats.eigenvalue_intervals(batch)


def test_rows_of_any_layout(iris):
    wanted = stats.row_cos2(anypca.fit(iris, 2), iris)
    images = iris.reshape(3, 50, 4).transpose(0, 2, 1)
    mine = stats.row_cos2(anypca.fit(images, 2, feature_axis=1), images)
    assert_allclose(mine.transpose(0, 2, 1).reshape(150, 2), wanted, atol=1e-12)
    sparse = scipy.sparse.csr_array(iris)
    assert_allclose(stats.row_cos2(anypca.fit(sparse, 2), sparse), wanted, atol=1e-9)
    model = anypca.fit(iris, 2)
    assert stats.row_cos2(model, model.mean).tolist() == [0, 0]


@pytest.mark.parametrize("power", [-0.8, 0.8])
def test_supplementary_variables_in_any_units(lib, iris, power):
    x = lib(iris)
    model, unit = anypca.fit(x, 2), float(np.finfo(to_numpy(x).dtype).max) ** power
    expected = np.corrcoef(iris.T, to_numpy(model.transform(x)).T)[:4, 4:]
    correlations = stats.supplementary_variables(model, x, lib(iris * unit))
    assert_allclose(to_numpy(correlations), expected, atol=1e-5)


def test_categories(lib, iris):
    labels = ["b"] * 50 + [None] * 50 + ["a"] * 50
    model = anypca.fit(lib(iris), 2)
    result, scores = (
        stats.supplementary_categories(model, lib(iris), labels),
        to_numpy(model.transform(lib(iris))),
    )
    means = scores.reshape(3, 50, 2).mean(axis=1)[[2, 0, 1]]
    assert (result.levels, result.counts) == (("a", "b", "missing"), (50, 50, 50))
    assert_allclose(to_numpy(result.coordinates), means, lib.tolerance())
    error = np.sqrt(scores.var(axis=0) / 50 * 100 / 149)
    assert_allclose(to_numpy(result.v_test), means / error, lib.tolerance())


def test_a_category_called_missing_is_not_that_of_absent_labels(iris):
    labels = ["missing"] * 50 + [None] * 30 + ["a"] * 70
    result = stats.supplementary_categories(anypca.fit(iris, 2), iris, labels)
    assert (result.levels, result.counts) == (("a", "missing", "(missing)"), (70, 50, 30))


@pytest.mark.parametrize("given", [np.asarray, np.ndarray.tolist])
def test_labels_and_weights_have_the_shape_of_the_samples(iris, given):
    x, labels = iris.reshape(10, 15, 4), np.arange(150).reshape(10, 15) // 50
    model, weights = anypca.fit(x, 2, feature_axis=-1), labels + 0.5
    mine = stats.supplementary_categories(model, x, given(labels), weights=given(weights))
    flat = stats.supplementary_categories(model, x, labels.ravel(), weights=weights.ravel())
    assert_allclose(mine.v_test, flat.v_test)
    with pytest.raises(ValueError, match=r"categories .* \(10, 15\), but .* \(15, 10\)"):
        stats.supplementary_categories(model, x, given(labels.T))
    with pytest.raises(ValueError, match=r"weights .* \(10, 15\), but .* \(15, 10\)"):
        stats.supplementary_variables(model, x, iris, weights=given(weights.T))


def test_weights_repeat_supplementary_rows(lib, iris):
    counts, labels = np.arange(150) % 4 * (np.arange(150) < 140), np.arange(150) // 70
    holed = np.where(counts[:, None] > 0, iris, np.nan)
    model, rows = anypca.fit(lib(holed), 2, weights=lib(counts)), iris.repeat(counts, axis=0)
    plain, tolerance = anypca.fit(rows, 2), lib.tolerance()
    mine = stats.supplementary_variables(model, lib(holed), lib(holed**2), weights=lib(counts))
    assert_allclose(to_numpy(mine), correlations(rows**2, plain.transform(rows)), atol=tolerance)
    weighting = {"weights": counts, "weight_kind": "counts"}
    mine = stats.supplementary_categories(model, lib(holed), labels, **weighting)
    wanted = stats.supplementary_categories(plain, rows, labels.repeat(counts))
    assert (mine.levels, mine.counts) == (wanted.levels, wanted.counts)
    assert_allclose(to_numpy(mine.coordinates), wanted.coordinates, atol=tolerance)
    assert_allclose(to_numpy(mine.v_test), wanted.v_test, atol=tolerance)


def test_gradients_flow_through_loadings(iris):
    torch = pytest.importorskip("torch")
    x = torch.tensor(iris[::15], requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda rows: stats.loadings(anypca.fit(rows, 2, differentiable=True)), x
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model, x: stats.summary(x), TypeError, "anypca.fit returns"),
        (
            lambda model, x: stats.hotelling_t2(model, x, slice(2, None)),
            ValueError,
            "fit with more",
        ),
        (lambda model, x: stats.hotelling_t2(model, x, (0, 0)), ValueError, "named once"),
        (lambda model, x: stats.path_analysis(model), ValueError, "Without x"),
        (lambda model, x: stats.path_analysis(model, x, 2), ValueError, "from 0 to 1"),
        (lambda model, x: stats.path_analysis(model, x[:, :3]), ValueError, "x has 3"),
        (lambda model, x: stats.supplementary_variables(model, x, x[1:]), ValueError, "150 rows"),
        (lambda model, x: stats.supplementary_variables(model, x, x + np.inf), ValueError, "row 0"),
        (lambda model, x: stats.supplementary_categories(model, x, [1]), ValueError, "150 rows"),
        (lambda model, x: stats.varimax(anypca.fit(x[:, [0, 0]])), ValueError, "rank 1"),
    ],
)
def test_refusals(iris, call, error, message):
    with pytest.raises(error, match=message):
        call(anypca.fit(iris, 2), iris)
