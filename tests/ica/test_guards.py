"""Inputs that need the guards and fallbacks of ICA. Each test fails without its guard."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca._ica.saddles import off_saddles
from anypca._linalg import HOST
from anypca.sklearn import FastICA

RNG = np.random.default_rng(0)
SOURCES = np.c_[RNG.laplace(size=2000), RNG.uniform(size=2000), RNG.exponential(size=2000)]
MIXTURE = SOURCES @ np.array([[4.0, 1, 0.5], [1, -2, 0.2], [2, 3, 1]])


def assert_recovered(model, x):
    correlations = abs(np.corrcoef(model.transform(x).T, SOURCES.T)[:-3, -3:])
    assert correlations.max(axis=0).min() > 0.99


def test_a_column_whose_variance_vanishes_in_float32_still_counts():
    x = (MIXTURE * [1, 1e-30, 1]).astype(np.float32)
    assert_recovered(anypca.fit_ica(x), x)


def test_a_column_too_small_to_unmix_is_refused():
    with pytest.raises(ValueError, match="varies too little for float32"):
        anypca.fit_ica((MIXTURE * [1, 1e-39, 1]).astype(np.float32))


def test_the_rounding_of_values_far_from_zero_is_no_source():
    x = (np.c_[MIXTURE, MIXTURE.sum(axis=1)] + 1e4).astype(np.float32)
    assert anypca.fit_ica(x).n_components == 3


def test_sources_are_white_though_the_mean_is_rounded():
    x = (MIXTURE + 1e6).astype(np.float32)
    sources = anypca.fit_ica(x, tol=1e-10).transform(x).astype(float)
    expected = anypca.fit_ica(x.astype(float), tol=1e-10).transform(x)
    assert_allclose(sources - sources.mean(axis=0), expected, atol=1e-3)


def test_steps_that_go_back_and_forth_settle():
    noise = np.random.default_rng(0).standard_normal((300, 5))
    assert anypca.fit_ica(noise, algorithm="deflation").converged


def test_a_step_that_is_nearly_singular_gives_orthonormal_rows():
    start = np.ones((3, 3)) + 1e-9 * np.eye(3)
    for algorithm in ("parallel", "deflation"):
        assert_recovered(anypca.fit_ica(MIXTURE, start=start, algorithm=algorithm), MIXTURE)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_a_contrast_that_gives_no_numbers_is_named(algorithm):
    with pytest.raises(ValueError, match="not finite"):
        FastICA(algorithm=algorithm, fun=lambda y: (y * np.nan, y.mean(axis=-1))).fit(MIXTURE)


def test_sources_that_swell_together_are_not_turned():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(2000, 2)) * rng.uniform(0.2, 1, (2000, 1)) * [2, 1]
    # From the answer, the first run takes one step. A second, from halfway, would take more.
    found = anypca.fit_ica(x, tol=1e-12)
    start = found.unmixing @ np.linalg.inv(found.whitening)
    assert anypca.fit_ica(x, start=start).n_iter == 1


def symmetric_pair():
    """Two white sources, whose diagonals are fixed points of the iteration."""
    pair = np.random.default_rng(0).laplace(size=(1000, 2))
    pair = np.vstack([pair, pair[:, ::-1], pair * [1, -1], pair[:, ::-1] * [-1, 1]])
    return np.vstack([pair, -pair]) / np.sqrt((pair**2).mean())


def test_a_run_from_a_saddle_that_does_not_settle_is_not_kept():
    x = symmetric_pair() * [2, 1]
    assert anypca.fit_ica(x, start=[[1, 1.001], [1, -1]], max_iter=1, tol=1e-7).converged


def test_a_source_of_constant_magnitude_hides_no_saddle():
    white = np.c_[symmetric_pair(), np.repeat([1, -1], 4000)]
    halfway = np.array([[1, 1, 0], [1, -1, 0], [0, 0, 2**0.5]]) / 2**0.5

    def newton(w):
        return (w @ white.T) ** 3 @ white / len(white) - 3 * w

    with HOST.working():
        assert_allclose(off_saddles(HOST, white, halfway, newton), np.eye(3), atol=1e-12)


@pytest.mark.parametrize("fit", [anypca.fit_ica, lambda x: anypca.fit_ica(x, 500)])
def test_a_fit_that_has_no_room_is_refused(fit, monkeypatch):
    monkeypatch.setattr(type(HOST), "memory", lambda self: 2**28)
    with pytest.raises(ValueError, match=r"An ICA .* Lower n_components"):
        fit(scipy.sparse.eye_array(200_000, 1000, format="csr"))
