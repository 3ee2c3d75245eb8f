"""The data as solvers see them: weighted, centred, scaled, and of magnitude about 1."""

from functools import cached_property, partial
from typing import Protocol

from anypca._backend import Array, DType
from anypca._linalg import Engine
from anypca._sources.block import Block, Preparation
from anypca._sources.source import Source, Sums, add, fold
from anypca._sources.weights import WeightKind


class Data(Protocol):
    """A matrix X, known by what can be done with C = XᵀX. Arrays are in the widest float."""

    engine: Engine
    dtype: DType  # of the products
    size: int  # of C
    batch_shape: tuple[int, ...]
    diagonal: Array  # of C, as a row; known once C has been formed or multiplied

    def covariance(self) -> Array:
        """C itself."""

    def multiply(self, vectors: Array) -> Array:
        """V·C."""

    def restrict(self, vectors: Array) -> tuple[Array, Array]:
        """V·C, and V·C·Vᵀ as the Gram matrix of X·Vᵀ, which keeps small variances accurate."""

    def widened(self) -> "Data":
        """The same data, with products in the widest float."""


class Centred:
    """`Data` for the rows of a source, with C their covariance in the unit `norm`².

    C has the divisor `sum(weights)`; the factor `inflation` turns that into the one asked for.
    """

    def __init__(
        self,
        source: Source,
        dtype: DType,
        *,
        cross: bool,
        center: bool = True,
        standardize: bool = False,
        correction: float = 1,
        weight_kind: WeightKind | None = None,
    ) -> None:
        self.source, self.dtype = source, dtype
        self.center, self.standardize, self.correction = center, standardize, correction
        self.engine, xp = source.engine, source.engine.xp
        self.moments = moments = source.moments(dtype, cross=cross, each_column=standardize)
        self.size, self.batch_shape = source.n_features, source.batch_shape
        self.n_samples = moments.weights.n_samples(weight_kind)
        self._check_weight()
        self.inflation = self.n_samples / (self.n_samples - correction)
        deviation = moments.deviation
        self.scale: Array = 1.0
        if standardize:
            self.scale = xp.where(deviation > 0, deviation * self.inflation**0.5, 1.0)
        spread = self._spread() / self.scale
        norm = xp.max(spread, axis=-1, keepdims=True)
        self.norm = xp.where(norm > 0, norm, 1.0)
        self.diagonal = (spread / self.norm) ** 2
        # A column of zeros gains nothing from a tiny unit, which only magnifies its rounding.
        self.unit = xp.where(spread > 0, self.scale * self.norm, xp.inf)

    def _spread(self) -> Array:
        """The root mean square of each column, about its mean if that is subtracted."""
        deviation = self.moments.deviation
        return deviation if self.center else self.engine.xp.hypot(deviation, self.moments.mean)

    def _check_weight(self) -> None:
        xp, weight = self.engine.xp, self.n_samples
        if xp.all(weight > max(self.correction, 0)):
            return
        least = float(xp.min(weight))
        if not least > 0:
            raise ValueError("There are no rows to fit: the data are empty or all weights are 0.")
        raise ValueError(
            f"The rows and their weights amount to {least:g} samples. That leaves nothing to "
            f"divide by after correction={self.correction:g}. Add rows, or pass correction=0."
        )

    @cached_property
    def reading(self) -> tuple[Source, Preparation, Array]:
        """The frame in which to read rows, and the offset that is left to subtract from them."""
        return self.source.for_many_passes(
            *self.moments.preparation(self.engine, self.dtype, self.center)
        )

    def widened(self) -> "Centred":
        """Itself, so that what follows the solver gains the precision too."""
        vars(self).pop("reading", None)
        self.dtype = self.engine.wide
        self.moments = self.source.moments(self.dtype, cross=True, each_column=self.standardize)
        self.diagonal = (self._spread() / self.unit) ** 2
        return self

    def covariance(self) -> Array:
        moments = self.moments
        if moments.covariance is None:
            moments = self.source.moments(self.dtype, cross=True, each_column=self.standardize)
        factor = moments.unit / self.unit
        matrix = moments.covariance * factor
        matrix *= factor.mT
        if not self.center:
            mean = moments.mean / self.unit
            matrix += mean.mT * mean
        return matrix

    def multiply(self, vectors: Array) -> Array:
        return self._products(vectors, gram=False)[0]

    def restrict(self, vectors: Array) -> tuple[Array, Array]:
        product, mean, gram = self._products(vectors, gram=True)
        return product, gram - mean * mean.mT if self.center else gram

    def _products(self, vectors: Array, gram: bool) -> Sums:
        source, preparation, offset = self.reading
        directions = self.engine.cast(vectors / self.unit, self.dtype)
        if directions.ndim == 2:  # sparse products would lay them out by feature for each block
            directions = self.engine.copy(directions.mT, self.dtype).mT
        centres = self.engine.cast(
            self.engine.cast(directions, offset.dtype) @ offset.mT, self.dtype
        )
        step = partial(_products, directions=directions, centres=centres, gram=gram)
        product, mean, *rest = (
            sums / self.moments.n_rows for sums in source.reduce(step, preparation)
        )
        return (product - mean * offset) / self.unit, mean, *rest

    def triangle(self) -> Array:
        """A matrix R with no more rows than X or than columns, such that RᵀR = C."""
        source, preparation, offset = self.reading
        step = partial(_triangle, offset=offset, unit=self.unit)
        (triangle,) = source.reduce(step, preparation, _stack_triangles, square=True)
        return triangle / self.moments.n_rows**0.5

    def variance_outside(self, vectors: Array) -> Array:
        """The variance that orthonormal `vectors` leave, summed from the residuals themselves."""
        source, preparation, offset = self.reading
        offset, unit, vectors = (
            self.engine.cast(a, self.dtype) for a in (offset, self.unit, vectors)
        )
        step = partial(_residual_squares, offset=offset, unit=unit, vectors=vectors)
        (squares,) = source.reduce(step, preparation)
        return self.engine.xp.sum(squares, axis=-1, keepdims=True) / self.moments.n_rows


def _products(block: Block, directions: Array, centres: Array, gram: bool) -> Sums:
    scores = block.project(directions)
    scores -= centres * block.roots
    sums = block.combine(scores), block.engine.products.dot(scores, block.roots.mT)
    return (*sums, block.engine.products.gram(scores.mT)) if gram else sums


def _centred_values(block: Block, offset: Array, unit: Array) -> Array:
    values = block.values - block.roots.mT * offset
    values /= unit
    return values


def _compress(engine: Engine, rows: Array) -> Array:
    return engine.decompose.triangle(rows) if rows.shape[-2] > rows.shape[-1] else rows


def _triangle(block: Block, offset: Array, unit: Array) -> Sums:
    engine = block.engine
    parts = ((_compress(engine, _centred_values(part, offset, unit)),) for part in block.dense())
    return fold(engine, parts, _stack_triangles)


def _stack_triangles(engine: Engine, a: Sums, b: Sums) -> Sums:
    return (_compress(engine, engine.xp.concat([a[0], b[0]], axis=-2)),)


def _residual_squares(block: Block, offset: Array, unit: Array, vectors: Array) -> Sums:
    def squares(part: Block) -> Sums:
        rows = _centred_values(part, offset, unit)
        dot = block.engine.products.dot
        rows -= dot(dot(rows, vectors.mT), vectors)
        return (block.engine.products.column_squares(rows),)

    return fold(block.engine, map(squares, block.dense()), add)
