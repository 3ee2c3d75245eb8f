"""Small batches wait here, as a product repays its d × d result only with many rows."""

import math
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from anypca._backend import DType, HostArray
from anypca._linalg import Engine
from anypca._rows.local import LocalRows
from anypca._rows.pieces import Piece

# The buffer holds as many bytes as the float64 matrix does, but at least these. A device has to
# repay its launches. The host has memory to spare, and needs several blocks to keep workers busy.
_LEAST_DEVICE_BYTES, _LEAST_HOST_BYTES = 2**21, 2**25
# Limits on what is kept, as each row may have a weight and each piece is an object.
_MOST_DEVICE_ROWS, _MOST_HOST_ROWS, _MOST_PIECES = 2**14, 2**16, 2**12
# The host's buffer grows by this factor. Growing copies it, and unused room is never paged in.
_GROWTH = 64


class HostBuffer(NamedTuple):
    """Copies of batches of one dtype, end to end in an array that is used again and again.

    New memory for each batch would take longer to get than the batch takes to multiply. A later
    buffer shares the arrays and writes only beyond `length`, so this one stays valid until rows are
    added after `emptied`.
    """

    rows: HostArray | None = None  # of shape (…, room, d)
    weights: HostArray | None = None  # of shape (…, room, 1). None stands for ones
    length: int = 0
    n_rows: int = 0  # that have weight

    def takes(self, piece: Piece) -> bool:
        return self.rows is None or not self.length or self.rows.dtype == piece.x.dtype

    def added(self, engine: Engine, piece: Piece, n_rows: int, capacity: float) -> "HostBuffer":
        """With zeros in the rows that have no weight, as padding may hold NaN."""
        new, given = piece.rows(engine), piece.weight_column(engine)
        rows, weights, start, _ = self
        stop = start + new.shape[-2]
        if rows is None or stop > rows.shape[-2] or rows.dtype != new.dtype:
            room = min(_GROWTH * stop, math.ceil(capacity) + new.shape[-2])
            rows = self._moved(rows, new, max(room, stop))
            weights = None if weights is None else self._moved(weights, weights, rows.shape[-2])
        rows[..., start:stop, :] = new
        if given is not None:
            weights = self._ones(rows) if weights is None else weights
            rows[..., start:stop, :][given[..., 0] == 0] = 0
        if weights is not None:
            weights[..., start:stop, :] = 1 if given is None else given
        return HostBuffer(rows, weights, stop, self.n_rows + n_rows)

    def since(self, earlier: "HostBuffer") -> HostArray:
        """The rows that have been added to `earlier`."""
        assert self.rows is not None
        return self.rows[..., earlier.length : self.length, :]

    def decayed(self, decay: float) -> "HostBuffer":
        if self.rows is None:
            return self
        earlier = self._ones(self.rows) if self.weights is None else self.weights
        weights = np.empty_like(earlier)
        np.multiply(earlier[..., : self.length, :], decay, out=weights[..., : self.length, :])
        return self._replace(weights=weights)

    def joined(self, engine: Engine) -> list[Piece]:
        if self.rows is None or not self.length:
            return []
        weights = None if self.weights is None else self.weights[..., : self.length, :]
        return [Piece.of_rows(self.rows[..., : self.length, :], weights)]

    def emptied(self) -> "HostBuffer":
        return HostBuffer(self.rows)

    def _moved(self, old: HostArray | None, like: HostArray, room: int) -> HostArray:
        """What `old` holds, at the start of a new array."""
        array = np.empty((*like.shape[:-2], room, like.shape[-1]), like.dtype)
        if old is not None and self.length:
            array[..., : self.length, :] = old[..., : self.length, :]
        return array

    @staticmethod
    def _ones(rows: HostArray) -> HostArray:
        return np.ones((*rows.shape[:-1], 1))


class DeviceBuffer(NamedTuple):
    """Copies of batches, each in an array of its own, as not every library can write into one."""

    pieces: tuple[Piece, ...] = ()
    fill: float = 0.0  # the sum of their shares
    n_rows: int = 0  # that have weight
    decays: HostArray = np.ones(0)  # factors on the first pieces' weights, applied in `joined`

    @property
    def is_full(self) -> bool:
        return self.fill >= 1 or len(self.pieces) >= _MOST_PIECES

    def added(self, piece: Piece, share: float, n_rows: int) -> "DeviceBuffer":
        return DeviceBuffer(
            (*self.pieces, piece), self.fill + share, self.n_rows + n_rows, self.decays
        )

    def decayed(self, decay: float) -> "DeviceBuffer":
        newer = np.ones(len(self.pieces) - len(self.decays))
        return self._replace(decays=np.concat([self.decays, newer]) * decay)

    def joined(self, engine: Engine) -> list[Piece]:
        """One piece for each dtype."""
        groups: dict[DType, list[Piece]] = {}
        for piece, decay in zip_longest(self.pieces, self.decays.tolist()):
            weighted = piece if decay is None else piece.decayed(engine, decay)
            groups.setdefault(piece.x.dtype, []).append(weighted)
        return [Piece.joined(engine, group) for group in groups.values()]

    def emptied(self) -> "DeviceBuffer":
        return DeviceBuffer()


def buffer_bytes(batch: LocalRows, bytes_per_value: int) -> float:
    """Of a buffer that is full of rows like these."""
    return capacity(batch, bytes_per_value) * math.prod(batch.signature.shape) * bytes_per_value


def capacity(batch: LocalRows, bytes_per_value: int) -> float:
    """Of the buffer, in rows like these."""
    width, d = math.prod(batch.signature.shape), batch.n_features
    least, most = _LEAST_DEVICE_BYTES, _MOST_DEVICE_ROWS
    if batch.engine.on_host:
        least, most = _LEAST_HOST_BYTES, _MOST_HOST_ROWS
    rows = max(8 * width * d, least) / max(width * bytes_per_value, 1)
    return min(rows, max(most, d))
