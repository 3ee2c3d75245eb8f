"""Rows that one process can read at will, and the pass that measures their moments."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, DType, Scalar
from anypca._inputs.layout import Layout
from anypca._linalg import engine_of
from anypca._linalg.workers import spans
from anypca._rows.block import Block, Preparation
from anypca._rows.measure import measure_with_retries
from anypca._rows.moments import Moments
from anypca._rows.passes import PassLog
from anypca._rows.signature import Signature
from anypca._rows.source import Source
from anypca._rows.weights import Weights, WeightTotals

# A block of fewer rows, or of fewer columns, makes for a slow product.
FEWEST_ROWS, FEWEST_COLUMNS = 64, 256
_NARROWEST = 64  # narrower rows count as this wide, as their scores and weights need room too
# Adding a square result to the total costs as much as a few hundred more rows would. So such a
# block is several times as long as it is wide, and for a great width at least twice.
_SQUARE_BLOCK, _LONG_BLOCK, _LEAST_SQUARE_BLOCK = 8, 4096, 2

_REMEDY_FOR_NAN = (
    'anypca.fit takes missing and masked values with missing="estimate", which uses all the others,'
    ' or missing="drop", which leaves out empty columns and then incomplete rows. Elsewhere,'
    " remove or impute them first."
)
_REMEDY_FOR_INFINITY = "Replace infinite values, or give their rows a weight of 0."


class Labels(NamedTuple):
    """What messages call some rows and their columns."""

    names: tuple[Any, ...] | None = None  # of the features
    first_row: tuple[int, ...] = ()  # its index in the larger array that these rows are cut from
    part: str = ""  # the batch or the rank that these rows are, as in "batch 3"
    first_column: int = 0  # likewise, where the columns are cut from wider rows


UNLABELLED = Labels()


class LocalRows(Source):
    """A dense array, a file or a sparse matrix. Larger sources are made of these."""

    column_length: int

    def __init__(
        self, x: Any, layout: Layout, weights: Any, labels: Labels, passes: PassLog | None
    ) -> None:
        engine = engine_of(x)
        self.stored_dtype: DType = x.dtype if self.parts == 1 else engine.library.part_of(x.dtype)
        single = engine.float_for(self.stored_dtype) == engine.xp.float32
        batch, self.samples, width = layout.split(tuple(x.shape))
        self.column_length, self.labels = math.prod(self.samples), labels
        if not (weights is None or isinstance(weights, Weights)):
            weights = Weights.read(weights, engine, batch, self.samples)
        self.weights: Weights | None = weights
        n_rows = self.column_length if self.weights is None else self.weights.totals.n_rows
        shape, axis = (*batch, self.parts * width), layout.feature_axis
        rounding = engine.library.rounding_of(self.stored_dtype)
        super().__init__(
            Signature(engine, single, shape, axis, labels.names, n_rows, rounding, self.parts),
            passes,
        )

    @cached_property
    def mean_weight(self) -> Scalar | None:
        """As a `Preparation` takes it."""
        return None if self.weights is None else self.weights.totals.mean(self.engine)

    def weight_totals(self) -> WeightTotals:
        if self.weights is None:
            return WeightTotals.of_equal_rows(self.batch_shape, self.n_rows)
        return self.weights.totals

    @abstractmethod
    def guess_shift(self, dtype: DType, slack: float) -> Array:
        """A row near the mean, or None if the origin seems near enough. It may be wrong."""

    @abstractmethod
    def find_non_finite(self) -> str | None:
        """Describe the first NaN or infinity in a row that has weight."""

    @abstractmethod
    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        """Join the results of `step`, each of shape (…, rows, width), in the rows' own layout."""

    @abstractmethod
    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        """Some whole columns."""

    def column_spans(self, preparation: Preparation, square: bool) -> list[slice]:
        """The blocks in which to read columns. `square` is as for `reduce`."""
        return self._panels(self._block_length(self.column_length, square, FEWEST_COLUMNS))

    def _panels(self, most: int) -> list[slice]:
        """Of about so many columns. The two parts of a complex feature stay together."""
        parts = self.parts
        features = spans(self.dimension, max(most // parts, 1))
        return [slice(parts * span.start, parts * span.stop) for span in features]

    def _block_length(self, width: int, square: bool, least: int) -> int:
        """How many rows or columns of this `width` make a block."""
        length = self.engine.block_size // max(width * math.prod(self.batch_shape), _NARROWEST)
        if square:
            least = min(_SQUARE_BLOCK * width, max(_LONG_BLOCK, _LEAST_SQUARE_BLOCK * width))
        return max(length, least)

    def _exact(self, preparation: Preparation) -> DType:
        """The dtype in which to shift, as float64 values may not be rounded before that."""
        return preparation.dtype if self.dtype == self.engine.xp.float32 else self.dtype

    def _roots(self, weights: Array, preparation: Preparation) -> Array:
        xp, mean = self.engine.xp, preparation.mean_weight
        weights = weights if mean is None else weights / xp.where(mean > 0, mean, 1.0)
        return self.engine.cast(xp.sqrt(weights), preparation.dtype)

    def _describe_non_finite(
        self, value: float, row: Sequence[int], column: int, batch: Sequence[int] = ()
    ) -> str:
        column = (column + self.labels.first_column) // self.parts
        part = f" of {self.labels.part}" if self.labels.part else ""
        index = tuple(
            int(i + start) for i, start in zip_longest(row, self.labels.first_row, fillvalue=0)
        )
        remedy = _REMEDY_FOR_NAN if math.isnan(value) else _REMEDY_FOR_INFINITY
        return (
            f"The data hold {'NaN' if math.isnan(value) else 'infinity'} at row "
            f"{index[0] if len(index) == 1 else index}, column "
            f"{self.feature_names[column] if self.feature_names else column!r}"
            f"{f' of matrix {list(batch)}' if batch else ''}{part}. {remedy}"
        )

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        totals = self.weight_totals()
        if self.n_rows == 0:
            row = np.zeros((*self.batch_shape, 1, self.n_features))
            return Moments(totals, row, row, row + 1, row, None)
        preparation = Preparation(dtype, self.guess_shift(dtype, slack), None, self.mean_weight)
        return measure_with_retries(
            self,
            preparation,
            totals,
            self.find_non_finite,
            cross=cross,
            each_column=each_column,
            slack=slack,
        )
