"""Dense copies of a source's rows, as arrays of its engine."""

import numpy as np

from anypca._backend import Array
from anypca._linalg.threads import serial
from anypca._sources.block import Block, Preparation
from anypca._sources.local import LocalRows
from anypca._sources.source import Sums


def all_rows(source: LocalRows) -> Array:
    return _gather(source, np.arange(source.n_rows))


def sample_rows(source: LocalRows, count: int, rng: np.random.Generator) -> Array:
    """At most `count` rows, drawn without replacement."""
    return _gather(source, np.sort(rng.choice(source.n_rows, min(count, source.n_rows), False)))


def _gather(source: LocalRows, chosen: Array) -> Array:
    """The rows at these ascending positions. One thread reads the blocks, and counts rows."""
    engine, xp = source.engine, source.engine.xp
    taken, start = [], 0

    def step(block: Block) -> Sums:
        nonlocal start
        for part in block.dense():
            stop = start + part.values.shape[0]
            here = chosen[np.searchsorted(chosen, start) : np.searchsorted(chosen, stop)] - start
            taken.append(xp.take(part.values, engine.indices(here), axis=0))
            start = stop
        return ()

    with serial():
        source.reduce(step, Preparation(source.dtype))
    return xp.concat(taken)
