"""Arguments that have a value for each feature, such as the array that a fit divides by."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from anypca._backend import Array, HostArray, is_complex, is_instance, library_of
from anypca._inputs.checks import as_array, broadcasts
from anypca._inputs.containers import dask_frames, frames, xarray
from anypca._inputs.dispatch import is_frame, unpack
from anypca._inputs.names import Grid, Names, in_member, positions_of
from anypca._inputs.views import flattened
from anypca._linalg import HOST


def per_feature(
    values: Any, name: str, names: Names, shape: tuple[int, ...], groups: Sequence[Any] = ()
) -> Array:
    """`values` in the `shape` of the batch and then the features, which have these `names`.

    Labels are matched, also to those of the `groups`, and further ones are ignored. No value is
    read, so a trace can follow.
    """
    values = as_array(_by_label(values, name, names, shape[-1], groups), name)
    values = values.toarray() if hasattr(values, "toarray") else values
    xp, own = library_of(values).xp, tuple(values.shape)
    if not xp.isdtype(values.dtype, "numeric"):
        raise TypeError(
            f"{name} needs a number for each feature, but holds {values.dtype}. To leave a feature "
            "as it is, give it the center 0 or the scale 1."
        )
    if isinstance(names, Grid) and len(names.axes) > 1 and own != shape:
        values = _flattened_grid(values, names)
    # Axes of length 1, as `keepdims` leaves them, may stand for the samples.
    batch, leading = shape[:-1], tuple(values.shape[:-1])
    members = leading[: len(batch)] or (1,) * len(batch)
    has_one_row_each = broadcasts(members, batch) and math.prod(leading) == math.prod(members)
    if not (has_one_row_each and tuple(values.shape[-1:]) == shape[-1:]):
        raise ValueError(
            f"{name} needs a value for each of the {shape[-1]} features, but has the shape {own}."
        )
    return xp.broadcast_to(xp.reshape(values, (*members, shape[-1])), shape)


def _by_label(values: Any, name: str, names: Names, width: int, groups: Sequence[Any]) -> Any:
    """`values` in the order of the features and of the groups, as far as they have labels."""
    of_statistic: Any = getattr(values, "labels", ()) if isinstance(values, np.ndarray) else ()
    if names and len(of_statistic) == 1:
        values = dict(zip(of_statistic[0], values.tolist(), strict=True))
    if isinstance(values, Mapping):
        items = list(values.values())
        return [items[i] for i in positions_of(names or range(width), list(values), name)]
    if xarray.accepts(values):
        return xarray.over_features(values, names, groups, name)
    if dask_frames.accepts(values) or is_instance(values, "dask.dataframe", "Series"):
        values = values.compute()
    is_mask = str(getattr(values, "dtype", "")).startswith("bool")  # which would become numbers
    if is_mask or not (is_frame(values) and (labels := frames.feature_labels(values))):
        return values
    if names:
        positions_of(names, labels, name)  # whose errors name the argument
    opened = unpack(values, names)
    rows, index = as_array(opened.values, name), opened.row_labels
    if rows.ndim == 1 or len(rows) == 1:  # a series, or a frame such as polars' `mean()` gives
        return rows.reshape(-1)
    if not groups or index is None:
        raise ValueError(
            f"{name} is a frame of {len(rows)} rows. Pass a single row, a pandas frame whose index "
            "has the labels of the groups, or an array that has a row for each member of a batch."
        )
    return rows[positions_of(groups, list(index), name, "groups")]


def _flattened_grid(values: Array, grid: Grid) -> Array:
    """With one last axis, if it ends in those of the grid, in the order that the data had them."""
    xp, count, axes = library_of(values).xp, len(grid.axes), sorted(grid.axes)
    sides = tuple([grid.shape[grid.axes.index(axis)] for axis in axes])
    if not broadcasts(tuple(values.shape[-count:]), sides):
        return values
    values = xp.broadcast_to(values, (*values.shape[:-count], *sides))
    return flattened(values, tuple([axes.index(axis) - count for axis in grid.axes]))[...]


def valid_on_host(
    values: Array,
    name: Literal["center", "standardize"],
    names: Names,
    single: bool,
    is_empty: HostArray | bool = False,
    or_complex: bool = False,
) -> HostArray:
    """Raises unless a model, which is float32 if `single`, can subtract or divide by each value.

    A column that `is_empty` needs no valid one.
    """
    if is_complex(values.dtype) and not or_complex:
        raise TypeError(f"{name} needs real numbers here, but has the dtype {values.dtype}.")
    limits, divides = np.finfo(np.float32 if single else np.float64), name == "standardize"
    values = np.where(is_empty, int(divides), HOST.convert(values, HOST.wide))
    is_bad = ~(abs(values) <= limits.max)
    if divides:
        is_bad |= values < limits.smallest_normal
    if is_bad.any():
        *member, column = np.argwhere(is_bad)[0].tolist()
        raise ValueError(
            f"{name} must be {'positive and ' * divides}finite in {limits.dtype}, but has "
            f"{values[*member, column]:g} for column {names[column] if names else column!r}"
            f"{in_member(np.asarray(is_bad.any(-1)))}."
        )
    return values
