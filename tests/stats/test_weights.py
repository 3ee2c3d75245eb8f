"""Whole numbers count rows, and other weights are relative, in every statistic."""

import dask.array
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca import stats

WHOLE = np.random.default_rng(1).integers(500, 1500, 150).astype(float)
EFFECTIVE = WHOLE.sum() ** 2 / np.sum(WHOLE**2)
GROUPS = np.arange(150) // 50


def limits(monitor):
    return [monitor.t2_limit, monitor.spe_limit]


def fit(x, **weighting):
    return anypca.fit(x, **weighting)


STATISTICS = {
    "intervals": lambda x, **w: stats.eigenvalue_intervals(fit(x, **w)),
    "entries": lambda x, **w: stats.component_standard_errors(fit(x, **w)),
    "horn": lambda x, **w: stats.parallel_analysis(fit(x, **w), n_draws=5).threshold,
    "t2_limit": lambda x, **w: stats.t2_limit(fit(x, **w)),
    "bootstrap": lambda x, **w: stats.bootstrap(x, n_resamples=5, **w).eigenvalue_intervals,
    "textbook": lambda x, **w: limits(stats.monitor(x, 2, limits="theoretical", **w)),
    "categories": lambda x, **w: stats.supplementary_categories(fit(x), x, GROUPS, **w).v_test,
    "variables": lambda x, **w: stats.supplementary_variables(fit(x), x, x**2, **w),
    "paths": lambda x, **w: stats.path_analysis(fit(x), x, **w).total,
    "monitor": lambda x, **w: limits(stats.monitor(x, 2, **w)),
    "calibrate": lambda x, **w: limits(stats.monitor(x, 2).calibrate(x, **w)),
    "drop": lambda x, **w: stats.drop_outliers(x, 2, bonferroni=False, **w).model.components,
}


@pytest.mark.parametrize("name", STATISTICS)
def test_relative_weights_act_as_their_effective_number(iris, name):
    statistic = STATISTICS[name]
    wanted = statistic(iris, weights=WHOLE, weight_kind="relative")
    for factor in (1e-200, 1 / WHOLE.sum(), np.pi):
        assert_allclose(statistic(iris, weights=WHOLE * factor), wanted, 1e-7)
    if name not in ("monitor", "drop"):  # parts of the rows have effective numbers of their own
        rescaled = WHOLE * (EFFECTIVE / WHOLE.sum())
        assert_allclose(statistic(iris, weights=rescaled, weight_kind="counts"), wanted, 1e-7)


@pytest.mark.parametrize("name", STATISTICS)
def test_what_depends_on_the_number_of_rows_asks_what_whole_weights_are(iris, name):
    statistic = STATISTICS[name]
    counted = statistic(iris, weights=WHOLE, weight_kind="counts")
    if name in ("variables", "paths", "monitor", "calibrate"):
        assert_allclose(statistic(iris, weights=WHOLE), counted)
    else:
        with pytest.raises(ValueError, match="weight_kind"):
            statistic(iris, weights=WHOLE)
    mask = WHOLE > 600
    assert_allclose(statistic(iris, weights=1.0 * mask), statistic(iris, weights=mask))


def test_every_entry_point_and_a_file_keep_the_question_open(iris, tmp_path):
    fit(iris, weights=WHOLE).save(tmp_path / "model")
    accumulator = anypca.Accumulator()
    accumulator.update(iris, WHOLE)
    gappy = np.where(np.eye(150, 4) > 0, np.nan, iris)
    for model in (
        anypca.load(tmp_path / "model").truncate(2),
        accumulator.fit(),
        fit(scipy.sparse.csr_array(iris), weights=WHOLE),
        fit(dask.array.from_array(iris), weights=WHOLE),
        fit(gappy, weights=WHOLE, missing="drop"),
        fit(gappy, weights=WHOLE, missing="estimate"),
        fit(iris[None], weights=WHOLE[None], batch_dims=1)[0],
        stats.monitor(np.vstack([iris[1:], np.full(4, 1e3)]), 2, weights=WHOLE).model,
    ):
        with pytest.raises(ValueError, match="weight_kind"):
            stats.t2_limit(model)


def test_refits_keep_the_kind_when_only_whole_weights_are_left(rng):
    x, weights = rng.normal(size=(100, 4)), np.full(100, 1000.0)
    x[0], weights[0] = 1e3, 999.5
    assert stats.monitor(x, 2, weights=weights).model.n_samples == pytest.approx(99)
    assert stats.drop_outliers(x, 2, weights=weights).model.n_samples == pytest.approx(99)
    halves = {"weights": np.full(100, 0.5), "weight_kind": "counts"}
    assert stats.monitor(x, 2, **halves).model.n_samples == 49.5


def test_survey_weights_put_no_structure_into_noise(rng):
    weights = rng.uniform(500, 1500, 200)
    models = [fit(x, weights=weights, standardize=True) for x in rng.normal(size=(21, 200, 20))]
    assert np.median([stats.parallel_analysis(m, n_draws=20).n_components for m in models]) == 0
    assert np.median([stats.minka_rule(model) for model in models]) == 0


def test_errors_are_those_of_simulated_weighted_samples(rng):
    weights, deviations = rng.lognormal(sigma=0.7, size=600), np.array([3, 1, 0.3])
    samples = rng.normal(size=(500, 600, 3)) * deviations
    variances = np.array([np.linalg.eigvalsh(np.cov(x.T, aweights=weights)) for x in samples])
    wanted = (variances.std(axis=0) / variances.mean(axis=0))[::-1]
    resampled = stats.bootstrap(samples[0], weights=weights, n_resamples=100)
    model = resampled.model
    assert_allclose(stats.eigenvalue_standard_errors(model) / model.explained_variance, wanted, 0.1)
    assert_allclose(resampled.eigenvalue_standard_errors / model.explained_variance, wanted, 0.3)


def test_false_alarms_where_recent_rows_have_nearly_all_weight(rng):
    weights, new = 0.97 ** np.arange(1000)[::-1], rng.normal(size=(4000, 10))
    monitors = [
        stats.monitor(rng.normal(size=(1000, 10)), 3, 0.95, weights=weights) for _ in range(30)
    ]
    assert np.mean([m.score(new).alarm.mean() for m in monitors]) == pytest.approx(0.05, abs=0.015)
