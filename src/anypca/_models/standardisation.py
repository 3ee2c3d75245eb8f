"""Centring and scaling rows, before a product or, where that is as accurate, after it."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from anypca._backend import NUMPY, DType, Row, Rows
from anypca._linalg import Engine
from anypca._rows.block import Block
from anypca._rows.moments import is_in_range, is_small

Arrays = TypeVar("Arrays", bound=tuple[Rows, ...])

# A mean that stays in the rows multiplies the rounding of a score by at most its distance from the
# origin, with each feature counted in its own deviations (by the Cauchy–Schwarz inequality). With
# this slack, `is_small` allows a root mean square of 2/3 of a deviation. Wide rows get less, which
# keeps the distance below 32.
_SLACK, _SLACK_TIMES_ROOT_OF_WIDTH = 4, 192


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
        mean, scale, variance = on_engine(host, self)
        # Vectors that are divided by the scale have to stay in range.
        if scale is not None and not is_in_range(host, scale * scale, scale.dtype).all():
            return self, Standardisation()
        if variance is not None:
            slack = min(_SLACK, _SLACK_TIMES_ROOT_OF_WIDTH / max(mean.shape[-1], 1) ** 0.5)
            if is_small(mean if scale is None else mean / scale, variance**0.5, slack):
                return Standardisation(), self
        return Standardisation(self.mean), Standardisation(scale=self.scale)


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
