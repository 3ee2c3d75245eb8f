"""Monitoring, choosing k and the other statistics, where cells are missing."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca import stats
from backends import to_numpy


def hide(x, share):
    return np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)


def plant(n, d=12, k=3, seed=2):
    """Normal rows, whose sensors differ in their noise."""
    mixing, rng = np.random.default_rng(1).normal(size=(k, d)), np.random.default_rng(seed)
    return rng.normal(size=(n, k)) @ mixing + np.geomspace(0.2, 0.5, d) * rng.normal(size=(n, d))


@pytest.fixture(scope="module")
def monitor():
    return stats.monitor(plant(4000), 3, 0.95, standardize=True)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_the_rate_of_false_alarms_holds_with_cells_missing(monitor, share):
    new = plant(10_000, seed=3)
    rate = monitor.score(hide(new, share), missing="estimate").alarm.mean()
    assert rate == pytest.approx(monitor.score(new).alarm.mean(), abs=0.012)


def test_a_dead_sensor_is_flagged_and_hides_no_fault_in_the_others(monitor):
    new = plant(400, seed=3)
    whole = monitor.score(new)
    new[100:, 4], new[300:, 0], new[100] = np.nan, new[300:, 0] + 8, np.nan
    scores = monitor.score(new, missing="estimate")
    assert_array_equal(scores.incomplete, np.arange(400) >= 100)
    assert_allclose(scores.spe[:100], whole.spe[:100])
    assert_allclose(scores.t2[:100], whole.t2[:100])
    assert scores.alarm[100]
    assert scores.alarm[101:300].mean() < 0.1
    assert scores.alarm[300:].all()
    assert list(scores.to_pandas()) == ["t2", "spe", "alarm", "incomplete"]
    assert monitor.contributions(new[300:], missing="estimate").spe.mean(axis=0).argmax() == 0
    assert monitor.score(new).alarm[100:].all()


def test_gaps_raise_no_alarm_where_the_fitted_rows_have_no_residual():
    x = plant(600, d=2) @ np.random.default_rng(0).normal(size=(2, 9))
    alarms = stats.monitor(x[:400], None).score(hide(x[400:], 0.3), missing="estimate").alarm
    assert alarms.mean() < 0.05


@pytest.mark.parametrize("missing", ["estimate", "drop"])
def test_a_monitor_of_incomplete_rows_holds_its_level(missing, tmp_path):
    x, new = plant(6000), plant(40_000, seed=3)
    x = hide(x, 0.3 if missing == "estimate" else 0.05)
    x[0], x[1, :-1] = np.nan, 50
    fitted = stats.monitor(x, 3, 0.95, standardize=True, missing=missing)
    assert fitted.set_aside == (1,)
    fitted.save(tmp_path / "monitor")
    for each in (anypca.load(tmp_path / "monitor"), fitted.calibrate(x)):
        assert each.score(new).alarm.mean() == pytest.approx(0.05, abs=0.015)
    rate = fitted.score(hide(new[:5000], 0.3)).alarm.mean()
    assert rate == pytest.approx(0.05 if missing == "estimate" else 1, abs=0.02)


@pytest.mark.parametrize(
    ("missing", "n_values"), [("drop", 0), *(("estimate", n) for n in (0, 1, 2, 5))]
)
def test_a_sensor_with_too_few_values_is_named(missing, n_values):
    frame = pandas.DataFrame(plant(200), columns=list("abcdefghijkl"))
    frame.loc[n_values:, "e"] = np.nan
    with pytest.raises(ValueError, match=rf"\[e\] have at most {n_values} values"):
        stats.monitor(frame, 3, standardize=True, missing=missing)


@pytest.mark.parametrize("sensor", [0, 4, 11])
def test_rows_are_no_outliers_for_having_a_sensor_that_most_lack(sensor):
    x = plant(300)
    x[25:, sensor] = np.nan
    fitted = stats.monitor(x, 3, standardize=True, missing="estimate")
    assert fitted.set_aside == ()
    assert fitted.score(plant(2000, seed=3)).alarm.mean() < 0.03


def test_drop_outliers_says_how_many_rows_were_incomplete():
    x = plant(200)
    x[:27, 3], x[50] = np.nan, 40
    screening = stats.drop_outliers(x, 3, missing="drop")
    assert (screening.n_incomplete, screening.kept.sum()) == (27, 172)
    assert "Dropped 1 of 173 rows. Another 27 rows are incomplete" in repr(screening)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("d", [8, 12, 30])
def test_unequal_noise_adds_no_component_in_cross_validation(seed, d):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, d)) + 0.3 * rng.normal(size=(2000, d))
    assert stats.cross_validate(x, standardize=True).n_components == 3
    assert stats.cross_validate(plant(2000, d, seed=seed)).n_components == 3


def test_cross_validation_keeps_a_weak_factor_beside_strong_ones(rng):
    factors = rng.normal(size=(2000, 4)) * [1, 1, 1, 0.1]
    x = factors @ rng.normal(size=(4, 12)) + 0.3 * rng.normal(size=(2000, 12))
    assert stats.cross_validate(x).n_components == 4


def test_every_backend_scores_alike(lib, monitor):
    new = hide(plant(40, seed=3), 0.2)
    scores = monitor.to(lib(new)).score(lib(new), missing="estimate")
    expected = monitor.score(new, missing="estimate")
    for name in ("t2", "spe", "incomplete"):
        assert lib.owns(getattr(scores, name))
        assert_allclose(to_numpy(getattr(scores, name)), getattr(expected, name), rtol=2e-3)


def test_tensors_cross_validate_as_arrays_do(torch_lib):
    lib, x = torch_lib, hide(plant(30, d=4), 0.1)
    errors = stats.cross_validate(lib(x), 2, n_folds=2).errors
    assert lib.owns(errors)
    assert_allclose(to_numpy(errors), stats.cross_validate(x, 2, n_folds=2).errors, rtol=1e-3)


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_errors_are_those_of_hiding_each_cell_in_turn(share):
    x, squares = hide(plant(20, d=5), share), []
    for held_out in (np.arange(20) % 2 == i for i in (0, 1)):
        model = anypca.fit(x[~held_out], 2, missing="estimate", tol=1e-2)
        model = replace(model, gap_loadings=None)  # it is the components that are being judged
        for is_hidden in np.eye(5, dtype=bool):
            guesses = model.impute(np.where(is_hidden, np.nan, x[held_out]))
            squares.append((guesses - x[held_out])[:, is_hidden] ** 2)
    errors = stats.cross_validate(x, 2, n_folds=2).errors
    assert errors[2] == pytest.approx(np.nanmean(squares) ** 0.5, rel=1e-6)


def test_cross_validation_finds_the_number_of_factors(rng):
    x = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 20)) + rng.normal(size=(300, 20))
    for rows in (x, scipy.sparse.csr_array(x), pandas.DataFrame(hide(x, 0.2))):
        assert stats.cross_validate(rows).n_components == 4
    assert stats.cross_validate(rng.normal(size=(300, 8))).n_components == 0
    assert stats.cross_validate(plant(300, d=40, k=18)).n_components == 18
    assert stats.cross_validate(hide(x[:, :2] @ rng.normal(size=(2, 9)), 0.3)).n_components == 2
    assert stats.cross_validate(hide(x[:20, :4], 0.4)).n_components < 3
    with pytest.raises(ValueError, match="at least 2 features"):
        stats.cross_validate(x[:, :1])


def test_tennessee_eastman(reference):
    x = np.loadtxt(reference / "tep" / "d00.dat").T
    assert 9 <= stats.cross_validate(x, standardize=True).n_components <= 15
    for share, most in {0.1: 1.01 * 0.865, 0.4: 0.97 * 0.974}.items():
        gappy = hide(x, share)
        filled = anypca.fit(gappy, 11, standardize=True, missing="estimate").impute(gappy)
        assert np.mean(((filled - x) / x.std(axis=0))[np.isnan(gappy)] ** 2) <= most**2


def test_statistics_of_rows_are_those_of_the_imputed_rows():
    model = anypca.fit(x := hide(plant(50), 0.1), 3, missing="estimate")
    for statistic in (stats.hotelling_t2, stats.row_cos2, stats.row_contributions):
        assert_allclose(statistic(model, x), statistic(model, model.impute(x)))
    assert (stats.communalities(model) <= 1).all()


@pytest.mark.parametrize(
    "statistic",
    [
        stats.eigenvalue_intervals,
        stats.eigenvalue_standard_errors,
        stats.component_standard_errors,
        stats.minka_rule,
    ],
)
def test_theory_for_complete_rows_says_why_it_does_not_apply(statistic):
    model = anypca.fit(hide(plant(50, d=4), 0.1), missing="estimate")
    with pytest.raises(ValueError, match="holds for complete rows"):
        statistic(model)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_cross_validation_does_not_depend_on_the_unit(unit):
    x = plant(100)
    expected, found = stats.cross_validate(x), stats.cross_validate(x * unit)
    assert found.n_components == expected.n_components > 0
    assert_allclose(found.errors / unit, expected.errors)


@pytest.mark.parametrize("first_unit", [1, 1e4])
def test_complete_rows_have_the_errors_of_hiding_each_cell_for_every_count(torch_lib, first_unit):
    """There are more counts than the first fit of a fold has components."""
    x, squares = plant(50, d=20, k=18), np.zeros(19)
    x[:, 0] = first_unit * x[:, 0] + 50
    for held_out in (np.arange(50) % 2 == i for i in (0, 1)):
        mean, (variances, axes) = x[~held_out].mean(axis=0), np.linalg.eigh(np.cov(x[~held_out].T))
        for k in range(19):
            spectrum = np.r_[np.full(20 - k, variances[: 20 - k].mean()), variances[20 - k :]]
            precision = axes / spectrum @ axes.T
            squares[k] += np.sum(((x[held_out] - mean) @ precision / np.diag(precision)) ** 2)
    errors = to_numpy(stats.cross_validate(torch_lib(x), 18, n_folds=2).errors)
    assert len(errors) == 19 or first_unit > 1
    expected = np.sqrt(squares / x.size)[: len(errors)]
    assert_allclose(errors, expected, rtol=torch_lib.tolerance(1e-6, 1e-2))


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_parallel_analysis_finds_the_factors_and_seldom_any_in_noise(rng, share):
    def count(x):
        model = anypca.fit(hide(x, share), standardize=True, missing="estimate")
        return stats.parallel_analysis(model, n_draws=50).n_components

    assert count(plant(300)) == 3
    assert sum(count(rng.normal(size=(100, 6))) > 0 for _ in range(20)) <= 2


def test_supplementary_variables_are_correlated_over_the_rows_that_have_both(lib):
    x, variables = hide(plant(80), 0.02), hide(plant(80, d=4) + 100, 0.3)
    variables[:, 2], variables[:, 3] = variables[:, 2] * 0 + 0.1, np.nan
    model = anypca.fit(lib(plant(80)), 2)
    both = pandas.DataFrame(np.c_[variables, to_numpy(model.transform(lib(x)))])
    expected = both.corr().to_numpy()[:4, 4:].copy()
    expected[2] = 0
    found = stats.supplementary_variables(model, lib(x), lib(variables))
    assert_allclose(to_numpy(found), expected, atol=lib.tolerance(1e-9, 1e-4))


def test_a_row_without_a_value_has_no_statistics_and_no_category(lib):
    x = np.c_[hide(plant(30), 0.1), np.full(30, np.nan)]
    x[4], is_empty = np.nan, np.arange(30) == 4
    model = anypca.fit(lib(x), 2, missing="estimate")
    x[4, -1] = 1  # in a column that the model ignores
    for statistic in (
        anypca.PCAModel.transform,
        anypca.PCAModel.reconstruction_error,
        stats.hotelling_t2,
        stats.row_cos2,
        stats.row_contributions,
    ):
        values = to_numpy(statistic(model, lib(x))).reshape(30, -1)
        assert (np.isnan(values) == is_empty[:, None]).all()
    assert stats.supplementary_categories(model, lib(x), np.arange(30) % 2).counts == (14, 15)
