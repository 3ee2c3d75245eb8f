"""Warnings that point at the user's own line, however deep the call that raises them."""

import inspect
import warnings

_IN_BETWEEN = ("anypca", "torch")  # torch wraps a fit to keep it from its compiler


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _IN_BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
