"""What is peculiar to CuPy: flushed subnormal values, bfloat16, TF32 and its pool of memory."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca._backend import library_of
from anypca._linalg import engine_of
from contract import assert_contract, to_numpy

ROWS = np.random.default_rng(0).laplace(size=(300, 8)) * np.arange(8, 0, -1) / 4
SMALL = (ROWS * 3e-20).astype("float32")  # their variances are subnormal


def test_conversions_keep_subnormal_values(cupy_lib):
    sizes = [0, 1e-46, 1.5e-45, 3e-41, 2.0**-126 * (1 - 2.0**-25), 2.0**-126, 1 / 3, np.inf, np.nan]
    wide = np.outer([1, -1], sizes)
    library, narrow = library_of(cupy_lib(wide)), wide.astype("float32")
    assert_array_equal(library.copy(cupy_lib(wide), np.float32).get(), narrow)
    assert_array_equal(library.move(cupy_lib(narrow), np.float64).get(), narrow)


@pytest.mark.parametrize(
    "fit",
    [
        lambda lib: anypca.fit(lib(SMALL), 4, whiten=True),
        lambda lib: anypca.fit(lib(SMALL), 5, whiten=True, solver="krylov").truncate(4),
        lambda lib: anypca.Accumulator().update(lib(SMALL)).fit(4, whiten=True),
        lambda lib: anypca.fit(SMALL, 4, whiten=True).to(lib(SMALL)),
        lambda lib: anypca.from_covariance(
            lib(np.cov(SMALL.T), "float32"), 4, mean=SMALL.mean(0), n_samples=300, whiten=True
        ),
    ],
    ids=["fit", "truncate", "stream", "to", "from_covariance"],
)
def test_subnormal_variances(cupy_lib, fit):
    model, expected = fit(cupy_lib), anypca.fit(SMALL.astype(float), 4, whiten=True)
    assert_contract(model, SMALL)
    for name in ("explained_variance_ratio", "singular_values", "noise_variance"):
        assert_allclose(getattr(model, name).get(), getattr(expected, name), rtol=1e-4)
    scores = model.transform(cupy_lib(SMALL)).get()
    assert scores.dtype == np.float32
    assert_allclose(scores, expected.transform(SMALL), atol=1e-3)


def test_bfloat16_matrices_are_judged_at_their_own_precision(cupy_lib):
    gram = (ROWS[:20] @ ROWS[:20].T).astype(ml_dtypes.bfloat16)  # rounding makes it indefinite
    exact, centre = gram.astype(float), np.eye(20) - 1 / 20
    variances = anypca.from_covariance(cupy_lib(gram), 3).explained_variance
    assert_allclose(to_numpy(variances), np.linalg.eigvalsh(exact)[:-4:-1], rtol=1e-5)
    with pytest.warns(anypca.AccuracyWarning, match="rounding"):
        values = anypca.fit_kernel(cupy_lib(gram), 3, kernel="precomputed").eigenvalues
    assert_allclose(
        to_numpy(values), np.linalg.eigvalsh(centre @ exact @ centre)[:-4:-1], rtol=1e-5
    )


@pytest.mark.parametrize("switch", ["CUPY_TF32", "NVIDIA_TF32_OVERRIDE"])
def test_the_contract_under_tf32(cupy_lib, switch, monkeypatch):
    monkeypatch.setenv(switch, "1")
    rows = ROWS.astype("float32")
    model = anypca.fit(cupy_lib(rows), 3)
    assert_contract(model, rows)
    assert_allclose(
        model.transform(cupy_lib(rows)).get(), anypca.fit(ROWS, 3).transform(ROWS), atol=2e-5
    )


@pytest.mark.parametrize(("limit", "expected"), [(0, 1000 + 30), (500, 500 - 200)])
def test_plans_use_the_free_memory_of_card_and_pool(cupy_lib, limit, expected, monkeypatch):
    engine = engine_of(cupy_lib(ROWS))
    if cupy_lib.name == "cupy":
        pytest.skip("a real card's memory cannot be set")
    pool = SimpleNamespace(free_bytes=lambda: 30, used_bytes=lambda: 200, get_limit=lambda: limit)
    monkeypatch.setattr("cupy.get_default_memory_pool", lambda: pool)
    monkeypatch.setattr("cupy.cuda.Device.mem_info", (1000, 8000))
    assert engine.memory() == expected


def test_memory_that_is_shared_with_the_host(cupy_lib, monkeypatch):
    monkeypatch.setattr("anypca._linalg.cupy.host_memory", lambda: 2**50)
    if cupy_lib.name == "cupy":
        pytest.skip("a real card's memory cannot be set")
    monkeypatch.setattr("cupy.cuda.Device.attributes", {"Integrated": 1})
    assert engine_of(cupy_lib(ROWS)).memory() == 2**50
