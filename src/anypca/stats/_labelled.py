"""NumPy arrays that carry the names of their rows and columns."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anypca._backend import Array
from anypca._models.display import Cells, cells_of, html_paragraph, html_table, listed, text_lines


class LabelledArray(np.ndarray[Any, Any]):
    """A NumPy array that prints with its labels, and takes text labels as indices.

    Statistics return these for a model that has feature names. The labels survive indexing, `T`,
    `copy`, `round` and operations on each value, such as `abs` and `** 2`. Other operations drop
    them. A single name is looked for along each axis in turn. The members of a batch come first,
    and their matrices print one below the other.

    Attributes:
        labels: The labels along each axis.
        note: What the statistic says of its result, which is printed below it. Indexing drops it.
    """

    labels: tuple[Sequence[Any], ...] = ()
    note = ""
    _is_unitless = False  # so that what is small beside 1 may print as 0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        if context is None or context[0].signature or array.shape != self.shape:
            return array  # a reduction or a product
        theirs = (each.labels for each in context[1] if isinstance(each, LabelledArray))
        if self.labels and all(labels in ((), self.labels) for labels in theirs):
            return with_labels(array, *self.labels)
        return array

    def __getitem__(self, key: Any) -> Any:
        values, parts = np.asarray(self), key if isinstance(key, tuple) else (key,)
        if not self.labels or len(parts) > self.ndim or any(map(_moves_axes, parts)):
            return values[key]
        if len(parts) == 1:
            parts = (slice(None),) * _axis_with(key, self.labels) + parts
        parts = tuple(map(_positions, parts, self.labels))
        result = values[parts]
        ranks = [np.ndim(part) for part in parts]
        if result.ndim == 0 or sum(ranks) > 1:  # single values were picked
            return result
        indexed = [i for i, part in enumerate(parts) if not isinstance(part, slice)]
        if any(ranks) and max(np.diff(indexed), default=1) > 1:  # NumPy moves that axis first
            return result
        picked = map(_picked, self.labels, (*parts, *[slice(None)] * self.ndim))
        return with_labels(result, *(labels for labels in picked if labels is not None))

    def __reduce__(self) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), *self.labels)

    def transpose(self, *axes: Any) -> Any:
        """The transpose, with its labels."""
        order = np.empty(range(self.ndim)).transpose(*axes).shape  # axis i has the length i
        labels = (self.labels[i] for i in order if self.labels)
        return with_labels(np.asarray(self).transpose(order), *labels)

    T = property(transpose)

    def round(self, decimals: int = 0, out: Any = None) -> Any:  # type: ignore[override]
        """The rounded values, with the same labels."""
        return with_labels(np.asarray(self).round(decimals, out), *self.labels)

    def copy(self, order: Any = "C") -> Any:
        """A copy, with the same labels."""
        return with_labels(np.asarray(self).copy(order), *self.labels)

    def sort(self, *arguments: Any, **options: Any) -> None:
        """Sort in place, after which the labels would be wrong, so they go."""
        super().sort(*arguments, **options)
        self.labels = ()

    def partition(self, *arguments: Any, **options: Any) -> None:
        """As `sort`."""
        super().partition(*arguments, **options)
        self.labels = ()

    def to_pandas(self) -> Any:
        """A pandas frame, or a series for a vector. The axes of a batch are levels of its index."""
        import pandas

        if self.ndim > 2:
            levels = [pandas.Index(list(each), tupleize_cols=False) for each in self.labels[:-1]]
            index, columns = pandas.MultiIndex.from_product(levels), list(self.labels[-1])
            return pandas.DataFrame(np.array(self).reshape(len(index), -1), index, columns)
        kind = pandas.Series if self.ndim == 1 else pandas.DataFrame
        return kind(np.array(self), *map(list, self.labels))

    def _cells(self) -> Cells:
        *leading, columns = self.labels if self.ndim > 1 else (*self.labels, ("",))
        rows = [" ".join(map(str, parts)) for parts in itertools.product(*leading)]
        values = np.asarray(self).reshape(len(rows), len(columns))
        return cells_of(values, rows, columns, self._is_unitless)

    def __repr__(self) -> str:
        text = repr(np.asarray(self))
        if self.labels:
            lines = text_lines(self._cells())
            text = "\n".join(lines[1:] if self.ndim == 1 else lines)  # a vector has no header
        return f"{text}\n{self.note}" if self.note else text

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        note = html_paragraph(self.note) if self.note else ""
        return html_table(self._cells()) + note if self.labels else None


def with_labels(array: Array, *labels: Sequence[Any]) -> LabelledArray:
    result = np.asarray(array).view(LabelledArray)
    result.labels = labels
    return result


def _names_in(key: Any) -> list[str]:
    names = key if isinstance(key, list) else [key]
    return names if all(isinstance(name, str) for name in names) else []


def _moves_axes(key: Any) -> bool:
    return key is None or key is ... or isinstance(key, bool | np.bool_)


def _axis_with(key: Any, labels: Sequence[Sequence[Any]]) -> int:
    """The first of the axes that have most of the names in `key`."""
    return int(np.argmax([sum(name in along for name in _names_in(key)) for along in labels]))


def _positions(key: Any, labels: Sequence[Any]) -> Any:
    if not (names := _names_in(key)):
        return key
    if strangers := [name for name in names if name not in labels]:
        raise KeyError(f"{strangers[0]!r} is not among this axis' labels: {listed(labels)}.")
    return labels.index(key) if isinstance(key, str) else [labels.index(name) for name in names]


def _picked(labels: Sequence[Any], key: Any) -> Sequence[Any] | None:
    """The labels that are left of an axis, or None if `key` removes it."""
    if isinstance(key, slice) and key == slice(None):
        return labels
    positions = np.arange(len(labels))[key]
    return tuple(labels[i] for i in positions.tolist()) if positions.ndim else None
