import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris

import anypca
from anypca import plot, stats
from anypca.plot._legible import shortened

X, SPECIES = load_iris(return_X_y=True)
MODEL = anypca.fit(X, standardize=True)
MONITOR = stats.monitor(X, 3, 0.9, "theoretical", standardize=True)
SCORES, FRAME = MODEL.transform(X), pd.DataFrame(X, [f"r{i}" for i in range(150)])
SPARSE = stats.sparse_loadings(MODEL, 3, [2, 1, 1])


@pytest.fixture
def ax():
    return Figure().subplots()


def points(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"])


def printed(figure, monkeypatch):
    """The text and the box of everything that is really drawn."""
    found, draw = {}, Text.draw

    def recording(text, renderer):
        if text.get_visible() and text.get_text():
            draw(text, renderer)
            found[text] = text.get_text(), Text.get_window_extent(text, renderer).padded(-0.5)

    monkeypatch.setattr(Text, "draw", recording)
    FigureCanvasAgg(figure).draw()
    return list(found.values())


def test_a_share_has_one_height_in_a_scree_plot(ax):
    model = anypca.fit(np.random.default_rng(0).normal(size=(200, 10)))
    shares = model.explained_variance_ratio
    plot.scree(model, share=0.8, ax=ax).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts if text.get_visible()] == [
        f"{share:.1%}" for share in shares
    ]
    line = ax.lines[0]
    heights = line.get_transform().transform(line.get_xydata())
    assert_allclose(ax.transData.inverted().transform(heights)[:, 1], np.cumsum(shares))
    assert ax.get_ylim()[1] > 1
    bars_alone = plot.scree(model, cumulative=False, ax=Figure().subplots())
    assert not bars_alone.lines
    assert shares[0] / bars_alone.get_ylim()[1] > 0.85


@pytest.mark.parametrize("given", [False, True])
def test_parallel_analysis_over_the_bars(ax, given):
    analysis = stats.parallel_analysis(MODEL, level=0.5 if given else 0.95)
    plot.scree(MODEL.truncate(1), parallel=analysis if given else True, ax=ax)
    assert_allclose(ax.lines[-1].get_ydata(), analysis.threshold[:1] / 4)


@pytest.mark.parametrize(("fit", "name"), [(anypca.fit_kernel, "KPC"), (anypca.fit_ica, "IC")])
def test_kernel_and_ica_models(lib, ax, fit, name):
    host = fit(X, 3)
    model, shares = host.to(lib(X)), host.explained_variance_ratio
    plot.scores(model, lib(X), SPECIES, components=(2, 0), ax=ax)
    assert_allclose(points(ax), host.transform(X)[:, [2, 0]], atol=1e-4)
    assert ax.get_xlabel() == f"{name}3 ({shares[2]:.1%})"
    bars = plot.scree(model, ax=Figure().subplots()).patches
    assert_allclose([bar.get_height() for bar in bars], shares, 1e-5)


@pytest.mark.parametrize("scaling", ["distance", "correlation", "symmetric"])
def test_biplots_multiply_to_the_rows(ax, scaling):
    x = X[:, :2] @ np.array([[1, 0, 2, -1], [0, 3, 1, 1]])  # the plane holds all of it
    plot.biplot(anypca.fit(x, 2), x, scaling=scaling, ax=ax)
    arrows = np.array([text.xy for text in sorted(ax.texts, key=Text.get_text)])
    product, centred = points(ax) @ arrows.T, x - x.mean(0)
    assert_allclose(product / product.std(), centred / centred.std(), atol=1e-10)
    lengths = np.linalg.norm(arrows, axis=1)
    cosines = arrows @ arrows.T / np.outer(lengths, lengths)
    assert np.allclose(cosines, np.corrcoef(x.T)) == (scaling == "correlation")


