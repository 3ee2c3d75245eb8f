"""Fits of complex data, against a complex128 SVD."""

import numpy as np
import pytest

import anypca
from anypca._linalg import HOST
from anypca._solve import filtering, lanczos
from anypca._solve.contract import Contract
from anypca._solve.pairs import Request
from contract import SPECTRA, assert_contract, svd_excess, to_numpy, with_spectrum

SOLVERS = ["covariance", "gram", "svd", "krylov"]
DTYPES = ["complex64", "complex128"]


def rows(n, d, kind="harmonic", seed=0):
    return with_spectrum(n, d, kind, seed, is_complex=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(150, 40), (40, 150)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_gives_the_same_phases(lib, solver, shape, dtype):
    x = lib(rows(*shape) + (3 - 2j), dtype)
    model = anypca.fit(x, 4, solver=solver, seed=len(solver))
    assert_contract(model, x)
    assert model.components.dtype == model.mean.dtype == x.dtype
    assert all(
        to_numpy(each).dtype == to_numpy(x).real.dtype
        for each in (model.explained_variance, model.scale, model.feature_variance)
    )
    values, ours = to_numpy(x).astype(complex), to_numpy(model.components)
    exact = np.linalg.svd(values - values.mean(0), full_matrices=False)[2][:4]
    largest = np.arange(4), abs(exact).argmax(1)
    assert (ours[largest].imag == 0).all()
    np.testing.assert_allclose(ours, exact / np.sign(exact[largest])[:, None], atol=3e-3)
    np.testing.assert_allclose(to_numpy(model.mean), values.mean(0), rtol=1e-5)
    variances = values.var(0, ddof=1)
    np.testing.assert_allclose(to_numpy(model.feature_variance), variances, rtol=1e-4)
    rest = variances.sum() - to_numpy(model.explained_variance).sum()
    np.testing.assert_allclose(to_numpy(model.noise_variance), rest / (shape[1] - 4), rtol=1e-3)


def test_the_first_of_tied_entries_is_real():
    wave = np.exp(1j * (np.arange(8) + 0.3))
    model = anypca.fit(rows(30, 1) * wave, 1)
    np.testing.assert_allclose(model.components[0], wave / wave[0] / 8**0.5, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(200, 60), (60, 200)])
@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize("solver", SOLVERS)
def test_spectra(solver, kind, shape, dtype):
    x = rows(*shape, kind).astype(dtype)
    for k in (5, 30, None):
        assert_contract(anypca.fit(x, k, solver=solver), x)


@pytest.mark.parametrize("shape", [(120, 30), (30, 120)])
@pytest.mark.parametrize("kind", ["graded", "deficient", "spike"])
@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_refinement_on_every_library(lib, solver, kind, shape):
    for dtype in DTYPES:
        x = lib(rows(*shape, kind), dtype)
        assert_contract(anypca.fit(x, 20, solver=solver), x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["harmonic", "steep"])
