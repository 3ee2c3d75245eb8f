"""Monitors of rows that hold gross outliers, or variables that never vary."""

import datetime
from dataclasses import replace

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import anypca
from anypca import stats
from backends import to_numpy

MIXING, NOISE = np.random.default_rng(5).normal(size=(3, 12)), 0.3
SENSORS = NOISE * np.eye(12)


def in_control(rng, n):
    return rng.normal(size=(n, 3)) @ MIXING + NOISE * rng.normal(size=(n, 12))


FAULTS = {
    "one sensor": lambda rng: 12 * SENSORS[1],
    "along a component": lambda rng: 12 * MIXING[0],
    "masking each other": lambda rng: 1e6 * rng.normal(size=12),
    "in all directions": lambda rng: 30 * rng.normal(size=(10, 12)),
    "of all sizes": lambda rng: np.geomspace(15, 1e13, 10)[:, None] * SENSORS[1],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("rows", [range(7, 500, 50), range(205, 215)], ids=["scattered", "run"])
@pytest.mark.parametrize(("k", "standardize"), [(3, True), (0.9, False)])
def test_outliers_are_named_and_cost_no_detection(rng, fault, rows, k, standardize):
    x, new = in_control(rng, 500), in_control(rng, 1000)
    clean = stats.monitor(x, k, standardize=standardize)
    x[rows] += FAULTS[fault](rng)
    monitor = stats.monitor(x, k, standardize=standardize)
    assert (clean.set_aside, monitor.set_aside) == ((), tuple(rows))
    for faulty in (new + 7 * SENSORS[4], new + 5 * MIXING[1]):
        assert monitor.score(faulty).alarm.mean() > clean.score(faulty).alarm.mean() - 0.05 > 0.5


@pytest.mark.parametrize("limits", ["calibrated", "theoretical"])
def test_the_monitor_is_that_of_the_other_rows(lib, rng, limits):
    x = in_control(rng, 200)
    x[:4] += 50
    mine = stats.monitor(lib(x), 3, limits=limits)
    wanted = stats.monitor(x[4:], 3, limits=limits)
    assert mine.set_aside == (0, 1, 2, 3)
    assert_allclose([mine.t2_limit, mine.spe_limit], [wanted.t2_limit, wanted.spe_limit], 1e-3)


def test_calibrate_resists_outliers_unless_told_not_to(rng):
    monitor, x = stats.monitor(in_control(rng, 200), 3), in_control(rng, 300)
    x[:6] += 50
    mine, wanted = monitor.calibrate(x), monitor.calibrate(x[6:])
    assert mine.set_aside_by_calibrate == tuple(range(6))
    assert (mine.t2_limit, mine.spe_limit) == pytest.approx((wanted.t2_limit, wanted.spe_limit))
    assert monitor.calibrate(x, robust=False).spe_limit > 100 * wanted.spe_limit
    assert stats.monitor(x, 3, robust=False).set_aside == ()


def test_a_fill_value_whose_square_overflows_is_set_aside(rng):
    x = in_control(rng, 200).astype(np.float32)
    x[0, 2] = 1e37
    mine, wanted = stats.monitor(x, 3), stats.monitor(x[1:], 3)
    assert mine.set_aside == (0,)
    assert mine.spe_limit == pytest.approx(wanted.spe_limit, 1e-3)
    with pytest.raises(ValueError, match="too large"):
        stats.monitor(x[1:] * 1e30, 3)
    with pytest.raises(ValueError, match="too small"):
        stats.monitor(x[1:] * 1e-30, 3)


@pytest.mark.parametrize("missing", ["raise", "drop", "estimate"])
@pytest.mark.parametrize("value", [1e37, np.inf])
def test_calibrate_tells_overflow_from_missing_values(rng, missing, value):
    x, other = (in_control(rng, 200).astype(np.float32) for _ in range(2))
    monitor = stats.monitor(other, 3, missing=missing)
    x[7, 2] = value
    mine, wanted = monitor.calibrate(x), monitor.calibrate(np.delete(x, 7, axis=0))
    assert mine.set_aside_by_calibrate == (7,)
    assert mine.spe_limit == pytest.approx(wanted.spe_limit, 1e-3)
    with pytest.raises(ValueError, match=r"rows \[7\] have values so large"):
        monitor.calibrate(x, robust=False)


def test_the_only_rows_that_vary_are_kept(rng):
    x = np.vstack([rng.normal(size=(3, 3)), np.zeros((200, 3))])
    assert stats.monitor(x, 1, limits="theoretical").set_aside == ()


def test_drop_outliers_finds_rows_that_mask_each_other(rng):
    x = rng.normal(size=(1000, 200))
    x[:20, 0] += 1e4  # their T² is about 50 more than that of others, which its limit allows
    screening = stats.drop_outliers(x, 150, 0.999999)
    assert [row.row for row in screening.dropped] == list(range(20))


def test_a_row_that_stands_for_many_is_no_outlier(rng):
    x = in_control(rng, 200)
    x[0] += 50
    assert stats.monitor(x, 4, weights=np.r_[40, np.ones(199)]).set_aside == ()


SCATTERED = {
    "in all directions": lambda rng, n: 3 * rng.normal(size=(n, 12)),
    "any one sensor": lambda rng, n: 15 * SENSORS[rng.integers(12, size=n)],
    "one sensor by any amount": lambda rng, n: rng.uniform(15, 300, (n, 1)) * SENSORS[1],
    "within the span": lambda rng, n: 30 * rng.normal(size=(n, 3)) @ MIXING,
    "of all sizes": lambda rng, n: np.geomspace(3, 1e9, n)[:, None] * rng.normal(size=(n, 12)),
}


@pytest.mark.parametrize("fault", SCATTERED)
@pytest.mark.parametrize("count", [20, 50, 100])
@pytest.mark.parametrize("standardize", [False, True])
def test_up_to_a_fifth_of_scattered_gross_rows_cost_no_detection(rng, fault, count, standardize):
    x, new, bad = in_control(rng, 500), in_control(rng, 1000), rng.permutation(500)[:count]
    clean = stats.monitor(x, 3, standardize=standardize)
    x[bad] += SCATTERED[fault](rng, count)
    monitor = stats.monitor(x, 3, standardize=standardize)
    assert set(monitor.set_aside) <= set(bad)
    for each in (monitor, clean.calibrate(x)):
        for faulty in (new + 9 * SENSORS[4], new + 6 * MIXING[1]):
            assert each.score(faulty).alarm.mean() > clean.score(faulty).alarm.mean() - 0.05 > 0.9


@pytest.mark.parametrize(("n", "count", "sizes"), [(500, 50, (5, 8)), (100, 20, (10, 30))])
def test_many_outliers_that_are_not_far_out_cost_no_detection(rng, n, count, sizes):
    rates, new = [], in_control(rng, 500) + 8 * SENSORS[4]
    for _ in range(6):
        x = in_control(rng, n)
        clean, errors = stats.monitor(x[count:], 3), rng.uniform(*sizes, (count, 1))
        x[:count] += errors * rng.choice([-1, 1], (count, 1)) * SENSORS[np.arange(count) % 12]
        monitors = clean, stats.monitor(x, 3), clean.calibrate(x)
        rates.append([each.score(new).alarm.mean() for each in monitors])
    wanted, *others = np.mean(rates, axis=0)
    assert min(others) > wanted - 0.05 > 0.85


@pytest.mark.parametrize(("n", "count", "size"), [(50, 1, 10), (100, 2, 7)])
def test_a_few_near_outliers_are_found_in_a_small_sample(rng, n, count, size):
    samples = rng.normal(size=(20, n, 10)) / np.sqrt(np.arange(1, 11))
    samples[:, :count, 0] = size
    found = [stats.monitor(x, 3, limits=(1, 1)).set_aside for x in samples]
    assert np.mean([rows == tuple(range(count)) for rows in found]) >= 0.9


def assert_kept_and_named(lib, rng, x, k, count, outliers):
    """The mode of `count` rows begins at row 100."""
    named = rf"{count} rows lie together.*\[100, 101"
    with pytest.warns(UserWarning, match=named):
        assert stats.monitor(lib(x), k).set_aside == outliers
    with pytest.warns(UserWarning, match=named):
        calibrated = stats.monitor(lib(in_control(rng, 100)), 3).calibrate(lib(x))
    assert calibrated.set_aside_by_calibrate == outliers


@pytest.mark.parametrize("count", [25, 100])
def test_a_distant_cluster_is_kept_and_named_and_hides_no_outlier(lib, rng, count):
    x = in_control(rng, 500)
    x[100 : 100 + count] += 5 * rng.normal(size=12)
    x[:20] += 10 * rng.normal(size=(20, 12))
    assert_kept_and_named(lib, rng, x, 4, count, tuple(range(20)))


def test_a_loose_mode_along_the_components_is_kept_and_named(lib, rng):
    x = in_control(rng, 500)
    x[100:160] += rng.uniform(8, 24, (60, 1)) * MIXING[0]
    x[:10] += 10 * rng.normal(size=(10, 12))
    assert_kept_and_named(lib, rng, x, 3, 60, tuple(range(10)))
    with pytest.warns(UserWarning, match="rows lie together"):
        assert to_numpy(stats.drop_outliers(lib(x), 3).kept)[100:160].sum() >= 55


NO_MODES = {
    "a variable that is a component": lambda sizes, rng: 100 * sizes * np.eye(12)[0],
    "two sensors": lambda sizes, rng: 2 * sizes * (SENSORS[1] + SENSORS[6]),
    "both ways": lambda sizes, rng: sizes * rng.choice([-1, 1], (60, 1)) * MIXING[0] * UNITS,
    "very far": lambda sizes, rng: 100 * sizes * MIXING[0] * UNITS,
}
UNITS = np.r_[50, np.ones(11)]


@pytest.mark.parametrize("fault", NO_MODES)
def test_errors_that_resemble_a_loose_mode_are_set_aside(rng, fault):
    x = in_control(rng, 500) * UNITS
    x[:60] += NO_MODES[fault](rng.uniform(8, 30, (60, 1)), rng)
    set_aside = stats.monitor(x, 3).set_aside
    assert max(set_aside) < 60
    assert len(set_aside) >= 55  # the nearest may pass for a tail


def test_a_gross_row_beside_a_mode_is_not_taken_into_it(rng):
    x = in_control(rng, 500)
    x[:50] += 50 * SENSORS[1]
    x[60] += 50 * (SENSORS[1] + SENSORS[2])
    with pytest.warns(UserWarning, match="50 rows lie together"):
        assert stats.monitor(x, 4).set_aside == (60,)


def test_several_small_modes_are_all_kept(rng):
    x = in_control(rng, 1000)
    x[:200] += np.repeat(5 * rng.normal(size=(5, 12)), 40, axis=0)
    with pytest.warns(UserWarning, match="200 rows lie together"):
        assert stats.monitor(x, 8).set_aside == ()


def test_two_large_modes_hide_no_outlier(rng):
    x = in_control(rng, 500)
    x[300:] += 10 * rng.normal(size=12)
    x[::20] += 3 * rng.normal(size=(25, 12))
    assert stats.monitor(x, 4).set_aside == tuple(range(0, 500, 20))


@pytest.mark.parametrize("arrange", [np.asarray, scipy.sparse.csr_array, dask.array.from_array])
def test_outliers_in_a_cycle_are_found_among_more_rows_than_are_sampled(rng, arrange):
    x = in_control(rng, 10_000)
    x[::5] += 5 * rng.normal(size=(2000, 12))
    assert stats.monitor(arrange(x), 3, limits=(1, 1)).set_aside == tuple(range(0, 10_000, 5))


@pytest.mark.parametrize("share", [0.1, 0.2])
@pytest.mark.parametrize(("n", "d"), [(500, 40), (100, 300)])
@pytest.mark.parametrize("leverage", [0, 48])
def test_drop_outliers_finds_a_tight_cluster(rng, share, n, d, leverage):
    axes, count = np.linalg.qr(rng.normal(size=(d, 4)))[0].T, int(share * n)
    scores = np.c_[rng.normal(size=(n, 3)) * [12, 9, 6], np.zeros(n)]
    scores[:count] = scores[:count] / 2 + [leverage, 0, 0, 24]
    screening = stats.drop_outliers(scores @ axes + 0.5 * rng.normal(size=(n, d)), 3)
    assert [row.row for row in screening.dropped] == list(range(count))


def test_drop_outliers_finds_a_cluster_beside_very_large_components(rng):
    """The mean of the other rows errs along those by more than the cluster lies beside them."""
    for _ in range(4):
        axes = np.linalg.qr(rng.normal(size=(50, 4)))[0].T
        x = rng.normal(size=(500, 3)) * [1000, 500, 300] @ axes[:3] + rng.normal(size=(500, 50))
        x[:100] = x[:100] / 10 + 20 * axes[3]
        assert [row.row for row in stats.drop_outliers(x, 3).dropped] == list(range(100))


@pytest.mark.parametrize("shape", [(1000, 1), (1000, 12)], ids=["rows", "cells"])
def test_drop_outliers_keeps_heavy_tails_and_finds_errors_among_them(rng, shape):
    x = rng.normal(size=(1000, 12)) / np.sqrt(rng.chisquare(5, shape) / 3)  # of variance 1
    assert stats.drop_outliers(x, 3).dropped == ()
    x[np.arange(20), rng.integers(12, size=20)] += 50
    assert [row.row for row in stats.drop_outliers(x, 3).dropped] == list(range(20))


@pytest.mark.parametrize(
    ("name", "wanted"), [("hbk", range(14)), ("octane", [24, 25, 35, 36, 37, 38])]
)
def test_drop_outliers_finds_the_rows_that_robpca_flags(reference, name, wanted):
    screening = stats.drop_outliers(pd.read_csv(reference / "data" / f"{name}.csv"), 2)
    assert [row.row for row in screening.dropped] == list(wanted)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(0.3, (1000, 10)),
        lambda rng: rng.poisson(1, (1000, 10)),
        lambda rng: rng.lognormal(size=(1000, 10)),
        lambda rng: np.c_[rng.lognormal(sigma=1.5, size=1000), rng.normal(size=(1000, 9))],
    ],
    ids=["rare counts", "counts", "skewed", "one very skewed"],
)
def test_counts_and_skewed_variables_make_no_outliers(rng, draw):
    lost = [stats.monitor(draw(rng), 3, standardize=i % 2 == 0).set_aside for i in range(8)]
    assert np.mean([len(rows) for rows in lost]) < 1


