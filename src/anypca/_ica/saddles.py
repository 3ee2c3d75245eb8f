"""The test for saddle points of Tichavský, Koldovský and Oja (2006).

FastICA can come to rest halfway between two sources. The magnitudes of those two outputs are then
correlated, and turning the pair by 45° makes it less Gaussian.
"""

import math
from collections.abc import Callable

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host

# A pair is tried if its correlation exceeds this many standard errors, and this size. Sources that
# are mixed half and half have about 0.1 or more.
_STANDARD_ERRORS, _LEAST_CORRELATION = 3, 0.05
_LEAST_GAIN = 1.2  # in distance from the Gaussian. Less may be noise, and is not worth a second run
_HALF_TURN = np.array([[1, 1], [1, -1]]) / 2**0.5


def off_saddles(
    engine: Engine, white: Rows, matrix: HostArray, newton: Callable[[HostArray], HostArray]
) -> HostArray | None:
    """`matrix` with pairs of rows turned by 45° where that helps, or None if it nowhere does."""
    links = _correlations_of_magnitudes(engine, white, matrix)
    least = max(_STANDARD_ERRORS / white.shape[0] ** 0.5, _LEAST_CORRELATION)
    partners, strongest = links.argmax(axis=1).tolist(), links.max(axis=1).tolist()
    suspects = [
        [i, j]
        for i, j in enumerate(partners)
        if i < j and partners[j] == i and strongest[i] > least
    ]
    if not suspects:
        return None
    turn = np.eye(len(links))
    for pair in suspects:
        turn[np.ix_(pair, pair)] = _HALF_TURN
    turned, pairs = turn @ matrix, turn != 0
    # w·(E[g·z] − E[g′]·w) is 0 for a Gaussian output.
    old, new = (pairs @ np.vecdot(newton(w), w) ** 2 for w in (matrix, turned))
    better = new > _LEAST_GAIN * old
    return np.where(better[:, None], turned, matrix) if better.any() else None


def _correlations_of_magnitudes(engine: Engine, white: Rows, matrix: HostArray) -> HostArray:
    """Their absolute values, with 0 on the diagonal and for an output of constant magnitude."""
    outputs = engine.products.dot(engine.from_numpy(matrix, white.dtype), white.mT)
    sizes = engine.overwrite("abs", outputs)
    sizes -= engine.xp.sum(sizes, axis=1, keepdims=True) / sizes.shape[1]
    (products,) = to_host(engine, engine.products.gram(sizes.mT))
    lengths = np.sqrt(products.diagonal()) + math.ulp(1.0)
    links = abs(products) / (lengths[:, None] * lengths)
    links.flat[:: len(links) + 1] = 0
    return links
