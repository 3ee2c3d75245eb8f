"""Imports, memory and the choice of solver."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import anypca
from contract import assert_contract


def harmonic(n, d):
    x = np.random.default_rng(0).standard_normal((n, d), dtype="float32")
    return x * np.arange(1, d + 1, dtype="float32") ** -0.5


def test_import_loads_no_heavy_library():
    heavy = {"torch", "cupy", "dask", "pandas", "matplotlib", "sklearn", "jax"}
    code = f"import sys, anypca; anypca.fit([[1], [2]]); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("rows", [10, 3000, 30_000])
def test_transform_under_jax_transformations(rows):
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(harmonic(rows, 100) + 5)
    model = anypca.fit(x, 3)
    expected = (np.float64(x) - np.float64(model.mean)) @ np.float64(model.components).T
    traced, known = jax.jit(model.transform)(x), jax.jit(lambda: model.transform(x))()
    for scores in (traced, known, jax.vmap(model.transform)(x)):
        assert_allclose(scores, expected, atol=1e-5)
    gradient = jax.grad(lambda x: model.transform(x)[:, 0].sum())(x)
    assert_allclose(gradient, np.broadcast_to(model.components[0], x.shape), atol=1e-6)


@pytest.mark.parametrize("shape", [(700, 2600), (2600, 700)])
def test_products_that_workers_share(shape):
    x = harmonic(*shape)
    with threadpool_limits(2):
        assert_contract(anypca.fit(x, 200), x)


@pytest.mark.parametrize(("n", "d"), [(100_000, 768), (20_000, 4096)])
def test_extra_memory_stays_under_a_quarter_of_the_input(n, d):
    x = harmonic(n, d) + np.float32(5)
    with threadpool_limits(2):
        tracemalloc.start()
        anypca.fit(x, 50)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize(
    ("n", "d", "k", "solver"),
    [(5000, 200, 50, "covariance"), (100, 5000, None, "gram"), (3000, 2000, 3, "krylov")],
)
def test_auto_follows_the_shape(n, d, k, solver):
    diagnostics = anypca.fit(harmonic(n, d), k).diagnostics
    assert diagnostics.solver == solver
    assert "predicted" in diagnostics.reason


def test_auto_leaves_an_iteration_on_a_flat_spectrum():
    x = np.random.default_rng(0).standard_normal((20_000, 900), dtype="float32")
    diagnostics = anypca.fit(x, 3).diagnostics
    assert (diagnostics.solver, "flat" in diagnostics.reason) == ("covariance", True)
    assert diagnostics.passes <= 6


def test_progress(capsys):
    anypca.fit(harmonic(50_000, 4), progress=True)
    assert "pass 1" in capsys.readouterr().err