def test_a_flag_that_is_seldom_on_keeps_the_rate_of_false_alarms(rng):
    x, other, new = (
        np.c_[in_control(rng, n), np.arange(n) % 50 == 0] for n in (2000, 2000, 20_000)
    )
    with pytest.warns(UserWarning, match=r"\[x12\] move in only about [12]\.\d%"):
        monitor = stats.monitor(x, 3, standardize=True)
    with pytest.warns(UserWarning, match="move in only"):
        calibrated = monitor.calibrate(other)
    for each in (monitor, calibrated):
        assert each.score(new).alarm.mean() == pytest.approx(0.01, abs=0.007)  # 3 deviations
    assert stats.monitor(x * np.r_[np.ones(12), 50], 3).set_aside == ()


@pytest.mark.parametrize("shape", [(200, 1), (200, 30)], ids=["rows", "cells"])
def test_heavy_tails_are_not_taken_for_outliers(rng, shape):
    samples = rng.normal(size=(40, 200, 30)) / np.sqrt(rng.chisquare(5, (40, *shape)))
    lost = [len(stats.monitor(x, 3, limits=(1, 1)).set_aside) for x in samples]
    assert np.mean(lost) / 200 < 0.001


def test_bad_values_show_among_rows_with_heavy_tails(rng):
    x = rng.normal(size=(2000, 30)) / np.sqrt(rng.chisquare(5, (2000, 1)) / 3)  # of variance 1
    x[np.arange(40), rng.integers(30, size=40)] += 10
    set_aside = np.array(stats.monitor(x, 3, limits=(1, 1)).set_aside)
    assert np.sum(set_aside < 40) >= 34
    assert np.sum(set_aside >= 40) <= 2


