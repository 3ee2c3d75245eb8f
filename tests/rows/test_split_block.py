"""A Gram matrix whose rare columns are multiplied as sparse ones is as accurate as a dense one."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca._backend.csr import csr_of_scipy_like
from anypca._linalg import HOST
from anypca._rows.split_block import Split, SplitBlock
from contract import assert_contract


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float32", {}), ("float32", {"standardize": True}), ("int16", {"center": False})],
)
def test_columns_of_very_different_fullness(dtype, options):
    rng = np.random.default_rng(0)
    fullness = rng.permutation(np.r_[np.full(100, 0.6), np.full(100, 0.05), np.full(500, 0.005)])
    rows = (rng.random((2500, 700)) < fullness).astype(dtype)
    rows[:, 3] += 10_000
    rows[:, np.argmin(fullness)] *= 100
    x = scipy.sparse.csr_array(rows)
    split = Split.cheapest(csr_of_scipy_like(x))
    assert len(split.rare) > 400
    assert_contract(anypca.fit(x, 5, solver="covariance", **options), rows, **options)


def test_a_shift_that_is_far_from_the_blocks_own_mean():
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((1500, 700), density=0.005, format="csr", rng=rng)
    shift = rng.random((1, 700))
    values, stored = x.toarray() - shift, csr_of_scipy_like(x)
    assert Split.cheapest(stored) is not None
    assert_allclose(SplitBlock(HOST, values, stored, shift).gram(), values.T @ values, atol=1e-9)


def test_evenly_full_columns_are_not_split():
    x = scipy.sparse.random_array((1000, 700), density=0.2, format="csr", rng=0)
    assert Split.cheapest(csr_of_scipy_like(x)) is None
