"""Pickles that `torch.load` accepts. torch is never imported for their sake.

By default it calls only the functions and classes on its list, and those of NumPy are not.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.names import Dimension, Grid, TitledNames
from anypca._models.labels import decode_label, encode_label, has_typed_labels

F = TypeVar("F", bound=Callable[..., Any])

_TORCH_PROTOCOL = 2  # that of `torch.save`. With later ones, joblib and Dask share arrays' memory
_BUILDERS: list[Callable[..., Any]] = [Dimension, Grid, TitledNames]


def allow_in_torch_load() -> None:
    if serialization := sys.modules.get("torch.serialization"):
        serialization.add_safe_globals(_BUILDERS)


def loadable(builder: F) -> F:
    """Marks what a pickle may call. It must do nothing but put its arguments together."""
    _BUILDERS.append(builder)
    allow_in_torch_load()
    return builder


def for_pickle(value: Any, protocol: Any) -> Any:
    """`value`, or something that comes back from a pickle as `value`."""
    if protocol != _TORCH_PROTOCOL:
        return value
    if isinstance(value, tuple | Grid) and has_typed_labels(labels := encode_label(value)):
        return _AsJson(labels)
    is_numbers = type(value) is np.ndarray and value.dtype.kind in "biufc"
    return _AsBytes(value) if is_numbers else value


class _AsJson(NamedTuple):
    labels: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self.labels,)


@loadable
def _from_json(labels: Any) -> Any:
    return decode_label(labels)


class _AsBytes(NamedTuple):
    array: HostArray

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        return _from_bytes, (bytearray(array.tobytes()), array.dtype.str, array.shape)


@loadable
def _from_bytes(data: bytearray, dtype: str, shape: tuple[int, ...]) -> HostArray:
    return np.frombuffer(data, dtype).reshape(shape)
