"""Moving the arrays of a record to another library, device or precision."""

from typing import Any

import array_api_compat as compat
import numpy as np

from anypca._backend import (
    Array,
    DType,
    Library,
    convert,
    is_array,
    is_complex,
    is_dask,
    library_of,
)
from anypca._inputs.dispatch import values_of
from anypca._inputs.views import chunk_like
from anypca._linalg.complex import interleaved, paired
from anypca._solve.contract import Contract, null_level

# The dtypes that give a float32 record, and those that give a float64 one.
_SINGLE, _DOUBLE = (
    ("float16", "bfloat16", "float32", "complex64"),
    ("float64", "float", "complex128"),
)


def moved(array: Array, name: str, like: Array, device: Any, dtype: DType) -> Array:
    source = library_of(array)
    target = source if like is None else library_of(like)
    target = target if device is None else _on_device(target, device)
    with target.making_model():
        if is_complex(array.dtype):
            return paired(moved(interleaved(array), name, like, device, dtype))
        if not source.xp.isdtype(array.dtype, "real floating"):
            return target.xp.asarray(source.to_numpy(array).tolist(), device=target.device)
        if dtype is not None and _float_named(target, dtype) is None:
            raise TypeError(f"dtype must be a float that {target} has, but is {dtype!r}.")
        choices = (dtype, getattr(like, "dtype", None), array.dtype, "float32")
        chosen = next(f for choice in choices if (f := _float_named(target, choice)) is not None)
        with np.errstate(over="ignore"):
            result = convert(array, target, chosen)
        narrowed = target.eps(chosen) > source.eps(array.dtype)
        if (
            narrowed
            and target.xp.any(target.xp.isinf(result))
            and not source.xp.any(source.xp.isinf(array))
        ):
            raise ValueError(f"{name} is too large for float32. Rescale the data, and fit again.")
        return target.copy(result, chosen)  # or editing one record could change the other


def _on_device(library: Library, device: Any) -> Library:
    if library.name == "numpy":  # which takes the name of another library's device
        device = str(device)
        if device != "cpu":
            raise ValueError(
                f"NumPy arrays cannot move to {device}. To change the library too, pass an array x "
                "that is on that device: model.to(x), or anypca.load(path, like=x)."
            )
    elif isinstance(device, str):  # JAX has no names for devices, but does for their platforms
        known = library.xp.__array_namespace_info__().devices() if library.name == "jax" else ()
        device = next((each for each in known if getattr(each, "platform", "") == device), device)
    return library_of(compat.to_device(library.zeros((0,), library.xp.float32), device))


def _name_of(dtype: DType) -> str:
    return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]


def is_float_type(value: Any) -> bool:
    is_type = isinstance(value, type) or not is_array(value)  # NumPy's types pass for arrays
    return is_type and _name_of(value) in (*_SINGLE, *_DOUBLE)


def _float_named(library: Library, dtype: DType) -> DType:
    """The model dtype on `library` for any library's float, or None if there is none."""
    if _name_of(dtype) in _SINGLE:
        return library.xp.float32
    if _name_of(dtype) in _DOUBLE and library.wide != library.xp.float32:
        return library.wide
    return None


def as_read(like: Any) -> Array:
    """An array of the library and dtype in which a model gets the rows of `like`."""
    if not hasattr(like, "shape"):
        raise TypeError(f"`like` must be an array, a float dtype or a device, but is {like!r}.")
    values = values_of(like)
    return chunk_like(values) if is_dask(values) else values


def still_resolved(variances: Array, live: Array, eps: float) -> Array:
    """Which of the `live` components are not null in a float that has this ε."""
    return (variances > null_level(variances[..., :1], eps)) & live


def smallest_accurate(limits: Any) -> float:
    """For the `finfo` of a float. Below this, a subnormal number has too few digits."""
    eps = float(limits.eps)
    return float(limits.smallest_normal) * (eps / Contract.of(eps).deviation)


def refuse_to_vanish(library: Library, scale: Array, variances: Array, live: Array) -> None:
    """Scores are divided by these scales and variances, which have to keep enough digits."""
    limits = library.xp.finfo(library.xp.float32)
    eps, least = float(limits.eps), smallest_accurate(limits)
    for name, lost in {
        "scale": scale < least,
        "explained_variance": still_resolved(variances, live, eps) & (variances < least),
    }.items():
        if library.xp.any(lost):
            raise ValueError(f"{name} is too small for float32. Rescale the data, and fit again.")
