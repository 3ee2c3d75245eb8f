"""What has to hold for any data."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose

import anypca
from contract import SPECTRA, assert_contract, with_spectrum

solvers = st.sampled_from(["auto", "covariance", "gram", "svd", "krylov"])
seeds = st.integers(0, 2**16)
# Few distinct values give the ties, zero rows and constant columns that real data have.
awkward = arrays(
    st.sampled_from([np.float32, np.float64]),
    array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=24),
    elements=st.sampled_from([0.0, 1.0, -1.0, 0.125, 3.0, 1024.0, 2.0**-12]),
)


@st.composite
def spectral(draw):
    n, d = draw(st.integers(3, 90)), draw(st.integers(1, 70))
    x = with_spectrum(n, d, draw(st.sampled_from(SPECTRA)), draw(seeds), draw(st.booleans()))
    x = (x + draw(st.sampled_from([0, 1, 1e3]))) * draw(st.sampled_from([1, 1e-9, 1e9]))
    return x.astype(draw(st.sampled_from(["float32", "float64"])))


@given(awkward | spectral(), solvers, st.booleans(), st.booleans(), st.data())
def test_the_contract_holds(x, solver, center, standardize, data):
    k = data.draw(st.integers(1, min(x.shape)))
    model = anypca.fit(x, k, solver=solver, center=center, standardize=standardize)
    assert_contract(model, x, center=center, standardize=standardize)
    assert (np.diff(model.explained_variance) <= 0).all()


@given(
    seeds, solvers, arrays(int, 12, elements=st.integers(0, 4)).filter(lambda w: (w > 0).sum() > 4)
)
def test_weights_are_repeated_rows(seed, solver, weights):
    x = np.random.default_rng(seed).standard_normal((12, 4))
    weighted = anypca.fit(x, weights=weights, standardize=True, solver=solver)
    repeated = anypca.fit(np.repeat(x, weights, axis=0), standardize=True)
    assert weighted.n_samples == repeated.n_samples
    for name in ("components", "singular_values", "mean", "scale"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-9)


@given(seeds, solvers, st.integers(-100, 100))
def test_units_and_the_order_of_rows_change_nothing_else(seed, solver, decades):
    x = with_spectrum(30, 6, "harmonic", seed)
    model = anypca.fit(x, solver=solver)
    other = anypca.fit(np.random.default_rng(seed).permutation(x) * 10.0**decades, solver=solver)
    assert_allclose(other.components, model.components, atol=1e-9)
    assert_allclose(other.explained_variance / 100.0**decades, model.explained_variance)


@given(seeds, solvers, st.floats(0.01, 0.999), st.sampled_from([(200, 150), (40, 300)]))
def test_a_share_gives_the_fewest_components_that_reach_it(seed, solver, share, shape):
    x = with_spectrum(*shape, "harmonic", seed)
    variances = 1 / np.arange(1, min(shape[0] - 1, shape[1]) + 1)
    expected = np.searchsorted(variances.cumsum() / variances.sum(), share) + 1
    model = anypca.fit(x, share, solver=solver)
    assert model.n_components == expected
    assert_contract(model, x)


@given(seeds, st.integers(1, 6))
def test_scores_and_residuals_make_up_each_row(seed, k):
    x = np.random.default_rng(seed).standard_normal((20, 6))
    model = anypca.fit(x, k, standardize=True)
    lengths = (((x - x.mean(axis=0)) / x.std(axis=0, ddof=1)) ** 2).sum(axis=1)
    assert_allclose((model.transform(x) ** 2).sum(axis=1) + model.reconstruction_error(x), lengths)
