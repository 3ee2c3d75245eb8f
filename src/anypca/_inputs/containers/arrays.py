"""Containers without labels: arrays of any kind, files, and nested lists."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import (
    NUMPY,
    Array,
    DType,
    HostArray,
    is_dask,
    is_instance,
    is_sparse,
    library_of,
)
from anypca._inputs.arguments import whole_number
from anypca._inputs.containers.base import Unpacked, Wanted
from anypca._inputs.containers.refusals import refusal, refuse_if_unreadable
from anypca._inputs.names import Dimension, Grid
from anypca._inputs.views import Converted, View, flattened, is_file, with_known_shape
from anypca._linalg.long_numbers import LONGEST_EXACT, sample_of

_LAST_REAL_TYPE = np.dtype(np.longdouble).num  # NumPy numbers its booleans, integers, floats first
_PLAIN_TENSORS = (("torch", "Tensor"), ("torch.nn.parameter", "Parameter"))
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def is_plain(x: Any) -> bool:
    """A quick test for an array that needs no conversion. It may miss some."""
    if type(x) is np.ndarray:
        return x.dtype.isnative and x.dtype.num <= _LAST_REAL_TYPE
    if (type(x).__module__, type(x).__name__) not in _PLAIN_TENSORS:
        return False
    return not (x.is_nested or x.is_quantized or _is_tiny_float(x.dtype))


def read(x: Any, wanted: Wanted) -> Unpacked:
    values, (names, axis, batch_dims) = to_array(x), wanted
    if isinstance(names, Grid):
        return Unpacked(_along_grid(values, names), names, -1)
    if not isinstance(axis, (tuple, list)):
        return Unpacked(values, names, axis)
    values = with_known_shape(values)
    axes = checked_axes(axis, tuple(values.shape), batch_dims)
    if len(axes) == 1:
        return Unpacked(values, names, axis[0])
    grid = Grid(tuple(Dimension(None, values.shape[axis]) for axis in axes), axes)
    return Unpacked(flattened(values, axes), grid, -1)


def _along_grid(x: Array, grid: Grid) -> Array:
    """The axes of the features are where the fit had them, or last, or are flat already."""
    if len(grid.axes) > 1:
        for axes in (grid.axes, tuple(range(-len(grid.axes), 0))):
            if min(axes) >= -x.ndim and tuple(x.shape[axis] for axis in axes) == grid.shape:
                return flattened(x, axes)
    return x


def checked_axes(given: Sequence[Any], shape: tuple[int, ...], batch_dims: int) -> tuple[int, ...]:
    """The axes of the features, counted from the end."""
    ndim, axes = len(shape), [whole_number(axis, "feature_axis") for axis in given]
    valid = {axis % ndim for axis in axes if -ndim <= axis < ndim and axis % ndim >= batch_dims}
    if not 0 < len(valid) == len(axes) < ndim - batch_dims:
        raise ValueError(
            f"feature_axis={given} must name different axes of shape {shape} that come after its "
            f"{batch_dims} batch axes, and leave one for the samples."
        )
    return tuple(axis % ndim - ndim for axis in axes)


def to_array(x: Any, name: str = "x") -> Array:
    """An array, a sparse matrix, a file, a view or a Dask array, with NaN for masked values."""
    if is_plain(x) or isinstance(x, View) or is_dask(x):  # each chunk comes here on its own
        return x
    refuse_if_unreadable(first_leaf(x), name)
    if isinstance(x, np.ndarray):
        return _from_numpy(x, name)
    if isinstance(x, list | tuple):
        return _from_sequence(x, name)
    if is_instance(x, "jax.experimental.sparse", "JAXSparse"):
        return _from_jax_sparse(x)
    if is_instance(x, "sparse", "SparseArray"):  # pydata's, of which DOK has to be converted
        return (x if hasattr(x, "to_scipy_sparse") else x.to_coo()).to_scipy_sparse()
    if (library := library_of(x)) is not NUMPY:
        # The standard says nothing of strides, and dpnp misreads a view that runs backwards.
        if library.name == "standard" and min(library.strides(x) or [0]) < 0:
            x = library.xp.reshape(x, x.shape, copy=True)
        return library.cast(x, library.xp.float32) if _is_tiny_float(x.dtype) else x
    if is_sparse(x) or is_file(x):
        return _in_native_order(x)
    if hasattr(x, "chunking"):  # a netCDF variable, whose blocks are unpacked and masked
        return _unmasked(x, x[(slice(0, 1),) * x.ndim])
    if isinstance(x, str | bytes) or not _is_array_like(x):
        raise refusal(x, name)
    return _from_numpy(_parsed(np.asanyarray, x, name), name)


def _is_array_like(x: Any) -> bool:
    if isinstance(x, Sequence | int | float):
        return True
    return any(hasattr(x, protocol) for protocol in _ARRAY_PROTOCOLS)


def _is_tiny_float(dtype: DType) -> bool:
    """Floats of 8 bits or fewer can be stored, and little else."""
    return getattr(dtype, "itemsize", None) == 1 and "float" in str(dtype)


def _from_numpy(x: HostArray, name: str) -> Array:
    if x.dtype.names:
        raise refusal(x, name, f"It has named fields: pass pandas.DataFrame({name}).")
    if x.dtype == object:
        return _parsed(_from_objects, x, name)
    if np.ma.is_masked(x) or _is_tiny_float(x.dtype):
        return _unmasked(x, sample_of(np.ma.atleast_1d(x)))
    return _in_native_order(x if isinstance(x, np.memmap) else np.asarray(x))


def _in_native_order(x: Array) -> Array:
    """A dtype with swapped bytes, as in a FITS file, would equal none that later code tests for."""
    return x if x.dtype.isnative else Converted(x, x.dtype, np.asarray).unless_small()


def _float_for(dtype: DType) -> DType:
    return np.float32 if _is_tiny_float(dtype) else NUMPY.float_for(dtype)


def _unmasked(x: Any, sample: HostArray) -> Array:
    is_far = sample.dtype.kind in "iu" and np.any(abs(sample) > LONGEST_EXACT)
    dtype = np.longdouble if is_far else _float_for(sample.dtype)
    return Converted(x, dtype, partial(_with_nan, dtype)).unless_small()


def _with_nan(dtype: DType, block: HostArray) -> HostArray:
    return np.ma.filled(block.astype(dtype), np.nan)


def _from_objects(x: HostArray) -> HostArray:
    x = np.ma.filled(x, np.nan)
    if x.ndim == 1 and x.size and isinstance(x[0], np.ndarray | list):  # a column of vectors
        return to_array(x.tolist())
    if any(isinstance(value, str | bytes) for value in x.flat):  # astype would parse it
        raise TypeError("it holds text")
    return x.astype(float)


def _from_sequence(x: Sequence[Any], name: str) -> Array:
    """Arrays are stacked in their own library."""
    first = first_leaf(x)
    if hasattr(first, "isel") or hasattr(first, "columns") or is_sparse(first):
        remedy = "Join its items with their own library's concat, or use anypca.fit_batches."
        raise refusal(x, name, remedy)
    if library_of(first) is NUMPY and not is_dask(first):
        return _from_numpy(_parsed(np.ma.asarray, x, name), name)  # which keeps its rows' masks
    items = [to_array(item, name) for item in x]
    if len({library_of(item).name for item in items}) > 1:
        raise refusal(x, name, "Its items are of several libraries. Convert them to one.")
    if len(shapes := {tuple(item.shape) for item in items}) > 1:
        remedy = f"Its items have the shapes {sorted(shapes)}. Concatenate them, if they hold rows."
        raise refusal(x, name, remedy)
    return (np if is_dask(first) else library_of(first).xp).stack(items)


def first_leaf(x: Any) -> Any:
    """The first item of nested lists that is no list itself."""
    while isinstance(x, list | tuple) and x:
        x = x[0]
    return x


def _parsed(parse: Any, x: Any, name: str) -> HostArray:
    try:
        return parse(x)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be an array of real numbers, or nested lists of them with equal "
            f"lengths: {error}"
        ) from error


def _from_jax_sparse(x: Any) -> Any:
    """As a SciPy matrix, since JAX's sparse products compile anew for each block."""
    import scipy.sparse

    x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
    if not hasattr(x, "update_layout"):
        raise refusal(x, "x", "Convert it to a BCOO or a BCSR array.")
    x = x.update_layout(n_batch=0, n_dense=0)
    data, indices = np.asarray(x.data), np.asarray(x.indices)
    stored = (indices < x.shape).all(axis=1)  # JAX pads with positions outside the array
    data = data[stored].astype(_float_for(data.dtype), copy=False)
    return scipy.sparse.coo_array((data, tuple(indices[stored].T)), x.shape)
