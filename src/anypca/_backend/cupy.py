"""CuPy, which works on the current device and by default ignores its solvers' failures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
import cupyx

from anypca._backend.arrays import Array, DType
from anypca._backend.library import Library, matmul_despite_tf32, tf32_bits


def _round_to_tf32(x: Array) -> Array:
    return tf32_bits(x.view(cupy.int32)).view(cupy.float32)


class CupyLibrary(Library):
    name = "cupy"

    def _widest_float(self) -> DType:
        return cupy.float64

    def float_for(self, dtype: DType) -> DType:
        return cupy.float32 if dtype.name == "bfloat16" else super().float_for(dtype)

    def move(self, x: Array, dtype: DType = None) -> Array:
        with self.full_precision():
            return cupy.asarray(x, dtype=dtype or self.float_for(x.dtype))

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)

    def precision_is_lowered(self) -> bool:
        asked, forced = os.environ.get("CUPY_TF32", "0"), os.environ.get("NVIDIA_TF32_OVERRIDE")
        return asked != "0" or forced == "1"

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == b.dtype == cupy.float32 and self.precision_is_lowered():
            return matmul_despite_tf32(a, b, _round_to_tf32)
        return a @ b

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device.id):
            yield

    @contextmanager
    def fitting(self) -> Iterator[None]:
        with self.full_precision(), cupyx.errstate(linalg="raise"):
            yield
