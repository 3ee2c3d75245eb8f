"""What has to hold of any table, on those that ship with scikit-learn and statsmodels."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.datasets
from numpy.testing import assert_allclose

import anypca
from anypca import stats

OF_SKLEARN = ["breast_cancer", "diabetes", "digits", "wine"]
TALL = [*OF_SKLEARN, "anes96", "fair", "fertility", "grunfeld", "macrodata", "modechoice"]
TALL += ["randhie", "star98"]
SHORT = ["committee", "elnino", "longley", "scotland", "statecrime"]


@cache
def table(name):
    """The complete rows in a seeded order, and no more than 1500 of them."""
    if name in OF_SKLEARN:
        x = getattr(sklearn.datasets, f"load_{name}")().data
    else:
        frame = pytest.importorskip(f"statsmodels.datasets.{name}").load_pandas().data
        x = frame.select_dtypes("number").dropna(axis=1, how="all").dropna().to_numpy(float)
    return np.random.default_rng(0).permutation(x)[:1500]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", TALL + SHORT)
def test_shares_add_up(name, transposed, standardize):
    x, one = table(name)[:200].T if transposed else table(name), 1 + 1e-9
    whole = anypca.fit(x, standardize=standardize)
    model, rotated = whole.truncate(3), stats.varimax(whole.truncate(3))
    assert stats.summary(whole).cumulative_share[-1] == pytest.approx(1)
    assert stats.communalities(model).max() <= one
    assert stats.row_cos2(model, x).sum(axis=1).max() <= one
    assert_allclose(stats.row_contributions(model, x).sum(axis=0), 100)
    assert_allclose(stats.supplementary_variables(model, x, x), stats.loadings(model), atol=1e-7)
    assert rotated.share.sum() <= one
    assert (np.diff(rotated.share) <= 0).all()
    assert_allclose(rotated.share, np.mean(rotated.loadings[np.ptp(x, axis=0) > 0] ** 2, axis=0))
    paths = stats.path_analysis(whole)
    assert paths.direct_determination.sum() + paths.joint_determination.sum() == pytest.approx(1)
    assert 1 <= stats.participation_ratio(whole) <= stats.effective_rank(whole) <= whole.rank
    if standardize:
        resampled = stats.bootstrap(x, 1, n_resamples=40, standardize=True)
        assert resampled.eigenvalue_intervals.max() <= x.shape[1] * one


def test_no_interval_of_a_correlation_pca_exceeds_the_total():
    model = anypca.fit(table("wine")[:7, :4], standardize=True)
    assert stats.eigenvalue_intervals(model, 0.999).max() == pytest.approx(4)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["diabetes", "wine", "anes96", "statecrime"])
def test_statistics_do_not_depend_on_the_entry_point(name, standardize):
    x, options = table(name), {"standardize": standardize}
    scaled = (x - x.mean(axis=0)) / (x.std(axis=0, ddof=1) if standardize else 1)
    models = [
        anypca.fit(x, **options),
        anypca.fit(pd.DataFrame(x), **options),
        anypca.fit(scipy.sparse.csr_array(x), **options),
        anypca.fit(x, weights=np.full(len(x), 0.3), **options),
        anypca.fit(scaled),
        anypca.fit_batches(np.array_split(x, 3), **options),
        anypca.from_covariance(np.cov(x.T), n_samples=len(x), **options),
        anypca.from_covariance(np.cov(scaled.T), n_samples=len(x)),
    ]
    for statistic in (
        stats.eigenvalue_intervals,
        stats.component_standard_errors,
        stats.minka_rule,
        lambda model: stats.parallel_analysis(model, n_draws=3).threshold,
        lambda model: [stats.t2_limit(model), stats.spe_limit(model, 2)],
        lambda model: stats.varimax(model.truncate(2)).loadings,
    ):
        for model in models[1:]:
            assert_allclose(statistic(model), statistic(models[0]), 1e-4, 1e-9)


@pytest.mark.filterwarnings("ignore:.*rows lie together")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", TALL)
def test_false_alarms_come_at_the_stated_rate(name, standardize):
    """Each row is judged by a monitor of the others. The margin is three standard errors."""
    x = table(name)
    folds = np.arange(len(x)) % 4
    monitors = [stats.monitor(x[folds != i], 3, 0.98, standardize=standardize) for i in range(4)]
    alarms = sum(each.score(x[folds == i]).alarm.sum() for i, each in enumerate(monitors))
    assert alarms / len(x) == pytest.approx(0.02, abs=3 * (0.02 / len(x)) ** 0.5)


@pytest.mark.filterwarnings("ignore:.*rows lie together")
@pytest.mark.parametrize("standardize", [False, True])
def test_the_giants_among_firms_are_no_errors(rng, standardize):
    """Two of the eleven firms lie far out, and in some samples a gap parts them from the others."""
    rates, lost = [], []
    for _ in range(25):
        x, new = np.split(rng.permutation(table("grunfeld")), [146])
        rates.append(stats.monitor(x, 2, standardize=standardize).score(new).alarm.mean())
        lost.append(len(stats.drop_outliers(x, 2, standardize=standardize).dropped))
    assert np.mean(rates) < 0.017  # three standard errors above 1%
    assert max(lost) < 146 / 11


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["breast_cancer", "digits", "anes96", "randhie", "star98"])
def test_the_tails_of_real_tables_are_not_dropped(name, standardize):
    x = table(name)
    assert len(stats.drop_outliers(x, 3, standardize=standardize).dropped) < 0.002 * len(x)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", ["fertility", "breast_cancer", "star98"])
def test_the_limit_of_the_spe_is_that_of_a_simulation(rng, name, transposed):
    model = anypca.fit(table(name).T if transposed else table(name))
    discarded = model.explained_variance[3:]
    spe = rng.chisquare(1, (100_000, 12)) @ discarded[:12] + discarded[12:].sum()
    assert stats.spe_limit(model, 3, 0.999) == pytest.approx(np.quantile(spe, 0.999), rel=0.1)
