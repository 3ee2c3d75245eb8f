"""Checks on the arrays that users pass."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import Array, is_dask, library_of
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.views import View
from anypca._linalg import Engine


def as_array(x: Any, name: str = "x") -> Array:
    """A small argument, such as weights, as an array in memory. Labels on it are ignored."""
    x = to_array(x, name)
    if is_dask(x):
        x = to_array(x.compute(), name)
    return x[...] if isinstance(x, View) else x


def read_weights(
    weights: Any, engine: Engine, batch: tuple[int, ...], samples: tuple[int, ...]
) -> Array:
    """The weights on `engine`: booleans if they are a mask there, and else in its widest float."""
    weights = as_array(weights, "weights")
    library = library_of(weights)
    library.float_for(weights.dtype)
    if (shape := weight_shape(tuple(weights.shape), batch, samples)) != tuple(weights.shape):
        weights = library.xp.reshape(weights, shape)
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
            f"{float(weights[index])}. A weight of 0, and not a masked one, leaves a row out."
        )


def weight_shape(
    shape: tuple[int, ...], batch: tuple[int, ...], samples: tuple[int, ...]
) -> tuple[int, ...]:
    """The shape in which weights of this `shape` broadcast against the rows.

    They may lack leading axes, or have an axis of length 1 for the features. Where that leaves two
    readings they are refused, as a mask of sentences would else pass for one of heads or of tokens.
    """
    full = (*batch, *samples)
    fits = partial(broadcasts, full=full)

    def along(axes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axes.index(i)] if i in axes else 1 for i in range(len(full)))

    if fits(shape):
        return shape
    if (lacking := len(full) - len(shape)) > 0:
        readings = {own} if shape and fits(own := (1,) * lacking + shape) else set()
        # Weights that are the same for all rows of a PCA are no rival reading.
        rivals = map(along, itertools.combinations(range(len(full)), len(shape)))
        if readings:
            readings |= {own for own in rivals if fits(own) and math.prod(own[len(batch) :]) > 1}
    else:
        squeezed = [shape[:i] + shape[i + 1 :] for i, length in enumerate(shape) if length == 1]
        readings = set(filter(fits, squeezed))
    if len(readings) != 1:
        choice = f" Reshape it to one of {sorted(readings)}." if readings else ""
        raise ValueError(
            f"weights needs one value per row, in the shape {full}, but has the shape "
            f"{shape}.{choice}"
        )
    return readings.pop()


def broadcasts(own: tuple[int, ...], full: tuple[int, ...]) -> bool:
    """With every axis spelled out, as a vector could lie along either side of a square."""
    return len(own) == len(full) and all(a in (1, b) for a, b in zip(own, full, strict=True))


def first_true(engine: Engine, mask: Array) -> tuple[int, ...]:
    """The index of the first true entry."""
    flat = np.argmax(engine.to_numpy(mask))
    return tuple(int(i) for i in np.unravel_index(flat, tuple(mask.shape)))
