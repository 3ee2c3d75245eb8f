"""The largest of many weighted values, without sorting them all."""

import math

import numpy as np

from anypca._backend import HostArray


def largest_rows(values: HostArray, weights: HostArray, share: float, least: int = 1) -> HostArray:
    """The rows with weight, from the largest value down, until they hold more than `share` of it.

    There may be some more, and there are at least `least` unless that is all.
    """
    n_used, wanted = int(np.count_nonzero(weights)), share * weights.sum()
    keys = np.where(weights > 0, -values, np.inf)
    size = max(math.ceil(share * n_used) + 1, least)  # which is enough if the weights are equal
    while True:
        size = min(size, n_used)
        rows = np.argpartition(keys, size - 1)[:size]
        if size == n_used or weights[rows].sum() > wanted:
            return rows[np.argsort(keys[rows])]
        size *= 2
