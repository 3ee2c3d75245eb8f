import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from backends import to_numpy


def rows(rng, n, d):
    return rng.standard_normal((n, d)) / np.sqrt(np.arange(1, d + 1))


def test_false_alarms_with_few_rows_and_many_components(rng):
    rates = []
    for _ in range(4):
        x, new = rows(rng, 500, 384), rows(rng, 3000, 384)
        monitor = stats.monitor(x, 128)
        scores = monitor.score(new)
        rates.append(scores.alarm.mean())
    assert 0.004 < np.mean(rates) < 0.018  # one training set's rate has a deviation of 0.0045
    assert np.mean(scores.spe > np.quantile(monitor.score(x).spe, 0.99)) > 0.8


@pytest.mark.parametrize(
    ("n", "k", "level", "heavy"),
    [(500, 3, 0.99, False), (500, 3, 0.99, True), (50, 3, 0.99, False), (300, 10, 0.9, False)],
)
def test_false_alarm_rate(rng, n, k, level, heavy):
    def draw(size):
        return rows(rng, size, 10) / (np.sqrt(rng.chisquare(5, (size, 1))) if heavy else 1)

    rates = [stats.monitor(draw(n), k, level).score(draw(2000)).alarm.mean() for _ in range(80)]
    assert np.mean(rates) == pytest.approx(1 - level, rel=0.3)


@pytest.mark.parametrize(("n", "level"), [(40, 0.99), (400, 0.99), (100, 0.9)])
def test_calibration_on_separate_rows(rng, n, level):
    monitor, new = stats.monitor(rows(rng, 100, 10), 3), rows(rng, 200_000, 10)
    scores, rates = monitor.score(new), []
    for _ in range(500):
        limits = monitor.calibrate(rows(rng, n, 10), level)
        t2, spe = scores.t2 > limits.t2_limit, scores.spe > limits.spe_limit
        rates.append([np.count_nonzero(above) / len(new) for above in (t2 | spe, t2, spe)])
    assert_allclose(np.mean(rates, axis=0), (1 - level) * np.array([1, 0.5, 0.5]), rtol=0.25)


def test_sorted_groups_do_not_widen_the_limits(rng):
    centres = 5 * np.eye(8, 12)
    x, new = (np.repeat(centres, n, axis=0) + rng.normal(size=(8 * n, 12)) for n in (250, 1000))
    assert 0.004 < stats.monitor(x, 7).score(new).alarm.mean() < 0.02


def test_theoretical_limits_hold_for_many_normal_rows(rng):
    monitor = stats.monitor(rows(rng, 20_000, 10), 3, 0.95, "theoretical")
    scores = monitor.score(rows(rng, 50_000, 10))
    assert np.mean(scores.t2 > monitor.t2_limit) == pytest.approx(0.05, abs=0.005)
    assert np.mean(scores.spe > monitor.spe_limit) == pytest.approx(0.05, abs=0.005)


def test_t2_limits_against_scipy(iris):
    model, n, k = anypca.fit(iris, 3), 150, 3
    f = k * (n - 1) / (n - k) * scipy.stats.f.ppf(0.95, k, n - k)
    beta = (n - 1) ** 2 / n * scipy.stats.beta.ppf(0.95, k / 2, (n - k - 1) / 2)
    for method, wanted in {"chi2": 7.8147279, "f": f, "f_new": f * 151 / 150, "beta": beta}.items():
        assert stats.t2_limit(model, 0.95, method=method) == pytest.approx(wanted)
    for limits, wanted in {"chi2": 7.8147279, "theoretical": f * 151 / 150, "beta": beta}.items():
        assert stats.monitor(iris, 3, 0.95, limits).t2_limit == pytest.approx(wanted)
    other = anypca.fit(iris, 3, correction=0)
    assert_allclose(
        stats.hotelling_t2(other, iris) / stats.t2_limit(other),
        stats.hotelling_t2(model, iris) / stats.t2_limit(model),
    )


@pytest.mark.parametrize("level", [0.95, 0.99, 0.999, 1 - 1e-6])
@pytest.mark.parametrize("n_small", [0, 5, 15, 19, 100])
def test_spe_limit_with_one_large_discarded_variance(level, n_small):
    """The small ones take the power h₀ of Jackson and Mudholkar from ⅓ to below 0."""
    model = anypca.from_covariance(np.diag([50, 10] + [0.5] * n_small))
    limit, small = stats.spe_limit(model, 1, level), np.zeros(1)
    if n_small:
        small = 0.5 * scipy.stats.chi2.ppf((np.arange(2000) + 0.5) / 2000, n_small)
    exceeding = [scipy.stats.chi2.sf((limit * f - small) / 10, 1).mean() for f in (1.1, 0.9)]
    assert exceeding[0] < 1 - level < exceeding[1]


