"""Errors of the variances and the components, for data of any distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anypca._backend import Array
from anypca._linalg import Engine, engine_for
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import for_each_row, scaled, whitened
from anypca.stats._checks import check_count, check_level, sample_count
from anypca.stats._host import on_device, on_host, spectrum
from anypca.stats._refit import Refitter
from anypca.stats._tables import LabelledArray, Report, by_feature, labelled, table


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Report):
    """The spread of a PCA over resamples of its rows.

    Attributes:
        model: The fit of the rows as they are.
        level: The level of the intervals.
        eigenvalue_intervals: For the variances, k × 2.
        eigenvalue_standard_errors: Of the variances.
        component_standard_errors: Of the entries of the components, features × components.
        variances: Those of every resample, resamples × k.
        components: Those of every resample, with the signs of `model`, resamples × k × d.
    """

    model: PCAModel
    level: float
    eigenvalue_intervals: Array
    eigenvalue_standard_errors: Array
    component_standard_errors: Array
    variances: Array
    components: Array

    def _caption(self) -> str:
        return f"{100 * self.level:g}% intervals from {self.variances.shape[0]} resamples"

    def _table(self) -> LabelledArray:
        columns = {
            "variance": self.model.explained_variance,
            "standard error": self.eigenvalue_standard_errors,
            "lower": self.eigenvalue_intervals[:, 0],
            "upper": self.eigenvalue_intervals[:, 1],
        }
        return table(self.model.component_names, columns)


def bootstrap(
    x: Any,
    n_components: int | float | None = None,
    *,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
    **fit_options: Any,
) -> Bootstrap:
    """Fit resamples of the rows, drawn with replacement, and measure how the fits vary.

    The rows have to be independent, and many more than the features. The intervals are
    studentised on a logarithmic scale, which covers better than percentiles where tails are heavy.

    Args:
        x: Rows, as for `anypca.fit`.
        n_components: As for `anypca.fit`. A share is turned into a count once, on all rows.
        level: The level of the intervals.
        n_resamples: How many resamples to fit.
        seed: Seeds the resamples, which are the same on every engine.
        **fit_options: As for `anypca.fit`. `weights` count as repeated rows.
    """
    check_level(level)
    check_count(n_resamples, 2, "n_resamples")
    rows = Refitter(x, n_components, "bootstrap", {**fit_options, "seed": seed})
    model, engine, xp = rows.model, rows.engine, rows.engine.xp
    rng, weights, k = np.random.default_rng(seed), on_host(rows.weights), model.n_components
    variances, spreads, components = np.zeros((n_resamples, k)), np.zeros((n_resamples, k)), []
    n = round(sample_count(model, "bootstrap"))
    for i in range(n_resamples):
        counts = rng.multinomial(n, weights / weights.sum())
        if np.count_nonzero(counts) < k:
            raise ValueError(
                f"A resample has {np.count_nonzero(counts)} distinct rows, which cannot give {k} "
                "components. Ask for fewer."
            )
        counts = engine.from_numpy(counts)
        resample = rows.fit(counts, k)
        variances[i], spreads[i] = spectrum(resample), _spread(resample, rows.x, counts)
        components.append(resample.align_to(model).components)
    own_spread = _spread(model, rows.x, rows.weights)
    bounds = _studentised(spectrum(model), own_spread, variances, spreads, level)
    names, stacked = model.component_names, xp.stack(components)
    return Bootstrap(
        model,
        level,
        labelled(model, on_device(model, bounds), names, ("lower", "upper")),
        labelled(model, on_device(model, variances.std(axis=0, ddof=1)), names),
        by_feature(model, xp.std(stacked, axis=0, correction=1).mT),
        on_device(model, variances),
        stacked,
    )


def _spread(model: PCAModel, x: Any, weights: Array) -> Array:
    """The standard deviation of the rows' influence on the logarithm of each variance."""
    engine, xp = engine_for(model._library, native=True), model._library.xp
    influence = model._layout.flatten(xp, for_each_row(model, x, _influence, model.n_components))
    shares = (weights / xp.sum(weights))[:, None]
    influence = xp.where(shares > 0, engine.cast(influence, engine.wide), 0.0)
    influence = influence - xp.sum(shares * influence, axis=0)
    return np.sqrt(on_host(xp.sum(shares * influence**2, axis=0)))


def _influence(engine: Engine, projection: Projection, centred: Array) -> Array:
    squares = whitened(engine, projection, centred) ** 2
    if projection.scale is None:
        return squares
    return squares - scaled(projection, centred) ** 2 @ (projection.components**2).mT


def _studentised(
    own: Array, own_spread: Array, variances: Array, spreads: Array, level: float
) -> Array:
    """The bootstrap-t intervals of the logarithms, as bounds on the variances."""
    with np.errstate(all="ignore"):  # a null or constant variance gives 0/0, and has no spread
        pivots = np.nan_to_num(np.log(variances / own) / spreads)
        tails = np.quantile(pivots, [(1 + level) / 2, (1 - level) / 2], axis=0, method="nearest")
        return np.where(own > 0, own * np.exp(-tails * own_spread), 0).T