def test_iterating_on_a_stored_matrix(lib, kind, dtype):
    x = lib(rows(500, 400, kind), dtype)
    assert_contract(anypca.fit(x, 5, solver="covariance"), x)
    assert_contract(anypca.fit(x, 0.3, solver="covariance"), x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(90, 20), (20, 90)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_options_and_awkward_columns(solver, shape, dtype):
    rng, (n, d) = np.random.default_rng(0), shape
    x = rows(n, d) * 10 ** rng.uniform(-3, 3, d) + 1e4j * (np.arange(d) % 2)
    x[:, 0], x[:, 1], x[:, 2] = 2 + 1j, x[:, 1].real, 1j * x[:, 2].imag
    x = np.asfortranarray(x, dtype)
    for options in (
        {},
        {"center": False},
        {"standardize": True},
        {"standardize": True, "center": False},
        {"weights": rng.integers(0, 3, n)},
        {"weights": rng.random(n), "standardize": True},
    ):
        assert_contract(anypca.fit(x, 6, solver=solver, **options), x, **options)


def test_iterations_state_their_true_residuals():
    """A fit would hide a lost conjugate here, by falling back on a slower way."""
    x, rng = rows(300, 200), np.random.default_rng(0)
    matrix = x.conj().T @ x / len(x)

    def assert_residuals(values, vectors, stated):
        true = np.linalg.norm(vectors @ matrix - values * vectors, axis=1, keepdims=True)
        np.testing.assert_allclose(stated, true, rtol=1e-4, atol=1e-12)

    pairs, _ = filtering.run(HOST, matrix, Request(5, Contract.of(2**-23)), 1 / 4, np.inf, ())
    assert_residuals(pairs.values, pairs.vectors, pairs.residual)
    space = lanczos.start(HOST, matrix[:0], 8, x[:4] * 1j, rng)
    probes = space.pending
    space = lanczos.grown(HOST, space, lambda vectors: vectors @ matrix, 32, rng)
    ritz = lanczos.ritz_pairs(HOST, *lanczos.ritz_inputs(HOST, space))
    vectors = ritz.coefficients @ space.basis
    assert_residuals(ritz.values, vectors, ritz.residuals)
    np.testing.assert_allclose(ritz.overlaps.conj().T @ vectors, probes, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_extreme_units(unit):
    x = (rows(50, 10) * unit).astype("complex64")
    assert_contract(anypca.fit(x, 3, solver="krylov"), x)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_panels_of_wide_rows_keep_both_parts(solver):
    x = rows(37, 30_001).astype("complex64")
    assert_contract(anypca.fit(x, 3, solver=solver), x)
    x[5, 29_000] = complex(0, np.nan)
    with pytest.raises(ValueError, match="NaN at row 5, column 29000"):
        anypca.fit(x, 3, solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_batches_and_a_feature_axis(lib, solver):
    x = np.stack([rows(60, 12, seed=seed) for seed in range(3)]).astype("complex64")
    given = lib(x.mT.reshape(3, 12, 6, 10))
    model = anypca.fit(given, 3, batch_dims=1, feature_axis=1, solver=solver)
    for i in range(3):
        assert_contract(model[i], x[i])


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_start(lib, is_complex):
    x = rows(300, 200)
    start = anypca.fit(lib((x if is_complex else x.real)[:250]), 4)
    assert_contract(anypca.fit(lib(x), 4, solver="krylov", start=start), lib(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(80, 24), (24, 80)])
@pytest.mark.parametrize(("kind", "k"), [("harmonic", 1), ("steep", 20), ("deficient", 24)])
def test_svd(lib, kind, k, shape, dtype):
    x = lib(rows(*shape, kind), dtype)
    found = anypca.svd(x, k)
    assert found.U.dtype == found.Vh.dtype == x.dtype
    for result in (found, anypca.svd(x, k, start=found.Vh)):
        errors = svd_excess(result, x)
        assert max(errors.values()) <= 1, errors


def test_svd_whose_squares_overflow():
    x = (rows(30, 8) * 1e25).astype("complex64")
    assert max(svd_excess(anypca.svd(x, 3), x).values()) <= 1


@pytest.mark.parametrize("standardize", [False, True])
def test_from_covariance_takes_what_numpy_gives(lib, standardize):
    x = rows(60, 9) + 1j
    model = anypca.from_covariance(
        lib(np.cov(x.T)), 4, mean=lib(x.mean(0)), standardize=standardize
    )
    assert_contract(model, x, standardize=standardize, matrix_eps=lib.tolerance(2e-16, 1e-7))
    np.testing.assert_allclose(to_numpy(model.mean), x.mean(0), atol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_rounded_covariance_is_repaired(standardize):
    x = rows(5, 9) * 5
    model = anypca.from_covariance(np.cov(x.T).round(3), 4, standardize=standardize)
    exact = anypca.fit(x, 4, standardize=standardize)
    for name in ("components", "explained_variance", "scale"):
        np.testing.assert_allclose(getattr(model, name), getattr(exact, name), atol=0.02)


def test_a_matrix_has_to_be_hermitian():
    with pytest.raises(ValueError, match=r"not Hermitian: entries \[0, 1\] and \[1, 0\]"):
        anypca.from_covariance([[2, 1j], [1j, 2]])
    with pytest.raises(ValueError, match=r"matrix\[1, 1\] is NaN"):
        anypca.from_covariance([[2, 1j], [-1j, np.nan]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_streams(lib, dtype, tmp_path):
    x, weights = (rows(90, 7) + 100j).astype(dtype), np.arange(90) % 3
    first = anypca.Accumulator().update(lib(x[:20]), weights[:20])
    first.update(lib(x[20:50]), weights[20:50]).save(tmp_path / "file")
    total = anypca.load(tmp_path / "file", like=lib(x))
    total.merge(anypca.Accumulator().update(lib(x[50:]), weights[50:]))
    options = {"standardize": True, "weights": weights, "matrix_eps": lib.tolerance(2e-16, 1e-7)}
    assert_contract(total.fit(3, standardize=True), to_numpy(lib(x)), **options)
    expected = np.cov(to_numpy(lib(x)).T, fweights=weights)
    np.testing.assert_allclose(to_numpy(total.covariance()), expected, atol=1e-5)
    assert "7 features" in repr(total)
    with pytest.raises(ValueError, match=r"7 complex features, but this batch has 14 features"):
        total.update(lib(np.ones((3, 14))))


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_fit_batches(lib, solver):
    x = (rows(90, 30) + 1j).astype("complex64")
    model = anypca.fit_batches([lib(x[:40]), lib(x[40:])], 3, solver=solver)
    assert_contract(model, x, matrix_eps=lib.tolerance(2e-16, 1e-7))


def test_streams_merge_features_by_name():
    x = rows(40, 3)
    ours = anypca.Accumulator(feature_names=[*"abc"]).update(x[:20])
    theirs = anypca.Accumulator(feature_names=[*"cab"]).update(x[20:, [2, 0, 1]])
    assert_contract(ours.merge(theirs).fit(), x)


def test_a_file(tmp_path):
    import h5py

    x = rows(300, 20).astype("complex64")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        stored = file.create_dataset("x", data=x, chunks=(50, 20))
        model = anypca.fit(stored, 3)
        np.testing.assert_allclose(model.transform(stored), model.transform(x), atol=1e-5)
    assert_contract(model, x)
