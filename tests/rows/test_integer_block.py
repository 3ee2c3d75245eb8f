"""Sums of integers are as exact as float64's, whether or not float32 can form them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca._linalg import HOST
from anypca._rows import integer_block
from anypca._rows.integer_block import IntegerBlock
from contract import assert_contract

rng = np.random.default_rng(0)
PIXELS = rng.integers(0, 256, (6000, 48), "uint8")
# Each comes with whether float32 can multiply it.
ROWS = {
    "pixels": (PIXELS, True),
    "black and white": (np.where(PIXELS > 127, 255, 0).astype("uint8"), True),
    "booleans": (PIXELS > 200, True),
    "Fortran order": (np.asfortranarray(PIXELS.view("int8")), True),
    "batch": (PIXELS.reshape(2, 3000, 48), True),
    "far from 0": (PIXELS + np.int64(5_000_000), True),
    "beyond float32": (PIXELS + np.int64(2**25), False),
    "large values": (PIXELS * np.int32(31), False),
    "one large value": (np.where(np.arange(6000)[:, None] == 999, 4099, PIXELS.astype(int)), False),
}


@pytest.fixture
def itemsizes(monkeypatch):
    """Those of the rows whose Gram matrices are formed."""
    seen, gram = set(), HOST.products.gram
    monkeypatch.setattr(HOST.products, "gram", lambda rows: seen.add(rows.itemsize) or gram(rows))
    return seen


@pytest.mark.parametrize("kind", ROWS)
def test_sums_about_any_shift(kind, itemsizes):
    x, is_narrow = ROWS[kind]
    shift = np.rint(4 * x.mean(axis=-2, keepdims=True)) / 4
    sums, squares, products = IntegerBlock(HOST, x, shift).moment_sums(cross=True, squares=True)
    quarters = (4 * (x - shift)).astype(int)
    assert np.array_equal(4 * sums, quarters.sum(axis=-2, keepdims=True))
    assert np.array_equal(16 * squares, (quarters**2).sum(axis=-2, keepdims=True))
    assert np.array_equal(16 * products, quarters.mT @ quarters)
    assert (itemsizes == {4}) == is_narrow


@pytest.mark.parametrize("solver", ["covariance", "svd"])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"weights": PIXELS[:, 0] > 9}])
def test_a_fit_of_pixels_with_a_null_component(solver, options, monkeypatch, itemsizes):
    monkeypatch.setattr(integer_block, "_FEWEST_MULTIPLICATIONS", 0)
    x = np.c_[PIXELS, 255 - PIXELS[:, :1]]
    model = anypca.fit(x, solver=solver, **options)
    assert_contract(model, x, **options)
    assert_allclose(model.mean, np.average(x, 0, options.get("weights")), rtol=1e-14)
    assert model.rank == 48
    assert (4 in itemsizes) == (solver == "covariance")
