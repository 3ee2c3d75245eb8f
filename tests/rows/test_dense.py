"""What the blocks of a dense array hold."""

import numpy as np
import pytest

import anypca
from anypca._rows.block import Preparation
from anypca._rows.opening import open_rows
from contract import assert_contract

ROWS = np.random.default_rng(0).standard_normal((500, 6), "float32")


def blocks_of(x, weights=None):
    source, blocks = open_rows(x, weights), []
    source.reduce(lambda block: blocks.append(block.values) or (), Preparation(source.dtype))
    return blocks


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weight", [True, 4.0])
def test_the_host_does_not_multiply_rows_without_weight(order, weight):
    mask = ROWS[:, 0] > 0
    blocks = blocks_of(np.asarray(ROWS, order=order), mask * weight)
    assert np.array_equal(np.concat(blocks), ROWS[mask] * weight**0.5)


def test_whole_blocks_may_have_no_weight():
    x = np.random.default_rng(0).standard_normal((100_000, 4), "float32") + 5
    weights = np.arange(len(x)) % 3 * (np.arange(len(x)) > 70_000)
    x[weights == 0] = np.nan
    assert_contract(anypca.fit(x, weights=weights, solver="covariance"), x, weights=weights)


def test_what_a_file_returns_is_not_written_to():
    class CachingFile:
        shape, ndim, dtype, chunks = ROWS.shape, 2, ROWS.dtype, None

        def __getitem__(self, index):
            kept.append((index, (ROWS + 9)[index].copy()))
            return kept[-1][1]

    kept = []
    anypca.fit(CachingFile(), 2, weights=np.linspace(1, 2, len(ROWS)))
    assert kept
    assert all(np.array_equal(part, (ROWS + 9)[index]) for index, part in kept)


def test_an_unaligned_buffer_is_aligned_for_blas():
    x = np.frombuffer(b"\0" + ROWS.tobytes(), "float32", offset=1).reshape(ROWS.shape)
    (block,) = blocks_of(x)
    assert (x.flags.aligned, block.flags.aligned) == (False, True)
    assert np.array_equal(block, ROWS)
