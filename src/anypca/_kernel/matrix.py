"""The kernel matrix: whole if it is small, and else at most one triangle of it."""

from collections.abc import Callable
from itertools import accumulate
from math import inf, isqrt
from typing import TypeAlias

import array_api_extra as xpx
import numpy as np

from anypca._backend import Array, DType, HostArray
from anypca._linalg import Engine
from anypca._linalg.memory import has_room, require_memory
from anypca._linalg.orthonormal import project_out_twice
from anypca._linalg.workers import spans

_STORED_SHARE = 1 / 2  # of the memory that is left. The iteration and the user need the rest
_LARGEST_WHOLE = 2048  # a larger matrix leaves the cache, and only its triangle is worth keeping
_STRIP_ROWS = 128  # enough for a fast product, and so few that little lies beyond the diagonal
_MOST_SINGLY = 4  # vectors that are faster one by one, as BLAS copies the matrix for a block
_UNKNOWN_MEMORY = 2**32  # bytes to store a kernel in, where a device does not say what it has


def storage_for(engine: Engine, size: int, dtype: DType, asked: float | None) -> float:
    """The bytes in which to store a `TiledMatrix`, if the user `asked` for so many."""
    triangle = size**2 / 2 * engine.xp.finfo(dtype).bits / 8
    if asked is not None:
        task = f"Storing the kernel of {size:,} rows"
        require_memory(engine, min(asked, triangle), task, "Lower memory, or leave it out.")
        return asked
    if triangle < _UNKNOWN_MEMORY and has_room(engine, triangle / _STORED_SHARE):
        return inf
    available = engine.memory()
    return _STORED_SHARE * available if available < inf else _UNKNOWN_MEMORY


def double_centre(engine: Engine, matrix: Array) -> Array:
    """H·K·H for a symmetric K, where H subtracts the mean. It may overwrite K."""
    size = matrix.shape[-1]
    return project_out_twice(engine, matrix, engine.ones((1, size), matrix.dtype) / size**0.5)


def can_be_whole(engine: Engine, size: int, dtype: DType, memory: float) -> bool:
    """Whether a `WholeMatrix` suits this size, and fits into `memory` bytes."""
    needed = size**2 * engine.xp.finfo(dtype).bits / 8
    return engine.on_host and size <= _LARGEST_WHOLE and needed <= memory


class WholeMatrix:
    """A symmetric matrix K that stays in the host's cache."""

    stored = 1.0

    def __init__(self, engine: Engine, values: HostArray) -> None:
        self.engine, self.size, self.dtype = engine, len(values), values.dtype
        self._values = values
        self.passes = 0

    @classmethod
    def from_triangle(
        cls, engine: Engine, entries: Callable[[slice, slice], Array], size: int, dtype: DType
    ) -> "WholeMatrix":
        """Workers compute strips that end at the diagonal, and copy them across it."""
        values = np.empty((size, size), dtype)

        def fill(span: slice) -> None:
            values[span, : span.stop] = strip = entries(span, slice(0, span.stop))
            values[: span.start, span] = strip[:, : span.start].T

        list(engine.workers.map(fill, spans(size, _STRIP_ROWS)[::-1]))
        return cls(engine, values)

    def diagonal(self) -> Array:
        return self.engine.copy(self._values.diagonal(), self.engine.wide)

    def times(self, vectors: Array) -> Array:
        engine, narrow = self.engine, self.engine.cast(vectors, self.dtype)
        self.passes += 1
        if len(vectors) <= _MOST_SINGLY:
            return engine.cast((narrow[:, None, :] @ self._values)[:, 0, :], engine.wide)
        # The transpose is the same matrix, in the layout that BLAS reads faster.
        return engine.cast(engine.products.matmul(narrow, self._values.T), engine.wide)

    def dense(self) -> Array:
        self.passes += 1
        return self.engine.cast(self._values, self.engine.wide)


class TiledMatrix:
    """A symmetric matrix K, as strips of rows that end at the diagonal.

    `entries(rows, columns)` gives a part of it in `dtype`. The strips that fit into `memory` bytes
    are kept, and the others are computed again, tile by tile, for each product.
    """

    def __init__(
        self,
        engine: Engine,
        entries: Callable[[slice, slice], Array],
        size: int,
        dtype: DType,
        memory: float,
    ) -> None:
        self.engine, self.size, self.dtype, self._entries = engine, size, dtype, entries
        # A tile has a quarter of a block's values, and so stays in the cache for both its products.
        self._spans = spans(size, isqrt(engine.block_size // 4))
        width = engine.xp.finfo(dtype).bits // 8
        needed = accumulate((span.stop - span.start) * span.stop * width for span in self._spans)
        kept = [span for span, total in zip(self._spans, needed, strict=True) if total <= memory]
        # The longest tasks go first, so that the workers finish together.
        strips = engine.workers.map(lambda span: entries(span, slice(0, span.stop)), kept[::-1])
        self._strips = list(strips)[::-1]
        self.stored = (kept[-1].stop / size) ** 2 if kept else 0.0
        self.passes = 0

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
        mirrored, across = [], engine.cast(dot(own, self._tile(i, i)), engine.wide)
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


KernelMatrix: TypeAlias = WholeMatrix | TiledMatrix
