"""A few eigenpairs are as accurate as those of a full decomposition."""

import numpy as np
import pytest

from anypca._linalg import HOST, tridiagonal

RANKS = np.arange(1.0, 91)
SPECTRA = {
    "harmonic": 1 / RANKS,
    "flat": np.ones(90),
    "nearly flat": 1 - 1e-13 * RANKS,
    "steep": 10**-RANKS,
    "deficient": np.where(RANKS < 4, 1 / RANKS, 0),
    "indefinite": 1 - RANKS / 10,
    "zero": np.zeros(90),
    "huge": 1e200 / RANKS,  # inverse iteration overflows
    "tiny": 1e-200 / RANKS,
}


def with_spectrum(spectrum, rotated=True):
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((90, 90)))[0]
    matrix = (axes * spectrum) @ axes.T if rotated else np.diag(spectrum[::-1])
    return (matrix + matrix.T) / 2


@pytest.mark.parametrize("rotated", [True, False])
@pytest.mark.parametrize("name", SPECTRA)
def test_leading_pairs(name, rotated):
    spectrum, count = SPECTRA[name], 12
    matrix = with_spectrum(spectrum, rotated)
    with HOST.working():
        values, vectors = HOST.decompose.leading_eigh(matrix, count)
    rounding = 20 * np.finfo(float).eps * abs(spectrum).max()
    assert np.all(np.diff(values[:, 0]) <= 0)
    assert abs(values[:, 0] - spectrum[:count]).max() <= rounding
    assert abs(vectors @ matrix - values * vectors).max() <= rounding
    assert abs(vectors @ vectors.T - np.eye(count)).max() <= 1e-13
    assert np.array_equal(matrix, with_spectrum(spectrum, rotated))


def test_an_ordinary_matrix_needs_no_full_decomposition():
    values, _ = tridiagonal.eigh(with_spectrum(SPECTRA["harmonic"]), 3)
    np.testing.assert_allclose(values[:, 0], [1, 1 / 2, 1 / 3], rtol=1e-14)
