"""Checks on the plain arguments that users pass."""

import math
import numbers
import operator
from collections.abc import Collection
from typing import Any

import numpy as np


def check_flag(value: Any, name: str) -> bool:
    """Truth alone will not do, as the text "false" is true."""
    if not (isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def whole_number(value: Any, name: str, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return operator.index(value)


def real_number(value: Any, name: str, least: float = 0, below: float = math.inf) -> float:
    if not (isinstance(value, (int, float, numbers.Real)) and -math.inf < float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number, but is {value!r}.")
    if not least <= float(value) < below:
        span = f"at least {least:g}" if below == math.inf else f"from {least:g} to below {below:g}"
        raise ValueError(f"{name} must be {span}, but is {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Collection[str | None]) -> None:
    if not ((value is None or isinstance(value, str)) and value in choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, but is {value!r}.")
