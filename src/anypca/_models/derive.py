"""Making one model from another."""

from dataclasses import replace
from typing import Any, TypeVar

from anypca._backend import is_array, library_of
from anypca._models.store import Record

R = TypeVar("R", bound=Record)


def derive(model: R, **changes: Any) -> R:
    """`dataclasses.replace`, with a compact copy of every array.

    Not every library has read-only arrays, and an edit of one model must not reach another.
    """
    state = model._state() | changes
    for name, value in state.items():
        if is_array(value):
            state[name] = library_of(value).copy(value, value.dtype)
    return replace(model, **state)
