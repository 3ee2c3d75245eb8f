"""Which components and variables a plot shows, and which rows it names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anypca._backend import HostArray, is_array, library_of
from anypca._inputs.arguments import whole_number
from anypca._inputs.containers.base import in_order_of
from anypca._inputs.dispatch import row_labels
from anypca._inputs.groups import check_shape
from anypca.stats._blocks import one_per_row
from anypca.stats._checks import check_single, chosen
from anypca.stats._monitoring.monitor import Scores
from anypca.stats._readable.result import fitted


def plane(model: Any, components: tuple[int, int], what: str) -> list[int]:
    check_single(fitted(model), what)
    positions = chosen(model, components)
    if len(positions) != 2:
        raise ValueError(f"{what} draws two components, but got {components!r}.")
    return positions


def largest(sizes: Any, top: int | None) -> Any:
    """The positions of the `top` largest sizes, from the largest down."""
    if top is not None:
        whole_number(top, "top", least=1)
    return np.argsort(-sizes, kind="stable")[:top]


def strongest(values: Any, top: int | None) -> Any:
    """The positions of `top` rows, for which each column takes its largest entries in turn."""
    ranks = np.argsort(np.argsort(-abs(values), axis=0, kind="stable"), axis=0)
    turns = np.where(values == 0, len(values), ranks).min(axis=1)
    longest = largest(np.linalg.norm(values, axis=1), None)  # which go first within a turn
    return longest[largest(-turns[longest], top)]


def row_names(index: Any, rows: Any) -> list[str]:
    """The labels of some rows in a pandas index, or else their positions."""
    if index is None:
        return [str(row) for row in rows]
    levels = [index[rows].get_level_values(i).astype(str) for i in range(index.nlevels)]
    return [", ".join(map(str, parts)) for parts in zip(*levels, strict=True)]


def named_rows(annotate: Any, model: Any, x: Any, n_rows: int, also: Any = ()) -> dict[int, str]:
    """The text for each row that `annotate` chooses, and then for the positions in `also`.

    `x` are rows of the `model`, or what a monitor found in them.
    """
    texts: dict[int, str] = {}
    index = x.index if isinstance(x, Scores) else row_labels(x, model.feature_names)
    if hasattr(annotate, "to_dict") and annotate.ndim == 1:  # a pandas series
        is_mask = annotate.dtype.kind == "b"
        annotate = annotate.fillna(False).astype(bool) if is_mask else annotate.dropna().to_dict()
    if isinstance(annotate, Mapping):
        for key, text in annotate.items():
            texts |= dict.fromkeys(_find([key], index, n_rows).tolist(), str(text))
    elif np.ndim(annotate) and _on_host(annotate).dtype == bool:
        also = [*_in_mask(annotate, model, x, n_rows), *also]
    elif annotate is not None:
        also = [*_listed(annotate, index, n_rows), *also]
    rows = np.asarray(also, dtype=int)
    names = dict(zip(rows.tolist(), row_names(index, rows), strict=True))
    return texts | names | texts  # the user's come first, and have the last word


def _on_host(keys: Any) -> HostArray:
    return library_of(keys).to_numpy(keys) if is_array(keys) else np.asarray(keys)


def _in_mask(mask: Any, model: Any, x: Any, n_rows: int) -> HostArray:
    if isinstance(x, Scores):
        check_shape(mask := in_order_of(x.index, mask, "annotate"), x.alarm.shape, "annotate")
    else:
        mask = one_per_row(model, x, mask, "annotate")
    if (mask := _on_host(mask)).size != n_rows:
        raise ValueError(f"annotate is a mask of {mask.size} values, but there are {n_rows} rows.")
    return np.flatnonzero(mask)


def _listed(annotate: Any, index: Any, n_rows: int) -> HostArray:
    if isinstance(annotate, bool):
        return np.arange(n_rows if annotate else 0)
    if isinstance(annotate, str) or np.ndim(annotate) == 0:
        return _find([annotate], index, n_rows)
    keys = _on_host(annotate)
    has_axes = index is None and keys.size > max(keys.shape)  # as `nonzero` gives for a matrix
    if has_axes or (keys.size == n_rows > 2 and np.isin(keys, (0, 1)).all()):
        raise ValueError(
            "annotate takes a mask of booleans, or one label or position for each chosen row. "
            "Positions count over all sample axes, as np.flatnonzero(mask) does."
        )
    return _find(list(keys.ravel() if is_array(annotate) else annotate), index, n_rows)


def _find(keys: list[Any], index: Any, n_rows: int) -> HostArray:
    """The positions of labels in a pandas index. Without one, the keys are positions."""
    positions, found = np.arange(n_rows), [np.zeros(0, int)]
    for key in keys:
        try:
            found.append(np.ravel(positions[key if index is None else index.get_loc(key)]))
        except (KeyError, IndexError):
            known = f"positions below {n_rows}" if index is None else "the labels in their index"
            raise ValueError(f"annotate names {key!r}, but the rows go by {known}.") from None
    return np.concatenate(found)
