"""For each guard and fallback of the careful solvers, an input that goes wrong without it."""

import numpy as np
import pytest
import scipy.sparse

import anypca
from contract import assert_contract, with_spectrum


def with_deviations(n, deviations):
    return with_spectrum(n, len(deviations), "flat", rotate=False) * deviations


def check(x, k, solver, **options):
    model = anypca.fit(x, k, solver=solver, **options)
    assert_contract(model, x, **options)
    return model


# The covariance solver


def test_the_rounding_of_a_covariance_is_noticed():
    check(with_spectrum(120, 36, "spike").astype("float32"), None, "covariance")


@pytest.mark.parametrize("seed", [0, 2, 8, 9])
def test_a_component_that_the_rounding_of_large_columns_hides_is_found(seed):
    a, b, c = np.random.default_rng(seed).standard_normal((3, 200))
    check(np.c_[a, a + 1e-4 * b, 3e-5 * c].astype("float32"), 2, "covariance")


def test_components_that_a_float64_covariance_cannot_resolve_are_refined():
    check(with_spectrum(120, 36, "graded"), None, "covariance")


# The Gram solver


def test_small_components_of_wide_data_are_orthogonalised_again():
    check(with_spectrum(120, 36, "steep").astype("float32"), None, "gram")


def test_null_components_of_wide_data_get_directions():
    assert check(with_spectrum(24, 110, "deficient"), None, "gram").rank == 5


# The Krylov solver


def test_a_block_that_cancels_is_orthogonalised_again():
    check(with_spectrum(300, 150, "spike"), 7, "krylov")


def test_an_iteration_that_runs_out_of_directions_draws_new_ones():
    assert check(np.ones((300, 150)), 3, "krylov").rank == 0


def test_more_copies_of_an_eigenvalue_than_a_block_holds_are_found():
    check(with_deviations(700, np.r_[np.ones(20), 0.9 * np.arange(1, 481) ** -0.5]), 25, "krylov")


def test_a_small_residual_without_a_gap_does_not_end_the_search_for_a_faint_peak():
    size, peak = 200_000, np.float32(1.0001)
    x = scipy.sparse.diags_array(np.r_[np.linspace(0.99994, 1, size - 1), peak].astype("float32"))
    model = anypca.fit(x.tocsr(), 1, solver="krylov", center=False, correction=0)
    np.testing.assert_allclose((size * model.explained_variance) ** 0.5, peak, rtol=5e-5)


def test_components_below_the_rounding_of_large_ones_are_sought_in_another_stage():
    check(with_spectrum(120, 36, "graded"), None, "krylov")
