"""Sparse rows made dense on the host, whose emptiest columns are still multiplied as sparse ones.

Most genes or words are far rarer than the average, even where a matrix as a whole is too full for
a sparse Gram matrix. Leaving those out of the dense product can halve its time.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import Csr, HostArray, Row, Rows, Square
from anypca._linalg import Engine
from anypca._rows.block import Block

# The time of an operation in SciPy's product with a wide dense matrix, against one in BLAS.
_SLOWDOWN = 5
# Moving a value of the block or of the result costs about as much as so many operations.
_MOVE = 50
# SciPy adds a column's terms one by one. BLAS does so too, in runs of up to this length.
_LONGEST_RUN = 384


class Split(NamedTuple):
    common: HostArray  # the positions of the columns for the dense product
    rare: HostArray
    cost: float  # of the Gram matrix, as a share of a wholly dense one's

    @classmethod
    def cheapest(cls, rows: Csr) -> "Split | None":
        """None if a dense product of all columns is the fastest."""
        n, d = rows.shape
        counts = np.bincount(rows.indices, minlength=d)
        order = np.argsort(counts, kind="stable")
        n_rare = np.arange(1, np.count_nonzero(counts <= min(_LONGEST_RUN, n / 2)) + 1)
        entries = np.cumsum(counts[order[: len(n_rare)]])
        operations = n * (d - n_rare) ** 2 / 2 + _SLOWDOWN * d * entries + _MOVE * d * (n + 2 * d)
        costs = operations / max(n * d**2 / 2, 1)
        if not (costs < 1).any():
            return None
        best = int(np.argmin(costs))
        return cls(np.sort(order[best + 1 :]), np.sort(order[: best + 1]), float(costs[best]))


class SplitBlock(Block):
    """`values` are the sparse matrix `stored`, less `shift`."""

    def __init__(self, engine: Engine, values: Rows, stored: Csr, shift: Row | None) -> None:
        super().__init__(engine, values)
        self._stored, self._shift = stored, shift

    def gram(self) -> Square:
        if (split := Split.cheapest(self._stored)) is None:
            return super().gram()
        (common, rare, _), values = split, self.values
        sparse = self.engine.sparse.matrix(self._stored)[:, rare]
        of_rare = sparse.astype(values.dtype, copy=False).T @ values
        if self._shift is not None:  # which cannot cancel, as these columns are mostly zeros
            of_rare -= self._shift[:, rare].T * self.sums()
        among_common = self.engine.products.gram(values.take(common, axis=1))
        of_common = np.concat([among_common, of_rare.take(common, axis=1).T], axis=1)
        gram = np.empty((values.shape[1],) * 2, values.dtype)
        gram[common] = of_common.take(np.argsort(np.concat([common, rare])), axis=1)
        gram[rare] = of_rare
        return gram
