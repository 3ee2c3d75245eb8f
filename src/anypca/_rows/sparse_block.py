"""Sparse rows, shifted without filling them in.

Subtracting a mean after a product cancels if the mean exceeds the deviation. That can happen only
in a column that is more than half full, so those are shifted explicitly, and the others are not.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anypca._backend import Array, Csr, DType, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.long_numbers import is_long
from anypca._linalg.memory import require_memory
from anypca._linalg.workers import spans
from anypca._rows.block import Block

# A sparse product adds its terms one by one. In float32, longer sums would miss the contract.
LONGEST_SUM = 4096

_FEWEST_DENSE_ROWS = 16  # fewer would spend their time in Python
_DENSE_COPIES = 3  # the rows, their shift, and what their reader makes of them


class SparseBlock(Block):
    """The rows `matrix − rootsᵀ·shift`. `values` is the library's sparse matrix.

    Results have the dtype of `roots`. Products are in that of `matrix`, which may be wider.
    """

    def __init__(self, engine: Engine, matrix: Csr, roots: Row, shift: Row | None) -> None:
        super().__init__(engine, engine.sparse.matrix(matrix), roots)
        self._matrix, self._dtype = matrix, roots.dtype
        self._root_column = self._widen(roots).mT
        self._shift = None if shift is None else self._widen(shift)

    def with_safe_sums(self, *, of_columns: bool = True) -> "SparseBlock":
        """The same rows, which are multiplied in the widest float if any sum is too long.

        Only the sums along rows count, unless those `of_columns` will be formed too.
        """
        engine, matrix = self.engine, self._matrix
        if matrix.data.dtype == engine.wide or not self._has_too_long_sums(of_columns):
            return self
        return SparseBlock(engine, _in_dtype(engine, matrix, engine.wide), self.roots, self._shift)

    def _has_too_long_sums(self, of_columns: bool) -> bool:
        """On the host only. A device has its sums in the widest float anyway."""
        (rows, width), indices = self._matrix.shape, self._matrix.indices
        if width > LONGEST_SUM and longest_row(self._matrix) > LONGEST_SUM:
            return True
        if not of_columns or rows <= LONGEST_SUM:
            return False
        return bool(np.bincount(indices).max(initial=0) > LONGEST_SUM)

    def times(self, vectors: Rows) -> Array:
        columns = self._widen(vectors).mT
        product = self.values @ columns
        if self._shift is not None:
            product = product - self._root_column * (self._shift @ columns)
        return self.engine.cast(product, self._dtype)

    def project(self, vectors: Rows) -> Array:
        return self.times(vectors).mT

    def combine(self, coefficients: Rows) -> Rows:
        coefficients = self._widen(coefficients)
        product = coefficients @ self.values
        if self._shift is None:
            return product
        return product - (coefficients @ self._root_column) * self._shift

    def gram(self) -> Square:
        """On the host only: `SparseRows` gives dense blocks wherever those are better."""
        wide = self.engine.cast(self._matrix.data, self.engine.wide)  # as its sums are long
        gram = self.engine.sparse.gram(self._with_entries(wide))
        if self._shift is not None:
            change = self._halfway().mT * self._shift
            gram -= change + change.mT
        return gram

    def squares(self) -> Row:
        squares = self._column_sums(self._matrix.data**2)
        return squares if self._shift is None else squares - 2 * self._halfway() * self._shift

    def peaks(self) -> Row:
        """Sums of magnitudes stand in for the largest, as only their order of size matters."""
        return self._column_sums(abs(self._matrix.data))

    def dense(self, most: int | None = None) -> Iterator[Block]:
        engine, (rows, width) = self.engine, self._matrix.shape
        length = min(most or max(engine.block_size // width, _FEWEST_DENSE_ROWS), rows)
        if length * width > engine.block_size:
            needed = _DENSE_COPIES * length * width * self._matrix.data.dtype.itemsize
            task = f"Making {length} sparse rows of {width} values dense"
            require_memory(engine, needed, task, "Use fewer features.")
        for span in spans(rows, length):
            part = _in_dtype(engine, self._matrix.rows(span), self._dtype)
            values, roots = engine.sparse.densify(engine.sparse.matrix(part)), self.roots[:, span]
            if self._shift is not None:
                values -= roots.mT * engine.cast(self._shift, self._dtype)
            yield Block(engine, values, roots)

    def _widen(self, x: Array) -> Array:
        return self.engine.cast(x, self._matrix.data.dtype)

    def _with_entries(self, data: Array) -> Any:
        return self.engine.sparse.matrix(self._matrix._replace(data=data))

    def _column_sums(self, data: Array) -> Row:
        return self.engine.ones(self.roots.shape, data.dtype) @ self._with_entries(data)

    def _halfway(self) -> Row:
        """The h for which shifting the rows by s changes their Gram matrix by −(hᵀs + sᵀh)."""
        roots = self._root_column.mT
        return roots @ self.values - (roots @ roots.mT) / 2 * self._shift


def longest_row(matrix: Csr) -> int:
    """In entries, on the host only."""
    return int(np.diff(matrix.indptr).max(initial=0))


def shift_full_columns(
    engine: Engine, stored: Csr, shift: Row | None, is_full: Array, dtype: DType
) -> tuple[Csr, Row | None]:
    """The matrix in `dtype` with its full columns shifted, and the shift left for the others."""
    matrix = _in_dtype(engine, stored, dtype)
    if shift is None:
        return matrix, None
    xp, rows = engine.xp, matrix.shape[0]
    (full,) = xp.nonzero(is_full)
    if count := full.shape[0]:
        change = Csr(
            xp.tile(-engine.cast(shift[0][full], matrix.data.dtype), (rows,)),
            xp.tile(engine.cast(full, matrix.indices.dtype), (rows,)),
            engine.cast(engine.arange(rows + 1) * count, matrix.indptr.dtype),
            matrix.width,
        )
        total = engine.sparse.matrix(matrix) + engine.sparse.matrix(change)
        if is_long(xp, stored.data.dtype):  # they get back the digits that `dtype` had no room for
            lost = engine.shifted(stored.data, matrix.data, dtype)
            total = total + engine.sparse.matrix(stored._replace(data=lost))
        matrix = engine.sparse.csr(total)
        shift = xp.where(is_full, 0.0, shift)
    return matrix, shift if xp.any(shift != 0) else None


def _in_dtype(engine: Engine, matrix: Csr, dtype: DType) -> Csr:
    return matrix._replace(data=engine.cast(matrix.data, dtype))
