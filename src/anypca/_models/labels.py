"""Labels of rows and features as JSON values, so that `load` gives them back as they were.

A tuple is a list. From version 2 of the format, other types are objects whose "label" names them:

- "datetime", "date", "time" and "datetime64" have a `text` in ISO 8601. A datetime also has the
  name of its `zone`, or null.
- "timedelta", "Decimal" and "bytes" have a `text`: microseconds, the number, or hexadecimal digits.
- "timedelta64" has `parts`: the count and the unit.
- "pandas" has a `type`, the `parts` that make it, and a `plain` label for where pandas is absent.
- "titled" stands for all features. Its `parts` are their labels, and the names of the index levels.
- "grid" does too. Its `parts` are each dimension's name, length and labels; their axes, counted
  from the end; and the dimensions of the batch.
"""

import datetime
import numbers
from collections.abc import Callable, Iterable
from decimal import Decimal
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from anypca._backend import is_instance
from anypca._inputs.names import Dimension, Grid, TitledNames

_MICROSECOND = datetime.timedelta(microseconds=1)

# The types that are saved as their text, and what reads that.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda text: int(text) * _MICROSECOND,
    "datetime64": np.datetime64,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
}


def encode_label(label: Any) -> Any:
    """A label that JSON has no type for becomes `{"label": type, …}`, or else its text."""
    if label is None or isinstance(label, str | bool):
        return label
    if isinstance(label, Grid):
        return _tagged("grid", parts=(label.dimensions, label.axes, label.batch))
    if isinstance(label, TitledNames):
        return _tagged("titled", parts=(tuple(label), label.titles))
    if isinstance(label, tuple):
        return list(label) if are_texts(label) else [encode_label(part) for part in label]
    if isinstance(label, np.timedelta64):  # which counts as an integer
        return _tagged("timedelta64", parts=(int(label.astype(int)), np.datetime_data(label.dtype)))
    if isinstance(label, numbers.Real):
        return int(label) if isinstance(label, numbers.Integral) else float(label)
    if isinstance(label, np.bool_):
        return bool(label)
    if type(label).__module__.startswith("pandas"):
        return _encode_pandas(label)
    return _encode_text(label)


def are_texts(labels: Iterable[Any]) -> bool:
    """Thousands of column names take longer to look at one by one than a model takes to save."""
    return set(map(type, labels)) == {str}


def _tagged(kind: str, **items: Any) -> dict[str, Any]:
    return {"label": kind} | {name: encode_label(item) for name, item in items.items()}


def _encode_text(label: Any) -> Any:
    if isinstance(label, datetime.datetime):
        return _tagged("datetime", text=label.isoformat(), zone=getattr(label.tzinfo, "key", None))
    if isinstance(label, datetime.timedelta):
        return _tagged("timedelta", text=str(label // _MICROSECOND))
    if isinstance(label, bytes):
        return _tagged("bytes", text=label.hex())
    kind = type(label).__name__
    return _tagged(kind, text=str(label)) if kind in _PARSERS else str(label)


def _encode_pandas(label: Any) -> Any:
    """The class, its arguments, and what stands for the label where pandas is not installed."""
    if is_instance(label, "pandas", "Timestamp"):
        zone = getattr(label.tz, "key", None) or getattr(label.tz, "zone", None)
        parts: tuple[Any, ...] = (label.isoformat(), zone, label.unit)
    elif is_instance(label, "pandas", "Timedelta"):
        parts = (label.to_timedelta64(),)
    elif is_instance(label, "pandas", "Period"):
        parts = (str(label.start_time), label.freqstr)
    elif is_instance(label, "pandas", "Interval"):
        parts = (label.left, label.right, label.closed)
    else:
        return str(label)
    return _tagged("pandas", type=type(label).__name__, parts=parts) | {
        "plain": _encode_text(label)
    }


def has_typed_labels(encoded: Any) -> bool:
    """Whether it holds more than JSON's own values, which are all that version 1 knows."""
    return isinstance(encoded, dict) or (
        isinstance(encoded, list) and not are_texts(encoded) and any(map(has_typed_labels, encoded))
    )


def decode_label(saved: Any) -> Any:
    if isinstance(saved, list):
        return tuple(map(decode_label, saved))
    if not isinstance(saved, dict):
        return saved
    kind = saved["label"]
    if kind == "pandas" and find_spec("pandas") is None:
        return decode_label(saved["plain"])
    if kind in _PARSERS:
        label = _PARSERS[kind](saved["text"])
        return label.astimezone(ZoneInfo(saved["zone"])) if saved.get("zone") else label
    build = {"grid": _grid, "titled": TitledNames.of, "timedelta64": np.timedelta64}
    make: Any = _pandas_type(saved["type"]) if kind == "pandas" else build[kind]
    return make(*decode_label(saved["parts"]))


def _grid(dimensions: Any, axes: tuple[int, ...], batch: Any) -> Grid:
    return Grid(tuple(map(Dimension._make, dimensions)), axes, tuple(map(Dimension._make, batch)))


def _pandas_type(name: str) -> Callable[..., Any]:
    import pandas

    def timestamp(text: str, zone: str | None, unit: str) -> Any:
        return pandas.Timestamp(text, tz=zone).as_unit(unit)

    others = {kind.__name__: kind for kind in (pandas.Timedelta, pandas.Period, pandas.Interval)}
    return timestamp if name == "Timestamp" else others[name]
