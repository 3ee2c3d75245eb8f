"""A PCA for each group of rows: cut them into parts, fit each part, and join the models.

A part is a batch of groups of about one size, padded under a mask, or else a single group. So a
device waits once for each doubling of the size, and each part gets the solver that suits its shape.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, is_array, is_dask, is_sparse, library_of
from anypca._inputs.checks import read_weights
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.groups import check_shape, factorize
from anypca._inputs.layout import Layout
from anypca._inputs.names import in_member
from anypca._inputs.views import is_file, with_known_shape
from anypca._linalg import HOST, engine_for, engine_of
from anypca._models.batch import joined
from anypca._models.model import PCAModel
from anypca._pca.options import Options
from anypca._rows.preparing import take_rows
from anypca._rows.weights import Weights

# From rows, their weights, `batch_dims` and the options, to their model.
FitPart = Callable[[Unpacked, Array, int, Options], PCAModel]

_MOST_PADDING = 2  # the largest group of a batch over its smallest
# On the host, larger matrices iterate, and a batch of them would take as many steps as its slowest.
_LARGEST_MATRIX_IN_A_HOST_BATCH = 192


def fit_groups(
    fit_part: FitPart, opened: Unpacked, labels: Any, weights: Any, options: Options
) -> PCAModel:
    rows, start = _GroupedRows(opened, labels, weights), options.start
    if start is not None and getattr(start, "groups", None) != rows.groups:
        raise ValueError("start must be the model of an earlier fit with the same groups.")
    options = replace(options, n_components=_count(rows, options))
    options = options.arranged(opened.names, (len(rows.groups), rows.width), rows.groups)
    if not rows.has_whole_weights:  # even in a group whose own weights happen to be whole
        options = replace(options, weight_kind=options.weight_kind or "relative")

    def fit(members: HostArray, in_place: bool = False) -> list[PCAModel]:
        is_batch, index = len(members) > 1, members if len(members) > 1 else int(members[0])
        try:
            part = rows.masked(members[0]) if in_place else rows.gathered(members)
            return [fit_part(*part, int(is_batch), _of_members(options, index))]
        except ValueError as error:
            if in_place:
                raise ValueError(f"In group {rows.groups[members[0]]!r}: {error}") from None
        # Find the group at fault, and let the message count its rows as the caller does.
        if not is_batch:
            return fit(members, in_place=True)
        return [model for half in np.array_split(members, 2) for model in fit(half)]

    parts = list(rows.parts(can_batch=options.missing == "raise"))
    models = [model for members, in_place in parts for model in fit(members, in_place)]
    order = np.argsort(np.concat([members for members, _ in parts]))
    axis = rows.layout.feature_axis
    return joined(models, order, groups=rows.groups, feature_axis=axis + (axis >= 0))


def _of_members(options: Options, index: HostArray | int) -> Options:
    point, scale = (
        None if rows is None else _taken(rows, np.asarray(index))
        for rows in (options.point, options.scale)
    )
    return replace(options, point=point, scale=scale, start=options.start and options.start[index])


def _count(rows: "_GroupedRows", options: Options) -> int:
    """The number of components, which every group has to have the rows for."""
    sizes = rows.sizes
    k = options.most_components((len(sizes), int(sizes.max(initial=0)), rows.width))
    if (is_small := sizes < k).any():
        fewer = f"Ask for at most {sizes.min()} components, or leave" if sizes.min() else "Leave"
        raise ValueError(
            f"There are too few rows for {k} components: {sizes[is_small][0]}"
            f"{in_member(is_small, rows.groups)}. {fewer} out the rows of such groups."
        )
    return k


class _GroupedRows:
    """Where the rows of each group are. Those without weight belong to none."""

    def __init__(self, opened: Unpacked, labels: Any, weights: Any) -> None:
        x = with_known_shape(opened.values)
        for array in (x, labels, weights):
            if is_array(array):
                library_of(array).require_values(array)
        self.layout = Layout.of(tuple(x.shape), opened.feature_axis, 0)
        _, self._samples, self.width = self.layout.split(tuple(x.shape))
        check_shape(labels, self._samples, "groups")
        self.groups, codes = factorize(labels, math.prod(self._samples), "groups")
        self._opened = Unpacked(x, opened.names, opened.feature_axis)
        self._weights: Array = None
        self.has_whole_weights = True
        if weights is not None:
            values, totals = Weights.read(weights, HOST, (), self._samples)
            self._weights, self.has_whole_weights = values.ravel(), totals.whole
            codes = np.where(self._weights > 0, codes, len(self.groups))
            if (library := library_of(weights)).tracks_gradient(weights):
                own = read_weights(weights, engine_for(library, native=True), (), self._samples)
                own = library.xp.broadcast_to(library.cast(own, library.wide), self._samples)
                self._weights = library.xp.reshape(own, (-1,))
        self._codes = codes.astype(np.min_scalar_type(len(self.groups)))  # which sort the fastest
        self._order = np.argsort(self._codes, stable=True)
        self.sizes = np.bincount(codes, minlength=len(self.groups))[: len(self.groups)]
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._x = x.tocsr() if hasattr(x, "tocsr") else x

    def parts(self, can_batch: bool) -> Iterator[tuple[HostArray, bool]]:
        """The groups of each part, and whether it is read where it lies and not from a copy."""
        x, sizes, width = self._x, self.sizes, self.width
        is_dense = not (is_file(x) or is_dask(x) or is_sparse(x))
        can_gather = is_dense or hasattr(x, "tocsr")
        engine = engine_of(x) if is_dense else HOST
        most_rows = max(engine.block_size // width, len(self._codes) // 2)
        batch_rows = engine.block_size // width if engine.on_host else most_rows
        pending = np.argsort(-sizes, stable=True)
        while len(pending):
            size, count = int(sizes[pending[0]]), 1
            is_slower = engine.on_host and min(size, width) > _LARGEST_MATRIX_IN_A_HOST_BATCH
            if is_dense and can_batch and not is_slower:
                alike = sizes[pending[: batch_rows // size]] * _MOST_PADDING >= size
                count = max(int(np.count_nonzero(alike)), 1)
            yield pending[:count], size > most_rows or not can_gather
            pending = pending[count:]

    def masked(self, member: int) -> tuple[Unpacked, Array]:
        weights = _where(self._codes == member, self._weights)
        return self._opened, library_of(weights).xp.reshape(weights, self._samples)

    def gathered(self, members: HostArray) -> tuple[Unpacked, Array]:
        """A copy of their rows, with the features last. The first member is the largest."""
        sizes, steps = self.sizes[members, None], np.arange(self.sizes[members[0]])
        positions = self._order[self._starts[members, None] + np.minimum(steps, sizes - 1)]
        positions = positions if len(members) > 1 else positions[0]
        weights = None if self._weights is None else _taken(self._weights, positions)
        if sizes.min() < len(steps):
            weights = _where(steps < sizes, weights)
        x = self._x
        if self.layout.feature_axis != -1:
            x = library_of(x).xp.moveaxis(x, self.layout.feature_axis, -1)
        return Unpacked(_taken(x, positions, self._samples), self._opened.names, -1), weights


def _taken(x: Array, positions: HostArray, samples: tuple[int, ...] = ()) -> Array:
    """What is at these flat `positions` along the first axis, or along axes of `samples`."""
    if is_sparse(x):
        return x[positions]
    if isinstance(x, np.ndarray) and x.ndim == 2 and x.flags.forc and len(samples) == 1:
        return take_rows(x, positions.ravel()).reshape(*positions.shape, -1)  # twice as fast
    library, rest = library_of(x), tuple(x.shape[len(samples) or 1 :])
    if library.name != "standard":  # `take` and `reshape` may copy the whole of a strided array
        index = np.unravel_index(positions, samples) if len(samples) > 1 else (positions,)
        return x[tuple(map(library.indices, index))]
    xp, index = library.xp, library.indices(positions.ravel())
    return xp.reshape(xp.take(xp.reshape(x, (-1, *rest)), index, axis=0), (*positions.shape, *rest))


def _where(mask: HostArray, weights: Array) -> Array:
    if weights is None or isinstance(weights, np.ndarray):
        return mask if weights is None else mask * weights
    return weights * library_of(weights).from_numpy(mask, weights.dtype)
