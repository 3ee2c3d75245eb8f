"""The door's functions under the names that some callers still use."""

from typing import Any

from narwhals.dependencies import is_into_series as is_series

from anypca._inputs.door import aligned, from_rows, from_scores, is_labelled, row_labels, values_of
from anypca._inputs.door import unpack as read_frame

__all__ = [
    "aligned",
    "from_rows",
    "from_scores",
    "is_frame",
    "is_series",
    "read_frame",
    "row_labels",
    "values_of",
]


def is_frame(x: Any) -> bool:
    return is_labelled(x) and not (is_series(x) and not hasattr(x, "index"))
