"""Small batches wait here, as a product repays its d × d result only with many rows."""

import math
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from anypca._backend import DType, HostArray
from anypca._linalg import Engine
from anypca._sources.local import LocalRows
from anypca._sources.pieces import Piece

# The buffer holds as many bytes as the float64 matrix does, but at least these. A device has to
# repay its launches. The host has memory to spare, and needs several blocks to keep workers busy.
_LEAST_DEVICE_BYTES, _LEAST_HOST_BYTES = 2**21, 2**25
# Limits on what is kept, as each row may have a weight and each piece is an object.
_MOST_ROWS, _MOST_PIECES = 2**14, 2**12


class Buffer(NamedTuple):
    """Copies of batches."""

    pieces: tuple[Piece, ...] = ()
    fill: float = 0.0  # the sum of their shares
    n_rows: int = 0  # that have weight
    decays: HostArray = np.ones(0)  # factors on the first pieces' weights, applied in `joined`

    @property
    def is_full(self) -> bool:
        return self.fill >= 1 or len(self.pieces) >= _MOST_PIECES

    def added(self, piece: Piece, share: float, n_rows: int) -> "Buffer":
        return Buffer((*self.pieces, piece), self.fill + share, self.n_rows + n_rows, self.decays)

    def decayed(self, decay: float) -> "Buffer":
        newer = np.ones(len(self.pieces) - len(self.decays))
        return self._replace(decays=np.concat([self.decays, newer]) * decay)

    def joined(self, engine: Engine) -> list[Piece]:
        """One piece for each dtype."""
        groups: dict[DType, list[Piece]] = {}
        for piece, decay in zip_longest(self.pieces, self.decays.tolist()):
            weighted = piece if decay is None else piece.decayed(engine, decay)
            groups.setdefault(piece.x.dtype, []).append(weighted)
        return [Piece.joined(engine, group) for group in groups.values()]


def share_of_buffer(batch: LocalRows, bytes_per_value: int) -> float:
    return (batch.column_length or batch.n_rows) / _capacity(batch, bytes_per_value)


def buffer_bytes(batch: LocalRows, bytes_per_value: int) -> float:
    """Of a buffer that is full of rows like these."""
    return _capacity(batch, bytes_per_value) * math.prod(batch.signature.shape) * bytes_per_value


def _capacity(batch: LocalRows, bytes_per_value: int) -> float:
    """In rows."""
    width, d = math.prod(batch.signature.shape), batch.n_features
    least = _LEAST_HOST_BYTES if batch.engine.on_host else _LEAST_DEVICE_BYTES
    rows = max(8 * width * d, least) / max(width * bytes_per_value, 1)
    return min(rows, max(_MOST_ROWS, d))
