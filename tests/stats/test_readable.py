"""Rotated and sparse components."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import SparsePCA

import anypca
from anypca import stats
from backends import to_numpy

KINDS = {
    "varimax": lambda model: stats.varimax(model.truncate(3)),
    "promax": lambda model: stats.promax(model.truncate(3)),
    "sparse": lambda model: stats.sparse_loadings(model, 3, [4, 3, 2]),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def correlations(a, b):
    return np.corrcoef(a.T, b.T)[: a.shape[1], a.shape[1] :]


def adjusted_shares(covariance, vectors):
    factor = np.linalg.cholesky(vectors @ covariance @ vectors.T)
    return np.diagonal(factor) ** 2 / np.trace(covariance)


@pytest.fixture(scope="module")
def wine():
    return load_wine(as_frame=True).data


@each_kind
@pytest.mark.parametrize("standardize", [True, False])
def test_every_field_describes_the_scores(lib, wine, make, standardize):
    x = np.log(wine.to_numpy())
    made = make(anypca.fit(lib(x), standardize=standardize, whiten=True))
    scores, z = to_numpy(made.transform(lib(x))), (x - x.mean(0)) / x.std(0, ddof=1)
    explained = scores @ np.linalg.lstsq(scores, z)[0]

    def check(mine, wanted):
        assert lib.owns(mine)
        assert_allclose(to_numpy(mine), wanted, atol=lib.tolerance())

    check(
        made.transform(lib(x)), (z if standardize else x - x.mean(0)) @ to_numpy(made.components).T
    )
    check(made.structure, correlations(x, scores))
    check(made.correlations, np.corrcoef(scores.T))
    check(stats.communalities(made), explained.var(0, ddof=1))
    check(stats.supplementary_variables(made, lib(x), lib(x)), correlations(x, scores))
    check(stats.summary(made).cumulative_share, np.cumsum(to_numpy(made.share)))
    if made.method == "sparse":
        check(
            made.share,
            adjusted_shares(np.cov((z if standardize else x).T), to_numpy(made.components)),
        )
        check(stats.loadings(made), to_numpy(made.components).T)
    else:
        check(stats.loadings(made), np.linalg.lstsq(scores, z)[0].T)
        check(made.loadings, to_numpy(stats.loadings(made.model)) @ to_numpy(made.rotation))
        assert_allclose(scores.var(0, ddof=1), 1, lib.tolerance())
        assert_allclose(
            to_numpy(made.share).sum(), explained.var(0, ddof=1).mean(), lib.tolerance()
        )


@each_kind
def test_the_printed_table_is_sorted_and_the_arrays_are_not(wine, make):
    made = make(anypca.fit(wine.assign(constant=1.0), standardize=True))
    table = made.sorted_table().to_pandas()
    sizes = table.iloc[:, :3].abs()[lambda sizes: sizes.max(axis=1) > 0]
    keys = list(zip(sizes.idxmax(axis=1), -sizes.max(axis=1), strict=True))
    assert keys == sorted(keys)
    assert (table.index[-1], table.iloc[-1].any()) == ("constant", False)
    assert [line.split()[0] for line in repr(made).splitlines()[2:]] == list(table.index)
    assert "communality" in made._repr_html_()
    assert made.to_pandas().equals(table.iloc[:, :3].loc[[*wine, "constant"]])
    assert isinstance(made, stats.Varimax)
    assert tuple(made.transform(wine.assign(constant=1.0))) == made.component_names


@each_kind
@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_units_change_nothing(wine, make, unit):
    mine, wanted = make(anypca.fit(np.log(wine) * unit)), make(anypca.fit(np.log(wine)))
    assert_allclose(mine.loadings, wanted.loadings, atol=1e-7)
    assert_allclose(mine.share, wanted.share)


@pytest.mark.parametrize("normalize", [True, False])
def test_varimax_has_the_best_angle(lib, iris, normalize):
    model = anypca.fit(lib(iris), 2, standardize=True)
    before, result = to_numpy(stats.loadings(model)), stats.varimax(model, normalize=normalize)
    lengths = np.linalg.norm(before, axis=1, keepdims=True) if normalize else 1

    def criterion(loadings):
        return np.var((loadings / lengths) ** 2, axis=0).sum()

    def turned(angle):
        return before @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]

    best = scipy.optimize.minimize_scalar(
        lambda angle: -criterion(turned(angle)), bounds=(-0.7, 0.7), options={"xatol": 1e-10}
    )
    after, scores = to_numpy(result.loadings), to_numpy(result.transform(lib(iris)))
    assert_allclose(after, turned(best.x), atol=lib.tolerance(1e-7))
    assert_allclose(after, correlations(iris, scores), atol=lib.tolerance())
    assert_allclose(np.cov(scores.T), np.eye(2), atol=lib.tolerance())
    assert_allclose(to_numpy(result.share), (after**2).sum(0) / 4, lib.tolerance())


def test_varimax_shares_of_a_covariance_fit_are_those_of_its_loadings(iris):
    result = stats.varimax(anypca.fit(iris * [1, 1, 1, 10], 2))
    scores = result.transform(iris * [1, 1, 1, 10])
    assert_allclose(result.share, np.mean(correlations(iris, scores) ** 2, axis=0))
    assert result.share[0] > result.share[1]


def test_varimax_finds_blocks_from_a_symmetric_start():
    """Equal blocks give components at 45° to them, where the criterion's gradient is 0."""
    factors = np.kron(np.full((3, 3), 0.1) + 0.9 * np.eye(3), np.full((3, 3), 0.8))
    np.fill_diagonal(factors, 1)
    for size in (2, 3):
        model = anypca.from_covariance(factors[: 3 * size, : 3 * size], size)
        after = np.sort(stats.varimax(model).loadings, axis=1)
        assert after[:, -1].min() > 0.92
        assert abs(after[:, :-1]).max() < 0.05


