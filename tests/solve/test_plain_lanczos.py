"""Lanczos with one vector, on prescribed spectra. It may give up, but may never be wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from anypca._solve import plain_lanczos

SIZE, BOUND = 200, 1e-9
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((SIZE, SIZE)))[0]
FALLING = 1 / np.arange(1, SIZE + 1)


def solve(spectrum, count, seed=1, locked=AXES[:0]):
    matrix, rng = (AXES.T * spectrum) @ AXES, np.random.default_rng(seed)
    return plain_lanczos.solve(matrix.dot, locked, count, lambda values: 0 * values + BOUND, rng)


@pytest.mark.parametrize(
    "spectrum",
    [
        FALLING,
        0.1 ** np.arange(SIZE),
        np.r_[3, 2, 1, np.zeros(SIZE - 3)],
        np.r_[FALLING[:-2], -5, -9],
        np.ones(SIZE),
        np.zeros(SIZE),
        1 + FALLING / 100,
    ],
    ids=["falling", "steep", "rank 3", "indefinite", "identity", "zero", "nearly the identity"],
)
def test_the_leading_pairs_are_found(spectrum):
    pairs, stated = solve(spectrum, 5)
    assert_allclose(pairs.values[:, 0], spectrum[:5], rtol=0, atol=BOUND)
    assert_allclose(pairs.vectors @ pairs.vectors.T, np.eye(5), atol=1e-14)
    residuals = (pairs.vectors @ AXES.T * spectrum) @ AXES - pairs.values * pairs.vectors
    assert_allclose(stated, residuals, atol=1e-13)
    assert_allclose(np.linalg.norm(residuals, axis=1), pairs.residual[:, 0], atol=1e-13)


def test_locked_rows_are_left_out():
    assert_allclose(solve(FALLING, 2, locked=AXES[:1])[0].values[:, 0], FALLING[1:3])


@pytest.mark.parametrize("split", [0, 1e-12])
@pytest.mark.parametrize("seed", range(5))
def test_a_copy_of_an_eigenvalue_is_never_passed_over(split, seed):
    found = solve(np.r_[1 + split, FALLING[:-1]], 2, seed)
    assert found is None or np.allclose(found[0].values, 1)


def test_it_gives_up_on_an_even_spectrum():
    assert solve(np.linspace(1, 0, SIZE), 30) is None
