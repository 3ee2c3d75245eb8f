"""For each guard and fallback of the ladder, an input that goes wrong without it.

Guards of the result are held to the contract. Those that only save work are held to their passes.
"""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import anypca
from anypca._rows.operator import Operator
from anypca._solve.choice import SOLVERS
from anypca._solve.contract import Contract
from contract import assert_contract, excess_with_copies, with_spectrum


@pytest.fixture
def eigh_sizes(monkeypatch):
    """Gains the size of each matrix that is decomposed."""
    sizes, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda m: sizes.append(len(m)) or eigh(m))
    return sizes


def with_deviations(n, deviations):
    return with_spectrum(n, len(deviations), "flat", rotate=False) * deviations


def correlated(n, d, dominance, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)) + dominance * rng.standard_normal((n, 1))


def check(x, k, solver, **options):
    model = anypca.fit(x, k, solver=solver, **options)
    assert_contract(model, x, **options)
    return model


def check_with_copies(distinct, counts, k, solver, convert=np.asarray):
    model = anypca.fit(convert(np.repeat(distinct, counts, axis=1)), k, solver=solver)
    errors = excess_with_copies(model, distinct, counts)
    assert max(errors.values()) <= 1, errors
    return model


# The covariance solver, and refinement


def test_the_rounding_of_a_covariance_is_noticed():
    check(with_spectrum(120, 36, "spike").astype("float32"), None, "covariance")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", [0, 2])
def test_a_component_that_the_rounding_of_large_columns_hides_is_found(solver, seed):
    a, b, c = np.random.default_rng(seed).standard_normal((3, 200))
    check(np.c_[a, a + 1e-4 * b, 3e-5 * c].astype("float32"), 2, solver)


def test_rounding_whose_bound_is_a_little_too_high_costs_one_more_pass_at_most():
    x = correlated(20_000, 200, dominance=10).astype("float32")
    assert check(x, 60, "covariance").diagnostics.passes <= 2
    check(correlated(1000, 80, dominance=10).astype("float32"), 10, "covariance")


@pytest.mark.parametrize("shape", [(120, 36), (6000, 100)])
def test_many_spoilt_components_cost_one_more_pass_at_most(shape):
    x = with_spectrum(*shape, "spike").astype("float32")
    assert check(x, None, "covariance").diagnostics.passes <= 2


def test_components_that_a_float64_covariance_cannot_resolve_are_refined():
    check(with_spectrum(120, 36, "graded"), None, "covariance")


def test_refining_starts_from_all_pairs_where_an_iteration_found_few():
    x = with_deviations(520, np.r_[1, 2e-7 * np.arange(1, 500) ** -0.5])
    check(x @ np.linalg.qr(correlated(500, 500, 0))[0], 6, "covariance")


def test_refining_is_repeated_while_its_own_rounding_is_too_large(torch_lib):
    counts = (np.random.default_rng(66).dirichlet(np.ones(60)) * 20_000).astype(int).clip(min=1)
    check_with_copies(correlated(200, 60, 2e5, seed=66), counts, 65, "gram", torch_lib)


@pytest.mark.parametrize("seed", [2, 8, 28])
def test_null_components_are_cleared_of_many_equally_large_ones(seed):
    check(with_spectrum(40, 41, "flat", seed), None, "covariance")


# The SVD


def test_an_svd_whose_long_sums_may_have_rounded_is_refined():
    assert check_with_copies(correlated(20, 2, 0), 2500, 10, "svd").rank == 2


def test_singular_vectors_with_many_equal_entries_are_orthonormalised():
    check_with_copies(correlated(8, 10, 1e5), 10_000, 8, "svd")


@pytest.mark.parametrize("shape", [(36, 120), (300, 60)])
@pytest.mark.parametrize("solver", ["covariance", "gram", "svd"])
def test_deviations_of_some_tens_of_eps_that_the_newest_lapack_deflates(shape, solver):
    for seed in (5, 29, 37):
        check(with_spectrum(*shape, "graded", seed), None, solver)


# The Gram solver


def test_small_components_of_wide_data_are_orthogonalised_again():
    check(with_spectrum(60, 300, "graded", rotate=False).astype("float32"), None, "gram")


def test_components_that_fill_the_space_are_orthogonalised_by_reflections():
    check(with_spectrum(200, 200, "spike").astype("float32"), None, "gram")


