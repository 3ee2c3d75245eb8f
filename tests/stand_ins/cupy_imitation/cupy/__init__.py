"""The imitation's `cupy`. See the package that holds this one."""

from types import SimpleNamespace as _Namespace

import numpy as _np
from cupy import cuda, linalg, random  # noqa: F401
from cupy._array import ndarray
from cupy._array import run as _run
from cupy._array import wrap as _wrap
from cupy._functions import FUNCTIONS as _FUNCTIONS

__version__ = "14.2.0"

_NUMPYS_OWN = """
    bool_ complex64 complex128 float16 float32 float64 int8 int16 int32 int64 intp uint8 uint16
    uint32 uint64 dtype floating integer broadcast_shapes finfo iinfo isdtype isscalar issubdtype
    e inf nan newaxis pi
"""
globals().update({name: getattr(_np, name) for name in _NUMPYS_OWN.split()}, **_FUNCTIONS)


def is_available():
    return True


def get_default_memory_pool():
    """A pool with no limit, which has set nothing aside."""
    return _Namespace(free_bytes=int, get_limit=int, total_bytes=int, used_bytes=int)


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype, order, copy=copy is True)
    return _run(_np.array, (obj, dtype), {"order": order}, computes=False, allow_host=True)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order or "K")


def asnumpy(a, stream=None, order="C", *, blocking=True):
    return a.get(order=order) if isinstance(a, ndarray) else _np.asarray(a, order=order)


def arange(start, stop=None, step=1, dtype=None):
    start, stop = (0, start) if stop is None else (start, stop)
    return _wrap(_np.arange(start, stop, step, dtype=dtype))


def count_nonzero(a, axis=None):
    return (a != 0).sum(axis=axis)


def result_type(*arrays_and_dtypes):
    return _np.result_type(*(x.dtype if isinstance(x, ndarray) else x for x in arrays_and_dtypes))


def can_cast(from_, to, casting="safe"):
    return _np.can_cast(result_type(from_), to, casting)
