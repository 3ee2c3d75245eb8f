"""CuPy. It works on the current device, and by default ignores its solvers' failures.

Its kernels read and write subnormal float32 values as 0, and the variances of small data are such
values. So they are converted by way of their bits, and a model holds them as float64.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
import cupyx

from anypca._backend.arrays import Array, DType
from anypca._backend.library import Library, matmul_despite_tf32, tf32_bits
from anypca._backend.numpy import BFLOAT16_EPS

# A subnormal float32 is a sign bit and a whole number of steps, fewer than 2²³.
_SUBNORMAL_STEP, _SUBNORMAL_STEPS, _SIGN_BIT = 2.0**-149, 2**23, -(2**31)


def _round_to_tf32(x: Array) -> Array:
    return tf32_bits(x.view(cupy.int32)).view(cupy.float32)


def _converted(x: Array, dtype: DType) -> Array:
    """`x` on the current device as `dtype`, with its subnormal values."""
    x, result = cupy.asarray(x), cupy.asarray(x, dtype=dtype)
    if (x.dtype, result.dtype) == (cupy.float32, cupy.float64):
        bits = x.view(cupy.int32)
        steps = bits & ~_SIGN_BIT
        subnormal = cupy.where(bits < 0, -steps, steps) * _SUBNORMAL_STEP
        return cupy.where(steps < _SUBNORMAL_STEPS, subnormal, result)
    if (x.dtype, result.dtype) == (cupy.float64, cupy.float32):
        steps = cupy.rint(abs(x) / _SUBNORMAL_STEP)
        bits = steps.astype(cupy.int32)
        bits = cupy.where(x < 0, bits | _SIGN_BIT, bits)
        is_subnormal = steps <= _SUBNORMAL_STEPS  # or it rounds up to the smallest normal value
        return cupy.where(is_subnormal, bits, result.view(cupy.int32)).view(cupy.float32)
    return result


class CupyLibrary(Library):
    name = "cupy"

    def _widest_float(self) -> DType:
        return cupy.float64

    def float_for(self, dtype: DType) -> DType:
        return cupy.float32 if dtype.name == "bfloat16" else super().float_for(dtype)

    def rounding_of(self, dtype: DType) -> float:
        # CuPy has this dtype, but its `finfo` and `isdtype` do not know it.
        return BFLOAT16_EPS if dtype.name == "bfloat16" else super().rounding_of(dtype)

    def copy(self, x: Array, dtype: DType) -> Array:
        return _converted(x, dtype).copy()

    def usable_variances(self, *variances: Array) -> tuple[Array, ...]:
        if all(array.dtype == cupy.float32 for array in variances):
            bits = cupy.concatenate([array.ravel().view(cupy.int32) for array in variances])
            if not cupy.any((bits > 0) & (bits < _SUBNORMAL_STEPS)):
                return variances
        return tuple(_converted(array, cupy.float64) for array in variances)

    def move(self, x: Array, dtype: DType = None) -> Array:
        with self.full_precision():
            return _converted(x, dtype or self.float_for(x.dtype))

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
