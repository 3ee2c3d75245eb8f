"""Telling when a new Lanczos block has to be orthogonalised against the whole basis.

Rounding gives each block small overlaps with the earlier ones, which grow from step to step. This
is the drift. On a flat spectrum it grows slowly, so it need only be removed now and then (Grcar,
1981; Simon, 1984). Here it is measured: the overlap of a vector with a Gaussian mixture of the
basis has the same mean square as its overlaps with all of the basis have together.
"""

import numpy as np

from anypca._backend import Column, Rows
from anypca._linalg.engine import Engine

# So many mixtures make a drift seem ten times too small once in five thousand times.
_MIXTURES = 4


class DriftGauge:
    """For a growing `basis` on the host. A device would have to wait for each measurement."""

    def __init__(self, engine: Engine, basis: Rows, rng: np.random.Generator) -> None:
        self._products, self._rng = engine.products, rng
        self._mixtures = self._mix(basis)
        self._was_too_large = False

    def _mix(self, rows: Rows) -> Rows:
        factors = self._rng.standard_normal((_MIXTURES, rows.shape[-2])) / _MIXTURES**0.5
        return self._products.matmul(factors, rows)

    def add(self, block: Rows) -> None:
        self._mixtures += self._mix(block)

    def tolerable(self, vectors: Rows, lengths: Column, most: float) -> float | None:
        """The drift of `vectors` of these `lengths`, or None if it has to be removed.

        A block inherits the drift of the two before it, so it is removed from two in a row.
        """
        if self._was_too_large:
            self._was_too_large = False
            return None
        overlaps = self._products.row_norms(self._products.dot(vectors, self._mixtures.mT))
        self._was_too_large = not np.all(overlaps < most * lengths)
        return None if self._was_too_large else float(np.max(overlaps / lengths))