def test_variables_that_are_seldom_other_than_0_make_no_outliers(rng):
    x = rng.permutation(load_digits().data)[:900]
    assert stats.monitor(x, 15, standardize=True).set_aside == ()


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2025-03-03", periods=100, freq="10min", tz="Europe/Paris"),
        pd.timedelta_range(0, periods=100, freq="1500ms"),
        pd.MultiIndex.from_product([["a", "b"], pd.date_range("2025", periods=50)]),
        pd.Index([datetime.date(2000 + i, 1, 1) for i in range(100)]),
        pd.Index(np.arange(100) / 4),
        pd.Index(np.arange(100)[::-1]),
    ],
    ids=lambda index: index.inferred_type,
)
def test_outliers_keep_their_labels_in_a_file(rng, index, tmp_path):
    frame = pd.DataFrame(in_control(rng, 100), index)
    frame.iloc[[3, 70]] += 50
    monitor = stats.monitor(frame, 3)
    monitor.save(tmp_path / "monitor")
    for named in (monitor, anypca.load(tmp_path / "monitor"), monitor.to(dtype=np.float32)):
        assert named.set_aside == (index[3], index[70])
        assert frame.loc[list(named.set_aside)].equals(frame.iloc[[3, 70]])
    assert str(index[3]) in repr(monitor)


