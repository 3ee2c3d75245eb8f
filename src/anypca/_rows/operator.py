"""The data as solvers see them: the weighted, centred and scaled matrix X, from either side."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, cast

import numpy as np

from anypca._backend import Column, DType, HostArray, Row, Rows, Square
from anypca._backend.library import COMPLEX_SCOPE
from anypca._linalg import Engine
from anypca._linalg.complex import real
from anypca._linalg.orthonormal import project_out, project_out_twice
from anypca._linalg.transfer import to_device
from anypca._linalg.workers import spans
from anypca._rows.block import Block, OffsetBlock, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.moments import Moments, is_small
from anypca._rows.scaling import Convention, Scaling
from anypca._rows.source import Source, Sums, add, fold

# A mean of several deviations can stay in rows whose products have an ε this far below the error
# that they may have. It also stays in half precision, where a shift would double the product.
_AMPLE_SLACK, _SPARE_DIGITS = 12, 1e-6


class Formed(NamedTuple):
    """C as an array, and what sets the size of its rounding."""

    matrix: Square
    level: float  # as `Products.gram_rounding` gives it
    squares: Row  # its diagonal as it was multiplied, before any mean came off
    subtracted: HostArray  # the row m, if mᵀm came off after the product


class _Reading(NamedTuple):
    """X is the rows that `preparation` gives of `source`, less `offset`, over `unit`."""

    source: Source
    preparation: Preparation
    offset: HostArray
    unit: HostArray


@dataclass(frozen=True, eq=False)
class Operator:
    """The symmetric matrix C = XᵀX, or C = X·Xᵀ if it `is_transposed`. Vectors are rows.

    Each method is one pass over the data, with products in `dtype`. Arguments and results are
    arrays of the engine, in its widest float. No centred copy is ever kept.
    """

    source: Source
    convention: Convention
    moments: Moments
    scaling: Scaling
    dtype: DType
    is_transposed: bool = False
    is_iterated: bool = False
    parts: ClassVar[int] = 1  # of the sources that it knows

    @classmethod
    def of(
        cls,
        source: Source,
        convention: Convention,
        dtype: DType,
        *,
        is_transposed: bool = False,
        cross: bool = False,
        resolution: float = 0.0,
    ) -> "Operator":
        """Read the rows for their moments. `cross` forms XᵀX in the same pass.

        `resolution` is the relative error that its entries may have.
        """
        if source.parts != cls.parts:
            raise TypeError(f"This needs real numbers. {COMPLEX_SCOPE}")
        reading = _narrowest(source, convention, dtype)
        slack = _slack(source, convention, reading, resolution)
        each_column = convention.is_scaled
        moments = source.moments(reading, cross=cross, each_column=each_column, slack=slack)
        scaling = Scaling.of(moments, convention, source.parts)
        return cls(source, convention, moments, scaling, dtype, is_transposed)

    def widened(self) -> "Operator":
        """With products in the widest float."""
        return self if self.dtype == self.engine.wide else replace(self, dtype=self.engine.wide)

    def for_many_passes(self) -> "Operator":
        """One that keeps its sparse blocks once they are prepared."""
        return replace(self, is_iterated=True)

    @property
    def engine(self) -> Engine:
        return self.source.engine

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.source.batch_shape

    @property
    def size(self) -> int:
        return cast(int, self.source.column_length) if self.is_transposed else self.source.dimension

    @property
    def most_rank(self) -> int:
        """Centring takes one dimension from the rows."""
        return min(self.source.dimension, self.moments.n_rows - self.convention.center)

    @property
    def diagonal(self) -> HostArray:
        """Of XᵀX."""
        return self.scaling.diagonal

    def level(self, size: int, dtype: DType = None) -> float:
        """The rounding of a Gram matrix of this `size` that is formed from the data."""
        return self.engine.products.gram_rounding(dtype or self.dtype, size)

    def matrix(self) -> Formed:
        """C itself. XᵀX takes no pass, as it is made from moments that were measured `cross`."""
        engine, moments, scaling = self.engine, self.moments, self.scaling
        dtype = _narrowest(self.source, self.convention, self.dtype)
        level = self.level(self.size, dtype)
        if self.is_transposed:
            matrix = self._gram_of_rows(dtype)
            squares = engine.copy(
                real(engine.xp.linalg.diagonal(matrix))[..., None, :], engine.wide
            )
            if self.convention.center:
                matrix = project_out_twice(engine, matrix, self._mean_direction)
            return Formed(matrix, level, squares, np.zeros((1, self.size)))

        mean = self.convention.mean_left(moments) / scaling.unit
        subtracted = moments.offset / scaling.unit * self.convention.is_shifted
        rows = moments.unit / scaling.unit, scaling.diagonal + subtracted**2, mean
        factor, squares, mean = to_device(engine, *rows)
        matrix = moments.scaled(factor)
        if not self.convention.center:
            matrix += mean.mT * mean
        return Formed(matrix, level, squares, subtracted)

    def multiply(self, vectors: Rows) -> Rows:
        """V·C."""
        return self._products(vectors, product=True, gram=False)[0]

    def restrict(self, vectors: Rows) -> tuple[Rows, Square]:
        """V·C, and V·C·Vᵀ as the Gram matrix of the scores, which keeps small variances right."""
        product, gram = self._products(vectors, product=True, gram=True)
        return product, gram

    def scores_gram(self, vectors: Rows) -> Square:
        """Only the second result of `restrict`, which saves one of its two large products."""
        return self._products(vectors, product=False, gram=True)[0]

    def lift(self, vectors: Rows) -> Rows:
        """U·X, for the vectors U of a transposed operator. The result has the products' dtype."""
        coefficients = self.engine.cast(self._centred(vectors), self.dtype)

        def of_columns(span: slice) -> Rows:
            block = self._read_columns(span, self._reading.preparation)
            return _combined(block, coefficients, self._factor[..., span])

        self.source.passes.begin()
        spans = self._columns.column_spans(self._reading.preparation, square=False)
        return self.engine.workers.assemble(of_columns, spans, axis=-1)

    def triangle(self) -> Rows:
        """A matrix R with RᵀR = XᵀX, and with no more rows than X has rows or columns."""
        (source, preparation, *_), (offset, unit) = self._reading, self._offset_and_unit
        step = partial(_triangle, offset=offset, unit=unit)
        return source.reduce(step, preparation, _stack_triangles, square=True)[0]

    def variance_outside(self, components: Rows) -> Row:
        """What orthonormal `components` leave of each column, summed from the residuals."""
        source, preparation, *rows = self._reading
        offset, unit = to_device(self.engine, *rows, dtype=self.dtype)
        components = self.engine.convert(components, self.dtype)
        step = partial(_residual_squares, offset=offset, unit=unit, components=components)
        # The step copies its block, so a device needs the shorter ones that a Gram matrix gets.
        return source.reduce(step, preparation, square=not self.engine.on_host)[0]

    @property
    def kept_mean(self) -> HostArray:
        """The row that products subtract only afterwards, in the units of X."""
        return self._reading.offset / self.scaling.unit

    @cached_property
    def _reading(self) -> _Reading:
        """A small mean is subtracted after a product. A large one, which cancels, goes first."""
        engine, moments, convention = self.engine, self.moments, self.convention
        preparation = Preparation(self.dtype, mean_weight=moments.weights.mean(engine))
        offset, spread = convention.origin(moments), convention.spread(moments)
        if not is_small(offset, spread):
            rounded = offset.astype(f"float{engine.xp.finfo(self.dtype).bits}")
            shift = self.source.sparing_zeros(rounded)
            preparation = preparation._replace(shift=engine.from_numpy(shift, self.dtype))
            offset = (
                (moments.shift - shift) + moments.offset if convention.center else offset - shift
            )
            is_near = is_small(offset, spread)  # long integers can lie between floats
            if not is_near and (rest := self.source.sparing_zeros(np.round(offset))).any():
                preparation = preparation._replace(rest=engine.from_numpy(rest, self.dtype))
                offset = offset - rest
        source = self.source.for_many_passes(preparation) if self.is_iterated else self.source
        unit = self.scaling.unit * moments.n_rows**0.5
        if (np.isinf(unit) & np.isfinite(self.scaling.unit)).any():
            raise ValueError(
                "The values are too near the largest float. Divide them by a constant."
            )
        return _Reading(source, preparation, offset, unit)

    @cached_property
    def _offset_and_unit(self) -> list[Row]:
        return to_device(self.engine, self._reading.offset, self._reading.unit)

    def _products(self, vectors: Rows, product: bool, gram: bool) -> Sums:
        """V·C and then the scores' Gram matrix, each if it is asked for."""
        if self.is_transposed:
            coefficients = self.engine.cast(self._centred(vectors), self.dtype)
            step = partial(self._column_products, coefficients, product=product, gram=gram)
            first, *rest = self._reduce_columns(step, self._reading.preparation)
            return (self._centred(first) if product else first, *rest)

        engine, (source, preparation, *_) = self.engine, self._reading
        offset, unit = self._offset_and_unit
        scaled = vectors / unit
        if scaled.ndim == 2:  # sparse products would lay them out by feature for each block
            directions = engine.copy(scaled.mT, self.dtype).mT
        else:
            directions = engine.cast(scaled, self.dtype)
        centres = engine.cast(engine.products.dot(scaled, offset.mT), self.dtype)
        step = partial(_row_products, directions, centres, product=product, gram=gram)
        total, *sums = source.reduce(step, preparation)
        if product:  # in place, as a sparse pass takes little longer than this
            sums[0] -= total * offset
            sums[0] /= unit
        if gram and self.convention.center:
            sums[-1] -= total * (total.mT / self.moments.n_rows)
        return tuple(sums)

    # The transposed side reads whole columns. They are only shifted, and projecting the direction
    # of the weights out of the vectors centres them exactly.

    @property
    def _columns(self) -> LocalRows:
        return cast(LocalRows, self._reading.source)

    def _read_columns(self, span: slice, preparation: Preparation) -> Block:
        """A point that was given is no such direction, so what the shift leaves of it comes off."""
        block = self._columns.read_columns(span, preparation)
        if self.convention.point is None:
            return block
        return OffsetBlock(block, self.engine.cast(self._offset_and_unit[0][..., span], self.dtype))

    @cached_property
    def _factor(self) -> Row:
        """It turns a prepared column into one of X."""
        return self.engine.from_numpy(1 / self._reading.unit, self.dtype)

    @cached_property
    def _mean_direction(self) -> Row:
        preparation = Preparation(
            self.engine.wide, mean_weight=self._reading.preparation.mean_weight
        )
        roots = self._columns.read_columns(slice(0, 0), preparation).roots
        return roots / self.moments.n_rows**0.5

    def _centred(self, vectors: Rows) -> Rows:
        if not self.convention.center:
            return vectors
        return project_out(self.engine, vectors, self._mean_direction)

    def _column_products(
        self, coefficients: Rows, block: Block, factor: Row, product: bool, gram: bool
    ) -> Sums:
        scores, sums = self._as_vectors(_combined(block, coefficients, factor)), []
        if product:
            sums.append(block.project(scores * factor))
        if gram:
            sums.append(self.engine.products.gram(scores.mT))
        return tuple(sums)

    def _as_vectors(self, combined: Rows) -> Rows:
        """From the rows that `_combined` gives to those that are projected on."""
        return combined

    def _row_gram(self, columns: Rows) -> Square:
        return self.engine.products.gram(columns.mT)

    def _gram_of_rows(self, dtype: DType) -> Square:
        """X·Xᵀ before it is centred. Where all columns have one factor, it is applied last."""
        engine, moments, preparation = self.engine, self.moments, self._reading.preparation
        has_one_factor = not self.convention.is_scaled and (moments.unit == 1).all()
        if has_one_factor and preparation.shift is None:
            preparation = preparation._replace(dtype=dtype)

        def gram(block: Block, factor: Row) -> Sums:
            (whole,) = block.dense(self.size)
            columns = whole.values if has_one_factor else whole.values * factor
            return (self._row_gram(columns),)

        (matrix,) = self._reduce_columns(gram, preparation, square=True)
        if has_one_factor:
            matrix /= to_device(engine, self.scaling.norm**2 * moments.n_rows)[0]
        return matrix

    def _reduce_columns(
        self, step: Callable[[Block, Row], Sums], preparation: Preparation, square: bool = False
    ) -> Sums:
        source, factor = self._columns, self._factor

        def of_columns(span: slice) -> Sums:
            return step(self._read_columns(span, preparation), factor[..., span])

        return source.fold_blocks(of_columns, source.column_spans(preparation, square), add)


