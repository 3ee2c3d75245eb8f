"""Small batches wait here, as a product repays its d × d result only with many rows."""

import math
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from anypca._backend import HostArray, Rows
from anypca._inputs.layout import Layout
from anypca._linalg import Engine
from anypca._rows.dense import DenseRows
from anypca._rows.local import LocalRows

# The buffer holds as many bytes as the float64 matrix does, but at least these. A device has to
# repay its launches. The host has memory to spare, and needs several blocks to keep workers busy.
_LEAST_DEVICE_BYTES, _LEAST_HOST_BYTES = 2**21, 2**25
_MOST_ROWS = 2**16  # as each row may have a weight too
_GROWTH = 8  # growing copies the buffer


class Buffer(NamedTuple):
    """Copies of batches of one dtype, end to end in an array that is used again and again.

    New memory for each batch would take longer to get than the batch takes to multiply. A later
    buffer shares the array and writes only beyond `length`, so this one stays valid until rows are
    added after `emptied`.
    """

    rows: Rows = None  # on the engine, of shape (…, room, d)
    length: int = 0
    weights: HostArray | None = None  # of shape (…, length). None stands for ones
    faded: float = 1.0  # all decays of the first row's weight together

    def takes(self, rows: Rows) -> bool:
        return not self.length or self.rows.dtype == rows.dtype

    def added(self, engine: Engine, new: Rows, weights: HostArray | None, most: float) -> "Buffer":
        (*batch, count, width), rows, start = new.shape, self.rows, self.length
        room = 0 if rows is None or rows.dtype != new.dtype else rows.shape[-2]
        if start + count > room:
            room = max(min(_GROWTH * room, math.ceil(most) + count), start + count)
            rows = engine.xp.empty((*batch, room, width), dtype=new.dtype, device=engine.device)
            if start:
                rows = xpx.at(rows)[..., :start, :].set(self.rows[..., :start, :])
        rows = xpx.at(rows)[..., start : start + count, :].set(new)

        if weights is not None or self.weights is not None:
            earlier = np.ones((*batch, start)) if self.weights is None else self.weights
            later = np.ones((*batch, count)) if weights is None else weights
            weights = np.concat([earlier, later], axis=-1)
        return Buffer(rows, start + count, weights, self.faded)

    def decayed(self, decay: float) -> "Buffer":
        if not self.length:
            return self
        shape = (*self.rows.shape[:-2], self.length)
        weights = np.ones(shape) if self.weights is None else self.weights
        return self._replace(weights=decay * weights, faded=decay * self.faded)

    def source(self, engine: Engine) -> DenseRows:
        rows = self.rows[..., : self.length, :]
        return DenseRows(engine.export(rows), Layout(rows.ndim - 2), self.weights)

    def emptied(self) -> "Buffer":
        return Buffer(self.rows)


def capacity(batch: LocalRows) -> float:
    """Of the buffer, in rows like these."""
    width, d = math.prod(batch.signature.shape), batch.n_features
    least = _LEAST_HOST_BYTES if batch.engine.on_host else _LEAST_DEVICE_BYTES
    rows = max(8 * width * d, least) / max(_row_bytes(batch), 1)
    return min(rows, max(_MOST_ROWS, d))


def buffer_bytes(batch: LocalRows) -> float:
    """Of a buffer that is full of rows like these."""
    return capacity(batch) * _row_bytes(batch)


def _row_bytes(batch: LocalRows) -> int:
    """A device counts half precision as it is kept, so that each product has more rows."""
    itemsize = 4 if batch.signature.single else 8
    if batch.engine.products.reads_half(batch.stored_dtype):
        itemsize = 2
    return math.prod(batch.signature.shape) * itemsize
