"""`fit(start=)`: fewer passes after a small drift, and the contract whatever the start lacks."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from contract import assert_contract, to_numpy, with_spectrum


def with_deviations(deviations, seed=0):
    """Centred rows with exactly these principal deviations, and their axes."""
    rng, d = np.random.default_rng(seed), len(deviations)
    left = rng.standard_normal((d + 50, d))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * (d + 49) ** 0.5
    axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return left * deviations @ axes, axes


def start_with(components, x):
    return replace(anypca.fit(x[: len(components) + 2], len(components)), components=components)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(1500, 600, 20), (500, 1200, 10)])
def test_half_the_passes_after_a_small_drift(n, d, k, dtype):
    rows = (
        np.random.default_rng(0).standard_normal((n + 5, d)) / np.arange(1, d + 1) ** 0.5
    ).astype(dtype)
    earlier, x = anypca.fit(rows[:n], k), rows[5:]
    cold, warm = (anypca.fit(x, k, solver="krylov", start=start) for start in (None, earlier))
    assert_contract(warm, x)
    assert warm.diagnostics.passes <= max(cold.diagnostics.passes / 2, 5) < cold.diagnostics.passes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("new", [3, 1.001 * 10**-0.5], ids=["leads", "just enters"])
def test_a_new_direction_that_is_orthogonal_to_an_exact_start(new, dtype):
    x, axes = with_deviations(np.r_[new, np.arange(1, 500) ** -0.5])
    x = x.astype(dtype)
    assert_contract(anypca.fit(x, 10, solver="krylov", start=start_with(axes[1:11], x)), x)


def test_a_new_direction_just_above_a_flat_spectrum():
    x, axes = with_deviations(np.r_[3, 2, 1.002, 1.001, np.linspace(1, 0.1, 696) ** 0.5])
    x = x.astype(np.float32)
    assert_contract(anypca.fit(x, 3, solver="krylov", start=start_with(axes[[0, 1, 3]], x)), x)


@pytest.mark.parametrize("kind", ["steep", "graded", "deficient", "repeated"])
@pytest.mark.parametrize(("known", "wanted"), [(3, 40), (100, 8), (20, 0.9)])
def test_any_spectrum_and_any_number_of_guesses(kind, known, wanted):
    x = with_spectrum(200, 150, kind).astype(np.float32)
    assert_contract(anypca.fit(x, wanted, solver="krylov", start=anypca.fit(x, known)), x)


def test_a_batch_of_any_library_from_a_numpy_model(lib):
    (first, axes), (second, others) = (
        with_deviations(np.arange(1.0, 121) ** -1, seed) for seed in (0, 1)
    )
    x = np.stack([first, second])
    start = replace(anypca.fit(x, 3, batch_dims=1), components=np.stack([axes[:3], others[1:4]]))
    model = anypca.fit(lib(x), 3, batch_dims=1, solver="krylov", start=start)
    assert_allclose(to_numpy(model.explained_variance), [[1, 1 / 4, 1 / 9]] * 2, rtol=1e-4)


def test_sparse_rows_and_features_in_another_order():
    x = scipy.sparse.random_array((600, 300), density=0.1, rng=0, format="csr")
    x = (x * np.arange(1, 301) ** -0.5).tocsr()
    names, order = [f"x{i}" for i in range(300)], np.arange(300)[::-1]
    earlier = anypca.fit(x, 10, feature_names=names)
    same = anypca.fit(x, 10, solver="krylov", start=earlier)
    turned = anypca.fit(x[:, order], 10, solver="krylov", start=earlier, feature_names=names[::-1])
    assert_contract(turned, x[:, order].toarray())
    assert turned.diagnostics.passes == same.diagnostics.passes


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd"])
def test_a_direct_solver_ignores_it(solver):
    x = with_spectrum(40, 30, "harmonic")
    cold = anypca.fit(x, 3, solver=solver)
    warm = anypca.fit(x, 3, solver=solver, start=anypca.fit(x[:9], 2))
    assert_array_equal(warm.components, cold.components)


def test_a_wide_first_block_is_not_mistaken_for_slow_progress():
    rows = np.random.default_rng(0).standard_normal((2020, 2000), np.float32)
    rows /= np.arange(1, 2001) ** 0.5
    warm = anypca.fit(rows[20:], 50, start=anypca.fit(rows[:-20], 50))
    assert warm.diagnostics.solver == "krylov"


def test_with_an_empty_column_and_incomplete_rows():
    x = with_spectrum(200, 150, "harmonic")
    x[:, 7] = x[3, 9] = np.nan
    earlier = anypca.fit(x, 3, missing="drop")
    warm = anypca.fit(x, 3, missing="drop", solver="krylov", start=earlier)
    assert_allclose(warm.components, earlier.components, atol=1e-5)


def test_a_start_that_does_not_match():
    x = with_spectrum(10, 3, "harmonic")
    earlier = anypca.fit(x, 2, feature_names=list("abc"))
    with pytest.raises(TypeError, match="must be the PCAModel"):
        anypca.fit(x, 2, start=earlier.components)
    with pytest.raises(ValueError, match="start has 3 features"):
        anypca.fit(x[:, :2], 2, start=earlier)
    with pytest.raises(ValueError, match="batch shape"):
        anypca.fit(x[None], 2, batch_dims=1, start=earlier)
    with pytest.raises(ValueError, match=r"lacks the features \['d'\]"):
        anypca.fit(x, 2, feature_names=list("abd"), start=earlier)
