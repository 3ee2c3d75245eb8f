"""Arguments that have a value for each feature, such as the array that a fit divides by."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, library_of
from anypca._inputs.checks import as_array
from anypca._inputs.containers import frames, xarray
from anypca._inputs.dispatch import is_frame
from anypca._inputs.members import in_member
from anypca._inputs.names import Grid, Names, positions_of


def per_feature(values: Any, name: str, names: Names, shape: tuple[int, ...]) -> Array:
    """`values` in the `shape` of the batch and then the features, which have these `names`.

    Labels are matched, and further ones are ignored. No value is read, so a trace can follow.
    """
    if isinstance(values, Mapping):
        keys, items = list(values), list(values.values())
        values = [items[i] for i in positions_of(names or range(shape[-1]), keys, name)]
    elif xarray.accepts(values) and names:
        values = xarray.over_features(values, names, name)
    elif is_frame(values) and (labels := frames.feature_labels(values)):
        values = _single_row(as_array(values, name), name)
        values = values[positions_of(names, labels, name)] if names else values
    values = as_array(values, name)
    xp, own = library_of(values).xp, tuple(values.shape)
    if not xp.isdtype(values.dtype, "numeric"):
        raise TypeError(
            f"{name} must be True, False or a number for each feature, but holds {values.dtype}. "
            "To leave a feature as it is, give it the center 0 or the scale 1."
        )
    if own in (shape[-1:], shape):
        return xp.broadcast_to(values, shape)
    if isinstance(names, Grid) and _broadcasts(own, names.shape):
        return xp.broadcast_to(xp.reshape(xp.broadcast_to(values, names.shape), (-1,)), shape)
    raise ValueError(
        f"{name} needs a value for each of the {shape[-1]} features, but has the shape {own}."
    )


def _single_row(values: HostArray, name: str) -> HostArray:
    """Of a series, or of a frame such as the `mean()` of polars gives."""
    if values.ndim == 2 and len(values) != 1:
        raise ValueError(
            f"{name} is a frame of {len(values)} rows. Pass a single row, or an array that has a "
            "row for each member of a batch."
        )
    return values.ravel()


def _broadcasts(own: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """With every axis spelled out, as a vector could lie along either side of a square."""
    return len(own) == len(grid) and all(a in (1, b) for a, b in zip(own, grid, strict=True))


def require_valid(values: HostArray, is_valid: HostArray, rule: str, names: Names) -> None:
    if not is_valid.all():
        *member, column = np.argwhere(~is_valid)[0].tolist()
        raise ValueError(
            f"{rule}, but has {values[*member, column]:g} for column "
            f"{names[column] if names else column!r}{in_member(np.asarray(~is_valid.all(-1)))}."
        )
