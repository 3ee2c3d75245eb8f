"""Every solver meets the accuracy contract. None may warn, as warnings are errors."""

import numpy as np
import pytest

import anypca
from anypca._solve.choice import SOLVERS
from backends import to_numpy
from contract import SPECTRA, assert_contract, excess, excess_with_copies, with_spectrum


@pytest.fixture(params=["float32", "float64"])
def dtype(request, lib):
    if request.param == "float64" and not lib.has_float64:
        pytest.skip("the device has no float64")
    return request.param


@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize("shape", [(120, 36), (24, 110)], ids=["tall", "wide"])
def test_prescribed_spectra(lib, dtype, kind, shape):
    for offset, k in [(0, None), (1000, 7)]:
        x = lib(with_spectrum(*shape, kind) + offset, dtype)
        for solver in SOLVERS:
            model = anypca.fit(x, k, solver=solver)
            assert_contract(model, x)
            assert lib.owns(model.components)
            assert model.components.dtype == x.dtype


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"center": False},
        {"center": False, "standardize": True, "correction": 0},
        {"weights": np.arange(120) % 4 * 0.7, "standardize": True},
        {"weights": np.full(120, 1e-30), "correction": 0},
    ],
    ids=lambda options: "+".join(options),
)
def test_options(lib, solver, options):
    x = lib(with_spectrum(120, 36, "steep") * np.logspace(-3, 3, 36) + 2, "float32")
    assert_contract(anypca.fit(x, 7, solver=solver, **options), x, **options)


@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize(
    ("shape", "solver"),
    [((900, 400), "krylov"), ((300, 4000), "krylov"), ((900, 600), "covariance")],
)
def test_iterations_that_stop_before_they_exhaust_the_space(kind, shape, solver):
    rows = with_spectrum(*shape, kind)
    for dtype in ("float32", "float64"):
        x = rows.astype(dtype)
        assert_contract(anypca.fit(x, 12, solver=solver), x)


@pytest.mark.parametrize("spread", [0, 1e-5, 3e-4, 3e-3])
def test_krylov_finds_more_copies_of_an_eigenvalue_than_a_block_holds(spread):
    rng = np.random.default_rng(0)
    deviations = np.r_[1 + spread * rng.random(45), 0.3 / np.arange(1, 456)]
    x = (with_spectrum(700, 500, "flat", rotate=False) * deviations).astype("float32")
    assert_contract(anypca.fit(x, 40, solver="krylov"), x)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_rare_huge_rows_and_a_drifting_mean(solver):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((30_001, 60)) / np.arange(1, 61) + np.linspace(0, 50, 30_001)[:, None]
    x[12_345, 7] = 3e4
    x = x.astype("float32")
    assert_contract(anypca.fit(x, 5, solver=solver), x)


def test_a_sample_that_misjudges_the_mean_costs_a_pass_and_no_accuracy(monkeypatch):
    monkeypatch.setattr("anypca._rows.dense.DenseRows.guess_shift", lambda *_: None)
    x = (np.random.default_rng(0).standard_normal((50_000, 3)) + 1e4).astype("float32")
    model = anypca.fit(x, 1, solver="covariance")
    assert_contract(model, x)
    assert model.diagnostics.passes == 2


@pytest.mark.parametrize("shape", [(128 * 128, 200), (128, 128, 200)])
def test_massive_first_tokens_cost_no_second_pass(shape):
    x = with_spectrum(128 * 128, 200, "harmonic").astype("float32")
    x[::128, :3] += [500, 30, 10]
    model = anypca.fit(x.reshape(shape), 20, feature_axis=-1, solver="covariance")
    assert_contract(model, x)
    assert model.diagnostics.passes == 1


@pytest.mark.parametrize("distinct", [2, 5, 10**6])
@pytest.mark.parametrize("noise", [0.1, 0.03, 0.01])
def test_rounding_that_is_measured_because_its_bound_is_too_high(lib, distinct, noise):
    rng = np.random.default_rng(0)
    common = rng.integers(distinct, size=(4000, 1)) / distinct
    own = rng.integers(distinct, size=(4000, 80)) / distinct * noise * np.linspace(1, 2, 80)
    x = lib(0.7 * common + own, "float32")
    assert_contract(anypca.fit(x, 10, solver="covariance"), x)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("standardize", [False, True])
