"""Adding rows on a device to a running scatter, with one wait.

Each block is shifted to its own mean. One transfer then tells the host how large the columns are
and what the weights were. If all is ordinary, the products follow with no further look.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from anypca._backend import Column, DType, HostArray, Row, Square
from anypca._linalg import HOST, Engine
from anypca._linalg.running import DIGIT, running_products
from anypca._linalg.transfer import to_device, to_host
from anypca._rows.pieces import Piece
from anypca._rows.running import BlockMean, RunningScatter
from anypca._rows.shifting import Shifted, is_narrow, shift_to_mean
from anypca._rows.weights import Weights, WeightTotals

# A block has this many values, or more if that is needed to repay its d × d result.
_BLOCK_VALUES = 2**23
# int32 adds up twice this many products of two digits.
_MOST_ROWS = 2**16
# float64 adds up this many float32 rows with an error far below their own, in one fast product.
_RUN_OF_NARROW_ROWS = 2**13
# float64 counts as weak on a card where it is this many times slower than float32.
_WEAK_FLOAT64 = 8
# Rounding a column to steps of q adds noise of deviation q/√12. With q up to this share of the
# column's own deviation, that is less than half of the 20·ε·s₁ that the contract allows.
_COARSEST_STEP = 32 * float(np.finfo(np.float32).eps)
# Rows may go unshifted if Σ(mean / deviation)² over the columns is at most this. The mean then
# weighs about as much in the rounding as the first component does, in any units.
_NEAR_ORIGIN = 2
# Sizes between this power of a dtype's largest value and its inverse can be squared and added up.
_SAFE_POWER = 0.35


class Arithmetic(Enum):
    WIDE = auto()  # products in the widest float
    SLICED = auto()  # exact products of rows that are rounded about as finely as float32 is
    NARROW = auto()  # products of float32's accuracy

    @classmethod
    def choose(cls, engine: Engine, is_single: bool, exact: bool) -> "Arithmetic":
        """`is_single` says whether the rows are float32 or narrower."""
        if not is_single or engine.wide == engine.xp.float32:
            return cls.WIDE
        if not exact:
            return cls.NARROW
        if engine.on_host:
            return cls.WIDE
        is_weak = engine.rates.wide_flop > _WEAK_FLOAT64 * engine.rates.flop
        return cls.SLICED if is_weak or engine.library.precision_is_lowered() else cls.WIDE

    def dtype(self, engine: Engine) -> DType:
        return engine.wide if self is Arithmetic.WIDE else engine.xp.float32


class _Survey(NamedTuple):
    """What the host learns of a block. The norms are those of its shifted columns."""

    shift: Row
    norms: Row  # the largest magnitude for sliced products, and else the sum of magnitudes
    lengths: Row  # the Euclidean norm for sliced products, and else None
    weights: Column | None

    @property
    def has_equal_weights(self) -> bool:
        """Whether each row has the weight 1 or none."""
        return self.weights is None or bool(((self.weights == 0) | (self.weights == 1)).all())


class Intake(NamedTuple):
    engine: Engine
    arithmetic: Arithmetic

    def add(self, scatter: RunningScatter, pieces: Sequence[Piece]) -> RunningScatter | None:
        """None if a value or a weight is not finite, or is too large or small to be squared."""
        blocks = [block for piece in pieces for block in piece.split(self._block_length(piece))]
        # Shifted copies of several blocks could be as large as the batch, so those are made twice.
        only = self._shift(blocks[0]) if len(blocks) == 1 else None
        facts = [self._survey(block, only or self._shift(block)) for block in blocks]
        known = iter(to_host(self.engine, *(a for each in facts for a in each if a is not None)))
        surveys = [_Survey(*(None if a is None else next(known) for a in each)) for each in facts]
        if not all(map(self._is_ordinary, surveys)):
            return None
        for block, survey in zip(blocks, surveys, strict=True):
            weights = totals_on_host(block, survey.weights)
            if weights.n_rows:
                scatter = self._add_block(scatter, only or self._shift(block), survey, weights)
        return scatter

    def _block_length(self, piece: Piece) -> int:
        batch, _, d = piece.layout.split(tuple(piece.x.shape))
        return min(max(_BLOCK_VALUES // max(math.prod(batch) * d, 1), 4 * d), _MOST_ROWS)

    def _shift(self, block: Piece) -> Shifted:
        dtype, exact = self.arithmetic.dtype(self.engine), self.arithmetic is not Arithmetic.NARROW
        return shift_to_mean(self.engine, block, dtype, exact)

    def _survey(self, block: Piece, shifted: Shifted) -> _Survey:
        def norms(order: float) -> Row:
            norm = self.engine.xp.linalg.vector_norm
            return norm(shifted.values, axis=-2, keepdims=True, ord=order)

        weights = block.weight_column(self.engine)
        if self.arithmetic is Arithmetic.SLICED:
            return _Survey(shifted.shift, norms(math.inf), norms(2), weights)
        return _Survey(shifted.shift, norms(1), None, weights)

    def _is_ordinary(self, survey: _Survey) -> bool:
        dtype = self.arithmetic.dtype(self.engine)
        limit = float(self.engine.xp.finfo(dtype).max) ** _SAFE_POWER

        def is_in_range(sizes: HostArray) -> bool:
            return bool(((sizes == 0) | ((1 / limit < sizes) & (sizes < limit))).all())

        shift = abs(survey.shift)
        if survey.weights is not None:
            roots = np.sqrt(survey.weights)
            if not is_in_range(roots):
                return False
            shift = shift * roots.max(axis=-2, keepdims=True)
        return is_in_range(survey.norms) and is_in_range(np.maximum(shift, survey.norms))

    def _add_block(
        self, scatter: RunningScatter, shifted: Shifted, survey: _Survey, weights: WeightTotals
    ) -> RunningScatter:
        products, excess = running_products(self.engine), shifted.offset
        if self.arithmetic is Arithmetic.WIDE:
            scatter = scatter.with_wide(self._wide_gram(shifted))
        elif self.arithmetic is Arithmetic.SLICED:
            gram, excess = self._sliced_gram(shifted, survey, weights.total)
            scatter = scatter.with_wide(gram)
        else:
            values = shifted.values
            if products.takes_half(shifted.rows) and _needs_no_shift(survey, weights):
                values, excess = shifted.rows, shifted.shift + shifted.offset
            scatter = scatter._replace(narrow=products.add_gram(scatter.narrow, values))
        mean = BlockMean(weights.total, shifted.shift, shifted.offset, excess)
        joined = weights if scatter.weights is None else scatter.weights.joined(HOST, weights)
        scatter = scatter._replace(means=(*scatter.means, mean), weights=joined)
        return scatter.kept_short(self.engine)

    def _wide_gram(self, shifted: Shifted) -> Square:
        products, values = self.engine.products, shifted.values
        if is_narrow(self.engine, shifted.rows):
            return products.long_inner(values, values, _RUN_OF_NARROW_ROWS)
        return products.gram(values)

    def _sliced_gram(
        self, shifted: Shifted, survey: _Survey, weight: HostArray
    ) -> tuple[Square, Row]:
        """The Gram matrix of the rounded block, and the excess that centres that block exactly."""
        engine, xp = self.engine, self.engine.xp
        known_steps, n_digits = _rounding_steps(survey, shifted.values.shape[-2])
        (steps,) = to_device(engine, known_steps, dtype=xp.float32)
        integers = shifted.values
        integers /= steps
        integers = engine.overwrite("round", integers)
        weight = np.where(weight > 0, weight, 1.0)
        if survey.has_equal_weights:
            sums = xp.sum(integers, axis=-2, keepdims=True, dtype=engine.wide)
            excess = sums * to_device(engine, known_steps / weight)[0]
        else:
            roots = engine.cast(shifted.roots, engine.wide)
            sums = xp.sum(integers * roots, axis=-2, keepdims=True)
            # The squares of the rounded roots do not add up to quite the weight.
            squares = xp.sum(roots * roots, axis=-2, keepdims=True)
            sums /= xp.sqrt(xp.where(squares > 0, squares, 1.0))
            excess = sums * to_device(engine, known_steps / weight**0.5)[0]
        gram = running_products(engine).integer_gram(integers, n_digits)
        gram *= steps
        gram *= steps.mT
        return gram, excess


def totals_on_host(piece: Piece, weights: HostArray | None = None) -> WeightTotals:
    """From the piece's column of weights, once that is on the host."""
    if weights is None:
        return WeightTotals.of_equal_rows(HOST, piece.batch_shape, piece.length)
    return Weights.read(weights[..., 0], HOST, piece.batch_shape, (piece.length,)).totals


def _rounding_steps(survey: _Survey, length: int) -> tuple[HostArray, int]:
    """The step to which each column is rounded, and how many digits its values then have.

    Steps are powers of two, so that zeros, small integers and nearly all half-precision values
    stay exact. Three digits hold as much as float32 does of a column's peak. A few huge rows call
    for a fourth, which is always enough, as no peak exceeds √length deviations.
    """
    peaks, deviations = survey.norms, survey.lengths / math.sqrt(length)
    _, exponents = np.frexp(peaks / (DIGIT // 2 - 1))
    steps = np.ldexp(1.0, exponents) / DIGIT**2
    if ((steps <= _COARSEST_STEP * deviations) | (peaks == 0)).all():
        return steps, 3
    return steps / DIGIT, 4


def _needs_no_shift(survey: _Survey, weights: WeightTotals) -> bool:
    """Whether half-precision rows can go into one product as they are, in place of two."""
    if not survey.has_equal_weights:
        return False
    # The mean magnitude stands in for the deviation, which it never exceeds.
    ratios = np.where(survey.shift == 0, 0.0, survey.shift * weights.total / survey.norms)
    return bool((np.vecdot(ratios, ratios) <= _NEAR_ORIGIN).all())
