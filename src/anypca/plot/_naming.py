"""Which rows a plot names, and what it calls them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anypca._backend import HostArray, is_array, library_of
from anypca._inputs.containers.base import in_order_of


def row_names(index: Any, rows: Any) -> list[str]:
    """The labels of some rows in a pandas index, or else their positions."""
    if index is None:
        return [str(row) for row in rows]
    levels = [index[rows].get_level_values(i).astype(str) for i in range(index.nlevels)]
    return [", ".join(map(str, parts)) for parts in zip(*levels, strict=True)]


def named_rows(annotate: Any, index: Any, n_rows: int, also: Any = ()) -> dict[int, str]:
    """The text for each row that `annotate` chooses, and then for the positions in `also`."""
    texts: dict[int, str] = {}
    if hasattr(annotate, "to_dict") and annotate.ndim == 1:  # a pandas series
        is_mask = annotate.dtype.kind == "b"
        annotate = annotate.fillna(False).astype(bool) if is_mask else annotate.dropna().to_dict()
    if isinstance(annotate, Mapping):
        for key, text in annotate.items():
            texts |= dict.fromkeys(_find([key], index, n_rows).tolist(), str(text))
    elif annotate is not None:
        also = [*_chosen(annotate, index, n_rows), *also]
    rows = np.asarray(also, dtype=int)
    names = dict(zip(rows.tolist(), row_names(index, rows), strict=True))
    return texts | names | texts  # the user's come first, and have the last word


def _chosen(annotate: Any, index: Any, n_rows: int) -> HostArray:
    if isinstance(annotate, bool):
        return np.arange(n_rows if annotate else 0)
    if isinstance(annotate, str) or np.ndim(annotate) == 0:
        return _find([annotate], index, n_rows)
    keys = library_of(annotate).to_numpy(annotate).ravel() if is_array(annotate) else annotate
    if np.asarray(keys).dtype != bool:
        return _find(list(keys), index, n_rows)
    mask = np.asarray(in_order_of(index, keys, "annotate"), dtype=bool)
    if mask.size != n_rows:
        raise ValueError(f"annotate is a mask of {mask.size} values, but there are {n_rows} rows.")
    return np.flatnonzero(mask)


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
