"""Dense copies of a source's rows, as arrays of its engine."""

from collections.abc import Callable

import numpy as np

from anypca._backend import Array, Rows
from anypca._linalg.threads import serial
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums


def all_rows(source: LocalRows, preparation: Preparation | None = None) -> Array:
    return _gather(source, preparation, lambda rows, _: source.engine.copy(rows, rows.dtype))


def sample_rows(
    source: LocalRows, count: int, rng: np.random.Generator, preparation: Preparation | None = None
) -> Array:
    """At most `count` rows, drawn without replacement."""
    engine = source.engine
    chosen = np.sort(rng.choice(source.n_rows, min(count, source.n_rows), False))

    def pick(rows: Rows, start: int) -> Rows:
        first, last = np.searchsorted(chosen, [start, start + rows.shape[0]])
        return engine.xp.take(rows, engine.indices(chosen[first:last] - start), axis=0)

    return _gather(source, preparation, pick)


def _gather(
    source: LocalRows, preparation: Preparation | None, pick: Callable[[Rows, int], Rows]
) -> Array:
    """The copies that `pick` makes from rows and their position. One thread reads and counts."""
    taken, start = [], 0

    def step(block: Block) -> Sums:
        nonlocal start
        for part in block.dense():
            taken.append(pick(part.values, start))
            start += part.values.shape[0]
        return ()

    with serial():
        source.reduce(step, preparation or Preparation(source.dtype))
    return taken[0] if len(taken) == 1 else source.engine.xp.concat(taken)
