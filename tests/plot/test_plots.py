import functools
import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import anypca
from anypca import plot, stats

X, SPECIES = load_iris(return_X_y=True)
MODEL, MONITOR = anypca.fit(X, standardize=True), stats.monitor(X, 2, 0.9, standardize=True)
SCORES = MODEL.transform(X)
ODD = [r"$\broken{$", "$1 or $2", "_hidden", "50% & <b>"]

PLOTS = {
    "scree": lambda monitor, x, **options: plot.scree(monitor.model, share=0.85, **options),
    "scores": lambda monitor, x, **options: plot.scores(monitor.model, x, SPECIES, **options),
    "biplot": lambda monitor, x, **options: plot.biplot(monitor.model, x, **options),
    "circle": lambda monitor, x, **options: plot.correlation_circle(monitor.model, **options),
    "loadings": lambda monitor, x, **options: plot.loadings(monitor.model, **options),
    "qq": lambda monitor, x, **options: plot.qq(monitor.model, x, **options),
    "ellipse": lambda monitor, x, **options: plot.control_ellipse(monitor.model, x, **options),
    "t2": plot.t2_chart,
    "spe": plot.spe_chart,
    "contributions": plot.contributions,
}


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="raw", dpi="figure")
    return ax


def points(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@functools.cache
def extent(draw):
    return draw(MONITOR, X, ax=Figure().subplots()).dataLim.get_points()


def test_every_backend_draws_the_same_on_the_given_axes(lib):
    monitor = MONITOR.to(lib(X))
    for draw in PLOTS.values():
        ax = Figure().subplots()
        assert draw(monitor, lib(X), ax=ax) is ax
        assert ax.has_data()
        assert_allclose(ax.dataLim.get_points(), extent(draw), 1e-3, 1e-6)


def test_scree():
    ax, shares = render(plot.scree(MODEL)), MODEL.explained_variance_ratio
    assert_allclose([bar.get_height() for bar in ax.patches], shares)
    assert_allclose(ax.lines[0].get_ydata(), np.cumsum(shares))


def test_scores_and_their_ellipses():
    whitened = anypca.fit(X, standardize=True, whiten=True)
    ax = render(plot.scores(whitened, X, SPECIES, components=(0, 2), level=0.9))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC1 (73.0%)", "PC3 (3.7%)")
    assert_allclose(points(ax), SCORES[:, [0, 2]], atol=1e-12)
    setosa = SCORES[:50, [0, 2]]
    outline = ax.patches[0].get_xy() - setosa.mean(0)
    squared_radii = np.sum(outline @ np.linalg.inv(np.cov(setosa.T)) * outline, axis=1)
    assert_allclose(squared_radii, 2 * scipy.stats.f.ppf(0.9, 2, 49))


@pytest.mark.parametrize("groups", [None, X[:, 0]], ids=["none", "quantity"])
@pytest.mark.parametrize("draw", [plot.scores, plot.biplot])
def test_rows_without_groups_get_one_ellipse_that_states_its_level(draw, groups):
    ax = render(draw(MODEL, X, groups, level=0.9))
    squared_radii = np.sum(ax.patches[0].get_xy() ** 2 / MODEL.explained_variance[:2], axis=1)
    assert_allclose(squared_radii, 2 * scipy.stats.f.ppf(0.9, 2, 149))
    assert "90% ellipse" in [text.get_text() for text in ax.findobj(Text)]
    assert not plot.scores(MODEL, X, groups, level=None).patches


def test_a_small_share_keeps_its_digits():
    model = anypca.from_covariance(np.diag([1 - 1.23e-4, 1.23e-4]))
    assert plot.correlation_circle(model).get_ylabel() == "PC2 (0.012%)"


def test_the_outermost_rows_are_named():
    ax = plot.scores(MODEL, X, top=3)
    assert [int(text.get_text()) for text in ax.texts] == [
        *np.argsort(-np.hypot(*SCORES.T[:2]))[:3]
    ]


def test_scores_in_three_dimensions():
    ax = render(plot.scores(MODEL, X, components=(0, 1, 2)))
    assert ax.get_zlabel() == "PC3 (3.7%)"
    assert_allclose(np.transpose(ax.lines[0].get_data_3d()), SCORES[:, :3], atol=1e-12)


@pytest.mark.parametrize(
    ("groups", "labels"),
    [
        (pd.Series(pd.Categorical(["lo", "hi", None] * 50, ["lo", "no", "hi"])), "lo hi missing"),
        (pd.Categorical(["lo", "hi"] * 75, ["lo", "hi"]), "lo hi"),
        (pl.Series(["lo", "hi"] * 75, dtype=pl.Enum(["lo", "hi"])), "lo hi"),
        (pl.Series(["b", "a", None] * 50), "a b missing"),
        (pd.Series([10, 9, None] * 50, dtype="Int64"), "9 10 missing"),
        (np.array([1.5, np.nan] * 75), "1.5 missing"),
        (np.array(["b", "a"] * 75), "a b"),
        (X[:, 0] > 6, "False True"),
        ([1] + [2] * 149, "1 2"),
    ],
)
def test_groups_of_any_kind(groups, labels):
    ax = plot.scores(MODEL, X, groups)
    assert legend(ax) == labels.split()
    assert len(points(ax)) == 150


def test_groups_in_the_transposed_shape_are_refused():
    x, groups = X.reshape(10, 15, 4), SPECIES.reshape(10, 15)
    assert legend(plot.scores(MODEL, x, groups)) == ["0", "1", "2"]
    with pytest.raises(ValueError, match=r"groups .* \(10, 15\), but .* \(15, 10\)"):
        plot.scores(MODEL, x, groups.T)


def test_groups_follow_the_index():
    frame, groups = pd.DataFrame(X), pd.Series(SPECIES)
    assert_allclose(points(plot.scores(MODEL, frame, groups[::-1])), SCORES[:, :2], atol=1e-12)
    assert legend(plot.scores(MODEL, frame, frame.index // 50)) == ["0", "1", "2"]


def test_a_quantity_gets_a_colour_scale():
    ax = render(plot.scores(MODEL, X, pd.Series([np.nan, *X[1:, 0]], name=ODD[0])))
    assert ax.figure.axes[1].get_ylabel() == ODD[0]
    assert ax.figure.axes[1].get_ylim() == (X[:, 0].min(), X[:, 0].max())
    assert len(points(ax)) == 150


DAYS = pd.date_range("2021-01-01", periods=150, freq="10D", unit="ns")


@pytest.mark.parametrize(
    ("groups", "tick"),
    [
        (pd.Series(DAYS).mask(np.arange(150) == 3), "2023"),
        (DAYS.tz_localize("Asia/Tokyo"), "2023"),
        (DAYS.to_numpy() + np.timedelta64(1, "ns"), "2023"),
        (DAYS.to_numpy("datetime64[D]"), "2023"),
        (list(DAYS.date), "2023"),
        (pl.Series(DAYS.to_numpy()), "2023"),
        (pd.Series(DAYS.to_period("M")), "2023"),
        (pd.date_range("2024-03-05", periods=150, freq="5min", tz="Asia/Tokyo"), "Mar 05 06:00"),
        (pd.Series(DAYS - DAYS[0]), "1000"),
        ((DAYS - DAYS[0]).to_numpy(), "1000"),
    ],
)
def test_dates_and_durations_get_a_scale_that_reads_as_such(groups, tick):
    ax = render(plot.scores(MODEL, X, groups))
    bar = ax.figure.axes[1]
    assert tick in [label.get_text() for label in bar.get_yticklabels()]
    assert bar.get_ylabel() == ("days" if tick == "1000" else "")
    assert len(points(ax)) == 150


def test_a_few_dates_or_durations_are_groups():
    days = DAYS[[0, 10, 2]].repeat(50)
    assert legend(plot.scores(MODEL, X, days)) == ["2021-01-01", "2021-01-21", "2021-04-11"]
    texts = legend(plot.scores(MODEL, X, (days - days[0]).to_numpy()))
    assert [text.split()[0] for text in texts] == ["0:00:00", "20", "100"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
@pytest.mark.parametrize("draw", [plot.scores, plot.biplot])
def test_groups_by_the_name_of_their_column(draw, convert):
    columns = dict(zip("abcd", X.T, strict=True))
    model = anypca.fit(convert(columns), standardize=True)
    ax = draw(model, convert({"kind": np.repeat(["z", "y", "x"], 50)} | columns), "kind")
    assert (ax.get_legend().get_title().get_text(), legend(ax)) == ("kind", ["x", "y", "z"])
    assert_allclose(points(ax)[:50], SCORES[100:, :2], atol=1e-12)


def test_many_points_are_all_drawn_as_a_bitmap():
    x = np.tile(X, (40, 1))
    ax = plot.scores(MODEL, x, np.tile(SPECIES, 40))
    assert len(points(ax)) == len(x)
    assert all(line.get_rasterized() for line in ax.lines if line.get_linestyle() == "None")


def test_arrows():
    circle, biplot = plot.correlation_circle(MODEL), plot.biplot(MODEL, X, top=3)
    tips = {text.get_text(): text.xy for text in circle.texts}
    assert_allclose([tips[f"x{i}"] for i in range(4)], np.corrcoef(X.T, SCORES.T)[:4, 4:6])
    ratios = [text.xy / MODEL.components[:2, int(text.get_text()[1])] for text in biplot.texts]
    assert_allclose(ratios, np.full((3, 2), ratios[0][0]))
    assert sum(isinstance(patch, FancyArrowPatch) for patch in biplot.patches) == 3
    assert "3 of 4 variables" in [text.get_text() for text in biplot.findobj(Text)]


def test_crowded_names_stay_apart_and_inside():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(200, 2)), 6, axis=1) + 0.1 * rng.normal(size=(200, 12))
    ax = render(plot.correlation_circle(anypca.fit(pd.DataFrame(x).add_prefix("temperature "))))
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.get_points())


def test_heat_map():
    ax = plot.loadings(MODEL, components=(1, 0))
    assert_allclose(ax.images[0].get_array(), np.corrcoef(X.T, SCORES.T)[:4, [5, 4]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["PC2", "PC1"]


def test_qq():
    wanted = [scipy.stats.norm.ppf((np.arange(150) + 0.5) / 150), np.sort(SCORES[:, 1])]
    ax = render(plot.qq(MODEL, X, 1))
    assert_allclose(points(ax).T, wanted, atol=1e-12)
    highest = scipy.stats.norm.ppf(0.975 ** (1 / 150)) * SCORES[:, 1].std(ddof=1)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(highest)
    thinned = points(plot.qq(MODEL, np.tile(X, (40, 1)), 1))
    assert len(thinned) < 2000
    assert_allclose(thinned[[0, -1], 1], wanted[1][[0, -1]])


def test_control_ellipse_names_the_rows_outside():
    frame = pd.DataFrame(X, index=[f"${i}$" for i in range(150)])
    outside = (SCORES[:, :2] ** 2 / MODEL.explained_variance[:2]).sum(1) > 5.991464547
    ax = render(plot.control_ellipse(MODEL, frame))
    assert {text.get_text() for text in ax.texts} == set(frame.index[outside])


@pytest.mark.parametrize(("draw", "name"), [(plot.t2_chart, "t2"), (plot.spe_chart, "spe")])
def test_charts_mark_alarms_and_gaps(draw, name):
    x = X.copy()
    x[5, 0] = np.nan
    scores, limit = MONITOR.score(x), getattr(MONITOR, f"{name}_limit")
    values, line, marks, gaps = render(draw(MONITOR, scores)).lines
    assert_allclose(values.get_ydata(), getattr(scores, name))
    assert line.get_ydata()[0] == limit
    assert marks.get_xdata().tolist() == np.flatnonzero(getattr(scores, name) > limit).tolist()
    assert gaps.get_xdata().tolist() == [5]
    assert [draw(MONITOR, rows).get_yscale() for rows in (X, 30 * X)] == ["linear", "log"]


@pytest.mark.parametrize(
    ("index", "tick"),
    [
        (pd.date_range("2024-03-05", periods=150, freq="5min", tz="Asia/Tokyo"), "06:00"),
        (pd.RangeIndex(1000, 1150), "1100"),
        (pd.Index([rf"$\lot{i}$" for i in range(150)]), r"$\lot0$"),
        (pd.period_range("2024-01", periods=150, freq="M")[::-1], "2036-06"),
        (pd.MultiIndex.from_product([["a", "b", "c"], range(50)]), "a, 0"),
    ],
)
def test_charts_follow_the_index(index, tick):
    ax = render(plot.t2_chart(MONITOR, pd.DataFrame(X, index=index)))
    assert tick in [label.get_text() for label in ax.get_xticklabels()]


def test_long_row_names_stay_apart():
    frame = pd.DataFrame(X, index=[f"batch {i} of reactor B" for i in range(150)])
    boxes = [t.get_window_extent() for t in render(plot.t2_chart(MONITOR, frame)).get_xticklabels()]
    assert len(boxes) > 1
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_contributions_leave_out_rows_that_lack_a_value():
    rows = np.vstack([X[15], X[16] * np.nan])
    widths = [bar.get_width() for bar in plot.contributions(MONITOR, rows, "spe").patches]
    np.testing.assert_allclose(widths, np.sort(MONITOR.contributions(X[15]).spe)[::-1])


def test_contributions_are_to_the_statistic_that_alarmed():
    along, across = MODEL.components[[0, 3]] * MODEL.scale
    for rows, name in (
        (9 * along, "T²"),
        (2 * across, "SPE"),
        (0.1 * along, "SPE"),  # no alarm
        (90 * along + across, "T²"),
        ([9 * along, 0.2 * across, np.nan * along], "T²"),
    ):
        assert plot.contributions(MONITOR, MODEL.mean + rows).get_xlabel().split()[2] == name


def test_contributions():
    ax, parts = plot.contributions(MONITOR, X[15], "t2"), MONITOR.contributions(X[15]).t2
    assert_allclose([bar.get_width() for bar in ax.patches], np.sort(parts)[::-1])
    assert ax.get_yticklabels()[0].get_text() == f"x{parts.argmax()}"


def test_names_are_shown_as_typed():
    frame = pd.DataFrame(X, columns=ODD)
    monitor = stats.monitor(frame, 2)
    figures = [PLOTS[name](monitor, frame) for name in ("biplot", "circle", "loadings")]
    figures += [plot.contributions(monitor, frame.iloc[0])]
    figures += [plot.scores(monitor.model, frame, pd.Series((ODD * 38)[:150], name=ODD[0]))]
    for ax in map(render, figures):
        texts = [text for text in ax.figure.findobj(Text) if text.get_text() in ODD]
        assert {text.get_text() for text in texts} == set(ODD)
        assert not any(text.get_parse_math() for text in texts)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.scores(MODEL.truncate(1), X), ValueError, "fit with more"),
        (lambda: plot.scores(MODEL, X, components=(0,)), ValueError, "two or three"),
        (lambda: plot.scores(MODEL, X, components=(0, 1, 2), ax=plt.gca()), ValueError, "3d"),
        (lambda: plot.scores(MODEL, X, SPECIES[1:]), ValueError, "150 rows"),
        (lambda: plot.scores(MODEL, X, list(map(str, range(150)))), ValueError, "told apart"),
        (lambda: plot.scores(MODEL, X, "species"), ValueError, "no column 'species'"),
        (lambda: plot.biplot(MODEL, X, top=0), ValueError, "at least 1"),
        (lambda: plot.scree(X), TypeError, "anypca.fit returns"),
        (lambda: plot.t2_chart(MODEL, X), TypeError, "monitor returns"),
        (lambda: plot.contributions(MONITOR, X[:0]), ValueError, "at least one row"),
        (lambda: plot.t2_chart(MONITOR, X, log="false"), TypeError, "True or False"),
        (lambda: plot.contributions(MONITOR, X, "q"), ValueError, "one of"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("draw", [plot.scores, plot.biplot, plot.control_ellipse, plot.qq])
def test_a_row_without_a_value_is_not_drawn(draw):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    model = anypca.fit(x, 2, missing="estimate")

    def points(rows):
        drawn = np.concat([line.get_xydata() for line in draw(model, rows).lines])
        return drawn[np.isfinite(drawn).all(axis=1)]

    assert_allclose(points(np.insert(x, 3, np.nan, axis=0)), points(x))


def texts(ax):
    return "\n".join(text.get_text() for text in render(ax).findobj(Text))


GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 24 == 0, np.nan, X)  # in 25 rows


@pytest.mark.parametrize(
    "draw",
    [
        *(PLOTS[name] for name in ("scores", "biplot", "qq", "ellipse", "contributions")),
        lambda monitor, x: plot.scores(MODEL, x, components=(0, 1, 2)),
        lambda monitor, x: plot.scores(stats.varimax(monitor.model), x),
        lambda monitor, x: plot.correlation_circle(monitor.model, x, SPECIES),
        lambda monitor, x: plot.correlation_circle(
            monitor.model, None, stats.supplementary_variables(monitor.model, x, SPECIES)
        ),
    ],
)
def test_plots_count_the_rows_that_they_lose(draw):
    assert "25 incomplete rows" in texts(draw(MONITOR, GAPPY))
    assert "incomplete" not in texts(draw(MONITOR, X))


@pytest.mark.parametrize("width", [3, 3.5, 4, 4.5, 5, 6])
def test_a_note_stays_clear_of_the_legend(width):
    ax = plt.figure(figsize=(width, 4), layout="constrained").subplots()
    render(plot.control_ellipse(MODEL, GAPPY, ax=ax))
    (note,) = (text for text in ax.findobj(Text) if "incomplete" in text.get_text())
    others = (text.get_window_extent() for text in ax.get_legend().get_texts())
    assert not any(map(note.get_window_extent().overlaps, others))


def test_the_ellipse_of_three_rows_does_not_squeeze_the_points():
    ax = render(plot.scores(MODEL, X, np.isin(np.arange(150), (0, 60, 131))))
    assert np.ptp(ax.patches[-1].get_xy(), axis=0).max() > 3 * np.ptp(SCORES[:, 0])
    assert np.ptp(ax.get_xlim()) < 2 * np.ptp(SCORES[:, 0])


@pytest.mark.parametrize("top", [None, 3])
def test_a_heat_map_of_readable_components_is_sorted_as_their_table(top):
    for found in (stats.promax(MODEL.truncate(2)), stats.sparse_loadings(MODEL, 2, 2)):
        ax, table = plot.loadings(found, top=top), found.sorted_table()
        names = [label.get_text() for label in ax.get_yticklabels()]
        assert names == [name for name in table.labels[0] if name in names] != sorted(names)
        assert_allclose(ax.images[0].get_array(), table[names][:, :2])


def test_periods_are_charted_as_dates():
    periods = pd.period_range("1959Q1", periods=150, freq="Q")
    ax = render(plot.t2_chart(MONITOR, pd.DataFrame(X, periods)))
    assert np.array_equal(ax.lines[0].get_xdata(), periods.to_timestamp())
    assert "1980" in [label.get_text() for label in ax.get_xticklabels()]
