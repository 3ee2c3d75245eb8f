"""Centring and scaling rows, before a product or, where that is as accurate, after it."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from anypca._backend import NUMPY, DType, HostArray, Row, Rows, Scalar
from anypca._linalg import Engine
from anypca._rows.block import Block
from anypca._rows.moments import is_in_range

Arrays = TypeVar("Arrays", bound=tuple[Rows, ...])

# A mean that stays in the rows multiplies the rounding of a score by at most its distance from the
# origin, with each feature counted in its own deviations (by the Cauchy–Schwarz inequality). That
# worst case needs a component along the mean, and up to this distance it is still only a small part
# of the error that the contract allows a deviation.
_FARTHEST_MEAN = 32
# A small component would lose digits even so. Hence each feature's mean also has to be within
# `_FARTHEST_MEAN` deviations of the last component, or else within this many of its own.
_NEGLIGIBLE_MEAN = 2
# float64 has digits to spare. With a mean this much farther, its scores still keep about twelve.
_ROOM_IN_FLOAT64 = 50


def on_engine(engine: Engine, arrays: Arrays) -> Arrays:
    """A named tuple of a model's arrays, and of None or flags, as `engine` computes with them."""
    if engine.xp is engine.library.xp:  # borrowing would cut them off from their gradients
        return arrays
    borrowed = [each if isinstance(each, bool | None) else engine.borrow(each) for each in arrays]
    return type(arrays)(*borrowed)  # type: ignore[arg-type]


def as_floats(engine: Engine, rows: Rows, dtype: DType) -> Rows:
    """In `dtype`, or in a wider one if they have more digits."""
    return rows if rows.dtype == dtype else engine.cast(rows, _exact(engine, rows, dtype))


def _exact(engine: Engine, rows: Rows, dtype: DType) -> DType:
    own = NUMPY if engine.on_host else engine.library  # whose arrays the rows are
    return engine.xp.result_type(own.float_for(rows.dtype), dtype)


class Standardisation(NamedTuple):
    """(x − mean) / scale, where None leaves a step out."""

    mean: Row = None
    scale: Row = None
    variance: Row = None  # of the features after scaling, if it is known
    least_variance: Scalar = None  # among the scores, likewise

    def of_rows(self, engine: Engine, rows: Rows, dtype: DType) -> Rows:
        """In `dtype`. Wider rows are rounded only at the end, so a large mean costs no digits."""
        if self.mean is None:
            rows = as_floats(engine, rows, dtype)
            return engine.cast(rows if self.scale is None else rows / self.scale, dtype)
        if has_dtype := rows.dtype == dtype:
            rows = engine.subtract_row(rows, self.mean)
        else:
            rows = engine.shifted(rows, self.mean, _exact(engine, rows, dtype))
        if self.scale is not None:
            rows /= self.scale
        return rows if has_dtype else engine.cast(rows, dtype)

    def of_block(self, block: Block) -> Block:
        """The block with these steps folded into its products, which saves a pass over it."""
        return block if self.mean is None and self.scale is None else _Deferring(block, self)

    def split(self, host: Engine) -> tuple["Standardisation", "Standardisation"]:
        """The steps that have to be done to the rows, and those that `of_block` does as well."""
        mean, scale, variance, least = on_engine(host, self)
        with np.errstate(over="ignore"):  # vectors that are divided by it have to stay in range
            if scale is not None and not is_in_range(host, scale * scale, scale.dtype).all():
                return self, Standardisation()
        if variance is not None and _is_near(mean, scale, variance, least):
            return Standardisation(), self
        return Standardisation(self.mean), Standardisation(scale=self.scale)


def _is_near(
    mean: HostArray, scale: HostArray | None, variance: HostArray, least: HostArray | None
) -> bool:
    """Whether `mean` can stay in the rows during a product, in every member of a batch."""
    with np.errstate(all="ignore"):
        sizes, units = abs(mean if scale is None else mean / scale), np.sqrt(variance)
        if least is not None and least.size:
            last = (_ROOM_IN_FLOAT64 if mean.dtype == np.float64 else 1) * np.sqrt(least)
            if (sizes > np.maximum(_NEGLIGIBLE_MEAN * units, _FARTHEST_MEAN * last)).any():
                return False
            units = np.maximum(units, last)  # rounding far below every score is harmless too
        distances = sizes / (units + np.finfo(units.dtype).smallest_subnormal)
        return bool((np.vecdot(distances, distances) <= _FARTHEST_MEAN**2).all())


class _Deferring(Block):
    """The standardised rows of another block. It offers `times` and `dense`."""

    def __init__(self, block: Block, standardisation: Standardisation) -> None:
        super().__init__(block.engine, None)
        self._block, self._standardisation = block, standardisation

    def times(self, vectors: Rows) -> Rows:
        engine, (mean, scale, *_) = self.engine, self._standardisation
        vectors = vectors if scale is None else vectors / scale
        products = self._block.times(vectors)
        if mean is None:
            return products
        return engine.subtract_row(products, engine.products.dot(mean, vectors.mT), overwrite=True)

    def dense(self, most: int | None = None) -> Iterator[Block]:
        for part in self._block.dense(most):
            rows = self._standardisation.of_rows(self.engine, part.values, part.values.dtype)
            yield Block(self.engine, rows)
