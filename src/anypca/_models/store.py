"""Records: results that can be moved between libraries, and saved without pickle."""

import json
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ClassVar, Self, SupportsIndex, TypeVar

import numpy as np

from anypca._backend import (
    Array,
    DType,
    HostArray,
    is_array,
    is_complex,
    library_of,
)
from anypca._inputs.names import Grid
from anypca._linalg.complex import interleaved, paired
from anypca._models import files
from anypca._models.files import FilePath
from anypca._models.format import COMPLEX_VERSION, FIELDS, TYPED_LABELS_VERSION
from anypca._models.labels import are_texts, decode_label, encode_label, has_typed_labels
from anypca._models.moving import as_read, is_float_type, moved
from anypca._models.pickling import allow_in_torch_load, for_pickle, loadable

R = TypeVar("R", bound="Record")

_KINDS: dict[str, type["Record"]] = {}


class Record:
    """A dataclass of arrays, plain values and other records, which can be moved and saved.

    A subclass names its `kind`, under which `format.FIELDS` lists what a file holds of it.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _saved_kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls._saved_kind, _KINDS[kind] = kind, loadable(cls)

    def to(self, like: Array = None, *, device: Any = None, dtype: DType = None) -> Self:
        """A copy in the library, on the device and in the precision of the array `like`.

        `device` and `dtype` override those of `like`. You can also pass just a device or a dtype,
        which keeps the library. Results are float32 or float64, so half precision gives float32,
        and an array of integers leaves the precision as it is. Complex arrays stay complex.
        """
        if is_float_type(like):
            like, dtype = None, like
        elif isinstance(like, str) or type(like).__name__.lower() == "device":
            like, device = None, like
        like = None if like is None else as_read(like)
        changes = {}
        for name, value in self._state().items():
            if isinstance(value, Record):
                changes[name] = value.to(like, device=device, dtype=dtype)
            elif is_array(value):
                changes[name] = moved(value, name, like, device, dtype)
        return replace(self, **changes)

    def save(self, path: FilePath) -> None:
        """Write a safetensors file, atomically. `anypca.load` reads it on any library."""
        encoder = _Encoder()
        description = json.dumps(encoder.encode(self))
        files.write(path, files.Contents(encoder.version, description, encoder.arrays))

    def _state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def _loaded(self, like: Array) -> Any:
        """What `load` returns for this record."""
        return self if like is None else self.to(like)

    def __getstate__(self) -> dict[str, Any]:
        """For skops, which saves an object's state and does not ask `__reduce_ex__`."""
        return self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        allow_in_torch_load()  # torch may have been imported after anypca
        state = {name: for_pickle(value, protocol) for name, value in self._state().items()}
        return _rebuild, (type(self), state)


def derive(model: R, **changes: Any) -> R:
    """`dataclasses.replace`, with a compact copy of every array.

    Not every library has read-only arrays, and an edit of one model must not reach another.
    """
    state = model._state() | changes
    for name, value in state.items():
        if is_array(value):
            state[name] = library_of(value).copy(value, value.dtype)
    return replace(model, **state)


def load(path: FilePath, like: Array = None) -> Any:
    """Read a model, a monitor or an accumulator that `save` wrote.

    Args:
        path: The file.
        like: An array, such as a batch of your data. The result takes its library, device and
            precision. By default it holds NumPy arrays.

    Raises:
        ValueError: The file is damaged, is not one of anypca's, or has a newer format.
    """
    contents = files.read(path)
    try:
        record = _decode(json.loads(contents.description), contents.arrays)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds what this anypca does not know: {error}. Upgrade."
        ) from error
    return record._loaded(like)


def plain_number(count: float) -> float:
    return int(count) if count.is_integer() and count < 2**53 else count


class _Encoder:
    """Turns a record into JSON values, and gathers its arrays and the version that it needs."""

    def __init__(self) -> None:
        self.arrays: dict[str, HostArray] = {}
        self.version = 1

    def encode(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Record):
            return self._encode_record(value, prefix=f"{name}." if name else "")
        if is_array(value) and is_complex(value.dtype):
            self.version = max(self.version, COMPLEX_VERSION)
            return {"complex": self.encode(interleaved(value), name)}
        if is_array(value):
            self.arrays[name] = np.asarray(library_of(value).to_numpy(value), order="C")
            return {"array": name}
        if callable(value):
            raise TypeError(
                f"{name} is a function, which a file of arrays cannot hold. Use pickle."
            )
        if not isinstance(value, tuple | Grid):
            return value
        if has_typed_labels(labels := encode_label(value)):
            self.version = max(self.version, TYPED_LABELS_VERSION)
        return labels

    def _encode_record(self, record: Record, prefix: str) -> dict[str, Any]:
        kind, saved = record._saved_kind, {}
        for field in FIELDS[kind]:
            value = getattr(record, field.name)
            if not field.is_implied(value):
                saved[field.name] = self.encode(value, prefix + field.name)
                self.version = max(self.version, field.version_for(value))
        return {"kind": kind, "fields": saved}


def _decode(value: Any, arrays: dict[str, HostArray]) -> Any:
    if isinstance(value, list):
        return tuple(value if are_texts(value) else (_decode(item, arrays) for item in value))
    if not isinstance(value, dict):
        return value
    if "label" in value:
        return decode_label(value)
    if "complex" in value:
        return paired(_decode(value["complex"], arrays))
    if "array" in value:
        return arrays[value["array"]]
    kind = value["kind"]
    implied = {field.name: field.default for field in FIELDS[kind] if field.since > 1}
    saved = {name: _decode(item, arrays) for name, item in value["fields"].items()}
    return _KINDS[kind](**implied | saved)


@loadable
def _rebuild(kind: type[Record], state: dict[str, Any]) -> Record:
    return kind(**state)