def test_varimax_reaches_a_maximum_that_it_has_to_creep_up_to():
    """Noise has no clear best rotation, so it takes more than the plain sweeps."""
    model = anypca.fit(np.random.default_rng(0).normal(size=(100, 40)), 8)
    rotated = stats.varimax(model, normalize=False).loadings
    slopes = rotated.T @ (rotated**3 - rotated * np.mean(rotated**2, axis=0))
    assert_allclose(slopes, slopes.T, atol=1e-11)
    assert np.linalg.eigvalsh(slopes).min() > 0


def test_promax_of_iris_agrees_with_r(lib, iris):
    """R 4.6.1's `promax`, after `varimax(eps = 1e-15)`. Its second column has the other sign."""
    made = stats.promax(anypca.fit(lib(iris), 2, standardize=True))
    first = [1.00573467, 0.00217729, 0.93547386, 0.93052279]
    second = [0.21898453, 0.99612364, -0.14877600, -0.10203115]
    assert_allclose(to_numpy(made.loadings).T, [first, second], atol=lib.tolerance(1e-7))
    assert_allclose(to_numpy(made.correlations)[0, 1], -0.31070108, atol=lib.tolerance(1e-7))


def test_promax_of_the_decathlon_agrees_with_r(reference):
    """With `m = 3`. R's first column has the other sign."""
    x = pd.read_csv(reference / "data" / "decathlon.csv").iloc[:, 1:11]
    made = stats.promax(anypca.fit(x, 3, standardize=True), power=3)
    wanted = [[0.74063342, -0.20227088, -0.10254748], [0.23982607, 0.27568586, 0.89317121]]
    assert_allclose(made[["100m", "1500m"]], wanted, atol=1e-7)
    between = made.correlations[[0, 0, 1], [1, 2, 2]]
    assert_allclose(between, [-0.22389494, -0.03916655, -0.09113214], atol=1e-7)


def test_sparse_loadings_of_pitprops_beat_the_paper(reference):
    """Zou, Hastie and Tibshirani explain 75.8% with these counts."""
    matrix, counts = pd.read_csv(reference / "data" / "pitprops.csv"), [7, 4, 4, 1, 1, 1]
    vectors = stats.sparse_loadings(anypca.from_covariance(matrix), 6, counts).components
    assert np.count_nonzero(vectors, axis=1).tolist() == counts
    assert adjusted_shares(matrix.to_numpy(), vectors).sum() > 0.773


@pytest.mark.parametrize(("k", "alpha"), [(3, 1), (3, 5), (6, 5), (6, 10)])
def test_sparse_loadings_explain_more_than_scikit_learn_with_its_counts(k, alpha):
    x = load_diabetes().data * 21
    theirs = SparsePCA(k, alpha=alpha, method="cd", random_state=0).fit(x).components_
    counts = np.count_nonzero(theirs, axis=1)
    mine = stats.sparse_loadings(anypca.fit(x), k, counts)
    assert np.array_equal(np.count_nonzero(mine.components, axis=1), counts)
    assert_allclose(np.linalg.norm(mine.components, axis=1), 1)
    assert mine.share.sum() >= adjusted_shares(np.cov(x.T), theirs).sum()


@pytest.mark.parametrize("count", [1, 2, 4, 13])
def test_one_sparse_component_is_the_best_of_all_subsets(wine, count):
    matrix = wine.corr().to_numpy()
    subsets = itertools.combinations(range(13), count)
    best = max(np.linalg.eigvalsh(matrix[np.ix_(each, each)])[-1] for each in subsets)
    mine = stats.sparse_loadings(anypca.fit(wine, standardize=True), 1, count)
    assert_allclose(mine.explained_variance, best, 1e-6)


@pytest.mark.parametrize("d", [300, 6000])
def test_a_small_group_is_found_beside_a_broad_factor(rng, d):
    x = rng.normal(size=(100, d)) + 0.5 * rng.normal(size=(100, 1))
    x[:, -5:] = rng.normal(size=(100, 1)) + 0.2 * rng.normal(size=(100, 5))
    found = stats.sparse_loadings(anypca.fit(x, standardize=True), 1, 5)
    assert np.flatnonzero(found.components).tolist() == list(range(d - 5, d))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: stats.sparse_loadings(model.truncate(2), 2, 2), ValueError, "discarded"),
        (lambda model: stats.sparse_loadings(model, 5, 2), ValueError, "rank 4"),
        (lambda model: stats.sparse_loadings(model, 2, 5), ValueError, "only 4 vary"),
        (lambda model: stats.sparse_loadings(model, 2, [2]), ValueError, "one count, or 2"),
        (lambda model: stats.sparse_loadings(model, 2, 0), ValueError, "at least 1"),
        (lambda model: stats.sparse_loadings(model, 2, 0.5), TypeError, "whole number"),
        (lambda model: stats.promax(model, power=0.5), ValueError, "at least 1"),
        (lambda model: stats.promax(stats.varimax(model)), TypeError, "Pass its model"),
    ],
)
def test_refusals(iris, call, error, message):
    with pytest.raises(error, match=message):
        call(anypca.fit(iris))
