"""Integers, such as pixels and counts, whose moments float32 gives exactly and twice as fast.

float32 holds every whole number below 2²⁴. If the squares of each column add up to less, then by
Cauchy–Schwarz so do the products of any two columns, and nothing is rounded. So the rows are
shifted by whole numbers, and multiplied in runs that are short enough.
"""

import numpy as np

from anypca._backend import Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._rows.block import Block, Preparation

_EXACT = 2**24
_PLANNED = _EXACT * 2 / 3  # for an average run, which leaves room for one with larger values
# Shorter runs, narrower rows and smaller products gain less than it costs to convert and test them.
_SHORTEST_RUN, _FEWEST_COLUMNS, _FEWEST_MULTIPLICATIONS = 512, 48, 2.5e7
_FIRST_ROWS = 30  # which show at little cost if the values are far too large


class IntegerBlock(Block):
    """The `stored` rows of the host less `shift`, in the widest float."""

    @staticmethod
    def suits(stored: Rows, preparation: Preparation) -> bool:
        width = stored.shape[-1]
        is_large = width >= _FEWEST_COLUMNS and stored.size * width >= _FEWEST_MULTIPLICATIONS
        is_only_shifted = preparation.unit is None and preparation.rest is None
        is_whole = stored.dtype.kind in "biu" and preparation.dtype == np.float64
        return is_whole and is_large and is_only_shifted

    def __init__(self, engine: Engine, stored: Rows, shift: Row | None) -> None:
        self.engine, self._roots, self._stored = engine, None, stored
        self._shift = 0.0 * stored[..., :1, :] if shift is None else shift

    @property
    def values(self) -> Rows:
        """They are made only for a step that needs them."""
        return self.engine.shifted(self._stored, self._shift, self.engine.wide)

    def moment_sums(self, cross: bool, squares: bool) -> tuple[Row | Square, ...]:
        whole = np.rint(self._shift)
        if not (cross and (exact := self._exact_sums(whole))):
            return Block(self.engine, self.values).moment_sums(cross, squares)
        # From sums about the whole numbers to sums about the shift.
        (sums, gram), gap, count = exact, whole - self._shift, self._stored.shape[-2]
        midway = sums + count / 2 * gap
        gram += np.concat([gap, midway], axis=-2).mT @ np.concat([midway, gap], axis=-2)
        diagonal = [np.linalg.diagonal(gram)[..., None, :].copy()] if squares else []
        return sums + count * gap, *diagonal, gram

    def _exact_sums(self, whole: Row) -> tuple[Row, Square] | None:
        """Of the rows less `whole`, and of their products. None if float32 would round them."""
        engine, count = self.engine, self._stored.shape[-2]
        if not abs(whole).max() < _EXACT / 2:  # then all values that pass the test below are exact
            return None
        for part in (slice(_FIRST_ROWS), slice(count)):
            rows = engine.shifted(self._stored[..., part, :], whole.astype(np.float32), np.float32)
            mean_square = float(engine.products.column_squares(rows).max()) / rows.shape[-2]
            if not mean_square * _SHORTEST_RUN <= _EXACT:
                return None
        sums = engine.zeros((*rows.shape[:-2], 1, rows.shape[-1]))
        gram = engine.zeros((*rows.shape[:-2], rows.shape[-1], rows.shape[-1]))
        for span in spans(count, int(_PLANNED / max(mean_square, 1))):
            run = Block(engine, rows[..., span, :])
            products = run.gram()
            if not np.linalg.diagonal(products).max() < _EXACT:
                return None
            sums += run.sums()
            gram += products
        return sums, gram
