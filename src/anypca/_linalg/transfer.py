"""Several arrays in one transfer, as each transfer from a device makes the host wait for it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from anypca._backend import Array, DType, HostArray
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import HOST


def to_host(engine: Engine, *arrays: Array) -> list[HostArray]:
    """Arrays of the engine, as float64 on the host. Those that are there already are not copied."""
    if engine.on_host:
        return [np.asarray(array, np.float64) for array in arrays]
    xp = engine.xp
    if any(array.dtype != arrays[0].dtype for array in arrays):
        arrays = tuple(engine.cast(array, engine.wide) for array in arrays)
    flat = [xp.reshape(array, (-1,)) for array in arrays]
    packed = xp.concat(flat) if len(flat) > 1 else flat[0]
    return _unpacked(np, np.require(engine.to_numpy(packed), np.float64, "W"), arrays)


def to_device(engine: Engine, *arrays: HostArray, dtype: DType = None) -> list[Array]:
    """Arrays of the host on the engine, in `dtype` or its widest float. They may share memory."""
    dtype = dtype or engine.wide
    if engine.on_host or len(arrays) == 1:
        return [engine.from_numpy(array, dtype) for array in arrays]
    packed = engine.from_numpy(np.concat([np.ravel(array) for array in arrays]), dtype)
    return _unpacked(engine.xp, packed, arrays)


def decomposed(
    engine: Engine,
    size: int,
    function: Callable[..., Sequence[Array]],
    *arrays: Array,
    also: Sequence[Array] = (),
) -> tuple[list[HostArray], list[HostArray]]:
    """`function(engine, *arrays)`, where its decomposition of this `size` is the faster.

    One transfer brings the host its results, and `also` these other arrays.
    """
    if not engine.decompose.prefers_host(size, math.prod(arrays[0].shape[:-2])):
        results = function(engine, *arrays)
        fetched = to_host(engine, *results, *also)
        return fetched[: len(results)], fetched[len(results) :]
    fetched = to_host(engine, *arrays, *also)
    return list(function(HOST, *fetched[: len(arrays)])), fetched[len(arrays) :]


def _unpacked(xp: Array, packed: Array, like: tuple[Array, ...]) -> list[Array]:
    parts, start = [], 0
    for shape in (tuple(array.shape) for array in like):
        stop = start + math.prod(shape)
        parts.append(xp.reshape(packed[start:stop], shape))
        start = stop
    return parts
