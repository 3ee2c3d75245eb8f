"""Choosing some of a model's components, or some members of a batch."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, TypeAlias

import numpy as np

from anypca._backend import Array, HostArray, Library, is_array, library_of
from anypca._inputs.arguments import whole_number
from anypca._inputs.names import Dimension, Grid, Names
from anypca._models.store import plain_number

Components: TypeAlias = int | slice | Iterable[int] | None


def component_positions(components: Components, count: int) -> list[int]:
    """Those that an index of a list of `count` items would pick, or a mask. None picks all."""
    every = range(count)
    if components is None or isinstance(components, slice):
        return list(every[components or slice(None)])
    given = _on_host(components).tolist() if is_array(components) else components
    listed = list(given) if isinstance(given, Iterable) else [given]
    if len(listed) == count and all(isinstance(i, (bool, np.bool_)) for i in listed):
        return [i for i in every if listed[i]]
    numbers = [whole_number(i, "A component") for i in listed]
    positions = [i % count for i in numbers if -count <= i < count]
    if len(set(positions)) < len(numbers):
        raise ValueError(
            f"The model's components are numbered from 0 to {count - 1}, and each can be named "
            f"once, but got {components!r}. Name others, or fit with more."
        )
    return positions


def take_rows(library: Library, rows: Array, positions: list[int]) -> Array:
    """Consecutive rows are a view, for which nothing has to be sent to a device."""
    start = positions[0] if positions else 0
    if positions == list(range(start, start + len(positions))):
        return rows[..., start : start + len(positions), :]
    return library.xp.take(rows, library.indices(np.array(positions)), axis=-2)


def fields_of_members(
    library: Library, fields: dict[str, Any], batch: tuple[int, ...], index: Any
) -> dict[str, Any]:
    """Those `fields` of a batch of PCAs that change when it is indexed."""
    positions = _member_positions(index, batch)
    changes = {
        name: _take_members(library, value, len(batch), positions)
        for name, value in fields.items()
        if is_array(value) and value.ndim
    }
    if positions.ndim == 0:  # the counts of a single PCA are Python's numbers
        for name in changes.keys() & {"rank", "n_samples"}:
            if not library.tracks_gradient(changes[name]):
                changes[name] = plain_number(float(changes[name]))
    if fields["feature_axis"] >= 0:
        changes["feature_axis"] = fields["feature_axis"] + positions.ndim - len(batch)
    if labels := fields["groups"]:  # which belong to a batch of one axis
        is_flat = positions.ndim == len(batch) == 1
        changes["groups"] = tuple(labels[i] for i in positions) if is_flat else None
    return changes | {"feature_names": _names_of_members(fields["feature_names"], index)}


def _member_positions(index: Any, batch: tuple[int, ...]) -> HostArray:
    """Where the members that a NumPy index picks are in the flattened batch, in their new shape."""
    if not batch:
        raise TypeError(
            "Only a batch of PCAs, which batch_dims or groups gives, has members to index. To "
            "choose components, use truncate, project or remove."
        )
    try:
        positions = np.asarray(np.arange(math.prod(batch)).reshape(batch)[_parts(index)])
    except IndexError as error:
        raise IndexError(f"The model is a batch of the shape {batch}: {error}") from None
    if positions.size == 0:
        raise IndexError(f"{index!r} picks no member of a batch of the shape {batch}.")
    return positions


def _names_of_members(names: Names, index: Any) -> Names:
    """A DataArray's names include the labels of the batch, which have to follow an index."""
    if not (isinstance(names, Grid) and names.batch):
        return names
    parts = _parts(index)
    if sum(np.ndim(part) for part in parts) > 1 or any(p is None or p is ... for p in parts):
        return replace(names, batch=())  # its axes are no longer those of the dimensions
    batch = []
    for along, part in zip(names.batch, chain(parts, repeat(slice(None))), strict=False):
        if (kept := np.arange(along.length)[part]).ndim:
            labels = along.labels and tuple(along.labels[i] for i in kept)
            batch.append(Dimension(along.name, len(kept), labels))
    return replace(names, batch=tuple(batch))


def _parts(index: Any) -> tuple[Any, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(_on_host(part) if is_array(part) else part for part in parts)


def _take_members(library: Library, array: Array, batch_dims: int, positions: HostArray) -> Array:
    """A copy of the members of one of a model's arrays."""
    xp, own = library.xp, tuple(array.shape[batch_dims:])
    members = xp.reshape(array, (math.prod(array.shape[:batch_dims]), *own))
    taken = xp.take(members, library.indices(positions.ravel()), axis=0)
    return xp.reshape(taken, (*positions.shape, *own))


def _on_host(array: Array) -> HostArray:
    return np.asarray(library_of(array).to_numpy(array))
