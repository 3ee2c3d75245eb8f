"""What the precision of the stored rows, and that of a model, can resolve."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Library, Rows
from anypca._linalg import Engine
from anypca._linalg.complex import squared
from anypca._linalg.transfer import to_host
from anypca._solve.contract import Contract, null_level

# A rounding has a deviation of at most ε/√12 of the value, and of 0.21·ε on average.
_DEVIATION = 0.35
# A column that itself varies by no more than its rounding may well be exact, as years are. So only
# this share of a column's deviation can count as noise, and a null direction must cancel the rest.
_MOST_OF_A_COLUMN = 0.5


class StoredRows(NamedTuple):
    """Finds components that hold nothing but the rounding of the rows as they were stored.

    Columns that depend on each other, as those of a LayerNorm do, have a direction without
    variance. Rounding each value puts noise there, which is large in half precision or far from the
    origin. The fields are rows of the host, in the model's scaled units.
    """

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


def still_resolved(variances: Array, live: Array, eps: float) -> Array:
    """Which of the `live` components are not null in a float that has this ε."""
    return (variances > null_level(variances[..., :1], eps)) & live


def smallest_accurate(limits: Any) -> float:
    """For the `finfo` of a float. Below this, a subnormal number has too few digits."""
    eps = float(limits.eps)
    return float(limits.smallest_normal) * (eps / Contract.of(eps).deviation)


def refuse_to_vanish(library: Library, scale: Array, variances: Array, live: Array) -> None:
    """Scores are divided by these scales and variances, which have to keep enough digits."""
    limits = library.xp.finfo(library.xp.float32)
    eps, least = float(limits.eps), smallest_accurate(limits)
    for name, lost in {
        "scale": scale < least,
        "explained_variance": still_resolved(variances, live, eps) & (variances < least),
    }.items():
        if library.xp.any(lost):
            raise ValueError(f"{name} is too small for float32. Rescale the data, and fit again.")