def test_long_components_with_equal_entries_are_orthogonalised_in_short_sums():
    check_with_copies(correlated(6, 2, 30).astype("float32"), 170_000, 2, "gram")


def test_small_components_are_cleared_of_a_dominant_one():
    rng = np.random.default_rng(6)
    signs = np.sign(
        rng.standard_normal((500, 60)) * np.logspace(0, -2, 60) + 30 * rng.standard_normal((500, 1))
    )
    check_with_copies((0.1 * signs).astype("float32"), 25, 20, "gram")


def test_the_traces_of_very_long_components_are_added_in_pairs():
    check_with_copies(correlated(40, 5, 1e5), [9000, 31_000, 4000, 17_000, 39_000], 20, "gram")


def test_clearing_the_traces_makes_no_second_copy_of_the_components(monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", 2**15)
    x = np.random.default_rng(0).standard_normal((60, 40_000), np.float32)
    x[0] *= 10
    tracemalloc.start()
    anypca.fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.9 * x.nbytes


def test_null_components_of_wide_data_get_directions():
    assert check(with_spectrum(24, 110, "deficient"), None, "gram").rank == 5


def test_the_dimension_that_centring_takes_costs_no_refining():
    assert check(with_spectrum(24, 110, "harmonic"), None, "gram").diagnostics.passes == 3


@pytest.mark.parametrize("error", [4e-5, 5e-4], ids=["orthonormalised", "redone"])
def test_lengths_give_away_a_gram_matrix_that_rounds_beyond_its_estimate(monkeypatch, error):
    form = Operator.matrix

    def badly(operator):
        formed = form(operator)
        is_narrow = operator.dtype == np.float32
        return formed._replace(matrix=formed.matrix * (1 + error * is_narrow))

    monkeypatch.setattr(Operator, "matrix", badly)
    check(with_spectrum(100, 3000, "harmonic").astype("float32"), 5, "gram")


# The Krylov solver


def test_a_block_that_cancels_is_orthogonalised_again(lib):
    check(lib(with_spectrum(300, 150, "spike")), 7, "krylov")


def test_an_iteration_that_runs_out_of_directions_draws_new_ones(lib):
    assert check(lib(np.ones((300, 150))), 30, "krylov").rank == 0
    assert check(lib(np.pad(correlated(300, 2, 0), [(0, 0), (0, 150)])), 3, "krylov").rank == 2


def test_a_stage_whose_products_are_all_rounding_keeps_its_basis_orthogonal():
    check_with_copies(correlated(400, 14, 1), 20, 30, "krylov")


def test_a_block_with_rows_of_very_different_lengths_stays_orthonormal():
    check(with_spectrum(600, 500, "repeated"), 10, "krylov", tol=0)


def test_more_copies_of_an_eigenvalue_than_a_block_holds_are_found():
    check(with_deviations(700, np.r_[np.ones(20), 0.9 * np.arange(1, 481) ** -0.5]), 25, "krylov")


def test_a_small_residual_without_a_gap_does_not_end_the_search_for_a_faint_peak():
    size, peak = 200_000, np.float32(1.0001)
    x = scipy.sparse.diags_array(np.r_[np.linspace(0.99994, 1, size - 1), peak].astype("float32"))
    model = anypca.fit(x.tocsr(), 1, solver="krylov", center=False, correction=0)
    np.testing.assert_allclose((size * model.explained_variance) ** 0.5, peak, rtol=5e-5)


def test_components_below_the_rounding_of_large_ones_are_sought_in_another_stage():
    check(with_spectrum(120, 36, "graded"), None, "krylov")


@pytest.mark.parametrize("seed", [1, 2])
def test_traces_of_large_components_displace_no_pair_of_a_later_stage(seed):
    check(with_spectrum(2400, 800, "deficient", seed) + 1000, 260, "krylov")


def test_scores_that_cancel_among_large_columns_get_a_stage_of_their_own(torch_lib):
    rng = np.random.default_rng(0)
    bits = (rng.random((20_000, 1)) < 0.5) ^ (rng.random((20_000, 3)) < 1e-3 * rng.random(3))
    check(torch_lib(0.1 * bits, "float32"), 3, "krylov")


def test_a_stage_does_not_iterate_for_components_that_it_cannot_resolve():
    x = with_deviations(500, np.r_[1, 1e-5 * np.linspace(1, 0.5, 399)])
    assert check(x, 3, "krylov").diagnostics.passes < 45  # and 62 if both stages did


def test_pairs_beyond_the_rank_are_not_iterated_for(eigh_sizes):
    check(np.random.default_rng(0).standard_normal((5, 2500)), 2, "covariance")
    assert sum(eigh_sizes) < 200


def test_a_long_iteration_keeps_its_basis_short(eigh_sizes):
    model = check(with_deviations(500, np.linspace(1, 0.9, 450)), 8, "krylov")
    assert max(eigh_sizes) < 280 < 8 * (model.diagnostics.passes - 1)


@pytest.mark.parametrize("shape", [(500, 200), (200, 500)])
@pytest.mark.parametrize("rounding", [0, 1e-4], ids=["kept", "redone"])
def test_float32_products_serve_a_tight_tol_only_if_they_measure_up(monkeypatch, shape, rounding):
    dtypes, noise = [], np.random.default_rng(0)

    def rounded(multiply):
        def product(data, vectors):
            dtypes.append(data.dtype)
            error = rounding * noise.standard_normal(vectors.shape) * (data.dtype == np.float32)
            return multiply(data, vectors) + error

        return product

    monkeypatch.setattr(Operator, "multiply", rounded(Operator.multiply))
    check(with_spectrum(*shape, "harmonic").astype("float32"), 5, "krylov", tol=0)
    assert (np.float64 in dtypes) == (rounding > 0)


def test_a_restart_keeps_the_copies_of_a_wanted_value(monkeypatch):
    monkeypatch.setattr("anypca._solve.iteration._HOPELESS", 8)
    check(with_spectrum(550, 500, "repeated"), 10, "krylov", tol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_iteration_on_a_dense_cluster(dtype):
    deviations = np.r_[1.3, 1.2, 1.1, np.linspace(1, 0.99, 30), np.linspace(0.99, 0.2, 1467)]
    x = scipy.sparse.diags_array(deviations.astype(dtype)).tocsr()
    model = anypca.fit(x, 20, solver="krylov", center=False)
    assert_contract(model, x.toarray(), center=False)


def test_lifted_copies_of_an_eigenvalue_are_orthogonal():
    part = scipy.sparse.random_array((120, 500), density=0.05, rng=0)
    x = scipy.sparse.block_diag([part] * 5, format="csr")
    model = anypca.fit(x, 30, solver="krylov", center=False)
    assert_contract(model, x.toarray(), center=False)


def test_an_iteration_that_cannot_converge_ends(monkeypatch):
    monkeypatch.setattr(Contract, "residual_bound", lambda *_: -1.0)
    monkeypatch.setattr("anypca._solve.iteration._HOPELESS", 2)
    with pytest.raises(ArithmeticError, match="does not converge"):
        anypca.fit(correlated(400, 300, 0), 1, solver="krylov")


@pytest.mark.parametrize("solver", ["auto", "covariance"])
def test_an_iteration_on_a_flat_spectrum_gives_way_to_eigh(eigh_sizes, solver):
    x = correlated(900, 800, 0)
    anypca.fit(x, 50, solver=solver, tol=0)
    assert sum(size for size in eigh_sizes if size < 800) < 800


FALLING = 1 / np.arange(1, 601)


@pytest.mark.parametrize(
    "spectrum",
    [
        FALLING,
        0.1 ** np.arange(600.0),
        np.r_[3, 2, 1, np.zeros(597)],
        np.ones(600),
        1 + FALLING / 100,
        np.r_[1, FALLING[:-1]],
        np.r_[1 + 1e-12, FALLING[:-1]],
        np.linspace(1, 0, 600),
    ],
    ids=["falling", "steep", "rank 3", "identity", "near identity", "copy", "near copy", "even"],
)
def test_the_leading_pairs_of_a_stored_matrix(spectrum):
    axes = np.linalg.qr(correlated(600, 600, 0))[0]
    matrix = (axes.T * spectrum) @ axes
    for k in (2, 5, 30):
        model = anypca.from_covariance(matrix, k)
        values, vectors = model.explained_variance, model.components
        np.testing.assert_allclose(values, spectrum[:k], rtol=2e-9, atol=1e-13)
        np.testing.assert_allclose(vectors @ vectors.T, np.eye(k), atol=1e-12)
        residuals = np.linalg.norm(vectors @ matrix - values[:, None] * vectors, axis=1)
        assert (residuals <= 1e-6 * values + 1e-13).all()
