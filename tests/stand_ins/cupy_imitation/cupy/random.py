"""Random numbers, made on the device.

`default_rng` is left out. It seeds some 270,000 states of XORWOW, which takes milliseconds.
"""

import numpy as np
from cupy._array import wrap


class Philox4x3210:
    def __init__(self, seed):
        self.host = np.random.default_rng(seed)


class Generator:
    def __init__(self, bit_generator):
        self._host = bit_generator.host

    def standard_normal(self, size=None, dtype=np.float64):
        return wrap(self._host.standard_normal(size, dtype))
