"""Errors of the variances and the components, for data of any distribution."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Rows
from anypca._inputs.arguments import whole_number
from anypca._linalg import Engine, engine_for
from anypca._linalg.memory import require_memory
from anypca._linalg.workers import spans
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import for_each_row, whitened
from anypca.stats._checks import check_level, sample_count
from anypca.stats._host import nonzero_variances, on_device, on_host, spectrum
from anypca.stats._inference.theory import is_of_correlations, largest_variance, theory
from anypca.stats._labelled import LabelledArray
from anypca.stats._refit import Refitter
from anypca.stats._tables import Report, by_feature, labelled, table

_COPIES = 3  # of all resamples' components: in batches, joined, and less their mean


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Report):
    """The spread of a PCA over resamples of its rows.

    Attributes:
        model: The fit of the rows as they are.
        level: The confidence level of the intervals.
        eigenvalue_intervals: The lower and the upper bound of each variance, k × 2.
        eigenvalue_standard_errors: The standard error of each variance.
        component_standard_errors: That of each entry of the components, features × components.
        variances: The variances that each resample gave, resamples × k.
        components: Each resample's components, with the signs of `model`, resamples × k × d.
        correlation: Whether each resample was standardised.
    """

    model: PCAModel
    level: float
    eigenvalue_intervals: Array
    eigenvalue_standard_errors: Array
    component_standard_errors: Array
    variances: Array
    components: Array
    correlation: bool

    def _caption(self) -> str:
        count = self.variances.shape[0]
        return f"{100 * self.level:g}% intervals from {count} resamples, {theory(self.correlation)}"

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
    correlation: bool | None = None,
    **fit_options: Any,
) -> Bootstrap:
    """Fit resamples of the rows, drawn with replacement, and measure how the fits vary.

    The rows have to be independent, and many more than the features. The intervals are
    studentised on a logarithmic scale, which covers better than percentiles where tails are heavy.

    Args:
        x: Rows, as for `anypca.fit`.
        n_components: As for `anypca.fit`. A fraction becomes a count once, on all rows.
        level: The level of the intervals.
        n_resamples: How many resamples to fit.
        seed: Seeds the resamples, which are the same in every array library.
        correlation: As for `eigenvalue_standard_errors`. If true, each resample is standardised.
        **fit_options: As for `anypca.fit`. A resample has the model's `n_samples` rows, each drawn
            with a probability that is proportional to its weight.
    """
    check_level(level)
    whole_number(n_resamples, "n_resamples", least=2)
    rows = Refitter(x, n_components, "bootstrap", {**fit_options, "seed": seed})
    model, library, weights = rows.model, rows.model._library, rows.weights.values
    n, k = round(sample_count(model, "bootstrap")), model.n_components
    require_memory(
        engine_for(library),
        _COPIES * n_resamples * k * model.n_features * library.xp.finfo(model.mean.dtype).bits / 8,
        f"A bootstrap of {k} components of {model.n_features} features",
        "Ask for fewer components or resamples.",
    )
    is_of_z_scores = is_of_correlations(model, correlation) and not model.standardize
    standardize = is_of_z_scores or model.standardize
    # z-scores may have any one variance, which standardising a resample turns into 1.
    unit = nonzero_variances(model).mean() if is_of_z_scores and model.rank else 1.0
    changed = {"standardize": True} if is_of_z_scores else {}
    fits = [_Fits.of(rows, counts, changed) for counts in _draws(rows, n, n_resamples, seed)]
    variances = unit * np.concat([each.variances for each in fits])
    spreads, xp = np.concat([each.spreads for each in fits]), library.xp
    original = rows.fit(rows.weights, k, standardize=True) if is_of_z_scores else model
    own_spread = _spread(original, rows.x, weights)
    bounds = _studentised(spectrum(model), own_spread, variances, spreads, level)
    bounds = np.minimum(bounds, largest_variance(model, standardize))
    names, stacked = model.component_names, xp.concat([each.components for each in fits])
    return Bootstrap(
        model,
        level,
        labelled(model, on_device(model, bounds), names, ("lower", "upper")),
        labelled(model, on_device(model, variances.std(axis=0, ddof=1)), names),
        by_feature(model, xp.std(stacked, axis=0, correction=1).mT),
        on_device(model, variances),
        stacked,
        standardize,
    )


def _draws(rows: Refitter, n: int, n_resamples: int, seed: int) -> Iterator[HostArray]:
    """How often each row is drawn, for as many resamples at a time as are best fitted together."""
    rng, shares = np.random.default_rng(seed), rows.weights.values / rows.weights.values.sum()
    for span in spans(n_resamples, rows.fits_at_once):
        counts = rng.multinomial(n, shares, span.stop - span.start)
        if (fewest := np.count_nonzero(counts, axis=1).min()) < rows.model.n_components:
            raise ValueError(
                f"A resample has {fewest} distinct rows, which cannot give "
                f"{rows.model.n_components} components. Ask for fewer."
            )
        yield counts.astype(np.float64)


class _Fits(NamedTuple):
    """What is kept of some resamples, along the first axis."""

    variances: HostArray
    spreads: HostArray
    components: Array

    @classmethod
    def of(cls, rows: Refitter, counts: HostArray, changed_options: dict[str, Any]) -> "_Fits":
        original, xp = rows.model.components, rows.model._library.xp
        k, d = original.shape
        model, x = rows.fit_each(counts, k, **changed_options)
        variances = on_host(xp.where(model._live(), model.explained_variance, 0.0))
        components = xp.reshape(model.components, (-1, k, d))
        is_opposed = xp.sum(components * original, axis=-1, keepdims=True) < 0
        spreads = _spread(model, x, counts.reshape(*model.batch_shape, -1))
        aligned = xp.where(is_opposed, -components, components)
        return cls(variances.reshape(-1, k), spreads.reshape(-1, k), aligned)


def _spread(model: PCAModel, x: Any, weights: HostArray) -> HostArray:
    """The standard deviation of the rows' influence on the logarithm of each variance."""
    engine, xp = engine_for(model._library, native=True), model._library.xp
    of_rows = partial(_influence, model.standardize)
    influence = model._layout.flatten(xp, for_each_row(model, x, of_rows, model.n_components))
    shares = engine.from_numpy(weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    # With the rows last, each step is a few long loops, and not one short loop for each row.
    influence = xp.where(shares > 0, engine.copy(influence.mT, engine.wide), 0.0)
    influence = influence - xp.sum(shares * influence, axis=-1, keepdims=True)
    return np.sqrt(on_host(xp.sum(shares * influence * influence, axis=-1)))


def _influence(standardize: bool, engine: Engine, projection: Projection, rows: Rows) -> Rows:
    squares = whitened(engine, projection, rows) ** 2
    if not standardize:
        return squares
    return squares - engine.products.dot(rows**2, (projection.components**2).mT)


def _studentised(
    own: HostArray, own_spread: HostArray, variances: HostArray, spreads: HostArray, level: float
) -> HostArray:
    """The bootstrap-t intervals of the logarithms, as bounds on the variances."""
    with np.errstate(all="ignore"):  # a null or constant variance gives 0/0, and has no spread
        pivots = np.nan_to_num(np.log(variances / own) / spreads)
        tails = np.quantile(pivots, [(1 + level) / 2, (1 - level) / 2], axis=0, method="nearest")
        return np.where(own > 0, own * np.exp(-tails * own_spread), 0).T
