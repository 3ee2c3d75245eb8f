"""Choosing some of a model's components, or some members of a batch."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from anypca._backend import Array, HostArray, Library, is_array, library_of
from anypca._inputs.arguments import whole_number

Components: TypeAlias = int | slice | Iterable[int] | None


def component_positions(components: Components, count: int) -> list[int]:
    """Those that an index of a list of `count` items would pick, or a mask. None picks all."""
    every = range(count)
    if components is None or isinstance(components, slice):
        return list(every[components or slice(None)])
    given = _on_host(components).tolist() if is_array(components) else components
    listed = list(given) if isinstance(given, Iterable) else [given]
    if len(listed) == count and all(isinstance(i, bool | np.bool_) for i in listed):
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


def member_positions(index: Any, batch: tuple[int, ...]) -> HostArray:
    """Where the members that a NumPy index picks are in the flattened batch, in their new shape."""
    if not batch:
        raise TypeError(
            "Only a batch of PCAs, which batch_dims gives, has members to index. To choose "
            "components, use truncate, project or remove."
        )
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(_on_host(part) if is_array(part) else part for part in parts)
    try:
        positions = np.asarray(np.arange(math.prod(batch)).reshape(batch)[parts])
    except IndexError as error:
        raise IndexError(f"The model is a batch of the shape {batch}: {error}") from None
    if positions.size == 0:
        raise IndexError(f"{index!r} picks no member of a batch of the shape {batch}.")
    return positions


def take_members(library: Library, array: Array, batch_dims: int, positions: HostArray) -> Array:
    """A copy of the members of one of a model's arrays."""
    xp, own = library.xp, tuple(array.shape[batch_dims:])
    members = xp.reshape(array, (math.prod(array.shape[:batch_dims]), *own))
    taken = xp.take(members, library.indices(positions.ravel()), axis=0)
    return xp.reshape(taken, (*positions.shape, *own))


def _on_host(array: Array) -> HostArray:
    return np.asarray(library_of(array).to_numpy(array))
