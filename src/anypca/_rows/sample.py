"""The mean of a few rows, as a guess at that of all."""

from anypca._backend import Row, Rows
from anypca._linalg import Engine
from anypca._rows.block import Block


class Sample:
    """Rows are measured from one of them, which makes their mean exact for a constant column."""

    def __init__(self, engine: Engine, rows: Rows, weights: Row | None) -> None:
        self._engine, self._shares, xp = engine, None, engine.xp
        anchor = rows[..., :1, :]
        if weights is not None:
            total = xp.sum(weights, axis=-1, keepdims=True)
            self._shares = engine.cast(weights / xp.where(total > 0, total, 1.0), rows.dtype)
            rows = xp.where(weights.mT > 0, rows, 0.0)  # rows without weight may hold NaN
            heaviest = xp.broadcast_to(xp.argmax(weights, axis=-1, keepdims=True), anchor.shape)
            anchor = engine.take_along(rows, heaviest, axis=-2)
        elif engine.on_host:
            self._shares = engine.ones((1, rows.shape[-2]), rows.dtype) / rows.shape[-2]
        self._rows = rows - anchor
        self._offset = self._average(self._rows)
        self.mean: Row = anchor + self._offset

    def deviation(self) -> Row:
        squares = self._rows - self._offset
        squares *= squares
        return self._engine.xp.sqrt(self._average(squares))

    def _average(self, rows: Rows) -> Row:
        if self._engine.on_host:
            return self._shares @ rows
        sums = self._engine.cast(Block(self._engine, rows, self._shares).sums(), rows.dtype)
        return sums / rows.shape[-2] if self._shares is None else sums
