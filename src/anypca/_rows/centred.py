"""The data as solvers see them: weighted, centred, scaled, and of magnitude about 1."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from anypca._backend import Column, DType, Row, Rows, Scalar, Square
from anypca._inputs.members import in_member
from anypca._linalg import Engine
from anypca._rows.block import Block, Preparation
from anypca._rows.moments import Moments
from anypca._rows.source import Source, Sums, add, fold
from anypca._rows.sparse_block import LONGEST_SUM
from anypca._rows.weights import WeightKind, leaves_a_divisor

# In deviations: a mean up to this adds only a small factor to the rounding of a thin product.
_MODERATE_MEAN = 2


class PreparedRows(NamedTuple):
    """The centred rows are those that `preparation` gives of `source`, less `offset`."""

    source: Source
    preparation: Preparation
    offset: Row


@dataclass(frozen=True, eq=False)
class Centred:
    """A source's rows as a matrix X, such that C = XᵀX is their covariance in the unit `norm`².

    C has the sum of the weights as its divisor, and the factor `inflation` turns that into the one
    asked for. Products with the rows are in `dtype`, and all results in the widest float.
    """

    source: Source
    moments: Moments
    dtype: DType
    center: bool = True
    standardize: bool = False
    correction: float = 1
    weight_kind: WeightKind | None = None

    @classmethod
    def measure(
        cls, source: Source, dtype: DType, *, cross: bool, standardize: bool = False, **options: Any
    ) -> "Centred":
        """Read the rows for their moments. `cross` forms the covariance in the same pass."""
        moments = source.moments(dtype, cross=cross, each_column=standardize)
        return cls(source, moments, dtype, standardize=standardize, **options)

    def widened(self) -> "Centred":
        """The same rows, with their covariance measured again in the widest float."""
        wide = self.engine.wide
        moments = self.source.moments(wide, cross=True, each_column=self.standardize)
        return replace(self, moments=moments, dtype=wide)

    def __post_init__(self) -> None:
        weights = self.moments.weights
        # Each row counts at least once here, which shows without waiting for a device.
        rows_count = weights.whole and self.weight_kind != "relative" and not self.batch_shape
        if rows_count and weights.n_rows > self.correction:
            return
        counts = self.engine.to_numpy(self.n_samples)[..., 0, 0]
        least = float(counts.min())
        if not least > 0:
            raise ValueError(
                f"There are no rows to fit{in_member(~(counts > 0))}: the data are empty or all "
                "weights are 0."
            )
        if not leaves_a_divisor(least, self.correction):
            raise ValueError(
                f"The rows and their weights amount to {least:g} samples"
                f"{in_member(counts == least)}. That leaves nothing to divide by after "
                f"correction={self.correction:g}. Add rows, or pass correction=0."
            )

    @property
    def engine(self) -> Engine:
        return self.source.engine

    @property
    def size(self) -> int:
        return self.source.n_features

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.source.batch_shape

    @property
    def n_samples(self) -> Scalar:
        return self.moments.weights.n_samples(self.weight_kind)

    @cached_property
    def inflation(self) -> Scalar:
        return self.n_samples / (self.n_samples - self.correction)

    @cached_property
    def scale(self) -> Row:
        """What standardising divides each column by."""
        if not self.standardize:
            return 1.0
        deviation = self.moments.deviation
        return self.engine.xp.where(deviation > 0, deviation * self.inflation**0.5, 1.0)

    @cached_property
    def _magnitudes(self) -> Row:
        """The root mean square of each column, as it is centred and scaled."""
        deviation, hypot = self.moments.deviation, self.engine.xp.hypot
        return (deviation if self.center else hypot(deviation, self.moments.mean)) / self.scale

    @cached_property
    def norm(self) -> Scalar:
        """The magnitude of the largest column."""
        largest = self.engine.xp.max(self._magnitudes, axis=-1, keepdims=True)
        return self.engine.xp.where(largest > 0, largest, 1.0)

    @cached_property
    def unit(self) -> Row:
        """Of each column of X. That of a column of zeros is infinite, which clears its rounding."""
        xp = self.engine.xp
        return xp.where(self._magnitudes > 0, self.scale * self.norm, xp.inf)

    @cached_property
    def diagonal(self) -> Row:
        """Of C."""
        return (self._magnitudes / self.norm) ** 2

    def total_variance(self) -> float:
        """The trace of C, for a single PCA."""
        return float(self.engine.xp.sum(self.diagonal))

    def prepared(self, dtype: DType) -> PreparedRows:
        preparation, offset = self.moments.preparation(self.engine, dtype, self.center)
        return PreparedRows(*self.source.for_many_passes(preparation, offset))

    @cached_property
    def _prepared(self) -> PreparedRows:
        return self.prepared(self.dtype)

    def covariance(self) -> tuple[Square, Row]:
        """C, and the squared lengths of the columns that were multiplied to form it."""
        moments = self.moments
        if moments.covariance is None:
            moments = self.source.moments(self.dtype, cross=True, each_column=self.standardize)
        factor = moments.unit / self.unit
        matrix = moments.covariance * factor
        matrix *= factor.mT
        if not self.center:
            mean = moments.mean / self.unit
            matrix += mean.mT * mean
        return matrix, self.diagonal

    def multiply(self, vectors: Rows) -> Rows:
        """V·C."""
        prepared = self._prepared
        if self.keeps_mean(prepared.source):
            unshifted = prepared.preparation._replace(shift=None)
            prepared = PreparedRows(prepared.source, unshifted, self.moments.mean)
        total, sums = self._sum_scores(prepared, vectors, gram=False, product=True)
        return self._product(sums, total, prepared.offset)

    def keeps_mean(self, source: Source) -> bool:
        """Whether `multiply` reads the prepared `source` in place, and subtracts the mean later.

        That saves a copy in each pass, unless the source keeps its shifted blocks.
        """
        return source is self.source and self._has_moderate_mean

    @property
    def kept_mean(self) -> Row | None:
        """The mean that `multiply` leaves in the rows, if it does, in the units of X."""
        return self.moments.mean / self.unit if self.keeps_mean(self._prepared.source) else None

    @cached_property
    def _has_moderate_mean(self) -> bool:
        if not (self.center and self.engine.on_host):  # a device would wait for the answer
            return False
        return bool((abs(self.moments.mean) <= _MODERATE_MEAN * self.moments.deviation).all())

    def restrict(self, vectors: Rows) -> tuple[Rows, Square]:
        """V·C, and V·C·Vᵀ as the Gram matrix of the scores X·Vᵀ."""
        total, gram, sums = self._sum_scores(self._prepared, vectors, gram=True, product=True)
        return self._product(sums, total, self._prepared.offset), self._gram(gram, total)

    def scores_gram(self, vectors: Rows) -> Square:
        """V·C·Vᵀ alone."""
        total, gram = self._sum_scores(self._prepared, vectors, gram=True, product=False)
        return self._gram(gram, total)

    def _sum_scores(self, prepared: PreparedRows, vectors: Rows, gram: bool, product: bool) -> Sums:
        """One pass of `_score_sums`."""
        engine, (source, preparation, offset) = self.engine, prepared
        scaled = vectors / self.unit
        if scaled.ndim == 2:  # sparse products would lay them out by feature for each block
            directions = engine.copy(scaled.mT, self.dtype).mT
        else:
            directions = engine.cast(scaled, self.dtype)
        centres = engine.cast(engine.products.dot(scaled, offset.mT), self.dtype)
        step = partial(
            _score_sums, directions=directions, centres=centres, gram=gram, product=product
        )
        return source.reduce(step, preparation)

    def _product(self, sums: Rows, total: Column, offset: Row) -> Rows:
        product = -total * offset  # the rest is in place, as a sparse pass takes little longer
        product += sums
        product /= self.moments.n_rows * self.unit
        return product

    def _gram(self, sums: Square, total: Column) -> Square:
        gram, mean = sums / self.moments.n_rows, total / self.moments.n_rows
        return gram - mean * mean.mT if self.center else gram

    def triangle(self) -> Rows:
        """A matrix R with RᵀR = C, and with no more rows than X has rows or columns."""
        source, preparation, offset = self._prepared
        step = partial(_triangle, offset=offset, unit=self.unit)
        (triangle,) = source.reduce(step, preparation, _stack_triangles, square=True)
        return triangle / self.moments.n_rows**0.5

    def variance_outside(self, vectors: Rows) -> Scalar:
        """The variance that orthonormal `vectors` leave, summed from the residuals themselves."""
        source, preparation, offset = self._prepared
        offset, unit, vectors = (
            self.engine.cast(array, self.dtype) for array in (offset, self.unit, vectors)
        )
        step = partial(_residual_squares, offset=offset, unit=unit, vectors=vectors)
        (squares,) = source.reduce(step, preparation)
        return self.engine.xp.sum(squares, axis=-1, keepdims=True) / self.moments.n_rows


# The steps of a pass are plain functions, so that they can be sent to other processes.


def _score_sums(block: Block, directions: Rows, centres: Column, gram: bool, product: bool) -> Sums:
    """The scores' total, which only rounding keeps from 0 if the rows are centred.

    Then follow their Gram matrix and their product with the rows, each if it is asked for.
    """
    products, roots = block.engine.products, block.roots
    scores = block.project(directions)
    scores -= centres * roots
    if block.engine.on_host:  # which would add even a million scores one after another
        sums = [products.long_inner(scores.mT, roots.mT, LONGEST_SUM)]
    else:
        sums = [products.dot(scores, roots.mT)]
    if gram:
        sums.append(products.gram(scores.mT))
    if product:
        sums.append(block.combine(scores))
    return tuple(sums)


def _centred_values(block: Block, offset: Row, unit: Row) -> Rows:
    values = block.values - block.roots.mT * offset
    values /= unit
    return values


def _compress(engine: Engine, rows: Rows) -> Rows:
    """Rows with the same Gram matrix, and no more of them than there are columns."""
    return engine.decompose.triangle(rows) if rows.shape[-2] > rows.shape[-1] else rows


def _triangle(block: Block, offset: Row, unit: Row) -> Sums:
    engine = block.engine
    parts = ((_compress(engine, _centred_values(part, offset, unit)),) for part in block.dense())
    return fold(engine, parts, _stack_triangles)


def _stack_triangles(engine: Engine, a: Sums, b: Sums) -> Sums:
    return (_compress(engine, engine.xp.concat([a[0], b[0]], axis=-2)),)


def _residual_squares(block: Block, offset: Row, unit: Row, vectors: Rows) -> Sums:
    products = block.engine.products

    def squares(part: Block) -> Sums:
        rows = _centred_values(part, offset, unit)
        rows -= products.dot(products.dot(rows, vectors.mT), vectors)
        return (products.column_squares(rows),)

    return fold(block.engine, map(squares, block.dense()), add)
