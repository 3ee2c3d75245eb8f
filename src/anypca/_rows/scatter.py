"""The smaller of XᵀX and X·Xᵀ for centred rows X, with no wait for the device during a pass.

The rows are only shifted to near their mean, and what is left of that comes off afterwards. One
transfer then brings each column's mean and variance to the host, which checks them, and asks for a
second pass if the shift was poor.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, DType, HostArray, Row, Square
from anypca._linalg import HOST, Engine
from anypca._linalg.transfer import to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows
from anypca._rows.measure import block_sums
from anypca._rows.source import Sums, add, fold
from anypca._rows.weights import WeightKind

# The squares behind such variances have neither overflowed nor lost digits in float32.
_LEAST_VARIANCE, _LARGEST_VARIANCE = 1e-20, 1e20
# For half-precision input, one column's mean²/variance may be this many times the limit, if the
# total is within it. Storing the values has blurred that variance about as much as a product does.
_HALF_LENIENCE = 8


class Scatter(NamedTuple):
    """The matrix has the sum of the weights as its divisor. Every `Row` here is on the host."""

    matrix: Square
    engine: Engine  # that holds the matrix
    preparation: Preparation  # in which the rows were read
    level: float  # of the rounding in the matrix, as `Products.gram_rounding` gives it
    diagonal: Row  # of the matrix as it was multiplied, which is the scale of that rounding
    subtracted: Row  # s, if sᵀs was taken off the matrix after the product, and else zeros
    shift: Row  # the mean is shift + offset
    offset: Row
    variance: Row
    unit: Row  # what standardising divides each column by, or else the number 1
    n_samples: HostArray | float  # of shape (…, 1, 1), if there are weights

    @property
    def feature_variance(self) -> Row:
        """The variances as the fit sees them."""
        return self.variance if isinstance(self.unit, float) else self.variance / self.unit**2

    @property
    def fewest_samples(self) -> float:
        return self.n_samples if isinstance(self.n_samples, float) else self.n_samples.min()


class Measurement(NamedTuple):
    """How to form a `Scatter`."""

    source: DenseRows
    dtype: DType  # of the products
    center: bool
    standardize: bool
    weight_kind: WeightKind | None
    moves_to_host: bool  # whether the matrix goes to the host as soon as it is formed
    has_spare_digits: bool  # whether the products are far more accurate than they need to be
    is_tiny: bool  # as for `Engine.working`

    @property
    def is_wide(self) -> bool:
        return self.source.column_length < self.source.n_features

    @property
    def can_be_checked(self) -> bool:
        """Whether products with the rows can be more accurate than the matrix."""
        return not self.is_wide and self.dtype != self.source.engine.wide

    def scatter(self, tolerance: float) -> Scatter | None:
        """None if the values are not finite or in range, or if no shift will do.

        What a shift leaves of the mean may blur each column's variance by `tolerance` times itself.
        """
        source, preparation = self.source, self._first_preparation()
        for _ in range(2):
            found = self._of_columns(preparation) if self.is_wide else self._of_rows(preparation)
            if _is_near_enough(found, tolerance):
                is_sound = self._is_in_range(found) and not self._hides_a_tiny_column(found)
                return found if is_sound else None
            if not np.isfinite(found.variance).all():
                return None
            mean = source.engine.from_numpy(found.shift + found.offset, self.dtype)
            preparation = preparation._replace(shift=mean, keeps_half=False)
        return None

    def _first_preparation(self) -> Preparation:
        source = self.source
        plain = Preparation(self.dtype, mean_weight=source.mean_weight)
        if source.can_stay_half and not self.standardize:
            return plain._replace(keeps_half=True)
        if not self.center:
            return plain
        is_unchecked = self.standardize or self.dtype == source.engine.wide
        if source.engine.on_host and is_unchecked and not self.has_spare_digits:
            # A mean that stays in the rows rounds each column's unit, and float64's last digits of
            # a residual. No later check sees those.
            return plain._replace(shift=source.guess_shift(self.dtype))
        if source.engine.on_host or not self.is_wide:
            shift = source.quick_shift(self.dtype, may_be_rough=self.has_spare_digits)
            return Preparation(self.dtype, shift, mean_weight=plain.mean_weight)
        engine, spans = source.engine, source.column_spans(True, plain)
        sums = [source.read_columns(span, plain).sums() for span in source.passes.watch(spans)]
        mean = engine.xp.concat(sums, axis=-1) / source.n_rows
        return plain._replace(shift=engine.cast(mean, self.dtype))

    def _of_rows(self, preparation: Preparation) -> Scatter:
        source, engine = self.source, self.source.engine
        step = partial(block_sums, cross=True, squares=self.standardize)
        totals, facts = source.reduce(step, preparation, square=True), self._facts(preparation)
        if self.moves_to_host and not engine.on_host:
            fetched = to_host(engine, *totals, *facts)
            engine, totals, facts = HOST, tuple(fetched[: len(totals)]), fetched[len(totals) :]
        offset, matrix = self._offset(totals[0]), totals[-1]
        matrix /= source.n_rows
        squares = totals[1] / source.n_rows if self.standardize else _diagonal(engine, matrix)
        matrix -= offset.mT * offset
        if self.standardize:
            unit = _column_units(engine, squares - offset * offset)
            matrix /= unit
            matrix /= unit.mT
        offset, squares, *facts = to_host(engine, offset, squares, *facts)
        variance = squares - offset * offset
        diagonal, subtracted, unit = squares, offset, self._unit(variance)
        if self.standardize:
            diagonal, subtracted = squares / unit**2, offset / unit
        rounding = self._level(preparation, source.n_features), diagonal, subtracted
        shift, n_samples = self._unpack(facts, offset)
        columns = shift, offset, variance, unit
        return Scatter(matrix, engine, preparation, *rounding, *columns, n_samples)

    def _of_columns(self, preparation: Preparation) -> Scatter:
        source, engine, xp = self.source, self.source.engine, self.source.engine.xp
        sums, squares = [], []

        def gram(span: slice) -> Sums:
            block = source.read_columns(span, preparation)
            sums.append(block.sums())
            squares.append(block.squares())
            if not self.standardize:
                return (engine.products.gram(block.values.mT),)
            offset = engine.cast(sums[-1], engine.wide) / source.n_rows
            unit = _column_units(engine, squares[-1] / source.n_rows - offset * offset)
            return (engine.products.gram((block.values / engine.cast(unit, self.dtype)).mT),)

        spans = source.column_spans(True, preparation)
        (matrix,) = fold(engine, map(gram, source.passes.watch(spans)), add)
        matrix /= source.n_rows
        diagonal = _diagonal(engine, matrix)
        if self.center:  # that turns X·Xᵀ into P·X·Xᵀ·P, where P removes the vector √weights
            roots = source.read_columns(slice(0, 1), preparation._replace(keeps_half=False)).roots
            matrix = _project_out(engine, matrix, engine.cast(roots, engine.wide))
        rows = diagonal, xp.concat(sums, axis=-1), xp.concat(squares, axis=-1)
        if self.moves_to_host:
            matrix, *fetched = to_host(engine, matrix, *rows, *self._facts(preparation))
            engine = HOST
        else:
            fetched = to_host(engine, *rows, *self._facts(preparation))
        diagonal, column_sums, column_squares, *facts = fetched
        offset = self._offset(column_sums)
        variance = column_squares / source.n_rows - offset * offset
        rounding = self._level(preparation, source.column_length), diagonal, 0 * diagonal
        shift, n_samples = self._unpack(facts, offset)
        columns = shift, offset, variance, self._unit(variance)
        return Scatter(matrix, engine, preparation, *rounding, *columns, n_samples)

    def _unit(self, variance: Row) -> Row | float:
        return _column_units(HOST, variance) if self.standardize else 1.0

    def _offset(self, sums: Row) -> Row:
        """What is left of the mean to subtract, which is nothing if the fit does not centre."""
        return sums * (1 / self.source.n_rows if self.center else 0.0)

    def _level(self, preparation: Preparation, size: int) -> float:
        dtype = self.source.stored_dtype if preparation.keeps_half else self.dtype
        return self.source.engine.products.gram_rounding(dtype, size)

    def _facts(self, preparation: Preparation) -> list[Array]:
        """The shift if there is one, and then the number of samples if there are weights."""
        shift, weights = preparation.shift, self.source.weights
        facts = [] if shift is None else [shift]
        return facts if weights is None else [*facts, weights.totals.n_samples(self.weight_kind)]

    def _unpack(self, facts: list[HostArray], like: HostArray) -> tuple[HostArray, Any]:
        """The shift and the number of samples, from the `facts` once they are on the host."""
        n_samples = float(self.source.n_rows) if self.source.weights is None else facts.pop()
        return facts[0] if facts else np.zeros(like.shape), n_samples

    def _is_in_range(self, found: Scatter) -> bool:
        if self.standardize:  # each column counts by itself, unless it is constant
            sizes = found.variance[found.variance != 0]
            extremes = [sizes.min(), sizes.max()] if sizes.size else [1.0]
        else:
            extremes = HOST.xp.max(found.variance, -1).ravel().tolist()
        return min(extremes) > _LEAST_VARIANCE and max(extremes) < _LARGEST_VARIANCE

    def _hides_a_tiny_column(self, found: Scatter) -> bool:
        """Whether a column to be standardised only seems constant, as its squares vanish."""
        if not self.standardize or found.variance.all():
            return False
        (peaks,) = self.source.reduce(_peaks, found.preparation, square=True)
        (peaks,) = to_host(self.source.engine, peaks)
        return bool(peaks[found.variance == 0].any())


def _is_near_enough(found: Scatter, tolerance: float) -> bool:
    squares, most = found.offset * found.offset, tolerance / found.level
    if found.preparation.keeps_half and squares.sum() <= most * found.variance.sum():
        most *= _HALF_LENIENCE
    return bool(HOST.xp.all(squares <= most * found.variance))


def _diagonal(engine: Engine, matrix: Square) -> Row:
    return engine.copy(engine.xp.linalg.diagonal(matrix)[..., None, :], engine.wide)


def _peaks(block: Block) -> Sums:
    return (block.peaks(),)


def _column_units(engine: Engine, variance: Row) -> Row:
    """What standardising divides each column by. A constant one keeps 1."""
    return engine.xp.sqrt(engine.xp.where(variance > 0, variance, 1.0))


def _project_out(engine: Engine, matrix: Square, vector: Row) -> Square:
    """P·matrix·P, where P removes the `vector`. It may overwrite the symmetric `matrix`."""
    direction = vector / engine.products.row_norms(vector)
    image = direction @ matrix
    outer = direction.mT * (image - (image @ direction.mT / 2) * direction)
    matrix -= outer
    matrix -= outer.mT
    return matrix
