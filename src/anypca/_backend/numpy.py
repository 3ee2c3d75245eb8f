"""NumPy."""

from typing import Any

import numpy as np

from anypca._backend.arrays import Array, DType, HostArray
from anypca._backend.library import Library

_EPS = {np.float32: 2.0**-23, np.float64: 2.0**-52}
BFLOAT16_EPS = 2.0**-7


class NumpyLibrary(Library):
    name = "numpy"

    def holds(self, x: Any) -> bool:
        return type(x) is np.ndarray and x.dtype.kind != "O" and x.dtype.isnative

    def _widest_float(self) -> DType:
        return np.float64

    def eps(self, dtype: DType) -> float:
        return _EPS.get(dtype) or float(np.finfo(dtype).eps)

    def rounding_of(self, dtype: DType) -> float:
        if dtype.kind == "f":  # which is far quicker to ask for than the name
            return self.eps(dtype.type)
        return BFLOAT16_EPS if dtype.name == "bfloat16" else super().rounding_of(dtype)

    def float_for(self, dtype: DType) -> DType:
        if dtype.kind == "f":
            return np.float32 if dtype.itemsize <= 4 else np.float64
        if dtype.name == "bfloat16":  # as JAX's arrays bring it
            return np.float32
        return super().float_for(dtype)

    def ones(self, shape: tuple[int, ...], dtype: DType = None) -> Array:
        result = np.empty(shape, dtype)  # `np.ones` takes three times as long on a few values
        result.fill(1)
        return result

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype, copy=False)

    def copy(self, x: Array, dtype: DType) -> Array:
        return np.array(x, dtype=dtype, order="C")

    def interleaved(self, x: Array) -> Array:
        return _reinterpreted(x, x.real.dtype)

    def paired(self, x: Array) -> Array:
        return _reinterpreted(x, self.complex_for(x.dtype))

    def move(self, x: Array, dtype: DType = None) -> Array:
        return self.from_numpy(np.asarray(x), dtype)

    def from_numpy(self, x: HostArray, dtype: DType = None) -> Array:
        return np.asarray(x, dtype=dtype or self.float_for(x.dtype))

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)


def _reinterpreted(x: HostArray, dtype: DType) -> HostArray:
    return (x if x.strides[-1] == x.itemsize else x.copy()).view(dtype)


NUMPY = NumpyLibrary(np, "cpu")
