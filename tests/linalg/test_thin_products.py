"""Products with a few vectors are cut into tiles on some processors. Here they are on all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import anypca
from anypca._linalg import HOST, blas, thin
from contract import assert_contract, with_spectrum


@pytest.fixture(autouse=True)
def _tiles(monkeypatch):
    monkeypatch.setattr(thin, "has_avx512_kernels", lambda: True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "terms", "vectors"),
    [
        (1024, 512, 8),
        (1031, 777, 3),
        (65, 9001, 17),
        (40, 9001, 17),
        (40_001, 13, 5),
        (1500, 1100, 32),
    ],
)
def test_products_of_whole_numbers_are_exact_in_any_layout(rows, terms, vectors, dtype, order):
    rng = np.random.default_rng(0)
    large, few = rng.integers(-9, 9, (rows, terms + 3)), rng.integers(-9, 9, (terms, vectors))
    expected = large[:, 3:] @ few
    a, b = np.asarray(large, dtype, order)[:, 3:], few.astype(dtype)
    with HOST.working():
        for product in (HOST.products.dot, HOST.products.matmul):
            assert_array_equal(product(a, b), expected)
            assert_array_equal(product(b.T, a.T), expected.T)


@pytest.mark.parametrize("shape", [(5003, 701), (701, 5003)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_fit_and_its_scores(shape, order):
    x = with_spectrum(*shape, "harmonic", 0)
    x = np.asarray(x + x.std(axis=0), np.float32, order)
    model = anypca.fit(x, 5, solver="krylov")
    assert_contract(model, x)
    expected = (np.float64(x) - model.mean) @ np.float64(model.components).T
    assert_allclose(model.transform(x), expected, atol=1e-5 * expected.std())


@pytest.mark.parametrize("workers", [3, 16])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_blocks_for_more_workers_than_cores(workers, solver, monkeypatch):
    shape = (301, 9001) if solver == "gram" else (9001, 301)
    x = np.float32(with_spectrum(*shape, "harmonic", 0) + 3)
    monkeypatch.setattr(blas, "hold", lambda: workers)
    with threadpool_limits(1):
        assert_contract(anypca.fit(x, 5, solver=solver), x)
