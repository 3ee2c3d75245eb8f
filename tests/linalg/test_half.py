"""float16 becomes float32 with the bits that NumPy's own conversion gives."""

import numpy as np
import pytest

from anypca._linalg.half import widened

EVERY_VALUE = np.arange(2**16, dtype="uint16").view("float16")
FINITE = EVERY_VALUE[np.isfinite(EVERY_VALUE)].reshape(-1, 64)


def bits(x):
    return x.astype("float32").view("uint32")


@pytest.mark.parametrize("x", [FINITE, FINITE.T, FINITE[::-1, ::2]])
def test_every_finite_value(x):
    assert np.array_equal(bits(widened(x)), bits(x))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, -np.nan])
def test_a_value_that_is_not_finite_stays_so(value):
    x = FINITE.copy()
    x[5, 7] = value
    assert np.array_equal(widened(x), x, equal_nan=True)


def test_subnormal_values_stay_where_the_thread_flushes_them():
    torch, expected = pytest.importorskip("torch"), bits(FINITE)
    torch.set_flush_denormal(True)
    try:
        found = widened(FINITE)
    finally:
        torch.set_flush_denormal(False)
    assert np.array_equal(bits(found), expected)
