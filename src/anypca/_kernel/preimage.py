"""From scores back to rows, by a regression (Bakır, Weston and Schölkopf, 2004)."""

import math

from numpy.random import default_rng

from anypca._backend import Array
from anypca._kernel import features
from anypca._kernel.kernel import Kernel
from anypca._linalg import Engine
from anypca._models.mapping import in_strips

_MOST_ROWS, _MOST_BUMPS, _PROBES = 10_000, 800, 32


def learn_preimage(engine: Engine, scores: Array, rows: Array) -> features.FeatureMap:
    """A ridge regression of `rows` on their `scores`, and on Gaussian bumps in those."""
    xp, stride = engine.xp, math.ceil(rows.shape[0] / _MOST_ROWS)
    scores, rows = (engine.cast(array[::stride, :], engine.wide) for array in (scores, rows))
    spread = float(xp.sum(xp.var(scores, axis=0))) or 1.0
    centres = scores[:: max(math.ceil(rows.shape[0] / _MOST_BUMPS), 2), :]
    bumps = features.similarity(Kernel("rbf", 1 / spread), engine, centres, engine.wide)

    def regressors(scores: Array) -> Array:
        scores = engine.cast(scores, engine.wide)
        return xp.concat([scores / spread**0.5, bumps(scores)], axis=1)

    design = in_strips(engine, regressors, scores, centres.shape[0])
    centroid, mean = xp.mean(design, axis=0), xp.mean(rows, axis=0)
    weights = _ridge(engine, design - centroid, rows - mean)
    low, high = xp.min(rows, axis=0), xp.max(rows, axis=0)

    def predict(scores: Array) -> Array:
        # Far from the known scores the regression runs wild, so keep to the range of the rows.
        return xp.minimum(xp.maximum((regressors(scores) - centroid) @ weights + mean, low), high)

    return lambda scores: in_strips(engine, predict, scores, design.shape[1])


def _ridge(engine: Engine, design: Array, targets: Array) -> Array:
    """With the penalty whose predictions for rows that are left out, one at a time, are best."""
    xp, (n, d) = engine.xp, targets.shape
    values, vectors = engine.decompose.eigh(engine.products.gram(design))
    values, top = engine.at_least(values, 0.0), float(values[0, 0]) or 1.0
    design = engine.products.matmul(design, vectors.mT)
    moments, squares = engine.products.matmul(design.mT, targets), design * design
    # A few random combinations of many columns have about the same squared error.
    probes = engine.eye(d) if d <= _PROBES else engine.normal((d, _PROBES), default_rng(0))
    probed, probed_moments = targets @ probes, moments @ probes

    def error(penalty: float) -> float:
        leverage = squares @ (1 / (values + penalty)) + 1 / n
        residuals = probed - design @ (probed_moments / (values + penalty))
        return float(xp.sum((residuals / (1 - leverage)) ** 2))

    least = 10 * engine.eps(engine.wide) ** 0.8  # smaller penalties drown in rounding
    penalty = min((top * least ** (i / 20) for i in range(21)), key=error)
    return vectors.mT @ (moments / (values + penalty))