def test_t2_of_chosen_components(ax):
    values, limit, _ = plot.t2_chart(MODEL, X, components=slice(2, None), ax=ax).lines
    assert_allclose(values.get_ydata(), np.sum((SCORES / SCORES.std(0, ddof=1))[:, 2:] ** 2, 1))
    assert_allclose(limit.get_ydata(), 149**2 / 150 * scipy.stats.beta.ppf(0.99, 1, 147 / 2))
    limit = plot.t2_chart(MODEL, X + 0.1, components=slice(2, None), ax=Figure().subplots()).lines[
        1
    ]
    factor = 2 * (150**2 - 1) / (150 * 148)
    assert_allclose(limit.get_ydata(), factor * scipy.stats.f.ppf(0.99, 2, 148))
    assert ax.get_ylabel() == "T² of PC3, 4"
    ax = plot.t2_chart(MONITOR, X, components=[0, 2], method="chi2", ax=Figure().subplots())
    assert_allclose(ax.lines[1].get_ydata(), scipy.stats.chi2.ppf(0.9, 2))


@pytest.mark.parametrize("limits", ["calibrated", "theoretical"])
def test_few_fitted_rows_get_a_limit_that_they_can_reach(ax, limits):
    x = X[::10]
    monitor = anypca.stats.monitor(x, 3, limits=limits)
    limit = plot.t2_chart(monitor, x, ax=ax).lines[1].get_ydata()[0]
    assert limit == pytest.approx(14**2 / 15 * scipy.stats.beta.ppf(0.99, 1.5, 5.5))
    assert "for fitted rows" in ax.get_legend().get_texts()[0].get_text()
    new = plot.t2_chart(monitor, X[1::10], ax=Figure().subplots())
    assert new.lines[1].get_ydata()[0] == monitor.t2_limit


@pytest.mark.parametrize(
    ("x", "annotate", "wanted"),
    [
        (X, [3, 70], {"3": 3, "70": 70}),
        (X, np.arange(150) == 9, {"9": 9}),
        (FRAME, "r4", {"r4": 4}),
        (FRAME, {"r4": "$mine$"}, {"$mine$": 4}),
        (FRAME, (FRAME[0] > 7.8)[::-1], {"r131": 131}),
        (FRAME, pd.Series({"r4": "mine", "r5": None}), {"mine": 4}),
        (FRAME, (FRAME[0] > 7.8).astype("boolean").mask(FRAME[0] < 5), {"r131": 131}),
        (FRAME[:2], True, {"r0": 0, "r1": 1}),
        (pd.DataFrame(X)[::-1], [149], {"149": 149}),
    ],
)
def test_chosen_rows_are_named(ax, x, annotate, wanted):
    plot.scores(MODEL, x, annotate=annotate, ax=ax)
    assert [text.get_text() for text in ax.texts] == list(wanted)
    assert_allclose([text.xy for text in ax.texts], SCORES[list(wanted.values()), :2])