def test_scores_and_contributions(lib, iris):
    monitor = stats.monitor(lib(iris), 2, standardize=True, whiten=True)
    new = iris + [0, 0, 0, 1.5] * (np.arange(150) == 7)[:, None]
    z = (new - iris.mean(0)) / iris.std(0, ddof=1)
    values, vectors = np.linalg.eigh(np.corrcoef(iris.T))
    t2_parts = (z @ vectors[:, 2:] / np.sqrt(values[2:]) @ vectors[:, 2:].T) ** 2
    spe_parts = (z @ vectors[:, :2] @ vectors[:, :2].T) ** 2
    scores, parts = monitor.score(lib(new)), monitor.contributions(lib(new))
    for mine, wanted in (
        (scores.t2, t2_parts.sum(1)),
        (scores.spe, spe_parts.sum(1)),
        (parts.t2, t2_parts),
        (parts.spe, spe_parts),
    ):
        assert lib.owns(mine)
        assert_allclose(to_numpy(mine), wanted, lib.tolerance(), lib.tolerance(1e-12, 1e-5))
    assert lib.owns(scores.alarm)
    assert to_numpy(scores.alarm)[7]
    assert np.argmax(to_numpy(parts.spe)[7]) == 3
    wanted = stats.monitor(iris, 2, standardize=True)
    assert_allclose(
        [monitor.t2_limit, monitor.spe_limit], [wanted.t2_limit, wanted.spe_limit], lib.tolerance()
    )


def test_statistics_of_rows_keep_their_accuracy_under_tf32(rng):
    torch = pytest.importorskip("torch")
    from stand_ins.card import Card, tf32

    x = (rows(rng, 300, 16) @ rng.normal(size=(16, 16))).astype(np.float32)
    reference = stats.monitor(x, 4, limits=(1, 1), standardize=True)

    def statistics(monitor, x):
        scores, model = monitor.score(x), monitor.model
        return (
            *(scores.t2, scores.spe, stats.row_cos2(model, x), stats.row_contributions(model, x)),
            *(*monitor.contributions(x), *monitor.contributions(x, "reconstruction")),
            stats.varimax(model).transform(x),
        )

    with Card("RTX 4090"), tf32():
        on_card = torch.from_numpy(x).cuda()
        mine = [to_numpy(values) for values in statistics(reference.to(on_card), on_card)]
    for values, wanted in zip(mine, statistics(reference.to(dtype=float), x), strict=True):
        assert_allclose(values, wanted, atol=1e-5 * wanted.max())


def test_reconstruction_is_the_fall_from_correcting_one_variable(lib, iris):
    monitor = stats.monitor(iris, 2, limits=(1, 1), standardize=True)
    gains = monitor.to(lib(iris)).contributions(lib(iris), "reconstruction")
    for i, step in enumerate(np.eye(4)):
        scores = [monitor.score(iris + shift * step) for shift in (-1, 0, 1)]
        for name in ("t2", "spe"):
            left, middle, right = (getattr(score, name) for score in scores)
            fall = (right - left) ** 2 / (8 * (left - 2 * middle + right))  # to a parabola's lowest
            assert_allclose(to_numpy(getattr(gains, name))[:, i], fall, atol=lib.tolerance())


def test_scores_have_gradients(iris):
    torch = pytest.importorskip("torch")
    monitor = stats.monitor(torch.tensor(iris), 2, standardize=True)
    x = torch.tensor(iris[:3], requires_grad=True)
    assert torch.autograd.gradcheck(lambda r: monitor.score(r).t2 + monitor.score(r).spe, x)


@pytest.mark.parametrize("k", [2, 4])
def test_a_row_that_lacks_a_value_is_an_alarm(lib, iris, k):
    new = np.tile(iris.mean(0), (150, 1))
    new[1, 2], new[2, 0] = np.nan, np.inf
    alarm = to_numpy(stats.monitor(lib(iris), k).score(lib(new)).alarm)
    assert np.flatnonzero(alarm).tolist() == [1, 2]


@pytest.mark.parametrize("limits", ["calibrated", "theoretical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_exact_relation_alarms_when_it_breaks_and_not_by_rounding(rng, limits, dtype):
    x, new = ((rows(rng, 2000, 2) @ [[1, 0, 1, 0], [0, 1, 1, 0]]).astype(dtype) for _ in range(2))
    monitor = stats.monitor(x, 4, limits=limits)
    assert monitor.model.n_components == 2
    for watcher in (monitor, monitor.to(dtype=np.float32)):
        assert 0.003 < watcher.score(new).alarm.mean() < 0.02
        assert watcher.score([[0, 0, 1e-3, 0], [0, 0, 0, 1e-3]]).alarm.all()


def test_a_tiny_residual_does_not_cancel(rng):
    x = (rng.normal(size=(40_000, 64)) * np.where(np.arange(64) < 2, 1, 1e-4)).astype(np.float32)
    monitor = stats.monitor(x, 2, limits=(10, 1))
    centred, axes = x - monitor.model.mean.astype(float), monitor.model.components.astype(float)
    wanted = np.sum((centred - centred @ axes.T @ axes) ** 2, axis=1)
    assert_allclose(monitor.score(x).spe, wanted, 1e-3)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_units_do_not_matter(iris, unit):
    plain, scaled = (iris.astype(np.float32), (iris * unit).astype(np.float32))
    mine, wanted = (stats.monitor(x, 2, standardize=True).score(x) for x in (scaled, plain))
    assert_allclose(mine.spe, wanted.spe, 1e-3, 1e-6)


@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (np.ndarray.tolist, {}),
        (pd.DataFrame, {}),
        (scipy.sparse.csr_array, {}),
        (lambda x: dask.array.from_array(x, (80, 4)), {}),
        (lambda x: x.reshape(3, 50, 4).transpose(0, 2, 1), {"feature_axis": 1}),
    ],
    ids=["lists", "frame", "sparse", "dask", "images"],
)
def test_any_container(iris, arrange, options):
    monitor, wanted = stats.monitor(arrange(iris), 2, **options), stats.monitor(iris, 2)
    assert_allclose([monitor.t2_limit, monitor.spe_limit], [wanted.t2_limit, wanted.spe_limit])
    assert_allclose(monitor.score(arrange(iris)).spe.ravel(), wanted.score(iris).spe, 1e-7)
    assert monitor.score(iris[0]).t2 == pytest.approx(wanted.score(iris).t2[0])


