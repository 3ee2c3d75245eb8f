"""Sparse matrices, centred without filling them in.

Subtracting a mean after a product cancels if the mean exceeds the deviation. That can happen only
in a column that is more than half full, so those are shifted explicitly, and the others are not.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from anypca._backend import Array, Csr, DType
from anypca._inputs.checks import first_true
from anypca._inputs.layout import Layout
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._sources.block import Block, Preparation
from anypca._sources.local import UNLABELLED, Labels, LocalRows
from anypca._sources.moments import Moments
from anypca._sources.passes import PassLog
from anypca._sources.source import Combine, Step, Sums, add, fold

_LONGEST_SUM = 4096
_SLOWDOWN = 10  # of an operation in a sparse product, against one in a dense product
_GRAM_SLOWDOWN = 500  # likewise, in the product of two sparse matrices


class SparseBlock(Block):
    """The rows `matrix − rootsᵀ·shift`. `values` is the library's sparse matrix."""

    def __init__(self, engine: Engine, matrix: Csr, roots: Array, shift: Array) -> None:
        super().__init__(engine, engine.sparse.matrix(matrix), roots)
        self._matrix, self._shift = matrix, shift

    def _with_data(self, data: Array) -> Any:
        return self.engine.sparse.matrix(self._matrix._replace(data=data))

    def times(self, vectors: Array) -> Array:
        product = self.values @ vectors.mT
        return (
            product if self._shift is None else product - self.roots.mT * (self._shift @ vectors.mT)
        )

    def project(self, vectors: Array) -> Array:
        return self.times(vectors).mT

    def combine(self, coefficients: Array) -> Array:
        product = coefficients @ self.values
        return (
            product
            if self._shift is None
            else product - (coefficients @ self.roots.mT) * self._shift
        )

    def _halfway(self) -> Array:
        """The h for which shifting the rows by s changes their Gram matrix by −(hᵀs + sᵀh)."""
        return self.roots @ self.values - (self.roots @ self.roots.mT) / 2 * self._shift

    def gram(self) -> Array:
        rows, width = self._matrix.shape
        if (self._matrix.data.shape[0] / max(rows * width, 1)) ** 2 * _GRAM_SLOWDOWN > 1:
            return fold(self.engine, ((part.gram(),) for part in self.dense()), add)[0]
        wide = self.engine.cast(self._matrix.data, self.engine.wide)  # its sums are long
        gram = self.engine.sparse.gram(self._with_data(wide))
        if self._shift is not None:
            change = self._halfway().mT * self._shift
            gram -= change + change.mT
        return gram

    def squares(self) -> Array:
        ones = self.engine.ones(self.roots.shape, self.roots.dtype)
        squares = ones @ self._with_data(self._matrix.data**2)
        return squares if self._shift is None else squares - 2 * self._halfway() * self._shift

    def peaks(self) -> Array:
        ones = self.engine.ones(self.roots.shape, self.roots.dtype)
        return ones @ self._with_data(abs(self._matrix.data))

    def row_squares(self, factor: Array) -> Array:
        return (self._with_data(self._matrix.data**2) @ (factor * factor).mT).mT

    def dense(self, most: int | None = None) -> Iterator[Block]:
        rows, width = self._matrix.shape
        for span in spans(rows, most or max(self.engine.block_size // width, 16)):
            values = self.engine.sparse.densify(self.engine.sparse.matrix(self._matrix.rows(span)))
            roots = self.roots[..., span]
            if self._shift is not None:
                values -= roots.mT * self._shift
            yield Block(self.engine, values, roots)


class SparseRows(LocalRows):
    def __init__(
        self,
        x: Any,
        weights: Any = None,
        labels: Labels = UNLABELLED,
        passes: PassLog | None = None,
    ) -> None:
        super().__init__(x, Layout(), weights, labels, passes)
        engine = self.engine
        self._matrix = engine.sparse.csr(x)
        density = self._matrix.data.shape[0] / max(self.column_length * self.n_features, 1)
        self.read_cost = self.product_cost = _SLOWDOWN * density
        self.gram_cost = min(_GRAM_SLOWDOWN * density**2, 1.0)
        self._weights = engine.ones((1, self.column_length))
        if self.weights is not None:
            self._weights = engine.cast(self.weights.values, engine.wide)[None, :]
        # Iterations read the same blocks again and again, in the frame that `for_many_passes` gave.
        self._preparation: Preparation | None = None
        self._blocks: dict[tuple[str, int, int], SparseBlock] = {}

    def product_dtype(self) -> DType:
        """A sparse product adds one by one, so float32 will do only where its sums are short."""
        engine, (n, d), indptr = self.engine, self._matrix.shape, self._matrix.indptr
        if n == 0 or engine.xp.max(indptr[1:] - indptr[:-1]) > _LONGEST_SUM:
            return engine.wide
        entries = self._matrix.data.shape[0] / n * _LONGEST_SUM
        short_blocks_pay = d <= n and entries >= max(8 * d, engine.block_size // 16)
        return super().product_dtype() if n <= _LONGEST_SUM or short_blocks_pay else engine.wide

    def for_many_passes(
        self, preparation: Preparation, offset: Array
    ) -> tuple["SparseRows", Preparation, Array]:
        if preparation.shift is not None:
            shift = self.engine.xp.where(self._full, preparation.shift, 0.0)
            preparation, offset = (
                preparation._replace(shift=shift),
                offset + (preparation.shift - shift),
            )
        keeping = copy.copy(self)
        keeping._preparation, keeping._blocks = preparation, {}
        return keeping, preparation, offset

    def moments(self, dtype: DType, *, cross: bool, each_column: bool) -> Moments:
        # An error in the mean would spoil every product.
        dtype = dtype if cross and self.gram_cost == 1 else self.engine.wide
        return super().moments(dtype, cross=cross, each_column=each_column)

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        narrow = preparation.dtype != self.engine.wide and not square
        blocks = spans(self._matrix.shape[0], _LONGEST_SUM) if narrow else self._row_spans(square)
        return self.fold_blocks(
            lambda span: step(self._read_rows(span, preparation)), blocks, combine
        )

    def map(
        self, step: Callable[[Block], Array], preparation: Preparation, least: int = 64
    ) -> Array:
        def part(span: slice) -> Array:
            return step(self._read_rows(span, preparation))

        return self.engine.export(self.engine.workers.assemble(part, self._row_spans(), axis=-2))

    def column_spans(self, square: bool) -> list[slice]:
        if square:
            return super().column_spans(square)
        return spans(self.n_features, -(-self.n_features // 4))

    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        def columns() -> SparseBlock:
            xp, (data, indices, indptr, _) = self.engine.xp, self._matrix
            kept = (indices >= span.start) & (indices < span.stop)
            before = xp.cumulative_sum(kept, dtype=indptr.dtype, include_initial=True)
            matrix = Csr(
                data[kept], indices[kept] - span.start, before[indptr], span.stop - span.start
            )
            return self._prepare(matrix, self._weights, preparation.columns(span), self._full[span])

        return self._remembered(("columns", span.start, span.stop), preparation, columns)

    def _read_rows(self, span: slice, preparation: Preparation) -> Block:
        def rows() -> SparseBlock:
            return self._prepare(
                self._matrix.rows(span), self._weights[:, span], preparation, self._full
            )

        return self._remembered(("rows", span.start, span.stop), preparation, rows)

    def _remembered(
        self, key: tuple[str, int, int], preparation: Preparation, make: Callable[[], SparseBlock]
    ) -> Block:
        if preparation is not self._preparation:
            return make()
        if (block := self._blocks.get(key)) is None:
            block = self._blocks[key] = make()
        return block

    def _row_spans(self, square: bool = False) -> list[slice]:
        """Spans with about equal numbers of entries, and enough of them to repay a result."""
        indptr = self.engine.to_numpy(self._matrix.indptr)
        entries = max(self.engine.block_size, self.n_features * (self.n_features if square else 32))
        targets = [span.stop for span in spans(int(indptr[-1]), entries)[:-1]]
        edges = sorted({0, *np.searchsorted(indptr, targets).tolist()} - {len(indptr) - 1})
        return [slice(*pair) for pair in itertools.pairwise([*(edges or [0]), len(indptr) - 1])]

    def _per_entry(self, matrix: Csr, row_values: Array) -> Array:
        return self.engine.sparse.per_entry(matrix, row_values[0])

    @cached_property
    def _full(self) -> Array:
        """Which columns have entries in rows that hold more than half of the weight."""
        pattern = self._matrix._replace(data=self.engine.ones(self._matrix.data.shape))
        filled = self._weights @ self.engine.sparse.matrix(pattern)
        return filled[0] > self.engine.xp.sum(self._weights) / 2

    def guess_shift(self, dtype: DType) -> Array:
        engine, xp = self.engine, self.engine.xp
        shares = self._weights / xp.sum(self._weights)
        data = engine.cast(self._matrix.data, engine.wide)
        if self.weights is not None:
            data = xp.where(self._per_entry(self._matrix, shares) > 0, data, 0.0)
        return engine.cast(shares @ engine.sparse.matrix(self._matrix._replace(data=data)), dtype)

    def find_non_finite(self) -> str | None:
        xp, (data, indices, indptr, _) = self.engine.xp, self._matrix
        bad = ~xp.isfinite(data) & (self._per_entry(self._matrix, self._weights) > 0)
        if not xp.any(bad):
            return None
        (entry,) = first_true(self.engine, bad)
        row = int(xp.count_nonzero(indptr <= entry)) - 1
        return self._describe_non_finite(float(data[entry]), [row], int(indices[entry]))

    def _prepare(
        self, matrix: Csr, weights: Array, preparation: Preparation, full: Array
    ) -> SparseBlock:
        engine, xp = self.engine, self.engine.xp
        matrix, shift = (
            matrix._replace(data=engine.cast(matrix.data, self._exact(preparation))),
            preparation.shift,
        )
        if shift is not None and xp.any(full):
            matrix, shift = self._shift_columns(matrix, shift, full), xp.where(full, 0.0, shift)
        shift = shift if shift is not None and xp.any(shift != 0) else None
        data = engine.cast(matrix.data, preparation.dtype)
        if preparation.unit is not None:
            data = data / preparation.unit[0][matrix.indices]
            shift = None if shift is None else shift / preparation.unit
        roots = self._roots(weights, preparation)
        if self.weights is not None or preparation.mean_weight is not None:
            factors = self._per_entry(matrix, roots)
            data = xp.where(factors > 0, data, 0.0) * factors
        return SparseBlock(engine, matrix._replace(data=data), roots, shift)

    def _shift_columns(self, matrix: Csr, shift: Array, chosen: Array) -> Csr:
        engine, xp, rows = self.engine, self.engine.xp, matrix.shape[0]
        (columns,) = xp.nonzero(chosen)
        change = Csr(
            xp.tile(-engine.cast(shift[0][columns], matrix.data.dtype), (rows,)),
            xp.tile(engine.cast(columns, matrix.indices.dtype), (rows,)),
            engine.cast(engine.arange(rows + 1) * columns.shape[0], matrix.indptr.dtype),
            matrix.width,
        )
        return engine.sparse.csr(engine.sparse.matrix(matrix) + engine.sparse.matrix(change))
