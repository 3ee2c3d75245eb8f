"""`Accumulator.covariance`."""

import numpy as np
import pytest

import anypca
from backends import to_numpy


def rows(*shape):
    x = np.random.default_rng(0).standard_normal(shape).cumsum(-1) + 1000
    x[..., 2] = 7
    return x.astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_is_numpys_covariance_in_the_dtype_of_the_model(lib, dtype):
    x, counts, total = rows(90, 5), np.arange(90) % 4, anypca.Accumulator()
    for part in np.split(np.arange(90), 3):
        total.update(lib(x[part], dtype), lib(counts[part]))
    found = total.covariance()
    assert lib.owns(found)
    assert found.dtype == total.fit(1).components.dtype
    tolerance = 1e-6 if dtype == np.float32 else lib.tolerance(1e-12, 1e-6)
    assert np.allclose(to_numpy(found), np.cov(x.T, fweights=counts), rtol=tolerance, atol=0)


def test_it_takes_the_conventions_of_a_fit_and_batches_of_pcas():
    x, weights = rows(2, 40, 5).astype(float) * [[[1]], [[1e-9]]], np.arange(40) % 3
    total = anypca.Accumulator(batch_dims=1).update(x)
    assert np.allclose(total.covariance(center=False, correction=0), x.mT @ x / 40, atol=0)
    found = anypca.Accumulator().update(x[0], weights).covariance(weight_kind="relative")
    assert np.allclose(found, np.cov(x[0].T, aweights=weights))


def test_editing_it_leaves_the_accumulator_alone():
    total = anypca.Accumulator().update(x := rows(30, 4).astype(float))
    total.covariance()[:] = 0
    assert np.allclose(total.covariance(), np.cov(x.T))


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_variances_that_the_dtype_cannot_hold_are_refused(unit):
    with pytest.raises(ValueError, match="range of float32"):
        anypca.Accumulator().update(rows(30, 4) * unit).covariance()


def test_it_needs_rows():
    with pytest.raises(ValueError, match="no rows"):
        anypca.Accumulator().covariance()
