"""The kernel matrix: how it is stored, multiplied, centred and checked."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import TypeAlias

import array_api_extra as xpx
import numpy as np

from anypca._backend import Array, DType, Square
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.orthonormal import project_out_twice
from anypca._linalg.transfer import to_host
from anypca._linalg.workers import spans
from anypca._rows.moments import is_in_range

Entries: TypeAlias = Callable[[slice, slice], Array]  # those in some rows and some columns

WIDE_BYTES = 8
_STORED_SHARE = 1 / 2  # of the memory that is left. The iteration and the user need the rest
_UNKNOWN_MEMORY = 2**32  # bytes to store a kernel in, where a device does not say what it has
_LARGEST_WHOLE = 2048  # a larger matrix leaves a host's cache, and is faster as one triangle
_STRIP_ROWS = 128  # enough for a fast product, and so few that little lies beyond the diagonal
_MOST_ASYMMETRY = 1e-3  # about what rounding to half precision explains


class KernelMatrix:
    """A symmetric matrix K, as strips of rows that end at the diagonal.

    `entries` gives a part of it in `dtype`. The strips that fit into `memory` bytes are kept, and
    the others are computed again, tile by tile, for each product. A small matrix is one strip.
    """

    def __init__(
        self, engine: Engine, entries: Entries, size: int, dtype: DType, memory: float
    ) -> None:
        self.engine, self.size, self.dtype, self._entries = engine, size, dtype, entries
        self.passes, width = 0, engine.xp.finfo(dtype).bits // 8
        if engine.on_host and size <= _LARGEST_WHOLE and size**2 * width <= memory:
            self._spans, self._strips, self.stored = [slice(0, size)], [self._whole()], 1.0
            return
        # A tile has a quarter of a block's values, and so stays in the cache for both its products.
        self._spans = spans(size, math.isqrt(engine.block_size // 4))
        needed = accumulate((span.stop - span.start) * span.stop * width for span in self._spans)
        kept = [span for span, total in zip(self._spans, needed, strict=True) if total <= memory]
        # The longest tasks go first, so that the workers finish together.
        strips = engine.workers.map(lambda span: entries(span, slice(0, span.stop)), kept[::-1])
        self._strips = list(strips)[::-1]
        self.stored = (kept[-1].stop / size) ** 2 if kept else 0.0

    def _whole(self) -> Square:
        """Workers compute one triangle, and copy it across the diagonal."""
        values = np.empty((self.size, self.size), self.dtype)

        def fill(span: slice) -> None:
            values[span, : span.stop] = strip = self._entries(span, slice(0, span.stop))
            values[: span.start, span] = strip[:, : span.start].T

        list(self.engine.workers.map(fill, spans(self.size, _STRIP_ROWS)[::-1]))
        return values

    def _tile(self, i: int, j: int) -> Array:
        if i < len(self._strips):
            return self._strips[i][:, self._spans[j]]
        return self._entries(self._spans[i], self._spans[j])

    def diagonal(self) -> Array:
        xp, wide = self.engine.xp, self.engine.wide
        tiles = (self._tile(i, i) for i in range(len(self._spans)))
        return xp.concat([self.engine.copy(xp.linalg.diagonal(tile), wide) for tile in tiles])

    def times(self, vectors: Array) -> Array:
        """V·K, in the widest float."""
        engine, order = self.engine, range(len(self._spans))[::-1]
        narrow = engine.cast(vectors, self.dtype)
        self.passes += 1
        parts = iter(engine.workers.map(lambda i: self._strip_product(i, narrow), order))
        total, finished = engine.cast(next(parts), engine.wide), []
        for part in parts:  # each is shorter than the last, so the columns beyond it are complete
            length = part.shape[1]
            finished.append(engine.copy(total[:, length:], engine.wide))
            total = total[:, :length] + part
        return engine.xp.concat([total, *finished[::-1]], axis=1)

    def _strip_product(self, i: int, vectors: Array) -> Array:
        """What strip `i` and its mirror image add to the first columns of V·K."""
        engine, dot, own = self.engine, self.engine.products.dot, vectors[:, self._spans[i]]
        # The transpose is the same tile, in the layout that BLAS reads faster.
        across = engine.cast(engine.products.matmul(own, self._tile(i, i).mT), engine.wide)
        mirrored = []
        for j in range(i):
            tile = self._tile(i, j)
            mirrored.append(dot(own, tile))
            across += dot(vectors[:, self._spans[j]], tile.mT)
        return engine.xp.concat([*mirrored, across], axis=1)

    def dense(self) -> Array:
        """All of K, in the widest float."""
        self.passes += 1
        whole = self.engine.zeros((self.size, self.size))
        for i, rows in enumerate(self._spans):
            for j, columns in enumerate(self._spans[: i + 1]):
                tile = self.engine.cast(self._tile(i, j), self.engine.wide)
                whole = xpx.at(xpx.at(whole)[columns, rows].set(tile.mT))[rows, columns].set(tile)
        return whole


def storage_for(engine: Engine, size: int, dtype: DType, asked: float | None) -> float:
    """The bytes in which to store a `KernelMatrix`, if the user `asked` for so many."""
    if asked is None:
        available = engine.memory()
        return _STORED_SHARE * available if available < math.inf else _UNKNOWN_MEMORY
    triangle = size**2 / 2 * engine.xp.finfo(dtype).bits / 8
    task = f"Storing the kernel of {size:,} rows"
    require_memory(engine, min(asked, triangle), task, "Lower memory, or leave it out.")
    return asked


def double_centre(engine: Engine, matrix: Square) -> Square:
    """H·K·H for a symmetric K, where H subtracts the mean. It may overwrite K."""
    size = matrix.shape[-1]
    return project_out_twice(engine, matrix, engine.ones((1, size)) / size**0.5)


class OutOfRange(ValueError):
    """The kernel's values are too large or too small for a dtype, or are no numbers."""


def require_range(engine: Engine, size: float, dtype: DType) -> None:
    """A kernel's values are inner products, so they have the range of mean squares."""
    if not (size == 0 or is_in_range(engine, np.asarray(size), dtype)):
        raise OutOfRange(
            f"The kernel has values of size {size:.2g}, which float{engine.xp.finfo(dtype).bits} "
            "cannot work with. Rescale the data or change gamma. A fractional degree needs "
            "gamma·x·y + coef0 ≥ 0."
        )


def asymmetry(engine: Engine, matrix: Square, dtype: DType) -> float:
    """How far K·v and Kᵀ·v differ for a random v, which is far cheaper than comparing entries.

    It is NaN if an entry is not finite.
    """
    xp, dot, n = engine.xp, engine.products.dot, matrix.shape[0]
    probe = engine.from_numpy(np.random.default_rng(0).standard_normal((1, n)), dtype)
    right, left = [], engine.zeros((1, n), dtype)
    for span in spans(n, max(engine.block_size // n, 1)):
        strip = engine.cast(matrix[span, :], dtype)
        right.append(dot(probe, strip.mT))
        left += dot(probe[:, span], strip)
    gap, size = to_host(engine, xp.max(abs(xp.concat(right, axis=1) - left)), xp.max(abs(left)))
    return float(gap) / (float(size) or 1.0) if math.isfinite(gap) else math.nan


def refuse_asymmetry(measured: float) -> None:
    if measured > _MOST_ASYMMETRY:
        raise ValueError(
            "A kernel must be symmetric, but K[i, j] and K[j, i] differ. If that is expected, use "
            "their mean."
        )
