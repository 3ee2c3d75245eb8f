"""Labels of features: how they are matched to those of a fit, and how messages name them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import HostArray

# A label for each feature: a tuple or a `Grid`.
Names: TypeAlias = Any

_MOST_SHOWN = 10  # labels in a message


class TitledNames(tuple[Any, ...]):
    """The labels of a pandas index that has a name, or a name for each of its levels."""

    titles: tuple[Any, ...]

    @classmethod
    def of(cls, labels: Sequence[Any], titles: Sequence[Any]) -> tuple[Any, ...]:
        if all(title is None for title in titles):
            return tuple(labels)
        names = cls(labels)
        names.titles = tuple(titles)
        return names


class Dimension(NamedTuple):
    name: Any  # None for an axis of a plain array
    length: int
    labels: tuple[Any, ...] | None = None

    @property
    def ticks(self) -> Sequence[Any]:
        return range(self.length) if self.labels is None else self.labels


@dataclass(frozen=True, eq=False, repr=False)
class Grid(Sequence[Any]):
    """Features that lie along named dimensions or several axes, in C order.

    It is the sequence of their labels, such as `(latitude, longitude)`. Each is made when it is
    read, as a map may have millions.

    Attributes:
        dimensions: Those of the features.
        axes: Where the fitted array had them, counted from its end.
        batch: The named dimensions that index separate PCAs.
    """

    dimensions: tuple[Dimension, ...]
    axes: tuple[int, ...]
    batch: tuple[Dimension, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dimension.length for dimension in self.dimensions)

    @property
    def is_named(self) -> bool:
        return self.dimensions[0].name is not None

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return tuple(self[i] for i in range(len(self))[position])
        index = np.unravel_index(range(len(self))[position], self.shape)
        label = tuple(along.ticks[i] for along, i in zip(self.dimensions, index, strict=True))
        return label if len(label) > 1 else label[0]

    def __iter__(self) -> Iterator[Any]:
        ticks = [dimension.ticks for dimension in self.dimensions]
        return itertools.product(*ticks) if len(ticks) > 1 else iter(ticks[0])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Grid):
            return self.dimensions == other.dimensions
        return isinstance(other, tuple) and len(other) == len(self) and other == tuple(self)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        sides = (f"{d.name}: {d.length}" if self.is_named else d.length for d in self.dimensions)
        return f"Grid({', '.join(map(str, sides))})"


def plain_labels(labels: Any) -> tuple[Any, ...]:
    """With Python's numbers and text in place of NumPy's."""
    if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "mM":
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
    return tuple([label.item() if _is_numpy_plain(label) else label for label in labels])


def _is_numpy_plain(label: Any) -> bool:
    return isinstance(label, np.generic) and label.dtype.kind not in "mM"


def checked_names(given: Any, n_features: int | None = None) -> tuple[Any, ...]:
    """A user's `feature_names`."""
    if isinstance(given, (str, set, frozenset)) or not hasattr(given, "__len__"):
        raise TypeError(f"feature_names must be a sequence of labels, but is {given!r}.")
    names = plain_labels(given.to_pylist() if hasattr(given, "to_pylist") else given)
    if n_features not in (None, len(names)):
        raise ValueError(f"There are {n_features} features, but {len(names)} feature_names.")
    check_unique(names, "feature_names")
    return TitledNames.of(names, given.names) if hasattr(given, "nlevels") else names


def positions_of(
    wanted: Sequence[Any], present: Sequence[Any], holder: str, what: str = "columns"
) -> list[int]:
    """Where `present` has each of the labels `wanted`.

    Failing that they are compared as text, as only pandas lets a column be called 0 and not "0".
    """
    keys, known = list(wanted), list(present)
    if not set(keys) <= set(known):
        keys, known = list(map(str, keys)), list(map(str, known))
    counts = Counter(known)
    if missing := [label for label, key in zip(wanted, keys, strict=True) if key not in counts]:
        raise ValueError(
            f"{holder} lacks the {what} {some(missing)}, which the fit had. To match {what} by "
            "position, pass an array."
        )
    repeated = [label for label, key in zip(wanted, keys, strict=True) if counts[key] > 1]
    if repeated:
        raise ValueError(
            f"The labels of the {what} must be unique, but {some(list(dict.fromkeys(repeated)))} "
            "are repeated. Rename or drop them."
        )
    position = {key: i for i, key in enumerate(known)}
    return [position[key] for key in keys]


def check_unique(labels: Sequence[Any], holder: str, what: str = "columns") -> None:
    if len(set(labels)) < len(labels):
        positions_of(labels, labels, holder, what)


def needs_picking(wanted: Sequence[Any], present: tuple[Any, ...]) -> bool:
    """Whether `positions_of` has anything to do or to refuse."""
    return wanted != present or len(set(present)) < len(present)


def some(labels: list[Any]) -> str:
    more = len(labels) - _MOST_SHOWN
    return f"{labels[:_MOST_SHOWN]} and {more} more" if more > 0 else str(labels)


def in_member(at_fault: HostArray, groups: Sequence[Any] | None = None) -> str:
    """Words for a message, from a flag for each member of a batch. A single PCA needs none."""
    if np.ndim(at_fault) == 0:
        return ""
    first, *others = np.argwhere(at_fault).tolist()
    member = f"group {groups[first[-1]]!r}" if groups else f"member {first} of the batch"
    return f" in {member}" + (f" (and {len(others)} more)" if others else "")
