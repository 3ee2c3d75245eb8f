"""Results that print as tables, in a terminal and in a notebook."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anypca._backend import Array
from anypca._models.model import PCAModel
from anypca.stats._host import on_host

_MOST_ROWS, _MOST_COLUMNS = 40, 10  # longer tables print their two ends
_LEAST_FIXED, _MOST_FIXED = 1e-3, 1e8  # a column whose largest value is outside gets exponents
_DIGITS = 4  # decimals for values below 10. Larger ones get fewer


class LabelledArray(np.ndarray[Any, Any]):
    """A NumPy vector or matrix that prints with its labels and can be indexed by those of text.

    Models of data frames give these. Whatever is computed from one, other than by `round`, has no
    labels.

    Attributes:
        labels: The labels along each axis.
    """

    labels: tuple[Sequence[Any], ...] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __getitem__(self, key: Any) -> Any:
        if self.labels and any(isinstance(part, str) for part in _parts(key)):
            key = tuple(map(_position, _parts(key), self.labels))
        return np.asarray(self)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), *self.labels)

    def round(self, decimals: int = 0, out: Any = None) -> Any:  # type: ignore[override]
        """The rounded values, with the same labels."""
        return with_labels(np.asarray(self).round(decimals, out), *self.labels)

    def to_pandas(self) -> Any:
        """A pandas frame, or a series for a vector."""
        import pandas

        kind = pandas.Series if self.ndim == 1 else pandas.DataFrame
        return kind(np.array(self), *map(list, self.labels))

    def _cells(self) -> list[list[str]]:
        """The header and the rows, each led by its label."""
        rows, columns = (*self.labels, ("",))[:2]
        values = np.asarray(self).reshape(len(rows), len(columns))
        shown, across = _ends(len(rows), _MOST_ROWS), _ends(len(columns), _MOST_COLUMNS)
        table = [["", *(str(rows[i]) for i in shown)]]
        table += [[str(columns[j]), *_format(values[shown, j])] for j in across]
        if len(across) < len(columns):
            table.insert(1 + _MOST_COLUMNS // 2, ["…"] * len(table[0]))
        cells = [list(row) for row in zip(*table, strict=True)]
        if len(shown) < len(rows):
            cells.insert(1 + _MOST_ROWS // 2, ["…"] * len(table))
        return cells

    def __repr__(self) -> str:
        if not self.labels:
            return repr(np.asarray(self))
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells
        ]
        return "\n".join(lines[1:] if self.ndim == 1 else lines)  # a vector has no header

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        if not self.labels:
            return None
        header, *rows = ([html.escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f"<tr><th>{label}</th>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>"
            for label, *row in rows
        )
        # These classes keep a notebook from reading the text between two $ as mathematics.
        return (
            '<table class="dataframe tex2jax_ignore mathjax_ignore">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


class Report:
    """A record that prints as a table under a caption."""

    def _caption(self) -> str:
        raise NotImplementedError

    def _table(self) -> LabelledArray:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """The printed table as a pandas frame."""
        return self._table().to_pandas()

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self._table()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._caption())}</p>{self._table()._repr_html_()}"


def feature_labels(model: PCAModel) -> tuple[Any, ...]:
    return model.feature_names or tuple(f"x{i}" for i in range(model.n_features))


def with_labels(array: Array, *labels: Sequence[Any]) -> LabelledArray:
    result = np.asarray(array).view(LabelledArray)
    result.labels = labels
    return result


def labelled(model: PCAModel, array: Array, *labels: Sequence[Any]) -> Array:
    """`array`, with labels if it belongs to a NumPy model of a data frame."""
    named = model.feature_names is not None and isinstance(array, np.ndarray)
    return with_labels(array, *map(tuple, labels)) if named else array


def by_feature(model: PCAModel, array: Array) -> Array:
    """`labelled`, for a vector over the features or a matrix of features × components."""
    labels = (model.feature_names or (), model.component_names[: array.shape[-1]])
    return labelled(model, array, *labels[: array.ndim])


def table(rows: Sequence[Any], columns: Mapping[str, Array]) -> LabelledArray:
    values = np.stack([on_host(column).ravel() for column in columns.values()], axis=1)
    return with_labels(values, rows, list(columns))


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _position(key: Any, labels: Sequence[Any]) -> Any:
    if not isinstance(key, str):
        return key
    if key not in labels:
        raise KeyError(f"{key!r} is not among this axis' labels, which start with {labels[:5]}.")
    return labels.index(key)


def _ends(length: int, most: int) -> list[int]:
    return [i for i in range(length) if i < most // 2 or i >= length - most // 2]


def _format(column: Array) -> list[str]:
    """Numbers with their decimal points in line."""
    finite = column[np.isfinite(column)]
    largest = np.max(abs(finite), initial=0)
    if largest >= _MOST_FIXED or 0 < largest < _LEAST_FIXED:
        return [f"{value:.3e}" for value in column]
    whole = np.all(finite == np.round(finite))
    decimals = 0 if whole else int(np.clip(_DIGITS - np.floor(np.log10(largest)), 1, _DIGITS))
    return [f"{value:z.{decimals}f}" for value in column]
