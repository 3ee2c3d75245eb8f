"""`anypca.plot`, from the call to a PNG, against the same marks drawn with bare matplotlib."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats
from matplotlib.axes import Axes

from anypca import plot
from cases import Case, Entry, Limits, by_hand
from entries.statistics import plain

plt.switch_backend("agg")

_NAMED = 15  # variables
_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 200))


def entry(name: str, ours: Callable[[Case], Axes], lines: Callable[[Axes, Case], Any]) -> Entry:
    def theirs(c: Case) -> Axes:
        ax = plt.subplots(layout="constrained")[1]
        lines(ax, c)
        ax.set(xlabel="x", ylabel="y")
        return ax

    calls = partial(as_png, ours), partial(as_png, theirs)
    return by_hand(f"plot.{name}", *calls, ("array", "pandas"), Limits(rows=300_000, tall=True))


def as_png(draw: Callable[[Case], Axes], c: Case) -> None:
    figure = draw(c).figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def points(c: Case) -> np.ndarray:
    return plain(c).centred(c.array) @ plain(c).axes[:, :2]


def groups(ax: Axes, c: Case) -> None:
    scores = points(c)
    for group in np.unique(c.groups):
        ax.plot(*scores[c.groups == group].T, ".", label=group)
    ax.legend(loc="upper right")


def arrows(ax: Axes, tips: np.ndarray) -> None:
    for i in np.argsort(-np.hypot(*tips.T))[:_NAMED]:
        ax.arrow(0, 0, *tips[i])
        ax.text(*tips[i], f"x{i}")


def biplot(ax: Axes, c: Case) -> None:
    ax.plot(*points(c).T, ".")
    arrows(ax, plain(c).axes[:, :2])


def circle(ax: Axes, c: Case) -> None:
    ax.plot(_CIRCLE.real, _CIRCLE.imag)
    arrows(ax, plain(c).loadings()[:, :2])


def ellipse(ax: Axes, c: Case) -> None:
    scores, semi_axes = points(c), np.sqrt(6 * plain(c).variances[:2])
    outside = np.hypot(*(scores / semi_axes).T) > 1
    ax.plot(*scores[~outside].T, ".", *scores[outside].T, ".")
    ax.plot(_CIRCLE.real * semi_axes[0], _CIRCLE.imag * semi_axes[1], label="limit")
    ax.legend(loc="upper right")


def chart(statistic: int, ax: Axes, c: Case) -> None:
    ax.plot(plain(c).distances(c.array)[:, statistic], ".")
    ax.axhline(20, label="limit")
    ax.legend(loc="upper right")


def bars(ax: Axes, c: Case) -> None:
    parts = (plain(c).parts(c.array)[1] ** 2).mean(axis=0)
    largest = np.argsort(parts)[-_NAMED:]
    ax.barh([f"x{i}" for i in largest], parts[largest])


def heat_map(ax: Axes, c: Case) -> None:
    loadings = plain(c).loadings()[:20, :10]
    ax.figure.colorbar(ax.imshow(loadings))
    ax.set_yticks(range(len(loadings)), [f"x{i}" for i in range(len(loadings))])
    for (i, j), value in np.ndenumerate(loadings):
        ax.text(j, i, f"{value:.2f}")


def scree(ax: Axes, c: Case) -> None:
    ax.bar(range(c.k), plain(c).shares(), label="share")
    ax.plot(plain(c).shares().cumsum(), label="cumulative")
    ax.legend(loc="upper right")


PLOTS = [
    entry("scores", lambda c: plot.scores(c.model, c.x), lambda ax, c: ax.plot(*points(c).T, ".")),
    entry("scores, groups", lambda c: plot.scores(c.model, c.x, c.groups), groups),
    entry("biplot", lambda c: plot.biplot(c.model, c.x), biplot),
    entry("control_ellipse", lambda c: plot.control_ellipse(c.model, c.x), ellipse),
    entry(
        "qq",
        lambda c: plot.qq(c.model, c.x),
        lambda ax, c: scipy.stats.probplot(points(c)[:, 0], plot=ax),
    ),
    entry("t2_chart", lambda c: plot.t2_chart(c.monitor, c.x), partial(chart, 0)),
    entry("spe_chart", lambda c: plot.spe_chart(c.monitor, c.x), partial(chart, 1)),
    entry("contributions", lambda c: plot.contributions(c.monitor, c.x), bars),
    entry("correlation_circle", lambda c: plot.correlation_circle(c.model), circle),
    entry("loadings", lambda c: plot.loadings(c.model), heat_map),
    entry("scree", lambda c: plot.scree(c.model), scree),
]
