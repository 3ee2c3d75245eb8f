"""What CuPy is documented to do, and NumPy does not. On a card, these check CuPy itself."""

import cupy
import cupyx
import numpy as np
import pytest


def test_host_arrays_do_not_mix_in(cupy_lib):
    x = cupy_lib(np.ones(3))
    for mix in (lambda: x + np.ones(3), lambda: np.asarray(x), lambda: cupy.sqrt(np.ones(3))):
        with pytest.raises(TypeError):
            mix()
    assert isinstance(x.sum(), cupy.ndarray)


def test_subnormal_float32_values_are_flushed(cupy_lib):
    x = cupy_lib([1e-18, 3e-20], "float32")
    assert (x * x).get().astype(bool).tolist() == [True, False]


def test_a_failed_decomposition_is_silent_unless_asked(cupy_lib):
    indefinite = cupy_lib([[1.0, 2], [2, 1]])
    cupy.linalg.cholesky(indefinite)
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.cholesky(indefinite)
