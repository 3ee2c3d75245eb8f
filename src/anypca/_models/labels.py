"""The labels of a pandas index as JSON values, so that they find their rows again after `load`."""

import datetime
import numbers
from typing import Any

import numpy as np


def encode_label(label: Any) -> Any:
    """A label that JSON has no type for becomes `{"label": type, "text": …}`, or else its text."""
    if isinstance(label, tuple):
        return [encode_label(part) for part in label]
    if label is None or isinstance(label, str | bool):
        return label
    if isinstance(label, numbers.Real):
        return int(label) if isinstance(label, numbers.Integral) else float(label)
    if isinstance(label, datetime.date) and label == label:  # NaT is not equal to itself
        kind = "datetime" if isinstance(label, datetime.datetime) else "date"
        return {"label": kind, "text": label.isoformat()}
    if isinstance(label, datetime.timedelta):
        return {"label": "timedelta", "text": str(label // datetime.timedelta(microseconds=1))}
    return bool(label) if isinstance(label, np.bool_) else str(label)


def decode_label(saved: dict[str, str]) -> Any:
    """As Python's own types, which equal those of pandas. They count down to microseconds."""
    if saved["label"] == "timedelta":
        return datetime.timedelta(microseconds=int(saved["text"]))
    kind = {"datetime": datetime.datetime, "date": datetime.date}[saved["label"]]
    return kind.fromisoformat(saved["text"])
