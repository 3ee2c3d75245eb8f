"""Rows with a fixed value for each column in place of their missing cells."""

from collections.abc import Callable

from anypca._backend import Array, DType, Row
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.source import Combine, Source, Step, Sums, add


class FilledRows(LocalRows):
    """The dense `rows`, with `fill` for NaN. It is in the widest float, and near their mean.

    It may have a `rest`, as the shift of a `Preparation` does.
    """

    def __init__(self, rows: LocalRows, fill: Row, rest: Row = None) -> None:
        Source.__init__(self, rows.signature, rows.passes)
        self.column_length, self.read_cost = rows.column_length, rows.read_cost
        self.weights, self.labels = rows.weights, rows.labels
        self._rows, self._fill = rows, fill
        self._rest = rows.engine.zeros(fill.shape) if rest is None else rest

    def _filled(self, block: Block, preparation: Preparation, span: slice = slice(None)) -> Block:
        engine, values, fill = self.engine, block.values, self._fill[..., span]
        for part in (preparation.shift, -self._rest[..., span], preparation.rest):
            fill = fill if part is None else fill - engine.cast(part, fill.dtype)
        fill = (
            fill if preparation.unit is None else fill / engine.cast(preparation.unit, fill.dtype)
        )
        fill = engine.cast(fill, values.dtype)
        if self.weights is None:
            return Block(engine, engine.xp.where(values == values, values, fill))
        values = engine.xp.where(values == values, values, fill * block.roots.mT)
        return Block(engine, values, block.roots)

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        def on_filled(block: Block) -> Sums:
            return step(self._filled(block, preparation))

        return self._rows.reduce(on_filled, preparation, combine, square=square)

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        def on_filled(block: Block) -> Array:
            return step(self._filled(block, preparation))

        return self._rows.map(on_filled, preparation, width)

    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        block = self._rows.read_columns(span, preparation)
        return self._filled(block, preparation.columns(span), span)

    def guess_shift(self, dtype: DType, slack: float) -> Row:
        return self.engine.cast(self._fill, dtype)

    def find_non_finite(self) -> None:
        """Whoever measures `fill` has refused infinity."""
