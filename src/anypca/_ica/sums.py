"""Sums over the whitened rows, which ICA holds as one array."""

from collections.abc import Callable

from anypca._backend import Rows
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._rows.source import Sums, add, fold

_TEMPORARIES = 8  # a block's outputs are this much smaller than the cache, which holds its rows too
_LEAST_ROWS_PER_SOURCE = 4  # in a block, to repay adding its k × k result


def sum_over_rows(engine: Engine, white: Rows, step: Callable[[Rows], Sums], width: int) -> Sums:
    """The total of `step` over blocks of rows. It makes `width` values for each row."""
    n, k = white.shape
    length = max(engine.block_size // (_TEMPORARIES * width), _LEAST_ROWS_PER_SOURCE * k)
    if n <= length:
        return step(white)
    blocks = [white[span, :] for span in spans(n, length)]
    return fold(engine, engine.workers.map(step, blocks), add)
