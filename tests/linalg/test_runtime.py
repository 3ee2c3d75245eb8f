"""Imports, threads, memory and the choice of solver."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import anypca
from anypca._sources.block import Block
from contract import assert_contract


def harmonic(n, d):
    x = np.random.default_rng(0).standard_normal((n, d), dtype="float32")
    return x * np.arange(1, d + 1, dtype="float32") ** -0.5


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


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


@pytest.mark.parametrize("limit", [1, 2])
def test_workers_respect_the_thread_limit(limit, monkeypatch):
    seen, gram = set(), Block.gram

    def spy(block):
        seen.add(threading.current_thread())
        return gram(block)

    monkeypatch.setattr(Block, "gram", spy)
    with threadpool_limits(limit):
        anypca.fit(harmonic(200_000, 8), 2)
    assert len(seen) <= limit
    assert (threading.current_thread() in seen) == (limit == 1)


def test_overlapping_and_failing_fits_restore_the_thread_limit():
    x = harmonic(60_000, 40)
    with threadpool_limits(2):
        before, threads = blas_threads(), threading.active_count()
        with ThreadPoolExecutor(4) as pool:
            models = list(pool.map(lambda _: anypca.fit(x, 3, solver="krylov"), range(12)))
        with pytest.raises(ValueError, match="NaN"):
            anypca.fit(x * np.nan)
        assert (blas_threads(), threading.active_count()) == (before, threads)
    for model in models:
        assert_array_equal(model.components, models[0].components)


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
