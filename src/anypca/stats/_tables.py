"""Results that print as tables, in a terminal and in a notebook."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.names import Grid
from anypca._models.display import html_paragraph
from anypca._models.model import PCAModel
from anypca.stats._host import on_host
from anypca.stats._labelled import LabelledArray, with_labels

_MIDNIGHT = re.compile(r" 00:00:00([+-]\d\d:\d\d)?$")


class Report:
    """A record that prints as a table under a caption."""

    def _caption(self) -> str:
        raise NotImplementedError

    def _table(self) -> LabelledArray:
        raise NotImplementedError

    def _printed(self) -> LabelledArray:
        return self._table()

    def to_pandas(self) -> Any:
        """The table as a pandas frame."""
        return self._table().to_pandas()

    def __getitem__(self, key: Any) -> Any:
        """A column, a row or a value of the table, as in a `LabelledArray`."""
        return self._table()[key]

    @property
    def T(self) -> LabelledArray:
        """The table, transposed."""
        return self._table().T

    def __abs__(self) -> Any:
        return abs(self._table())

    def __iter__(self) -> Iterator[Any]:
        """The rows as named series, from which `pandas.DataFrame(report)` takes the labels."""
        return (row for _, row in self.to_pandas().iterrows())

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self._printed()}"

    def _repr_html_(self) -> str:
        return f"{html_paragraph(self._caption())}{self._printed()._repr_html_()}"


def left_out(count: int, fate: str = "left out") -> str:
    """What every result and plot says of the rows that it could not use, if there are any."""
    return f"{count:,} incomplete row{'s' * int(count > 1)} {fate}" if count else ""


def feature_labels(model: PCAModel) -> tuple[Any, ...]:
    return model.feature_names or tuple(f"x{i}" for i in range(model.n_features))


def member_labels(model: Any) -> tuple[Sequence[Any], ...]:
    """For each axis of a batch: its groups, the coordinates of a DataArray, or else positions."""
    shape, names = model.explained_variance.shape[:-1], getattr(model, "feature_names", None)
    if len(shape) == 1 and model.groups:
        return (model.groups,)
    if isinstance(names, Grid) and len(names.batch) == len(shape):
        return tuple(along.ticks for along in names.batch)
    return tuple(map(range, shape))


def label_texts(labels: Sequence[Any]) -> list[str]:
    """Dates lose their time of day, if none has one."""
    times = [str(label) for label in labels if isinstance(label, datetime.datetime)]
    if times and all(map(_MIDNIGHT.search, times)):
        return [_MIDNIGHT.sub("", str(label)) for label in labels]
    return list(map(str, labels))


def labelled(model: PCAModel, array: Array, *labels: Sequence[Any]) -> Array:
    """`array`, with labels if it belongs to a NumPy model of a data frame."""
    named = model.feature_names is not None and isinstance(array, np.ndarray)
    return with_labels(array, *map(tuple, labels)) if named else array


def with_note(array: Array, note: str) -> Array:
    """Only an array of NumPy can carry one."""
    if note and isinstance(array, np.ndarray):
        array = with_labels(array, *getattr(array, "labels", ()))
        array.note = note
    return array


def by_feature(model: PCAModel, array: Array) -> Array:
    """`labelled`, for a vector over the features or a matrix of features × components.

    A batch has one for each member.
    """
    if model.feature_names is None:
        return array
    labels = (*member_labels(model), model.feature_names, model.component_names[: array.shape[-1]])
    return labelled(model, array, *labels[: array.ndim])


def table(rows: Sequence[Any], columns: Mapping[str, Array]) -> LabelledArray:
    values = np.stack([on_host(column).ravel() for column in columns.values()], axis=1)
    return with_labels(values, rows, list(columns))


def labels_of(index: Any, chosen: HostArray) -> tuple[Any, ...]:
    """The labels in a pandas `index` of the rows in the mask `chosen`, or else their positions."""
    return tuple((np.flatnonzero(chosen) if index is None else index[chosen]).tolist())
