"""Inputs on which other libraries are silently wrong."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy
from contract import assert_contract, with_spectrum

pytestmark = pytest.mark.parametrize("solver", ["auto", "covariance", "svd", "krylov"])


def uncorrelated(n, deviations):
    return with_spectrum(n, len(deviations), "flat", rotate=False) * deviations


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def test_large_mean(lib, solver):
    x = lib(uncorrelated(500, [3, 2, 1]) + (1e8 if lib.has_float64 else 1e4))
    for data in (x, lib(uncorrelated(500, [3, 2, 1]) + 1e4, "float32")):
        model = anypca.fit(data, solver=solver)
        assert_contract(model, data)
        assert_allclose(to_numpy(model.explained_variance), [9, 4, 1], rtol=1e-4)
        assert_allclose(to_numpy(model.transform(data)).std(axis=0, ddof=1), [3, 2, 1], rtol=1e-4)


def test_long_sums(lib, solver):
    x = lib(uncorrelated(1_000_000, [2, 1, 0.5]) + np.array([200, 150, 90]), "float32")
    model = anypca.fit(x, solver=solver)
    assert_allclose(to_numpy(model.explained_variance), [4, 1, 0.25], rtol=1e-5)
    assert_allclose(to_numpy(model.mean), [200, 150, 90], rtol=1.2e-7)


def test_tiny_components_whiten_to_deviation_one(lib, solver):
    deviations = np.logspace(0, -10 if lib.has_float64 else -4, 5)
    x = lib(uncorrelated(200, deviations) @ np.linalg.qr(noise(5, 5))[0])
    scores = to_numpy(anypca.fit(x, whiten=True, solver=solver).transform(x))
    assert_allclose(scores.std(axis=0, ddof=1), 1, rtol=lib.tolerance(1e-5, 1e-3))


def test_tiny_units(lib, solver):
    rows = uncorrelated(200, [3, 2, 1]) @ np.linalg.qr(noise(3, 3))[0]
    plain, tiny = (
        to_numpy(anypca.fit(x, whiten=True, solver=solver).transform(x))
        for x in (lib(rows, "float32"), lib(rows * 1e-9, "float32"))
    )
    assert_allclose(tiny, plain, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_null_axes_whiten_to_zero(lib, solver, dtype):
    tall = noise(50, 4)
    tall[:, 3] = tall[:, 0] + tall[:, 1]
    for rows, rank in [(tall, 3), (noise(8, 20), 7)]:
        model = anypca.fit(lib(rows, dtype), whiten=True, solver=solver)
        assert model.rank == rank
        new = to_numpy(model.transform(lib(noise(*rows.shape, seed=1), dtype)))
        assert np.isfinite(new).all()
        assert_array_equal(new[:, rank:], 0)


@pytest.mark.parametrize("value", [0.1, 5.0])
def test_constant_column(lib, solver, value):
    x = np.c_[noise(1001, 2), np.full(1001, value)]
    for dtype in ("float32", "float64"):
        model = anypca.fit(lib(x, dtype), standardize=True, solver=solver)
        assert to_numpy(model.explained_variance)[2] == 0
        assert to_numpy(model.scale)[2] == 1
        assert model.rank == 2


def test_constant_data(lib, solver):
    x = lib(np.full((20, 3), 0.1))
    model = anypca.fit(x, whiten=True, solver=solver)
    assert model.rank == 0
    assert_array_equal(to_numpy(model.explained_variance_ratio), 0)
    assert_array_equal(to_numpy(model.transform(x)), 0)
    assert_contract(model, x)


def test_no_hidden_approximation(lib, solver):
    x = lib(noise(600, 120))
    centred = to_numpy(x) - to_numpy(x).mean(axis=0, dtype=float)
    exact = np.linalg.svd(centred, full_matrices=False)[2][:3]
    model = anypca.fit(x, 3, solver=solver)
    components = to_numpy(model.components)
    assert_allclose(abs(np.vecdot(components, exact)), 1, atol=lib.tolerance())
    assert_allclose(to_numpy(model.transform(x)), centred @ components.T, atol=lib.tolerance())


def test_same_bits_twice_and_no_global_generator(lib, solver):
    x, before = lib(noise(600, 120)), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (to_numpy(anypca.fit(x, 3, solver=solver).components) for _ in range(2))
    assert_array_equal(first, second)
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_tied_signs(lib, solver):
    for seed in range(5):
        rows = noise(40, 2, seed=seed) @ np.array([[1, -2], [0, 1]])
        for x in (lib(rows), lib(rows[::-1]), lib(rows, "float32")):
            components = anypca.fit(x, standardize=True, solver=solver).components
            assert_allclose(to_numpy(components), np.array([[1, -1], [1, 1]]) / 2**0.5, atol=1e-5)


def test_as_many_components_as_rows(lib, solver):
    x = lib(noise(6, 30))
    for name in (solver, "gram"):
        assert_contract(anypca.fit(x, 6, solver=name), x)


def test_small_integers(lib, solver):
    pixels = np.random.default_rng(0).integers(256, size=(120_000, 3), dtype=np.uint8)
    model = anypca.fit(lib(pixels), solver=solver)
    assert_contract(model, pixels)
    assert model.components.dtype == lib(np.zeros(1)).dtype


def test_inverse_undoes_whitening(lib, solver):
    x = lib(noise(30, 4) * [1, 10, 100, 0.1] + 7)
    model = anypca.fit(x, whiten=True, standardize=True, solver=solver)
    restored = model.inverse_transform(model.transform(x))
    assert_allclose(to_numpy(restored), to_numpy(x), atol=lib.tolerance())


def test_the_model_accounts_for_all_variance_of_wide_data(lib, solver):
    rows = noise(10, 40)
    model = anypca.fit(lib(rows), 3, solver=solver)
    total = to_numpy(model.explained_variance).sum() + 37 * to_numpy(model.noise_variance)
    assert_allclose(total, rows.var(axis=0, ddof=1).sum(), rtol=lib.tolerance())


@pytest.mark.parametrize("layout", ["reversed", "strided", "fortran", "swapped", "memmap"])
def test_no_hidden_copy(solver, layout, tmp_path, monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", 2**16)
    clean = (noise(100_000, 24) / np.arange(1, 25)).astype("float16").astype("float32")
    x = {
        "reversed": lambda: clean[::-1, ::-1].copy()[::-1, ::-1],
        "strided": lambda: np.repeat(clean, 2, axis=1)[:, ::2],
        "fortran": lambda: np.asfortranarray(clean),
        "swapped": lambda: clean.astype(">f4"),
        "memmap": lambda: np.lib.format.open_memmap(tmp_path / "x", "w+", "float16", clean.shape),
    }[layout]()
    x[...] = clean
    x.flags.writeable = False
    tracemalloc.start()
    model = anypca.fit(x, 3, solver=solver)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_allclose(model.components, anypca.fit(clean, 3).components, atol=1e-3)
