"""A dense array in memory or in a file, read in blocks and never copied whole."""

import math
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from anypca._backend import Array, DType, Row, Rows
from anypca._inputs.checks import first_true
from anypca._inputs.layout import Layout
from anypca._inputs.views import is_file
from anypca._linalg.transfer import to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.boxes import Box, consecutive_boxes, count_rows, spread_box
from anypca._rows.integer_block import IntegerBlock
from anypca._rows.local import FEWEST_COLUMNS, FEWEST_ROWS, UNLABELLED, Labels, LocalRows
from anypca._rows.moments import Moments, is_small, side_by_side
from anypca._rows.passes import PassLog
from anypca._rows.preparing import cleared, prepared, take_rows
from anypca._rows.source import Combine, Step, Sums, add

_ALL = slice(None)
_SAMPLE_ROWS = 128  # their mean is within about a tenth of a deviation of the true one
_FILE_READ_COST = 10  # of a pass over a file, relative to one over memory
_CACHED_BYTES = 2**30  # the system keeps a memmap up to this size in memory after its first pass
_BYTES_GRAM_COST = 0.55  # integers of one byte always suit the float32 products of `IntegerBlock`
_MOST_ROWS_FORCED = 512  # a product with this many rows already runs at full speed
_SHARED_VALUES = 2**17  # reading so many repays starting a second worker
_SHORTEST_SQUARE = 2  # rows for each column. With fewer, workers are faster on tiles of the matrix
_WIDENED_PARTS = 8  # of a block. Rows that are read as float64 take many launches for each part
_PARTS_OF_A_VIEW = 4  # a device copies one at a time, and each more would cost its launches
_FEWEST_SHARED_ROWS = 16  # in a block, which has to repay reading the model of every member
_LARGEST_CHUNK = 16  # in blocks: a file's larger chunks would take too much memory to read whole


