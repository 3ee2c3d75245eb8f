"""Random numbers, made on the device."""

import numpy as np
from cupy._array import wrap


class Generator:
    def __init__(self, seed):
        self._host = np.random.default_rng(seed)

    def standard_normal(self, size=None, dtype=np.float64):
        return wrap(self._host.standard_normal(size, dtype))


def default_rng(seed=None):
    return Generator(seed)
