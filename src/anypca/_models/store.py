"""Results as files: safetensors for the arrays, and JSON in its header for the rest. No pickle."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import array_api_compat as compat
import numpy as np
import safetensors
import safetensors.numpy

from anypca._backend import Array, DType, Library, convert, is_array, library_of

FORMAT_VERSION = 1

_KINDS: dict[str, type["Record"]] = {}


class Record:
    """A dataclass of arrays, plain values and other records, which can be moved and saved.

    A subclass names its `kind`. That and its fields' names are part of the file format.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls._kind, _KINDS[kind] = kind, cls

    def to(self, like: Array = None, *, device: Any = None, dtype: DType = None) -> Self:
        """A copy in the library, on the device and in the precision of the array `like`.

        `device` and `dtype` override those of `like`. Results are float32 or float64, so half
        precision gives float32, and an array of integers leaves the precision as it is.
        """
        if like is not None and not is_array(like):
            raise TypeError(
                f"`like` must be an array, but is {like!r}. Pass a device as device=, and a dtype "
                "as dtype=."
            )
        changes = {}
        for name, value in self._state().items():
            if isinstance(value, Record):
                changes[name] = value.to(like, device=device, dtype=dtype)
            elif is_array(value):
                changes[name] = _move(value, name, like, device, dtype)
        return replace(self, **changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically. `anypca.load` reads it on any library."""
        arrays: dict[str, Array] = {}
        description = json.dumps(_encode(self, "", arrays))
        metadata = {
            "anypca_format": str(FORMAT_VERSION),
            "description": description,
            "sha256": _digest(description, arrays),
        }
        target = Path(path).resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".anypca-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                file.write(safetensors.numpy.save(arrays, metadata))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)

    def _state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def _loaded(self, like: Array) -> Any:
        """What `load` returns for this record."""
        return self if like is None else self.to(like)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _rebuild, (type(self), self._state())


def load(path: str | os.PathLike[str], like: Array = None) -> Any:
    """Read a model, a monitor or an accumulator that `save` wrote.

    Args:
        path: The file.
        like: An array whose library, device and precision the result takes. NumPy by default.

    Raises:
        ValueError: The file is damaged, is not one of anypca's, or has a newer format.
    """
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata.get("anypca_format", ""))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    description = metadata.get("description", "")
    if metadata.get("sha256") != _digest(description, arrays):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    try:
        record = _decode(json.loads(description), arrays)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds what this anypca does not know: {error}. Upgrade."
        ) from error
    return record._loaded(like)


def _check_version(path: object, version: str) -> None:
    if not (version.isdecimal() and int(version) > 0):
        raise ValueError(f"{path} is a safetensors file, but not one that anypca saved.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this anypca's "
            f"{FORMAT_VERSION}. Upgrade anypca to read it."
        )


def _digest(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, Record):
        prefix = f"{name}." if name else ""
        state = {key: _encode(item, prefix + key, arrays) for key, item in value._state().items()}
        return {"kind": value._kind, "fields": state}
    if is_array(value):
        arrays[name] = np.asarray(library_of(value).to_numpy(value), order="C")
        return {"array": name}
    if callable(value):
        raise TypeError(f"{name} is a function, which a file of arrays cannot hold. Use pickle.")
    return value


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    state = {key: _decode(item, arrays) for key, item in value["fields"].items()}
    return _KINDS[value["kind"]](**state)


def _rebuild(kind: type[Record], state: dict[str, Any]) -> Record:
    return kind(**state)


def _move(array: Array, name: str, like: Array, device: Any, dtype: DType) -> Array:
    source = library_of(array)
    target = source if like is None else library_of(like)
    target = (
        target
        if device is None
        else library_of(compat.to_device(target.zeros((0,), target.xp.float32), device))
    )
    with target.making_model():
        if not source.xp.isdtype(array.dtype, "real floating"):
            return target.xp.asarray(source.to_numpy(array).tolist(), device=target.device)
        if dtype is not None and _float_named(target, dtype) is None:
            raise TypeError(f"dtype must be a float that {target} has, but is {dtype!r}.")
        choices = (dtype, getattr(like, "dtype", None), array.dtype, "float32")
        chosen = next(f for choice in choices if (f := _float_named(target, choice)) is not None)
        with np.errstate(over="ignore"):
            moved = convert(array, target, chosen)
        narrowed = target.eps(chosen) > source.eps(array.dtype)
        if (
            narrowed
            and target.xp.any(target.xp.isinf(moved))
            and not source.xp.any(source.xp.isinf(array))
        ):
            raise ValueError(f"{name} is too large for float32. Rescale the data, and fit again.")
        return moved


def _float_named(library: Library, dtype: DType) -> DType:
    """The model dtype on `library` for any library's float, or None if there is none."""
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name in ("float16", "bfloat16", "float32"):
        return library.xp.float32
    if name in ("float64", "float") and library.wide != library.xp.float32:
        return library.wide
    return None
