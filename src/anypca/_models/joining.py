"""Making one batch of several models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, is_array
from anypca._models.model import PCAModel


def joined(parts: Sequence[PCAModel], order: HostArray, **changes: Any) -> PCAModel:
    """The members of the `parts` in this `order`. Each part has one batch axis, or none."""
    first, library, xp = parts[0], parts[0]._library, parts[0]._library.xp

    def join(name: str) -> Array:
        arrays = []
        for part in parts:
            value, shape = getattr(part, name), part.batch_shape or (1,)
            if not is_array(value) and name == "rank":
                value = library.indices(np.full(shape, value))
            elif not is_array(value):
                value = library.from_numpy(np.full(shape, value), first.scale.dtype)
            elif not part.batch_shape:
                value = value[None, ...]
            arrays.append(value)
        return xp.take(xp.concat(arrays), library.indices(order), axis=0)

    names = {name for name, value in first._state().items() if is_array(value)} | {"rank"}
    if any(is_array(part.n_samples) or part.n_samples != first.n_samples for part in parts):
        names.add("n_samples")
    each = [part.diagnostics for part in parts]
    shares = [one.estimated_share for one in each if one.estimated_share is not None]
    diagnostics = replace(
        max(each, key=lambda one: one.error_estimate),
        passes=max(one.passes for one in each),
        dropped_rows=sum(one.dropped_rows for one in each),
        estimated_share=_most(shares),
        weighted_rows=_most(one.weighted_rows for one in each if one.weighted_rows),
    )
    with library.making_model():
        arrays = {name: join(name) for name in names}
        assumed = any(part.counts_assumed for part in parts)
        return replace(first, **arrays, **changes, diagnostics=diagnostics, counts_assumed=assumed)


def _most(values: Iterable[Any]) -> Any:
    return max(values, default=None)
