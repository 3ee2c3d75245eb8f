"""What the blocks of a dense array hold."""

import numpy as np

from anypca._sources.block import Preparation
from anypca._sources.opening import open_rows

ROWS = np.random.default_rng(0).standard_normal((500, 6), "float32")


def blocks_of(x, weights=None):
    source, blocks = open_rows(x, weights), []
    source.reduce(lambda block: blocks.append(block.values) or (), Preparation(source.dtype))
    return blocks


def test_the_host_does_not_multiply_masked_rows():
    mask = ROWS[:, 0] > 0
    assert np.array_equal(np.concat(blocks_of(ROWS, mask)), ROWS[mask])


def test_an_unaligned_buffer_is_aligned_for_blas():
    x = np.frombuffer(b"\0" + ROWS.tobytes(), "float32", offset=1).reshape(ROWS.shape)
    (block,) = blocks_of(x)
    assert (x.flags.aligned, block.flags.aligned) == (False, True)
    assert np.array_equal(block, ROWS)
