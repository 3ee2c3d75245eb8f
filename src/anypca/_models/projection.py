"""A linear model's arithmetic: from rows to scores, and from scores back to rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from anypca._backend import Array, Row, Rows, Scalar, Square
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._models.mapping import BlockFunction, RowFunction, map_dense
from anypca._models.standardisation import Standardisation, as_floats, on_engine
from anypca._rows.block import Block

# From a projection and a block, both of one engine, to a row of results for each row.
ProjectionStep: TypeAlias = Callable[["Projection", Block], Rows]

_BYTES_PER_WEIGHT = 3 * 8  # the weight, its copy, and its product with the mean


class Projection(NamedTuple):
    """A model's arrays, shaped to broadcast against rows. None stands for 1."""

    mean: Row
    scale: Row
    components: Rows
    variance: Row = None  # of the features after scaling, if it is known
    whitening: Row = None  # the factor on each score
    colouring: Row = None  # the factor that undoes it
    zca: bool = False  # whether the scores are then turned back to the axes of the features
    mixing: Square = None  # as `tie_mixing` gives it, for a differentiable fit
    outside: Scalar = None  # the factor on the part of a row that they do not span. None is 0
    log_volume: Scalar = None  # log det(2π·covariance), for a density

    def n_scores(self) -> int:
        """It is no property, as the compiler of torch 2.9 cannot follow those of a tuple."""
        return self.components.shape[-1 if self.zca else -2]

    def axes(self, engine: Engine, undoing: bool = False) -> Rows:
        """The components, with the derivative that whitening, or `undoing` it, needs at a tie."""
        if self.mixing is None:
            return self.components
        mixing = -self.mixing.mT if undoing else self.mixing
        return self.components + engine.products.dot(mixing, self.components)

    def of_features(self, step: ProjectionStep, n_outputs: int) -> RowFunction:
        """`step` gets centred and scaled rows, and reads them by `block.times` or `map_dense`."""
        standardisation = Standardisation(self.mean, self.scale, self.variance)
        n_features = self.components.shape[-1]
        prepare = partial(_prepare, step, self)
        return RowFunction(prepare, n_features, n_outputs, "features", standardisation)

    def to_scores(self) -> RowFunction:
        return self.of_features(_scores, self.n_scores())

    def to_squared_residuals(self) -> RowFunction:
        return self.of_features(_squared_residuals, 1)

    def to_edited_rows(self, keep: bool) -> RowFunction:
        """To rows with only their part along the components, or else without it."""
        n_features = self.components.shape[-1]
        prepare = partial(_prepare, partial(_edited_rows, keep), self)
        return RowFunction(prepare, n_features, n_features, keeps_dtype=True)

    def affine(self, engine: Engine) -> tuple[Array, Array]:
        """New arrays for which the scores are x·weightᵀ + bias."""
        needed = _BYTES_PER_WEIGHT * self.n_scores() * math.prod(self.mean.shape)
        task = f"A weight of {self.n_scores()} × {self.mean.shape[-1]} values"
        require_memory(engine, needed, task, "Use transform, which needs none.")
        weight = self.axes(engine)
        if self.whitening is not None:
            weight = weight * self.whitening.mT
        if self.outside is not None:
            weight = weight - self.outside * self.components
        if self.zca:
            weight = engine.products.dot(self.components.mT, weight)
        if self.outside is not None:
            weight = weight + self.outside * engine.cast(engine.eye(self.n_scores()), weight.dtype)
        if self.scale is not None:
            weight = weight / self.scale
        # The bias is that of the weight as it was rounded, so that the mean gets the scores 0.
        bias = -engine.xp.sum(engine.cast(self.mean, engine.wide) * weight, axis=-1)
        return engine.copy(weight, weight.dtype), engine.cast(bias, weight.dtype)

    def to_rows(self) -> RowFunction:
        n_features = self.components.shape[-1]
        return RowFunction(partial(_prepare, _rows, self), self.n_scores(), n_features, "scores")


def _prepare(step: ProjectionStep, projection: Projection, engine: Engine) -> BlockFunction:
    return partial(step, on_engine(engine, projection))


def _scores(projection: Projection, block: Block) -> Rows:
    engine = block.engine
    if projection.outside is not None:
        return map_dense(partial(_ridge_zca, projection, engine), block)
    scores = block.times(projection.axes(engine))
    if projection.whitening is not None:
        scores *= projection.whitening
    return engine.products.dot(scores, projection.components) if projection.zca else scores


def _ridge_zca(projection: Projection, engine: Engine, given: Rows) -> Rows:
    # In a differentiable fit, the gradients of the two parts below nearly cancel.
    dtype, dot = given.dtype if projection.mixing is None else engine.wide, engine.products.dot
    rows, components = engine.cast(given, dtype), engine.cast(projection.components, dtype)
    scores = dot(rows, engine.cast(projection.axes(engine), dtype).mT)
    if projection.whitening is not None:
        scores = scores * projection.whitening
    # The factor is large, so what rounding has left of the span in the rest has to come off again.
    rest = -projection.outside * misfit(engine, components, rows)
    return engine.cast(dot(scores - dot(rest, components.mT), components) + rest, given.dtype)


def misfit(engine: Engine, components: Rows, rows: Rows, scores: Rows = None) -> Rows:
    """The rows' reconstruction less the rows, in a new array. Pass `scores` if they are known."""
    dot = engine.products.dot
    result = dot(dot(rows, components.mT) if scores is None else scores, components)
    result -= rows
    return result


def _squared_residuals(projection: Projection, block: Block) -> Rows:
    engine, components = block.engine, projection.components
    return map_dense(lambda rows: squared_norms(engine, misfit(engine, components, rows)), block)


def squared_norms(engine: Engine, rows: Rows) -> Rows:
    return engine.xp.vecdot(rows, rows)[..., None]


def _edited_rows(keep: bool, projection: Projection, block: Block) -> Rows:
    engine, components = block.engine, projection.components
    standardisation = Standardisation(projection.mean, projection.scale)

    def of_rows(rows: Rows) -> Rows:
        scores = engine.products.dot(
            standardisation.of_rows(engine, rows, components.dtype), components.mT
        )
        part = engine.products.dot(scores, components)
        if projection.scale is not None:
            part *= projection.scale
        is_float = rows.dtype == part.dtype or engine.xp.isdtype(rows.dtype, "real floating")
        if not keep:
            return (rows if is_float else as_floats(engine, rows, part.dtype)) - part
        if is_float and rows.dtype != part.dtype:  # wider rows keep the digits of the sum
            return (
                engine.cast(part, engine.xp.result_type(part.dtype, rows.dtype)) + projection.mean
            )
        part += projection.mean
        return part

    return map_dense(of_rows, block)


def _rows(projection: Projection, block: Block) -> Rows:
    engine, components = block.engine, projection.components

    def of_scores(given: Rows) -> Rows:
        scores = given = engine.cast(given, components.dtype)
        if projection.zca:
            scores = engine.products.dot(scores, components.mT)
        if projection.colouring is not None:
            scores = scores * projection.colouring
        rows = engine.products.dot(scores, projection.axes(engine, undoing=True))
        if (factor := projection.outside) is not None:
            divisor = engine.xp.where(factor > 0, factor, engine.xp.inf)
            rows -= misfit(engine, components, given) / divisor
        if projection.scale is not None:
            rows *= projection.scale
        rows += projection.mean
        return rows

    return map_dense(of_scores, block)
