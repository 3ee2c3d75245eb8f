"""A sparse matrix, read in blocks that stay sparse wherever that is faster."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from anypca._backend import Array, Csr, DType, HostArray, Row
from anypca._inputs.checks import first_true
from anypca._inputs.layout import Layout
from anypca._linalg.workers import spans
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows
from anypca._rows.local import UNLABELLED, Labels, LocalRows
from anypca._rows.moments import Moments
from anypca._rows.passes import PassLog
from anypca._rows.preparing import prepared
from anypca._rows.source import Combine, Step, Sums, add
from anypca._rows.sparse_block import LONGEST_SUM, SparseBlock, longest_row, shift_full_columns
from anypca._rows.split_block import Split, SplitBlock

# Times of SciPy's products. To fit them again, time `x @ dense` and `x.T @ x` for a sparse `x` and
# for `x.toarray()`. A thin product takes so many times as long as a dense one to reach an entry,
# and to multiply it. A row or a column takes as long as so many more entries would.
_READ_SLOWDOWN, _PRODUCT_SLOWDOWN, _ENTRIES_LIKE_A_LINE = 4, 6, 4
# In operations of a dense Gram matrix: a sparse one's time for each entry that it reads or writes,
# and for each term of its sums.
_GRAM_ENTRY, _GRAM_TERM = 7500, 250
_USUAL_SPLIT = 1 / 2  # of a dense Gram matrix's cost, once its emptiest columns are left sparse

# Each block's result has a value for each feature, so a block repays it only with many entries.
_ENTRIES_PER_FEATURE = 32
# Smaller blocks, down to these entries and this share of the usual size, are a fair price for the
# use of every core, and for the speed of float32.
_FEWEST_ENTRIES_PER_FEATURE, _SMALLEST_BLOCK = 4, 1 / 16
_TINY_MATRIX = 1 / 8  # of a block
_SHORT_SUM = 256  # so few terms round no worse than in a dense product, even if they are equal
_USUAL_SUM = 0.9  # of the longest, which leaves room for blocks that are fuller than the average
_COLUMN_BLOCKS = 4  # each scans all entries to find its own, so there are just enough to share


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
        self._weights = engine.ones((1, self.column_length))
        if self.weights is not None:
            self._weights = engine.cast(self.weights.values, engine.wide)[None, :]
        (n, d), entries = self._matrix.shape, self._matrix.data.shape[0]
        density = (entries + _ENTRIES_LIKE_A_LINE * (n + d)) / max(n * d, 1)
        self.read_cost, self.product_cost = _READ_SLOWDOWN * density, _PRODUCT_SLOWDOWN * density

    def dense_if_tiny(self) -> LocalRows:
        """A fit of so few values spends less on filling them in than on preparing sparse blocks."""
        engine = self.engine
        if not engine.on_host or math.prod(self._matrix.shape) > _TINY_MATRIX * engine.block_size:
            return self
        values = engine.export(engine.sparse.densify(engine.sparse.matrix(self._matrix)))
        return DenseRows(values, Layout(), self.weights, self.labels, self.passes)

    @cached_property
    def _sparse_gram_cost(self) -> float:
        """Of a product of two sparse matrices.

        A card is fast at dense products, and cuSPARSE fails on a sparse one from about 10⁹ terms,
        at times in silence.
        """
        if not self.engine.on_host:
            return math.inf
        (n, d), lengths = self._matrix.shape, np.diff(self._matrix.indptr).astype(float)
        terms = float(np.square(lengths).sum())
        moved = len(self._matrix.data) + min(terms, d * d)
        return (_GRAM_ENTRY * moved + _GRAM_TERM * terms) / max(n * d * d, 1)

    @property
    def _has_sparse_gram(self) -> bool:
        return self._sparse_gram_cost < _USUAL_SPLIT

    @cached_property
    def gram_cost(self) -> float:  # type: ignore[override]
        if self._has_sparse_gram:
            return self._sparse_gram_cost
        if not self.engine.on_host or self.weights is not None:
            return 1.0
        split = Split.cheapest(self._matrix.rows(self._dense_spans()[0]))
        return 1.0 if split is None else split.cost

    @cached_property
    def has_long_sums(self) -> bool:  # type: ignore[override]
        if not self.engine.on_host:
            return False
        longest_column = self._fullness.max(initial=0) * self.column_length
        return bool(max(longest_column, longest_row(self._matrix)) > _SHORT_SUM)

    def _dense_spans(self) -> list[slice]:
        return spans(self.column_length, self._block_length(self.n_features, True, 1))

    def _sum_dtype(self, preparation: Preparation) -> DType:
        """A device needs long blocks, and so wide sums. Its dense products can still be narrow."""
        return preparation.dtype if self.engine.on_host else self.engine.wide

    def sparing_zeros(self, shift: HostArray) -> HostArray:
        return np.where(self.engine.to_numpy(self._is_full), shift, 0.0)

    def for_many_passes(self, preparation: Preparation) -> "SparseRows":
        return _KeptBlocks(self, preparation)

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        # An error in the mean would spoil every product, and only dense blocks add up accurately.
        dtype = dtype if cross and not self._has_sparse_gram else self.engine.wide
        return super().moments(dtype, cross=cross, each_column=each_column)

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        def on_sparse(span: slice) -> Sums:
            return step(self._read_for_sums(span, preparation))

        def on_dense(span: slice) -> Sums:
            if self.engine.on_host and self.weights is None and preparation.mean_weight is None:
                return step(self._read_dense(span, preparation))
            (block,) = self._read_rows(span, preparation).dense(self.column_length)
            return step(block)

        if square and not self._has_sparse_gram:
            return self.fold_blocks(on_dense, self._dense_spans(), combine)
        is_narrow = not square and self._sum_dtype(preparation) != self.engine.wide
        return self.fold_blocks(
            on_sparse, self._short_spans if is_narrow else self._row_spans(square), combine
        )

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        def part(span: slice) -> Array:
            return step(self._read_rows(span, preparation).with_safe_sums(of_columns=False))

        return self.engine.export(self.engine.workers.assemble(part, self._row_spans(), axis=-2))

    @property
    def _fewest_entries(self) -> float:
        """In a block."""
        return max(
            _FEWEST_ENTRIES_PER_FEATURE * self.n_features, self.engine.block_size * _SMALLEST_BLOCK
        )

    @cached_property
    def _short_spans(self) -> list[slice]:
        """Spans in which a column's entries are few enough for float32, if those are worth it."""
        usual, fullness = self._row_spans(), float(self._fullness.max(initial=0))
        if not fullness > 0:
            return usual
        rows = LONGEST_SUM if self._is_full.any() else int(_USUAL_SUM * LONGEST_SUM / fullness)
        short = spans(self.column_length, rows)
        is_worth_it = len(usual) <= len(short) <= len(self._matrix.data) / self._fewest_entries
        return short if is_worth_it else usual

    def _row_spans(self, square: bool = False) -> list[slice]:
        """Spans with about equal numbers of entries, and enough of them to repay a result."""
        width, rows, total = self.n_features, self.column_length, self._matrix.data.shape[0]
        entries = max(self.engine.block_size, width * (width if square else _ENTRIES_PER_FEATURE))
        if self.engine.on_host and not square:
            share = total / self.engine.workers.count()
            entries = min(entries, math.ceil(max(share, 2 * self._fewest_entries)))
        targets = [span.stop for span in spans(total, entries)[:-1]]
        if not targets:
            return [slice(0, rows)]
        return _cut(self.engine.to_numpy(self._matrix.indptr), targets)

    def _read_for_sums(self, span: slice, preparation: Preparation) -> SparseBlock:
        return self._read_rows(span, preparation).with_safe_sums()

    def _read_rows(self, span: slice, preparation: Preparation) -> SparseBlock:
        weights = self._weights[:, span]
        is_full = None if preparation.shift is None else self._is_full  # which takes a pass
        return self._prepare(self._matrix.rows(span), weights, preparation, is_full)

    def _read_dense(self, span: slice, preparation: Preparation) -> Block:
        """Rows without weights. Once they are dense, no column needs a shift of its own."""
        engine, exact, stored = self.engine, self._exact(preparation), self._matrix.rows(span)
        values = engine.sparse.densify(engine.sparse.matrix(stored))
        values = prepared(engine, values, preparation, exact, None, is_copy=True)
        if preparation.unit is not None or preparation.rest is not None:
            return Block(engine, values)
        return SplitBlock(engine, values, stored, preparation.shift)

    def column_spans(self, preparation: Preparation, square: bool) -> list[slice]:
        if square:
            return super().column_spans(preparation, square)
        if not self.engine.on_host:
            return spans(self.n_features, -(-self.n_features // _COLUMN_BLOCKS))
        return self._even_column_spans

    @cached_property
    def _even_column_spans(self) -> list[slice]:
        """Spans that take equally long, however the entries are spread over the columns."""
        before = np.cumulative_sum(
            self._fullness * self.column_length + _ENTRIES_LIKE_A_LINE, include_initial=True
        )
        most = 2 * _SMALLEST_BLOCK * self.engine.block_size
        count = min(len(spans(int(before[-1]), math.ceil(most))), _COLUMN_BLOCKS)
        return _cut(before, before[-1] * np.arange(1, count) / count)

    def read_columns(self, span: slice, preparation: Preparation) -> SparseBlock:
        engine, (data, indices, indptr, _) = self.engine, self._matrix
        scanned = indices if span.stop > span.start else indices[:0]
        (kept,) = engine.xp.nonzero((scanned >= span.start) & (scanned < span.stop))
        before = engine.xp.searchsorted(kept, engine.cast(indptr, kept.dtype))
        matrix = Csr(
            data[kept],
            indices[kept] - span.start,
            engine.cast(before, indptr.dtype),
            span.stop - span.start,
        )
        block = self._prepare(matrix, self._weights, preparation.columns(span), self._is_full[span])
        return block.with_safe_sums()

    def _prepare(
        self, matrix: Csr, weights: Row, preparation: Preparation, is_full: Array
    ) -> SparseBlock:
        engine, xp = self.engine, self.engine.xp
        exact = self._exact(preparation)
        matrix, shift = shift_full_columns(engine, matrix, preparation.shift, is_full, exact)
        if preparation.rest is not None:  # only a full column can lie so far from 0
            matrix, _ = shift_full_columns(engine, matrix, preparation.rest, is_full, exact)
        data = engine.cast(matrix.data, self._sum_dtype(preparation))
        if preparation.unit is not None:
            data = data / preparation.unit[0][matrix.indices]
            shift = None if shift is None else shift / preparation.unit
        roots = self._roots(weights, preparation)
        if self.weights is not None or preparation.mean_weight is not None:
            factors = engine.sparse.per_entry(matrix, roots[0])
            data = xp.where(factors > 0, data, 0.0) * factors  # a row without weight may hold NaN
        return SparseBlock(engine, matrix._replace(data=data), roots, shift)

    @cached_property
    def _fullness(self) -> Array:
        """For each column, the share of the weight that is in rows where it has an entry."""
        return self._weighted_means(lambda rows, _: self.engine.ones(rows.data.shape))[0]

    @cached_property
    def _is_full(self) -> Array:
        return self._fullness > 1 / 2

    def guess_shift(self, dtype: DType, slack: float) -> Row | None:
        engine = self.engine
        if engine.on_host and not self._is_full.any():
            return None

        def entries(rows: Csr, weights: Row) -> Array:
            data = engine.cast(rows.data, engine.wide)
            if self.weights is None:
                return data
            return engine.xp.where(engine.sparse.per_entry(rows, weights[0]) > 0, data, 0.0)

        return engine.cast(self._weighted_means(entries), dtype)

    def find_non_finite(self) -> str | None:
        xp, (data, indices, indptr, _) = self.engine.xp, self._matrix
        bad = ~xp.isfinite(data) & self._has_weight()
        if not xp.any(bad):
            return None
        (entry,) = first_true(self.engine, bad)
        row = int(xp.count_nonzero(indptr <= entry)) - 1
        return self._describe_non_finite(float(data[entry]), [row], int(indices[entry]))

    def _has_weight(self) -> Array:
        """For each entry."""
        return self.engine.sparse.per_entry(self._matrix, self._weights[0]) > 0

    def _weighted_means(self, entries: Callable[[Csr, Row], Array]) -> Row:
        """Of the columns, if some rows with their weights had these `entries`."""
        engine = self.engine
        shares = self._weights / engine.xp.sum(self._weights)

        def of_span(span: slice) -> Row:
            rows = self._matrix.rows(span)
            data = entries(rows, self._weights[:, span])
            return shares[:, span] @ engine.sparse.matrix(rows._replace(data=data))

        return reduce(operator.add, engine.workers.map(of_span, self._row_spans()))


def _cut(before: HostArray, targets: Any) -> list[slice]:
    """Spans of items that end where the sum `before` an item reaches each of the `targets`."""
    edges = sorted({0, *np.searchsorted(before, targets).tolist(), len(before) - 1})
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


class _KeptBlocks(SparseRows):
    """The same rows, for an iteration. Each block of one preparation is made only once."""

    def __init__(self, rows: SparseRows, preparation: Preparation) -> None:
        vars(self).update(vars(rows))
        self._preparation = preparation
        self._blocks: dict[tuple[str, int, int], SparseBlock] = {}

    def _read_for_sums(self, span: slice, preparation: Preparation) -> SparseBlock:
        return self._once(super()._read_for_sums, span, preparation)

    def read_columns(self, span: slice, preparation: Preparation) -> SparseBlock:
        return self._once(super().read_columns, span, preparation)

    def _once(
        self,
        read: Callable[[slice, Preparation], SparseBlock],
        span: slice,
        preparation: Preparation,
    ) -> SparseBlock:
        if preparation is not self._preparation:
            return read(span, preparation)
        key = read.__name__, span.start, span.stop
        if key not in self._blocks:
            self._blocks[key] = read(span, preparation)
        return self._blocks[key]