def test_few_distinct_values_which_round_the_same_way_each_time(lib, solver, standardize):
    x = lib(np.eye(12)[np.random.default_rng(0).integers(12, size=60_000)] * 0.1, "float32")
    model = anypca.fit(x, solver=solver, standardize=standardize)
    assert_contract(model, x, standardize=standardize)
    assert model.rank == 11


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("factor", [1e-17, 1e18])
def test_squares_that_leave_the_range_of_float32(lib, solver, factor):
    x = lib((with_spectrum(120, 36, "harmonic") + 3) * factor, "float32")
    assert_contract(anypca.fit(x, 7, solver=solver), x)


@pytest.mark.parametrize(("dtype", "decades"), [("float32", 30), ("float64", 250)])
def test_standardising_columns_of_any_magnitude(dtype, decades):
    rows = with_spectrum(120, 36, "harmonic")
    x = (rows * np.logspace(-decades, decades, 36)).astype(dtype)
    expected = np.linalg.eigvalsh(np.corrcoef(rows.T))[::-1]
    for solver in SOLVERS:
        model = anypca.fit(x, 7, standardize=True, solver=solver)
        np.testing.assert_allclose(model.explained_variance, expected[:7], rtol=1e-4)


def test_tol_trades_passes_for_accuracy():
    x = with_spectrum(900, 400, "harmonic").astype("float32")
    passes = []
    for tol in (0.1, None, 1e-6):
        model = anypca.fit(x, 10, solver="krylov", tol=tol)
        assert_contract(model, x, tol=tol)
        passes.append(model.diagnostics.passes)
    assert passes[0] < passes[1]


def test_a_solver_that_cannot_show_the_bounds_warns(monkeypatch):
    monkeypatch.setattr("anypca._linalg.products.Products.gram_rounding", lambda *_: 0.5)
    with pytest.warns(anypca.AccuracyWarning, match="covariance solver") as caught:
        model = anypca.fit(with_spectrum(120, 36, "steep"), solver="covariance")
    assert caught[0].filename == __file__
    assert model.diagnostics.error_estimate > 1


@pytest.mark.parametrize("dominance", [1, 30, 1e5])
@pytest.mark.parametrize(("n", "d", "k"), [(8, 100_000, 8), (200, 20_000, 6), (2000, 300, 30)])
def test_equal_columns(lib, dtype, n, d, k, dominance):
    rng = np.random.default_rng(0)
    distinct = 0.01 * rng.standard_normal((n, 14))
    distinct[:, :4] += rng.standard_normal((n, 4)) + dominance * rng.standard_normal((n, 1))
    distinct, counts = distinct.astype(dtype), np.array([1] * 4 + [d // 10] * 10)
    model = anypca.fit(lib(np.repeat(distinct, counts, axis=1), dtype), k)
    errors = excess_with_copies(model, distinct, counts)
    assert max(errors.values()) <= 1, errors


@pytest.mark.parametrize("solver", ["auto", "gram", "svd", "krylov"])
@pytest.mark.parametrize(("n", "counts"), [(20, [2500, 2500]), (12, [20_000]), (600, [40] * 5)])
def test_thousands_of_identical_columns_add_nothing_to_the_rank(solver, n, counts):
    distinct = np.random.default_rng(0).standard_normal((n, len(counts)))
    model = anypca.fit(np.repeat(distinct, counts, axis=1), 10, solver=solver)
    errors = excess_with_copies(model, distinct, counts)
    assert max(errors.values()) <= 1, errors
    assert model.rank == len(counts)


def test_the_check_itself_notices_a_wrong_answer():
    x = with_spectrum(120, 36, "harmonic")
    assert excess(anypca.fit(x * (1 + 1e-8), 3), x)["deviation"] > 1
    assert excess(anypca.fit(x[:, ::-1], 3), x)["residual"] > 1


@pytest.mark.parametrize("solver", SOLVERS)
def test_noise_variance_where_the_components_explain_nearly_everything(lib, solver):
    deviations = np.r_[1, 0.5, np.full(34, 1e-4)]
    x = lib(with_spectrum(120, 36, "flat", rotate=False) * deviations, "float32")
    noise = anypca.fit(x, 2, solver=solver).noise_variance
    np.testing.assert_allclose(to_numpy(noise), 1e-8, rtol=1e-3)
