"""Matching the features and the signs of one model with those of another."""

from typing import Protocol

import numpy as np

from anypca._backend import Array, Column, HostArray, Library, convert, is_complex
from anypca._inputs.names import Names
from anypca._linalg.complex import conjugate


class Axes(Protocol):
    @property
    def components(self) -> Array: ...
    @property
    def feature_names(self) -> Names: ...


def feature_order(ours: Axes, theirs: Axes) -> HostArray:
    """Where `theirs` has each of our features."""
    if not (ours.feature_names and theirs.feature_names):
        return np.arange(ours.components.shape[-1])
    if missing := set(ours.feature_names) - set(theirs.feature_names):
        raise ValueError(f"The other model lacks the features {sorted(missing, key=str)}.")
    position = {name: i for i, name in enumerate(theirs.feature_names)}
    return np.array([position[name] for name in ours.feature_names])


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
