"""From scores back to rows, by a regression (Bakır, Weston and Schölkopf, 2004)."""

import math
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, Row, Rows, library_of
from anypca._kernel.features import FeatureMap, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import WIDE_BYTES
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.mapping import in_strips

_MOST_ROWS, _MOST_BUMPS = 10_000, 800  # with which learning takes about a second on a CPU
_PROBES = 32  # random combinations of many columns, which have about the same squared error
_PENALTIES = 21  # that are tried, about four times apart
# A penalty below factor·ε^power·λ₁, which is 3e-12·λ₁ in float64, drowns in rounding.
_LEAST_PENALTY_FACTOR, _LEAST_PENALTY_POWER = 10, 0.8
_DESIGN_COPIES, _TARGET_COPIES = 5, 3  # that exist at once


class Preimage(NamedTuple):
    """A regression of rows on their scores, and on Gaussian bumps in those."""

    centres: Rows  # of the bumps
    weights: Array
    centroid: Row  # the mean of the regressors
    mean: Row  # of the rows, as are the next two
    lowest: Row
    highest: Row
    spread: float  # the total variance of the scores

    def function(self, engine: Engine) -> FeatureMap:
        xp = engine.xp
        if engine.eps(engine.wide) > library_of(self.weights).eps(self.weights.dtype):
            raise TypeError(
                "A kernel's inverse_transform has terms that cancel too much for float32. Call it "
                "outside jax.jit and jax.grad, or enable jax_enable_x64."
            )
        centres, weights, centroid, mean, lowest, highest = (
            engine.convert(array, engine.wide) for array in self[:-1]
        )
        regressors = _regressors(engine, centres, self.spread)

        def predict(scores: Rows) -> Rows:
            rows = engine.products.dot(regressors(scores) - centroid, weights) + mean
            # Far from the known scores the regression runs wild.
            return xp.minimum(xp.maximum(rows, lowest), highest)

        return lambda scores: in_strips(engine, predict, scores, max(weights.shape))


def learn_preimage(engine: Engine, scores: Rows, rows: Rows) -> Preimage:
    xp, stride = engine.xp, math.ceil(rows.shape[0] / _MOST_ROWS)
    scores, rows = scores[::stride, :], rows[::stride, :]
    (n, k), d = scores.shape, rows.shape[1]
    # A bump on every row would fit each row by itself, and leave nothing to validate with.
    bump_stride = max(math.ceil(n / _MOST_BUMPS), 2)
    width = k + math.ceil(n / bump_stride)
    needed = WIDE_BYTES * (_DESIGN_COPIES * max(n, width) * width + _TARGET_COPIES * n * d)
    task = f"Learning {n:,} rows of {d:,} columns from {k:,} scores"
    require_memory(engine, needed, task, "Truncate the model, or fit it with fewer landmarks.")

    scores, rows = engine.cast(scores, engine.wide), engine.cast(rows, engine.wide)
    spread, centres = float(xp.sum(xp.var(scores, axis=0))) or 1.0, scores[::bump_stride, :]
    design = in_strips(engine, _regressors(engine, centres, spread), scores, width)
    centroid, mean = xp.mean(design, axis=0), xp.mean(rows, axis=0)
    weights = _ridge(engine, design - centroid, rows - mean)
    lowest, highest = xp.min(rows, axis=0), xp.max(rows, axis=0)
    return Preimage(centres, weights, centroid, mean, lowest, highest, spread)


def _regressors(engine: Engine, centres: Rows, spread: float) -> FeatureMap:
    bumps = similarity(Kernel("rbf", 1 / spread), engine, centres, engine.wide)

    def regressors(scores: Rows) -> Rows:
        scores = engine.cast(scores, engine.wide)
        return engine.xp.concat([scores / spread**0.5, bumps(scores)], axis=1)

    return regressors


def _ridge(engine: Engine, design: Rows, targets: Rows) -> Array:
    """With the penalty whose predictions for rows that are left out, one at a time, are best."""
    xp, matmul, (n, d) = engine.xp, engine.products.matmul, targets.shape
    values, vectors = engine.decompose.eigh(engine.products.gram(design))
    values, top = engine.at_least(values, 0.0), float(values[0, 0]) or 1.0
    design = matmul(design, vectors.mT)
    moments, squares = matmul(design.mT, targets), design * design
    rng = np.random.default_rng(0)
    probes = engine.eye(d) if d <= _PROBES else engine.normal((d, _PROBES), rng)
    probed, probed_moments = matmul(targets, probes), matmul(moments, probes)

    def error(penalty: float) -> Array:
        leverage = matmul(squares, 1 / (values + penalty)) + 1 / n
        residuals = probed - matmul(design, probed_moments / (values + penalty))
        return xp.sum((residuals / (1 - leverage)) ** 2)

    least = _LEAST_PENALTY_FACTOR * engine.eps(engine.wide) ** _LEAST_PENALTY_POWER
    penalties = (top * np.geomspace(1, least, _PENALTIES)).tolist()
    penalty = penalties[np.nanargmin(to_host(engine, *map(error, penalties)))]
    return matmul(vectors.mT, moments / (values + penalty))
