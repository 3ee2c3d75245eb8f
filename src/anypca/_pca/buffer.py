"""Small batches wait here, as a product repays its d × d result only with many rows."""

import math

import array_api_extra as xpx

from anypca._inputs.layout import Layout
from anypca._sources.dense import DenseRows

_BLOCKS = 8
_MOST_ROWS = 2**14


def capacity(part: DenseRows) -> int:
    """How many rows like these are worth gathering."""
    width = max(math.prod(part.batch_shape) * part.n_features, 1)
    return max(min(_BLOCKS * part.engine.block_size // width, _MOST_ROWS), part.n_features)


class RowBuffer:
    """Copies of rows of one shape and precision. Its methods run in the context `working`."""

    def __init__(self, like: DenseRows) -> None:
        self._engine = engine = like.engine
        shape = (*like.batch_shape, capacity(like))
        self._rows = engine.zeros((*shape, like.n_features), like.dtype)
        self._weights = engine.ones(shape)
        self._weighted, self.length = False, 0

    def has_room_for(self, part: DenseRows) -> bool:
        fits = self.length + part.column_length <= self._rows.shape[-2]
        *batch, _, d = self._rows.shape
        alike = self._engine.library.matches(part.engine.library) and self._rows.dtype == part.dtype
        return fits and alike and (*batch, d) == (*part.batch_shape, part.n_features)

    def append(self, part: DenseRows) -> None:
        """Copy the rows in, or raise if one with weight is not finite."""
        engine, span = self._engine, slice(self.length, self.length + part.column_length)
        self._rows = xpx.at(self._rows)[..., span, :].set(engine.cast(part.values(), part.dtype))
        finite = engine.xp.all(engine.xp.isfinite(self._rows[..., span, :]))
        if not finite and (fault := part.find_non_finite()):
            raise ValueError(fault)
        self._weights = xpx.at(self._weights)[..., span].set(part.row_weights()[..., 0, :])
        self._weighted |= part.weights is not None
        self.length = span.stop

    def contents(self) -> DenseRows:
        weights = self._weights[..., : self.length] if self._weighted else None
        rows = self._engine.export(self._rows[..., : self.length, :])
        return DenseRows(rows, Layout(self._rows.ndim - 2), weights)

    def clear(self) -> None:
        self._weighted, self.length = False, 0
