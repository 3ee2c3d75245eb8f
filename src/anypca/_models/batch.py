"""Taking members out of a batch of PCAs, and joining models into one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from anypca._backend import Array, HostArray, Library, is_array, library_of
from anypca._inputs.names import Dimension, Grid, Names
from anypca._linalg import engine_for
from anypca._models.gaps import Normal
from anypca._models.store import plain_number

if TYPE_CHECKING:
    from anypca._models.model import PCAModel


def fields_of_members(
    library: Library, fields: dict[str, Any], batch: tuple[int, ...], index: Any
) -> dict[str, Any]:
    """Those `fields` of a batch of PCAs that change when it is indexed."""
    if (labels := fields["groups"]) and _is_label(index):
        raise IndexError(
            f"A model is indexed by position, but got {index!r}. For the group with a label, use "
            "model[model.groups.index(label)]."
        )
    positions = _member_positions(index, batch)
    changes = {
        name: _take_members(library, value, len(batch), positions)
        for name, value in fields.items()
        if is_array(value) and value.ndim
    }
    if positions.ndim == 0:  # the counts of a single PCA are Python's numbers
        for name in changes.keys() & {"rank", "n_samples"}:
            if not library.tracks_gradient(changes[name]):
                changes[name] = plain_number(float(changes[name]))
    if fields["feature_axis"] >= 0:
        changes["feature_axis"] = fields["feature_axis"] + positions.ndim - len(batch)
    if labels:  # which belong to a batch of one axis
        is_flat = positions.ndim == len(batch) == 1
        changes["groups"] = tuple(labels[i] for i in positions) if is_flat else None
    return changes | {"feature_names": _names_of_members(fields["feature_names"], index)}


def _is_label(index: Any) -> bool:
    """Whether it holds what is no position. NumPy would take a lone bool for a new axis."""
    parts = [part for part in _parts(index) if not isinstance(part, slice | EllipsisType | None)]
    kinds = ((np.asarray(part).dtype.kind, np.ndim(part)) for part in parts if np.size(part))
    return any(kind not in ("iub" if ndim else "iu") for kind, ndim in kinds)


def _member_positions(index: Any, batch: tuple[int, ...]) -> HostArray:
    """Where the members that a NumPy index picks are in the flattened batch, in their new shape."""
    if not batch:
        raise TypeError(
            "Only a batch of PCAs, which batch_dims or groups gives, has members to index. To "
            "choose components, use truncate, project or remove."
        )
    try:
        positions = np.asarray(np.arange(math.prod(batch)).reshape(batch)[_parts(index)])
    except IndexError as error:
        raise IndexError(f"The model is a batch of the shape {batch}: {error}") from None
    if positions.size == 0:
        raise IndexError(f"{index!r} picks no member of a batch of the shape {batch}.")
    return positions


def _names_of_members(names: Names, index: Any) -> Names:
    """A DataArray's names include the labels of the batch, which have to follow an index."""
    if not (isinstance(names, Grid) and names.batch):
        return names
    parts = _parts(index)
    if sum(np.ndim(part) for part in parts) > 1 or any(p is None or p is ... for p in parts):
        return replace(names, batch=())  # its axes are no longer those of the dimensions
    batch = []
    for along, part in zip(names.batch, chain(parts, repeat(slice(None))), strict=False):
        if (kept := np.arange(along.length)[part]).ndim:
            labels = along.labels and tuple(along.labels[i] for i in kept)
            batch.append(Dimension(along.name, len(kept), labels))
    return replace(names, batch=tuple(batch))


def _parts(index: Any) -> tuple[Any, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(library_of(part).to_numpy(part) if is_array(part) else part for part in parts)


def _take_members(library: Library, array: Array, batch_dims: int, positions: HostArray) -> Array:
    """A copy of the members of one of a model's arrays."""
    xp, own = library.xp, tuple(array.shape[batch_dims:])
    members = xp.reshape(array, (math.prod(array.shape[:batch_dims]), *own))
    taken = xp.take(members, library.indices(positions.ravel()), axis=0)
    return xp.reshape(taken, (*positions.shape, *own))


def joined(parts: Sequence["PCAModel"], order: HostArray, **changes: Any) -> "PCAModel":
    """The members of the `parts` in this `order`. Each part has one batch axis, or none."""
    if most := max(0 if p.gap_loadings is None else p.gap_loadings.shape[-2] for p in parts):
        parts = [_with_factors(part, most) for part in parts]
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


def _with_factors(model: "PCAModel", count: int) -> "PCAModel":
    """One that fills gaps as it did, by a factor model with room for `count` or k factors."""
    library, dtype, count = model._library, model.scale.dtype, max(count, model.n_components)
    xp, loadings, deviations = library.xp, model.gap_loadings, model.gap_deviations
    with library.making_model():
        if loadings is None:
            normal = Normal.of(engine_for(library, native=True), model._gaps())
            loadings = library.cast(normal.loadings * xp.sqrt(normal.unit), dtype)
            noise = library.cast(xp.sqrt(normal.noise * normal.unit), dtype)
            deviations = noise[0, :] * xp.ones_like(model.scale)
        unused = library.zeros((count - loadings.shape[0], model.n_features), dtype)
        return replace(model, gap_loadings=xp.concat([loadings, unused]), gap_deviations=deviations)


def _most(values: Iterable[Any]) -> Any:
    return max(values, default=None)