@pytest.mark.parametrize("fault", [1, 4])
@pytest.mark.parametrize("rows", [[40, 250, 460], range(300, 310)], ids=["scattered", "run"])
def test_tennessee_eastman_with_faulty_rows(reference, fault, rows):
    x = np.loadtxt(reference / "tep" / "d00.dat").T
    runs = {f: np.loadtxt(reference / "tep" / f"d{f:02}_te.dat")[160:] for f in (1, 4, 5, 11)}
    clean = stats.monitor(x, 11, standardize=True)
    x[rows] = runs[fault][100 : 100 + len(rows)]
    monitor = stats.monitor(x, 11, standardize=True)
    assert (clean.set_aside, monitor.set_aside) == ((), tuple(rows))
    for run in runs.values():
        assert monitor.score(run).alarm.mean() > clean.score(run).alarm.mean() - 0.05


def with_constant(rng, n, value):
    return np.column_stack([in_control(rng, n), np.full(n, value)])


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_variable_alarms_when_it_moves(rng, options, unit, value):
    monitor = stats.monitor(with_constant(rng, 200, value * unit), 3, **options)
    new = with_constant(rng, 200, value * unit)
    assert monitor.score(new).alarm.mean() < 0.05
    new[:, 12] += 0.01 * unit
    scores = monitor.score(new)
    assert scores.alarm.all()
    if monitor.model.center:
        assert_allclose(monitor.contributions(new).spe.sum(axis=1), scores.spe)
        for method in ("additive", "reconstruction"):
            assert (monitor.contributions(new, method).spe.argmax(axis=1) == 12).all()


