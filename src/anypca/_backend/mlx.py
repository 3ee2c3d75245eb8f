"""MLX. NumPy fits its arrays in place, as their memory is shared with the host.

Its own namespace is near to the standard's, and is completed here for the methods of a model.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

from anypca._backend.arrays import Array, DType, HostArray
from anypca._backend.library import Library


def _to_numpy(x: Array) -> HostArray:
    return np.asarray(x.astype(mx.float32) if x.dtype == mx.bfloat16 else x)


def from_host(x: HostArray) -> Array:
    """MLX would narrow float64, and refuses negative strides."""
    x = np.asarray(x, order="C")
    return mx.array(x, mx.float64 if x.dtype == np.float64 else None)


def _in_numpy(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    result = function(*(_to_numpy(a) if type(a) is mx.array else a for a in arguments), **options)
    return tuple(map(from_host, result)) if isinstance(result, tuple) else from_host(result)


def _without_device(function: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
    options.pop("device", None)
    return function(*arguments, **options)


def _sum(x: Array, axis: Any = None, dtype: DType = None, keepdims: bool = False) -> Array:
    return mx.sum(x if dtype is None else x.astype(dtype), axis, keepdims)


def _clip(x: Array, min: Any = None, max: Any = None) -> Array:
    return mx.clip(x, min, max)


def _moveaxis(x: Array, source: Any, destination: Any) -> Array:
    lengths = np.moveaxis(np.empty(range(x.ndim)), source, destination).shape  # axis i has length i
    return mx.transpose(x, lengths)


def _vector_norm(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return mx.sqrt(mx.sum(x * x, axis, keepdims))


_MAKING = ("arange", "asarray", "eye", "full", "ones", "zeros")
_LACKING = ("copysign", "cumulative_sum", "nonzero")
# Its own decompositions raise unless they are sent to the CPU.
_LINALG = {name: partial(_in_numpy, getattr(np.linalg, name)) for name in np.linalg.__all__}

NAMESPACE = SimpleNamespace(
    **vars(mx)
    | {name: partial(_without_device, getattr(mx, name)) for name in _MAKING}
    | {name: partial(_in_numpy, getattr(np, name)) for name in _LACKING}
    | {"bool": mx.bool_, "clip": _clip, "moveaxis": _moveaxis, "sum": _sum}
    | {"linalg": SimpleNamespace(**_LINALG | {"vector_norm": _vector_norm})}
)


class MlxLibrary(Library):
    name = "mlx"

    def __init__(self, like: Array) -> None:
        self._has_float64 = like.dtype == mx.float64 or mx.default_device() == mx.cpu
        super().__init__(NAMESPACE, "unified memory")

    def _widest_float(self) -> DType:
        return mx.float64 if self._has_float64 else mx.float32

    def copy(self, x: Array, dtype: DType) -> Array:
        return mx.array(x, dtype)

    def move(self, x: Array, dtype: DType = None) -> Array:
        return self.cast(x, dtype or self.float_for(x.dtype))

    def _upload(self, fresh: HostArray) -> Array:
        return from_host(fresh)

    def to_numpy(self, x: Array) -> Array:
        return _to_numpy(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return mx.matmul(a, b, stream=mx.cpu)  # on recent GPUs it rounds to TF32 by default

    def tracks_gradient(self, x: Array) -> bool:
        return True  # it does not tell, and NumPy's result would have a gradient of 0