class DenseRows(LocalRows):
    def __init__(
        self,
        x: Array,
        layout: Layout,
        weights: Any = None,
        labels: Labels = UNLABELLED,
        passes: PassLog | None = None,
    ) -> None:
        super().__init__(x, layout, weights, labels, passes)
        self._x, self._layout = x, layout
        if is_file(x) or (isinstance(x, np.memmap) and x.nbytes > _CACHED_BYTES):
            self.read_cost = _FILE_READ_COST
        is_byte = self.engine.on_host and getattr(x.dtype, "itemsize", 0) == 1
        is_byte = is_byte and not self.signature.single
        if is_byte and self.mean_weight is None:
            self.gram_cost = _BYTES_GRAM_COST

    @property
    def narrowest_dtype(self) -> DType:
        stays_half = self.engine.products.reads_half(self.stored_dtype) and self.mean_weight is None
        return self._x.dtype if stays_half else self.dtype

    @property
    def _everything(self) -> Box:
        return tuple([slice(0, length) for length in self.samples])

    def values(self) -> Array:
        """All rows as they are stored, with the shape (…, n, d)."""
        xp = self.engine.xp
        rows = self._layout.flatten(xp, self.engine.borrow(self._x[...]))
        # Booleans have no arithmetic.
        return xp.astype(rows, xp.int8) if rows.dtype == xp.bool else rows

    def reweighted(self, weights: Any) -> "DenseRows":
        return type(self)(self._x, self._layout, weights, self.labels)

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        """Wide data are measured in panels of columns, as even a few rows leave the cache."""
        rows = self.column_length
        panels = self._panels(self._block_length(min(rows, _SAMPLE_ROWS), False, FEWEST_COLUMNS))
        wide = 0 < rows <= (_SAMPLE_ROWS if is_file(self._x) else self.n_features)
        if cross or not wide or len(panels) == 1:
            return super().moments(dtype, cross=cross, each_column=each_column, slack=slack)

        def measure(columns: slice) -> Moments:
            labels = self.labels._replace(first_column=columns.start)
            x = self.engine.library.sliced(self._x, self._index(self._everything, columns))
            panel = type(self)(x, self._layout, self.weights, labels)
            return LocalRows.moments(
                panel, dtype, cross=False, each_column=each_column, slack=slack
            )

        parts = self.engine.workers.map(measure, panels)
        return side_by_side(list(self.passes.watch(parts, len(panels))))

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        def of_box(box: Box) -> Sums:
            return step(self._read_kept(box, preparation, square))

        most = self._longest_block(self.column_length, preparation, square)
        return self.fold_blocks(of_box, self._boxes(square, most=most), combine)

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        boxes, start = {(0, 0): tuple(slice(0, 0) for _ in self.samples)}, 0
        parts = []
        # Each block reads a model's whole matrix, which a block of very few rows would not repay.
        least = min(2 * min(self.n_features, width), _MOST_ROWS_FORCED)
        most = self._block_length(width, False, least)
        if self.engine.on_host:
            most = self._even_share(self.column_length, most)
        else:  # where a copy of a block then takes no more room than half of the input
            most = min(most, -(-self.column_length // 2))
        for box in self._boxes(least=least, most=most):
            parts.append(slice(start, start + count_rows(box)))
            boxes[start, parts[-1].stop] = box
            start = parts[-1].stop
        rows = self.engine.workers.assemble(
            lambda span: step(self._read(boxes[span.start, span.stop], preparation)), parts, axis=-2
        )
        return self.engine.export(self._layout.unflatten(self.engine.xp, rows, self.samples))

    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        return self._read(self._everything, preparation.columns(span), span)

    def column_spans(self, preparation: Preparation, square: bool) -> list[slice]:
        most = self._longest_block(self.n_features, preparation, square, FEWEST_COLUMNS)
        return self._panels(most)

    def _longest_block(
        self, length: int, preparation: Preparation, square: bool, fewest: int = FEWEST_ROWS
    ) -> int:
        """A part of all `length` rows, or of all columns."""
        engine, values = self.engine, self.column_length * self.n_features
        width = values // max(length, 1)
        usual = self._block_length(width, square, fewest)
        if engine.on_host:
            return self._even_share(length, usual, square * width)
        if math.prod(self._x.shape) < 2 * _SHARED_VALUES:  # too few to be worth cutting
            return usual
        # On a device, the copies of a block take no more room than the input, or than its matrices.
        # A block is copied as it is prepared, and once more for its Gram matrix.
        stored = getattr(self._x, "itemsize", 4 * self.parts) // self.parts
        growth = min(engine.xp.finfo(preparation.dtype).bits / 8 / stored, 2)
        is_in_place = self.weights is None and engine.products.reads_half(preparation.dtype)
        is_large = square or values > engine.block_size // 4  # or else launches matter more
        parts = 1 if is_in_place else growth * (1 + is_large)
        least = stored * width if square else 0
        if preparation.dtype == engine.wide != self.dtype:  # as in a stream, which plans for it
            least = max(least, engine.block_size // _WIDENED_PARTS // max(width, 1))
        return min(max(math.ceil(length / parts), least), usual)

    def _even_share(self, length: int, usual: int, matrix_size: int = 0) -> int:
        """Up to the `usual` length, for blocks of which each worker gets equally many."""
        worth_sharing = math.prod(self._x.shape) // _SHARED_VALUES
        if worth_sharing < 2:
            return min(length, usual)
        workers = min(self.engine.workers.count(), worth_sharing)
        workers = max(min(workers, length // max(_SHORTEST_SQUARE * matrix_size, 1)), 1)
        return math.ceil(length / (workers * math.ceil(length / usual / workers)))

    def guess_shift(self, dtype: DType, slack: float) -> Row | None:
        """The mean of a sample. It is measured from one row, and so exact for a constant column."""
        engine = self.engine
        if slack == math.inf or engine.products.reads_half(dtype):  # a shift would widen halves
            return None
        if is_file(self._x):  # scattered rows would decode every chunk
            box = consecutive_boxes(self.samples, _SAMPLE_ROWS)[0]
        else:
            box = spread_box(self.samples, _SAMPLE_ROWS)
        anchor, total = self._heaviest_row(box, dtype)
        # A small array is shifted sooner than examined, above all on a device, which has to wait.
        # There the blocks of a batch would be copied for their products in any case.
        is_large = self.column_length * self.n_features > engine.block_size // 4
        decides = math.prod(self._x.shape) >= _SHARED_VALUES if engine.on_host else is_large
        if slack > 1 and not decides:  # then any row will do
            return anchor
        sample = self._read(box, Preparation(dtype, anchor, None, self.mean_weight))
        offset = sample.sums() / total
        mean = anchor + engine.cast(offset, dtype)
        if not decides:
            return mean
        fetched, offset, squares = to_host(engine, mean, offset, sample.squares() / total)
        return None if is_small(fetched, np.sqrt(abs(squares - offset**2)), slack) else mean

    def _heaviest_row(self, box: Box, dtype: DType) -> tuple[Row, Any]:
        """Of the rows in `box`. With it comes their total weight, as a `Preparation` gives it."""
        engine, xp, rows = self.engine, self.engine.xp, self._values(box)
        if self.weights is None:
            return engine.cast(rows[..., :1, :], dtype), rows.shape[-2]
        weights = self._weights_in(box)
        total = xp.sum(weights, axis=-1, keepdims=True)
        index = xp.argmax(weights, axis=-1, keepdims=True)
        index = xp.broadcast_to(index, (*rows.shape[:-2], 1, rows.shape[-1]))
        row = engine.take_along(engine.cast(rows, dtype), index, axis=-2)
        has_weight = total > 0  # rows without it may hold NaN
        total = total if self.mean_weight is None else total / self.mean_weight
        return xp.where(has_weight, row, 0.0), xp.where(has_weight, total, 1.0)

    def find_non_finite(self) -> str | None:
        xp = self.engine.xp
        for box in self._boxes():
            values = self._values(box)
            bad = ~xp.isfinite(values)
            if self.weights is not None:
                bad &= self._weights_in(box).mT > 0
            if xp.any(bad):
                *batch, position, column = index = first_true(self.engine, bad)
                inside = np.unravel_index(position, [side.stop - side.start for side in box])
                row = [int(side.start + i) for side, i in zip(box, inside, strict=True)]
                return self._describe_non_finite(float(values[index]), row, column, batch)
        return None

    def _boxes(
        self, square: bool = False, least: int = FEWEST_ROWS, most: int = sys.maxsize
    ) -> list[Box]:
        rows = max(min(self._block_length(self.n_features, square, least), most), 1)
        if self.batch_shape and not self.engine.on_host and self._is_copied_to_flatten():
            rows = min(rows, max(-(-self.column_length // _PARTS_OF_A_VIEW), FEWEST_ROWS))
        if self.column_length <= rows:
            return [self._everything]
        chunks = getattr(self._x, "chunks", None)
        if (
            chunks
            and self._x.ndim == 2
            and self.feature_axis == -1
            and chunks[0] <= _LARGEST_CHUNK * rows
        ):
            # A file decodes whole chunks, so blocks end where chunks do.
            rows, n = max(rows // chunks[0], 1) * chunks[0], self.samples[0]
            return [(slice(i, min(i + rows, n)),) for i in range(0, max(n, 1), rows)]
        return consecutive_boxes(self.samples, rows)

    def _is_copied_to_flatten(self) -> bool:
        """As the view of (batch, heads, tokens, dim) that has the heads in front is."""
        if (strides := self.engine.library.strides(self._x)) is None:
            return False
        steps = zip(self.samples, self._layout.split(strides)[1], strict=True)
        axes = [(length, step) for length, step in steps if length > 1]
        return any(outer != length * step for (_, outer), (length, step) in pairwise(axes))

    def _index(self, box: Box, columns: slice) -> Box:
        index = [_ALL] * len(self.batch_shape) + list(box)
        index.insert(self._layout.axis(len(index) + 1), columns)
        return tuple(index)

    def _values(self, box: Box, columns: slice = _ALL) -> Array:
        """Part of the array as it is stored, with the shape (…, rows, features)."""
        stored = self.engine.read(self._x, self._index(box, columns))
        return self._layout.flatten(self.engine.xp, stored)

    def _weights_in(self, box: Box, dtype: DType = None) -> Row:
        """In `dtype`, or else in the widest float."""
        rows = count_rows(box)
        if self.weights is None:
            return self.engine.ones((1, rows))
        weights = self.engine.cast(self.weights.values[(..., *box)], dtype or self.engine.wide)
        return self.engine.xp.reshape(weights, (*self.batch_shape, 1, rows))

    def _read_kept(self, box: Box, preparation: Preparation, square: bool) -> Block:
        """For sums over rows. The host leaves out those without weight. A device would wait."""
        engine = self.engine
        if not engine.on_host or (self.batch_shape and self.weights is not None):
            return self._read(box, preparation)
        kept: Any = _ALL
        if self.n_rows == self.column_length:
            stored = self._values(box)
        elif (kept := np.flatnonzero(self._weights_in(box, np.bool))).size:
            stored = take_rows(self._values(box), kept)
        else:  # one row of zeros gives the step's results their shapes
            return self._read(tuple(slice(side.start, side.start + 1) for side in box), preparation)
        if preparation.mean_weight is not None or self.mean_weight is not None:
            roots = self._roots(self._weights_in(box)[..., kept], preparation)
            return Block(engine, self._prepared(stored, preparation, roots), roots)
        if square and IntegerBlock.suits(stored, preparation):
            return IntegerBlock(engine, stored, preparation.shift)
        return Block(engine, self._prepared(stored, preparation))

    def _read(self, box: Box, preparation: Preparation, columns: slice = _ALL) -> Block:
        engine, xp, stored = self.engine, self.engine.xp, self._values(box, columns)
        if preparation.mean_weight is None and self.weights is None:
            return Block(engine, self._prepared(stored, preparation))
        # Rows without weight may hold NaN, so multiplying them by 0 would not do.
        if preparation.mean_weight is None and self.mean_weight is None:
            mask = self._weights_in(box, xp.bool)
            values = self._prepared(stored, preparation)
            return Block(engine, cleared(engine, values, mask, values is not stored), mask)
        roots = self._roots(self._weights_in(box), preparation)
        if self.n_rows == self.column_length and not self.batch_shape:  # every row has weight
            return Block(engine, self._prepared(stored, preparation, roots), roots)
        values = self._prepared(stored, preparation)
        values = cleared(engine, values, roots > 0, values is not stored)
        values *= roots.mT
        return Block(engine, values, roots)

    def _prepared(self, stored: Rows, preparation: Preparation, roots: Row = None) -> Rows:
        engine, exact = self.engine, self._exact(preparation)
        # What is read is a view of the user's memory, unless it owns its own. A file may keep that.
        is_copy = engine.on_host and stored.flags.owndata and stored.flags.writeable
        is_copy = is_copy and stored is not self._x and not is_file(self._x)
        return prepared(engine, stored, preparation, exact, roots, is_copy)


class SharedRows(DenseRows):
    """For `map`: rows that all members of a `batch` get. Only a block at a time is repeated."""

    def __init__(self, rows: DenseRows, batch: tuple[int, ...]) -> None:
        super().__init__(rows._x, rows._layout)
        self.batch_shape = batch

    def _block_length(self, width: int, square: bool, least: int) -> int:
        return super()._block_length(width, square, max(least, _FEWEST_SHARED_ROWS))

    def _values(self, box: Box, columns: slice = _ALL) -> Array:
        values = super()._values(box, columns)
        return self.engine.xp.broadcast_to(values, (*self.batch_shape, *values.shape[-2:]))
