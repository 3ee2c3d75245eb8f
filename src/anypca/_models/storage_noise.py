"""Components that hold nothing but the rounding of the rows as they were stored.

Columns that depend on each other, as those of a LayerNorm do, have a direction without variance.
Rounding each value puts noise there, which is large in half precision or far from the origin.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import Engine
from anypca._linalg.complex import squared
from anypca._linalg.transfer import to_host

# A rounding has a deviation of at most ε/√12 of the value, and of 0.21·ε on average.
_DEVIATION = 0.35
# A column that itself varies by no more than its rounding may well be exact, as years are. So only
# this share of a column's deviation can count as noise, and a null direction must cancel the rest.
_MOST_OF_A_COLUMN = 0.5


class StoredRows(NamedTuple):
    """What their rounding depends on. The rows of the host are in the model's scaled units."""

    eps: float
    mean: HostArray
    variance: HostArray
    n_samples: HostArray | float

    def rank(
        self, engine: Engine, components: Rows, variances: HostArray, rank: HostArray | int
    ) -> HostArray | int:
        """`rank`, less the last components that are within the noise of their columns."""
        # Noise has its largest deviation at this multiple of the usual (Marchenko and Pastur).
        edge = 1 + np.sqrt(self.mean.shape[-1] / self.n_samples)
        share = _DEVIATION * self.eps * edge
        largest = abs(self.mean).max() + variances.max() ** 0.5
        if variances.min() ** 0.5 > largest * share.max():
            return rank  # as for most data, at the price of a few scalars
        deviation = np.sqrt(self.variance)
        noise = (
            np.minimum(share * np.hypot(self.mean, deviation), _MOST_OF_A_COLUMN * deviation) ** 2
        )
        counts = np.arange(1, variances.shape[-1] + 1)
        is_live, most = counts <= rank, noise.max(-1, keepdims=True)
        if not (is_live & (variances <= most)).any():  # so no device has to be waited for
            return rank
        squares = squared(components)
        shares = engine.from_numpy(noise / np.where(most > 0, most, 1), squares.dtype)
        (along,) = to_host(engine, engine.products.matmul(shares, squares.mT))
        return np.where(is_live & (variances > along * most), counts, 0).max(-1, keepdims=True)