def test_rounding_is_no_move_in_any_precision(lib, rng, tmp_path):
    x = with_constant(rng, 200, 0.1)
    new = np.tile(x.mean(axis=0), (3, 1))
    new[:, 12] = 0.1, 0.10001, np.nan
    for fitted in (np.float32, np.float64):
        stats.monitor(lib(x, fitted), 3, weights=rng.uniform(size=200)).save(tmp_path / "monitor")
        for held in (np.float32, np.float64):
            monitor = anypca.load(tmp_path / "monitor", like=lib(x, held))
            for given in (np.float32, np.float64):
                alarm = to_numpy(monitor.score(lib(new, given)).alarm)
                assert alarm.tolist() == [False, True, True]


@pytest.mark.parametrize("options", [{}, {"standardize": True}], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("jitters", [False, True])
def test_a_constant_that_moves_in_its_last_digit_raises_no_alarm(rng, options, dtype, jitters):
    x, new = (with_constant(rng, 500, 0.1).astype(dtype) for _ in range(2))
    ulp = np.spacing(x[0, 12])
    x[::20, 12] += jitters * ulp
    monitor = stats.monitor(x, 3, **options)
    for step, rate in ((1, 0.01), (-2, 0.01), (1000, 1)):
        moved = new + step * ulp * np.eye(13, dtype=dtype)[12]
        assert monitor.score(moved).alarm.mean() == pytest.approx(rate, abs=0.02)


def test_a_variance_too_small_for_float32_is_no_constant(rng):
    x = np.column_stack([in_control(rng, 200), 1e-30 * rng.normal(size=200)]).astype(np.float32)
    assert stats.monitor(x, 3).score(x).alarm.mean() < 0.05


def test_glitches_of_a_constant_variable_do_not_hide_its_moves(rng):
    x, new = with_constant(rng, 300, 0), with_constant(rng, 300, 1e-3)
    x[[5, 150, 290], 12] = 1
    monitor = stats.monitor(x, 3, standardize=True)
    assert monitor.set_aside == (5, 150, 290)
    assert monitor.score(new).alarm.all()
    assert monitor.calibrate(new).spe_limit < 2 * monitor.spe_limit


def test_a_monitor_without_a_record_of_constants_scores_them_as_they_are(rng):
    """As one that was saved in version 1 of the format does."""
    monitor = stats.monitor(with_constant(rng, 200, 0), 3, standardize=True)
    new = with_constant(rng, 5, 0.5)
    spe = replace(monitor, constants=None).score(new).spe
    assert_allclose(spe, monitor.model.reconstruction_error(new))
