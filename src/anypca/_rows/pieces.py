"""Dense rows with their weights, as plain arrays that a stream can look at, keep and join."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from anypca._backend import Array, Column, Rows
from anypca._inputs.checks import as_array, read_weights
from anypca._inputs.layout import Layout
from anypca._linalg import Engine, engine_of
from anypca._rows.boxes import consecutive_boxes
from anypca._rows.dense import DenseRows


class Piece(NamedTuple):
    """Arrays of an engine. Their values have not been checked, so making one never waits."""

    x: Array
    layout: Layout
    weights: Array | None  # of shape (*batch, *samples): booleans, or the widest float

    @classmethod
    def read(cls, engine: Engine, x: Array, layout: Layout, weights: Any) -> "Piece":
        batch, samples, _ = layout.split(tuple(x.shape))
        weights = unchecked_weights(engine, weights, batch, samples)
        x = engine.borrow(x)
        if x.dtype == engine.xp.bool:  # on which the standard has no arithmetic
            x = engine.cast(x, engine.xp.int8)
        return cls(x, layout, weights)

    @classmethod
    def of_source(cls, source: DenseRows) -> "Piece":
        rows = source.values()
        if source.weights is None:
            return cls.of_rows(rows, None)
        column = source.engine.xp.reshape(source.weights.values, (*rows.shape[:-1], 1))
        return cls.of_rows(rows, column)

    @classmethod
    def of_rows(cls, rows: Rows, weights: Column | None) -> "Piece":
        return cls(rows, Layout(rows.ndim - 2), None if weights is None else weights[..., 0])

    @classmethod
    def joined(cls, engine: Engine, pieces: Sequence["Piece"]) -> "Piece":
        """Pieces of one dtype as one."""
        if len(pieces) == 1:
            return pieces[0]
        xp = engine.xp
        rows = xp.concat([piece.rows(engine) for piece in pieces], axis=-2)
        given = {piece.weights.dtype == xp.bool for piece in pieces if piece.weights is not None}
        if not given:
            return cls.of_rows(rows, None)
        dtype = xp.bool if all(given) else engine.wide
        columns = [
            engine.ones((*rows.shape[:-2], piece.length, 1), dtype)
            if piece.weights is None
            else engine.cast(piece.weight_column(engine), dtype)
            for piece in pieces
        ]
        return cls.of_rows(rows, xp.concat(columns, axis=-2))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[: self.layout.batch_dims])

    @property
    def length(self) -> int:
        """The number of rows, with or without weight."""
        return math.prod(self.layout.split(tuple(self.x.shape))[1])

    def rows(self, engine: Engine) -> Rows:
        return self.layout.flatten(engine.xp, self.x)

    def weight_column(self, engine: Engine) -> Column | None:
        if self.weights is None:
            return None
        return engine.xp.reshape(self.weights, (*self.batch_shape, self.length, 1))

    def cleared_rows(self, engine: Engine) -> Rows:
        """With zeros in the rows that have no weight, as padding may hold NaN."""
        rows, weights = self.rows(engine), self.weight_column(engine)
        if weights is None:
            return rows
        has_weight = weights if weights.dtype == engine.xp.bool else weights > 0
        return engine.xp.where(has_weight, rows, engine.zeros((), rows.dtype))

    def copied(self, engine: Engine) -> "Piece":
        """Cleared, and sharing no memory with the caller, who may reuse it for the next batch."""
        rows, weights = self.cleared_rows(engine), self.weight_column(engine)
        if weights is None:
            return Piece.of_rows(engine.copy(rows, rows.dtype), None)
        return Piece.of_rows(rows, engine.copy(weights, weights.dtype))

    def decayed(self, engine: Engine, decay: float) -> "Piece":
        weights = self.weights
        if weights is None:
            weights = engine.ones((*self.batch_shape, *self.layout.split(tuple(self.x.shape))[1]))
        return self._replace(weights=engine.cast(weights, engine.wide) * decay)

    def split(self, most: int) -> Iterator["Piece"]:
        """Views of at most `most` rows."""
        if self.length <= most:
            yield self
            return
        for box in consecutive_boxes(self.layout.split(tuple(self.x.shape))[1], most):
            index = [slice(None)] * self.layout.batch_dims + list(box)
            index.insert(self.layout.axis(self.x.ndim), slice(None))
            weights = None if self.weights is None else self.weights[(..., *box)]
            yield Piece(self.x[tuple(index)], self.layout, weights)

    def source(self, engine: Engine) -> DenseRows:
        return DenseRows(engine.export(self.x), self.layout, self.weights)


def unchecked_weights(
    engine: Engine, given: Any, batch: tuple[int, ...], samples: tuple[int, ...]
) -> Array | None:
    """A user's weights on the engine, in their full shape."""
    if given is None:
        return None
    given = as_array(given, "weights")
    if (holder := engine_of(given)).on_host:  # unlike a CPU tensor, NumPy's copy needs no wait
        given = holder.borrow(given)
    return engine.xp.broadcast_to(read_weights(given, engine, batch, samples), (*batch, *samples))
