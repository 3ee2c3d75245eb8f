"""Choosing some of a model's components, and matching them with those of another model."""

import numbers
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from anypca._backend import (
    Array,
    Column,
    HostArray,
    Library,
    convert,
    is_array,
    is_complex,
    library_of,
)
from anypca._inputs.arguments import whole_number
from anypca._inputs.names import Names, some
from anypca._linalg.complex import conjugate
from anypca._solve.contract import count_for_share

Components: TypeAlias = int | slice | Iterable[int] | None


def component_positions(components: Components, count: int) -> list[int]:
    """Those that an index of a list of `count` items would pick, or a mask. None picks all."""
    every = range(count)
    if components is None or isinstance(components, slice):
        return list(every[components or slice(None)])
    given: Any = components
    if is_array(given):
        given = library_of(given).to_numpy(given).tolist()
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


def count_to_keep(k: Any, shares: Array) -> int:
    """`k`, or for a share the fewest components that reach it in every member of a batch."""
    if not (isinstance(k, numbers.Real) and 0 < float(k) < 1):
        return whole_number(k, "k")
    library = library_of(shares)
    known, eps = library.to_numpy(shares), library.eps(shares.dtype)
    members = known.reshape(-1, known.shape[-1])
    # Constant data have no variance to explain, so one component does.
    count = max(count_for_share(row, 1.0, float(k), eps) if row.any() else 1 for row in members)
    if count > known.shape[-1]:
        raise ValueError(
            f"The model's {known.shape[-1]} components explain {np.min(known.sum(axis=-1)):.1%} of "
            f"the variance, which is less than {float(k):.1%}. Fit again, with n_components={k}."
        )
    return count


class Axes(Protocol):
    @property
    def components(self) -> Array: ...
    @property
    def feature_names(self) -> Names: ...


def feature_order(ours: Axes, theirs: Axes) -> HostArray:
    """Where `theirs` has each of our features."""
    if not (ours.feature_names and theirs.feature_names):
        return np.arange(ours.components.shape[-1])
    return positions_in(theirs, ours.feature_names, "The other model")


def positions_in(model: Axes, names: Names, holder: str) -> HostArray:
    """Where `model`, which messages call `holder`, has the features with these `names`."""
    position = {name: i for i, name in enumerate(model.feature_names)}
    if missing := [name for name in names if name not in position]:
        raise ValueError(f"{holder} lacks the features {some(missing)}.")
    return np.array([position[name] for name in names])


def overlaps_with(library: Library, ours: Axes, theirs: Axes) -> Column:
    """The product of each of their components with ours. It is 1 for those that they lack."""
    xp, own, other = library.xp, ours.components, theirs.components
    if (*other.shape[:-2], other.shape[-1]) != (*own.shape[:-2], own.shape[-1]):
        raise ValueError(
            f"Components of shape {tuple(own.shape)} cannot be aligned to those of shape "
            f"{tuple(other.shape)}: the features and the batch must be the same."
        )
    if is_complex(other.dtype) and not is_complex(own.dtype):
        raise TypeError("A model of real data cannot be aligned to one of complex data.")
    other = convert(other[..., : own.shape[-2], :], library, library.part_of(own.dtype))
    if ours.feature_names != theirs.feature_names:
        other = xp.take(other, library.indices(feature_order(ours, theirs)), axis=-1)
    other = xp.concat([other, own[..., other.shape[-2] :, :]], axis=-2)
    return xp.sum(conjugate(own) * other, axis=-1, keepdims=True)