@pytest.mark.parametrize(
    "draw",
    [
        lambda monitor, x, **more: plot.scores(monitor.model, x, **more),
        lambda monitor, x, **more: plot.t2_chart(monitor, x, **more),
        lambda monitor, x, **more: plot.spe_chart(monitor, monitor.score(x), **more),
    ],
)
def test_a_mask_names_the_rows_at_its_own_places(ax, draw):
    x, mask = X.reshape(10, 15, 4), np.arange(150).reshape(10, 15) % 100 == 17
    monitor = stats.monitor(x, 2, feature_axis=-1)
    draw(monitor, x, annotate=mask, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["17", "117"]
    for other in (mask.T, mask.T.tolist(), np.nonzero(mask), np.argwhere(mask)):
        with pytest.raises(ValueError, match=r"shape \(10, 15\)|over all sample axes"):
            draw(monitor, x, annotate=other, ax=ax)


def test_a_mask_with_named_axes_may_have_them_in_any_order(ax):
    x = xr.DataArray(X[:144].reshape(12, 12, 4), dims=["day", "hour", "size"])
    mask = xr.DataArray(np.arange(144).reshape(12, 12) == 5, dims=["day", "hour"])
    plot.scores(anypca.fit(x, 2, feature_axis="size"), x, annotate=mask.T, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["5"]


def test_other_plots_name_chosen_rows():
    t2 = MONITOR.score(X).t2
    for draw, model, place in [
        (plot.biplot, MODEL, SCORES[4, :2]),
        (plot.control_ellipse, MODEL, SCORES[4, :2]),
        (plot.t2_chart, MONITOR, (4, t2[4])),
    ]:
        ax = draw(model, FRAME, annotate=["r4"], ax=Figure().subplots())
        assert_allclose({text.get_text(): text.xy for text in ax.texts}["r4"], place)


def test_keywords_reach_matplotlib():
    def drawn(draw, *arguments, **style):
        return draw(*arguments, ax=Figure().subplots(), **style)

    red = to_rgba("red")
    for draw in (plot.scores, plot.biplot, plot.control_ellipse, plot.qq):
        ax = drawn(draw, MODEL, X, c="red", s=49, marker="x")
        (line,) = (line for line in ax.lines if line.get_marker() == "x")
        assert (line.get_color(), line.get_markersize()) == ("red", 7)
        assert line.get_markeredgewidth() > 0
    assert drawn(plot.spe_chart, MONITOR, X, lw=3).lines[0].get_linewidth() == 3
    assert drawn(plot.scree, MODEL, color="red").patches[0].get_facecolor() == red
    assert drawn(plot.contributions, MONITOR, X, fc="red").patches[0].get_facecolor() == red
    assert drawn(plot.correlation_circle, MODEL, color="red").patches[1].get_edgecolor() == red
    assert drawn(plot.loadings, MODEL, cmap="PuOr").images[0].get_cmap().name == "PuOr"
    assert drawn(plot.scores, MODEL, X, c=X[:, 0], cmap="gray").lines[0].get_color()[2] < 0.1


def heat_map(ax):
    """Its values, in the order of the variables' names."""
    return ax.images[0].get_array()[np.argsort([tick.get_text() for tick in ax.get_yticklabels()])]


def test_rotated_loadings(ax):
    rotated = stats.varimax(MODEL.truncate(2))
    wanted = np.corrcoef(X.T, rotated.transform(X).T)[:4, 4:]
    assert_allclose(heat_map(plot.loadings(rotated, ax=ax)), wanted)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["RC1", "RC2"]
    circle = plot.correlation_circle(rotated, ax=Figure().subplots())
    assert_allclose([text.xy for text in sorted(circle.texts, key=Text.get_text)], wanted)


@pytest.mark.parametrize(
    "made",
    [stats.varimax(MODEL.truncate(3)), stats.promax(MODEL.truncate(3)), SPARSE],
    ids=lambda made: made.method,
)
def test_readable_components_in_every_plot(made):
    def drawn(draw, *arguments):
        return draw(made, *arguments, components=(2, 0), ax=Figure().subplots())

    def arrows(ax):
        return {int(text.get_text()[1]): text.xy for text in ax.texts}

    scores, loadings = made.transform(X)[:, [2, 0]], made.loadings[:, [2, 0]]
    ax = drawn(plot.scores, X)
    assert_allclose(points(ax), scores)
    assert ax.get_ylabel() == f"{made.component_names[0]} ({made.share[0]:.1%})"
    assert_allclose(heat_map(drawn(plot.loadings)), loadings)
    tips = arrows(ax := drawn(plot.biplot, X))
    assert_allclose(points(ax), scores)
    assert sorted(tips) == np.flatnonzero(loadings.any(axis=1)).tolist()
    found, wanted = np.array(list(tips.values())), loadings[list(tips)]
    assert_allclose(found / np.linalg.norm(found), wanted / np.linalg.norm(wanted))
    tips = arrows(ax := drawn(plot.correlation_circle))
    assert_allclose([tips[i] for i in range(4)], np.corrcoef(X.T, scores.T)[:4, 4:])
    # The outline holds the correlations of the variables that lie wholly in the plane.
    outline = ax.patches[0].get_xy()
    assert_allclose(np.sum(outline @ np.linalg.inv(np.corrcoef(scores.T)) * outline, axis=1), 1)


def test_supplementary_variables_in_the_circle():
    table = FRAME.rename(columns="v{}".format).assign(kind=SPECIES, empty=np.nan, text="a")
    model, wanted = anypca.fit(table.iloc[:, :4], standardize=True), np.corrcoef(SPECIES, SCORES.T)
    for arguments in (
        (table, ["kind", "empty"]),
        (table, "kind"),
        (table, table["kind"][::-1]),
        (None, stats.supplementary_variables(model, table, ["kind"])),
    ):
        ax = plot.correlation_circle(model, *arguments, top=2, ax=Figure().subplots())
        tips = {text.get_text(): text.xy for text in ax.texts}
        assert len(tips) == 3
        assert_allclose(tips["kind"], wanted[0, 1:3])
        assert [patch.get_linestyle() for patch in ax.patches[1:]].count("--") == 1


@pytest.mark.parametrize("top", [2, 6])
def test_top_keeps_what_defines_each_component(top):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(500, 2))[:, [0] * 8 + [1] * 12]
    x = factors + rng.normal(size=(500, 20)) * np.repeat([0.1, 1.5], [8, 12])
    model = anypca.fit(x, 2, standardize=True)
    biplot, circle, heat_map = Figure((15, 5)).subplots(1, 3)
    for texts in (
        plot.biplot(model, x, top=top, ax=biplot).texts,
        plot.correlation_circle(model, top=top, ax=circle).texts,
        plot.loadings(model, top=top, ax=heat_map).get_yticklabels(),
    ):
        wanted = np.argsort(-abs(model.components))[:, : top // 2]
        assert {text.get_text() for text in texts} == {f"x{i}" for i in wanted.flat}


def test_no_text_is_overprinted_in_small_subplots(monkeypatch):
    cancer = load_breast_cancer(as_frame=True)
    x = cancer.data[::4].add_suffix(" of the cell nuclei").rename("patient {} of ward B".format)
    groups = np.array(["malignant, by biopsy", "benign, by follow-up"])[cancer.target[::4]]
    model = anypca.fit(x, standardize=True)
    monitor = stats.monitor(x, 4, limits="theoretical", robust=False, standardize=True)
    figure = Figure((8, 4.6), layout="constrained")
    places = iter(figure.subplots(2, 3).flat)
    for ax in (
        plot.scree(model, share=0.85, ax=next(places)),
        plot.biplot(model, x, groups, annotate=x.index[:9], ax=next(places)),
        plot.correlation_circle(model, top=None, ax=next(places)),
        plot.loadings(model, components=range(7), ax=next(places)),
        plot.t2_chart(monitor, x, ax=next(places)),
        plot.contributions(monitor, x, top=None, ax=next(places)),
    ):
        ax.set_title("A title")
    texts = printed(figure, monkeypatch)
    assert len(texts) > 100
    pairs = itertools.combinations(texts, 2)
    assert [(a, b) for (a, box), (b, other) in pairs if box.overlaps(other)] == []
    assert all(ax.get_position().width > 0.12 for ax in figure.axes)
    assert len(pickle.loads(pickle.dumps(figure)).axes) == 6


def test_shortened_names_stay_distinct():
    names = [f"{'a' * 20}{i}{'b' * 20}" for i in range(3)]
    assert len(set(shortened(names, 12))) == 3
    assert shortened(["mass of the whole bird", "age of the whole bird"], 12) == ["mass…", "age…"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.scores(MODEL, FRAME, annotate=[3]), "labels in their index"),
        (lambda: plot.scores(MODEL, X, annotate=["r3"]), "positions below 150"),
        (lambda: plot.scores(MODEL, X, annotate=[True, False]), "mask of 2"),
        (lambda: plot.scores(MODEL, X, annotate=(X[:, 0] > 7).astype(int)), "mask of booleans"),
        (lambda: plot.scores(MODEL, X, components=range(3), annotate=[1]), "two dimensions"),
        (lambda: plot.scores(MODEL, X, s=X[:, 0]), "one size"),
        (lambda: plot.biplot(MODEL, X, scaling="angles"), "one of"),
        (lambda: plot.biplot(SPARSE, X, scaling="symmetric"), "own scale"),
        (lambda: plot.correlation_circle(MODEL, supplementary=["a"]), "pass x"),
        (lambda: plot.correlation_circle(MODEL, supplementary=X), "pass x"),
        (lambda: plot.qq(SPARSE, X), "Pass its model"),
        (lambda: plot.t2_chart(MONITOR, X, level=0.9), "its own limit"),
        (lambda: plot.t2_chart(MONITOR, MONITOR.score(X), components=0), "rows themselves"),
        (lambda: plot.scree(anypca.fit(X), parallel=stats.parallel_analysis(MODEL)), "another"),
        (lambda: plot.scree(anypca.fit_ica(X, 2), parallel=True), "ICAModel lacks"),
        (lambda: plot.scree(MODEL, share=0.8, cumulative=False), "cumulative line"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
