"""Where a card's arithmetic differs from NumPy's. All of this works on NumPy arrays."""

import os

import numpy as np

_SMALLEST_NORMAL_BITS = np.uint32(1 << 23)
_TF32_MASK = np.int32(-(1 << 13))


def flushed(x):
    """CuPy compiles its kernels to read and write subnormal float32 values as 0."""
    if not isinstance(x, np.ndarray | np.generic) or x.dtype != np.float32:
        return x
    # Without the sign bit, and with 0 wrapped round to the top, subnormal values come first.
    ranks = np.subtract(np.abs(x).view(np.uint32), np.uint32(1))
    is_subnormal = ranks < _SMALLEST_NORMAL_BITS - 1
    return np.where(is_subnormal, np.float32(0), x) if is_subnormal.any() else x


def matmul(a, b, out=None):
    dtype = np.result_type(a, b)
    if dtype.name in ("float16", "bfloat16"):  # cuBLAS adds these in float32
        a, b = a.astype(np.float32), b.astype(np.float32)
    elif dtype == np.float32 and _tf32_is_on():
        a, b = ((x.astype(dtype).view(np.int32) & _TF32_MASK).view(dtype) for x in (a, b))
    if out is None:
        return np.matmul(a, b).astype(dtype, copy=False)
    return np.matmul(a, b, out=out, casting="unsafe")


def _tf32_is_on():
    return os.environ.get("CUPY_TF32", "0") != "0" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "1"
