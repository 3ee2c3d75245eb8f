"""Arrays whose values are made a block at a time, so that the whole is never copied."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anypca._backend import Array, DType, HostArray, is_dask, is_sparse, library_of

_FEW_VALUES = 2**18  # a copy of so few is no larger than a block would be


def is_file(x: Any) -> bool:
    """Whether `x` reads its values when it is sliced, as h5py and Zarr arrays and views do."""
    sliceable = hasattr(x, "chunks") and isinstance(getattr(x, "dtype", None), np.dtype)
    return sliceable and not (is_dask(x) or hasattr(x, "isel"))  # xarray's arrays have chunks too


class View(ABC):
    """Like a file, it gives a NumPy array for a tuple of slices."""

    chunks = None

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape, self.ndim, self.dtype = tuple(shape), len(shape), np.dtype(dtype)

    @abstractmethod
    def __getitem__(self, index: Any) -> Array: ...

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> HostArray:
        return np.asarray(self[...], dtype)

    def unless_small(self) -> Array:
        return self[...] if self.ndim < 2 or math.prod(self.shape) <= _FEW_VALUES else self


class Converted(View):
    """`convert` of each block of `x`, in this machine's byte order."""

    def __init__(self, x: Any, dtype: DType, convert: Callable[[Any], HostArray]) -> None:
        super().__init__(x.shape, np.dtype(dtype).newbyteorder("="))
        self._x, self._convert, self.chunks = x, convert, getattr(x, "chunks", None)

    def __getitem__(self, index: Any) -> HostArray:
        return np.asarray(self._convert(self._x[index]), self.dtype)


class Pages(View):
    """Rows that can be read only in consecutive runs, each of which may be sparse.

    Attributes:
        edges: The positions along `axis` between which a page lies.
        like: An array of the kind that a page is.
    """

    def __init__(
        self,
        shape: Sequence[int],
        like: Array,
        edges: Sequence[int],
        read: Callable[[slice], Array],
        axis: int = 0,
    ) -> None:
        super().__init__(shape, like.dtype)
        self.like, self.edges, self.read, self.axis = like, edges, read, axis

    def __getitem__(self, index: Any) -> Array:
        whole = self.read(slice(0, self.shape[self.axis]))
        return (whole.toarray() if is_sparse(whole) else whole)[index]


class _Flattened(View):
    def __init__(self, x: Any, axes: tuple[int, ...]) -> None:
        self._x, self._axes = x, tuple(axis % x.ndim for axis in axes)
        self._others = [axis for axis in range(x.ndim) if axis not in self._axes]
        super().__init__(_flat_shape(x.shape, self._axes), x.dtype)

    def __getitem__(self, index: Any) -> HostArray:
        *rows, columns = (slice(None),) * self.ndim if index is ... else index
        start, stop, _ = columns.indices(self.shape[-1])
        # Only that part of the first feature axis is read which holds the columns.
        inner = max(math.prod(self._x.shape[axis] for axis in self._axes[1:]), 1)
        first = start // inner
        parts = dict(zip(self._others, rows, strict=True))
        parts[self._axes[0]] = slice(first, -(-stop // inner))
        block = self._x[tuple(parts.get(axis, slice(None)) for axis in range(self._x.ndim))]
        flat = np.reshape(_moved_last(np, block, self._axes), _flat_shape(block.shape, self._axes))
        return flat[..., start - first * inner : stop - first * inner]


def flattened(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with one last axis in place of `axes`."""
    axes = tuple(axis % x.ndim for axis in axes)
    if axes == (x.ndim - 1,):
        return x
    shape = _flat_shape(x.shape, axes)
    if is_file(x):
        return _Flattened(x, axes).unless_small()
    if is_dask(x):
        if any(x.numblocks[axis] > 1 for axis in axes):
            x = x.rechunk({axis: -1 if axis in axes else "auto" for axis in range(x.ndim)})
        return _moved_last(np, x, axes).reshape(shape)
    xp = library_of(x).xp
    if not isinstance(x, np.ndarray):
        return xp.reshape(_moved_last(xp, x, axes), shape)
    try:
        return np.reshape(_moved_last(np, x, axes), shape, copy=False)
    except ValueError:  # the axes are not neighbours in memory
        return _Flattened(x, axes).unless_small()


def unflattened(rows: Array, shape: tuple[int, ...], axes: tuple[int, ...] = ()) -> Array:
    """With axes of this `shape` in place of the last, at `axes` if the result has those."""
    xp = np if is_dask(rows) else library_of(rows).xp
    result = xp.reshape(rows, (*rows.shape[:-1], *shape))
    if not axes or min(axes) < -result.ndim:
        return result
    return xp.moveaxis(result, tuple(range(-len(shape), 0)), axes)


def _moved_last(xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
    return xp.moveaxis(x, axes, tuple(range(-len(axes), 0)))


def _flat_shape(shape: Sequence[int], axes: tuple[int, ...]) -> tuple[int, ...]:
    others = (length for axis, length in enumerate(shape) if axis not in axes)
    return (*others, math.prod([shape[axis] for axis in axes]))


def chunk_like(x: Array) -> Array:
    """An empty array of the library and the dtype of a Dask array's chunks."""
    from dask.array.utils import meta_from_array

    return meta_from_array(x)


def with_known_shape(x: Array) -> Array:
    """A Dask array whose rows were filtered has to be computed once for them to be counted."""
    unknown = is_dask(x) and any(math.isnan(length) for length in x.shape)
    return x.copy().compute_chunk_sizes() if unknown else x  # which would change the user's array