def _slack(source: Source, convention: Convention, dtype: DType, resolution: float) -> float:
    """How many times what `is_small` the mean may be, and still not be worth a shifted copy."""
    engine = source.engine
    if not (convention.is_shifted or convention.standardize):
        return math.inf
    if engine.products.reads_half(dtype) or engine.eps(dtype) < _SPARE_DIGITS * resolution:
        return _AMPLE_SLACK
    return 1


def _narrowest(source: Source, convention: Convention, dtype: DType) -> DType:
    """For products in `dtype`. Half precision stays as it is, unless it has a scale or a point."""
    is_changed = convention.is_scaled or convention.point is not None
    return dtype if is_changed or dtype != source.dtype else source.narrowest_dtype


# The steps of a pass are plain functions, so that they can be sent to other processes.


def _row_products(
    directions: Rows, centres: Column, block: Block, product: bool, gram: bool
) -> Sums:
    """First comes the scores' total, which only rounding keeps from 0 if the rows are centred."""
    scores = block.scores(directions, centres)
    sums = [scores.sums().mT]
    if product:
        sums.append(block.combine(scores.values.mT))
    if gram:
        sums.append(scores.gram())
    return tuple(sums)


def _combined(block: Block, coefficients: Rows, factor: Row) -> Rows:
    """U·X, for the columns of one block."""
    rows = block.engine.cast(block.combine(coefficients), coefficients.dtype)
    rows *= factor
    return rows


def _centred_values(block: Block, offset: Row, unit: Row) -> Rows:
    values = block.less(offset)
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


def _residual_squares(block: Block, offset: Row, unit: Row, components: Rows) -> Sums:
    engine, products = block.engine, block.engine.products

    def squares(part: Block) -> Sums:
        rows = _centred_values(part, offset, unit)
        scores, sums = products.dot(rows, components.mT), []
        most = max(engine.block_size // max(math.prod(rows.shape[:-1]), 1), 1)
        for span in spans(rows.shape[-1], most):  # as even a few very long rows are large
            residuals = rows[..., span]
            residuals -= products.dot(scores, components[..., span])
            sums.append(products.column_squares(residuals))
        return (engine.xp.concat(sums, axis=-1),)

    return fold(engine, map(squares, block.dense()), add)