def test_masked_rows_take_no_part(iris):
    padded = np.insert(iris, [0, 70, 70, 150], np.nan, axis=0)
    mine, wanted = stats.monitor(padded, 2, weights=padded[:, 0] > 0), stats.monitor(iris, 2)
    assert_allclose([mine.t2_limit, mine.spe_limit], [wanted.t2_limit, wanted.spe_limit])


def test_weights_say_how_common_a_row_is(rng):
    x = rows(rng, 20_000, 6) * np.tile([1, 2], 10_000)[:, None]
    monitor = stats.monitor(x, 2, weights=np.tile([9, 1], 10_000))
    new = rows(rng, 50_000, 6) * rng.choice([1, 2], (50_000, 1), p=[0.9, 0.1])
    assert monitor.score(new).alarm.mean() == pytest.approx(0.01, abs=0.002)


def test_save_load_and_pickle(lib, iris, tmp_path):
    monitor = stats.monitor(lib(iris), 2)
    monitor.save(tmp_path / "monitor")
    copies = [anypca.load(tmp_path / "monitor", like=lib(iris))]
    copies += [pickle.loads(pickle.dumps(monitor))] if lib.name == "numpy" else []
    for copy in copies:
        assert repr(copy) == repr(monitor)
        assert (copy.t2_limit, copy.spe_limit) == (monitor.t2_limit, monitor.spe_limit)
        assert_allclose(*(to_numpy(m.score(lib(iris)).spe) for m in (copy, monitor)))


def test_outliers_are_dropped_round_by_round(lib, rng):
    x = rows(rng, 150, 4)
    x[3, 0], x[90] = 1000, [3.5, 2.5, 0, 0]  # the first hides the second, which is not gross
    screening = stats.drop_outliers(lib(x), 2)
    assert [(row.row, row.round) for row in screening.dropped] == [(3, 1), (90, 2)]
    assert all(row.t2 > row.t2_limit for row in screening.dropped)
    assert screening.settled
    assert lib.owns(screening.kept)
    assert np.flatnonzero(~to_numpy(screening.kept)).tolist() == [3, 90]
    wanted = np.linalg.eigvalsh(np.cov(np.delete(x, [3, 90], axis=0).T))[:1:-1]
    assert_allclose(to_numpy(screening.model.explained_variance), wanted, lib.tolerance())
    early = stats.drop_outliers(lib(x), 2, max_rounds=1)
    assert (len(early.dropped), early.settled) == (1, False)


def test_clean_data_seldom_lose_a_row(rng):
    losses = [bool(stats.drop_outliers(rows(rng, 200, 8), 3, 0.9).dropped) for _ in range(200)]
    assert 0.02 < np.mean(losses) < 0.15


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: stats.monitor(x, 2, level=99), ValueError, "between 0 and 1"),
        (lambda x: stats.monitor(x, 2, limits="f"), ValueError, "limits must be one of"),
        (lambda x: stats.monitor(x, 2, limits=(1, np.nan)), ValueError, "pair of numbers"),
        (lambda x: stats.monitor(anypca.fit(x), 2), TypeError, "Pass the rows"),
        (lambda x: stats.monitor(x[None], 2, batch_dims=1), ValueError, "one at a time"),
        (lambda x: stats.monitor(x.T, 3), ValueError, "too few"),
        (lambda x: stats.monitor(x.T, 3, limits="theoretical"), ValueError, "no residuals"),
        (lambda x: stats.monitor(x * 0, 2), ValueError, "all the same"),
        (lambda x: stats.monitor(x, 2).score(x[:, :3]), ValueError, "4 features"),
        (lambda x: stats.monitor(x, 2).calibrate(x * np.nan), ValueError, "missing"),
        (lambda x: stats.spe_limit(anypca.fit(x, 2), 2), ValueError, "discarded"),
        (lambda x: stats.control_ellipse(anypca.fit(x, 1)), ValueError, "fit with more"),
    ],
)
def test_refusals(iris, call, error, message):
    with pytest.raises(error, match=message):
        call(iris)
