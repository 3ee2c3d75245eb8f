"""Models as JAX pytrees. JAX is never imported for their sake.

`jax.jit` traces anew whenever the static part of a tree changes. So all that differs from one fit
to the next is a leaf, even a count, except for the diagnostics, whose text cannot be one.
"""

import math
import sys
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import is_array, library_of
from anypca._models.store import Record, plain_number

_COUNTS = frozenset({"n_samples", "rank", "n_iter", "converged"})
_REGISTERED: set[type[Record]] = set()
_REGISTERING = threading.Lock()


class _Static(NamedTuple):
    kind: type[Record]
    names: tuple[str, ...]  # of the leaves
    extra_axes: tuple[int, ...]  # that each array has, beyond those of the one with fewest
    settings: tuple[tuple[str, Any], ...]


def register_with_jax(kind: type[Record]) -> None:
    """Each model calls this as it is made, as JAX may have been imported at any time before."""
    if kind in _REGISTERED or (tree_util := sys.modules.get("jax.tree_util")) is None:
        return

    def flatten_with_keys(model: Record) -> tuple[list[tuple[Any, Any]], _Static]:
        leaves, static = _flatten(model)
        return list(zip(map(tree_util.GetAttrKey, static.names), leaves, strict=True)), static

    with _REGISTERING:
        if kind not in _REGISTERED:
            tree_util.register_pytree_with_keys(kind, flatten_with_keys, _unflatten, _flatten)
            _REGISTERED.add(kind)


def _flatten(model: Record) -> tuple[tuple[Any, ...], _Static]:
    if "_flat" in vars(model):  # JAX expects to get back the very leaves that it put in
        return vars(model)["_flat"]
    leaves, settings = {}, {}
    for name, value in model._state().items():
        if name in _COUNTS and value is not None:
            leaves[name] = _as_leaf(value, getattr(model, "batch_shape", ()))
        elif is_array(value):
            leaves[name] = value
        elif name == "diagnostics":
            unknown = {"solver": "unknown", "reason": "a JAX pytree holds no diagnostics"}
            settings[name] = replace(
                value, **unknown, passes=0, error_estimate=math.inf, sketch_error=None
            )
        else:
            settings[name] = value
    static = _Static(type(model), tuple(leaves), _extra_axes(leaves), tuple(settings.items()))
    return tuple(leaves.values()), static


def _unflatten(static: _Static, children: Iterable[Any]) -> Record:
    """JAX also puts placeholders, shapes or norms in a tree. Such a one only holds its leaves."""
    leaves = dict(zip(static.names, children, strict=True))
    state = dict(static.settings) | leaves
    if all(map(_holds_floats, leaves.values())) and _extra_axes(leaves) == static.extra_axes:
        usable = {
            name: _as_count(name, leaf) if name in _COUNTS else _widened(leaf)
            for name, leaf in leaves.items()
        }
        model = static.kind(**state | usable)
    else:
        model = object.__new__(static.kind)
        vars(model).update(state)
    vars(model)["_flat"] = tuple(leaves.values()), static
    return model


def _holds_floats(leaf: Any) -> bool:
    return is_array(leaf) and str(leaf.dtype) in ("bfloat16", "float16", "float32", "float64")


def _widened(leaf: Any) -> Any:
    """Mixed-precision training casts whole trees to half precision, in which no model computes."""
    return leaf if leaf.dtype.itemsize >= 4 else leaf.astype(np.float32)


def _extra_axes(leaves: dict[str, Any]) -> tuple[int, ...]:
    axes = [leaf.ndim for name, leaf in leaves.items() if name not in _COUNTS]
    return tuple(ndim - min(axes) for ndim in axes)


def _as_leaf(count: Any, batch: tuple[int, ...]) -> Any:
    """Floats, which `jax.grad` needs, and one for each member, which `jax.vmap` needs."""
    if not is_array(count):
        return np.full(batch, float(count))
    library = library_of(count)
    return library.cast(count, library.wide)


def _as_count(name: str, leaf: Any) -> Any:
    """As a fit gives it: a Python number, unless it is being traced or differs among members."""
    library = library_of(leaf)
    if not library.tracks_gradient(leaf):
        values = np.unique(library.to_numpy(leaf))
        if len(values) == 1 and not (name == "rank" and leaf.ndim):
            return bool(values[0]) if name == "converged" else plain_number(float(values[0]))
    return leaf if name == "n_samples" else library.cast(leaf, library.xp.int32)
