"""Checks on the arrays that users pass."""

from typing import Any

import numpy as np

from anypca._backend import NUMPY, Array, is_dask, is_sparse, library_of
from anypca._linalg import Engine


def as_array(x: Any, name: str = "x") -> Array:
    """`x` if it is an array or a file of one, and a NumPy array of it otherwise."""
    if type(x) is np.ndarray and x.dtype != object:
        return x
    if library_of(x) is not NUMPY or is_file(x) or is_sparse(x) or isinstance(x, np.memmap):
        return x
    try:
        x = np.ma.asarray(x) if isinstance(x, list | tuple) else x  # keeps its rows' masks
        masked, x = np.ma.count_masked(x) if np.ma.isMaskedArray(x) else 0, np.asarray(x)
        if x.dtype == object and not masked:
            if any(isinstance(value, str | bytes) for value in x.flat):  # astype would parse it
                raise TypeError("it holds text")
            x = x.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be an array of real numbers, or nested lists of them with equal "
            f"lengths: {error}"
        ) from error
    if masked:
        raise ValueError(
            f"{name} is a masked array with {masked} masked values. Fill them, or leave out their "
            "rows: pass x.data with weights=~x.mask.any(axis=1)."
        )
    return x


def is_file(x: Any) -> bool:
    """Whether `x` reads its values when it is sliced, as h5py and Zarr arrays do."""
    sliceable = hasattr(x, "chunks") and isinstance(getattr(x, "dtype", None), np.dtype)
    return sliceable and not is_dask(x)


def read_weights(
    weights: Any, engine: Engine, batch: tuple[int, ...], samples: tuple[int, ...]
) -> Array:
    """The weights on `engine`: booleans if they are a mask there, and else in its widest float."""
    weights = as_array(weights, "weights")
    library = library_of(weights)
    library.float_for(weights.dtype)
    check_weight_shape(tuple(weights.shape), batch, samples)
    if weights.dtype != library.xp.bool:
        return engine.convert(weights, engine.wide)
    if library.holds(weights) and library.matches(engine.library):
        return engine.borrow(weights)
    return engine.convert(weights, engine.xp.float32) > 0


def refuse_bad_weights(engine: Engine, weights: Array) -> None:
    valid = (weights >= 0) & (weights < engine.xp.inf)
    if not engine.xp.all(valid):
        index = first_true(engine, ~valid)
        raise ValueError(
            f"weights must be finite and not negative, but weights{list(index)} is "
            f"{float(weights[index])}. A weight of 0 leaves a row out."
        )


def check_weights(
    weights: Any, engine: Engine, batch: tuple[int, ...], samples: tuple[int, ...]
) -> Array:
    """The weights on `engine`, in its widest float and of shape (*batch, *samples)."""
    weights = engine.cast(read_weights(weights, engine, batch, samples), engine.wide)
    refuse_bad_weights(engine, weights)
    return engine.xp.broadcast_to(weights, (*batch, *samples))


def check_weight_shape(
    shape: tuple[int, ...], batch: tuple[int, ...], samples: tuple[int, ...]
) -> None:
    # Broadcasting in general would read a (sentences,) mask as a (tokens,) one when sizes agree.
    full = (*batch, *samples)
    if shape != samples and not (
        len(shape) == len(full) and all(a in (1, b) for a, b in zip(shape, full, strict=True))
    ):
        raise ValueError(
            f"weights needs one value per row, in the shape {full}, but has the shape {shape}."
        )


def first_true(engine: Engine, mask: Array) -> tuple[int, ...]:
    """The index of the first true entry."""
    flat = np.argmax(engine.to_numpy(mask))
    return tuple(int(i) for i in np.unravel_index(flat, tuple(mask.shape)))
