"""Whole numbers count rows, and any other weights are relative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from backends import to_numpy

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((512, 16))
ATTENTION = np.exp(RNG.standard_normal(512))
ATTENTION /= ATTENTION.sum()


def variances(**weights):
    return np.linalg.eigvalsh(np.cov(ROWS.T, **weights))[::-1]


@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize("total", [1e-20, 1 + 1e-9, 1.01, 2, 1e6])
def test_the_scale_of_relative_weights_changes_nothing(lib, total, solver):
    model = anypca.fit(lib(ROWS), 4, weights=lib(total * ATTENTION), solver=solver)
    expected = variances(aweights=ATTENTION)[:4]
    assert_allclose(to_numpy(model.explained_variance), expected, rtol=lib.tolerance())
    assert model.n_samples == pytest.approx(1 / np.sum(ATTENTION**2), rel=1e-5)


def test_weight_kind_overrides_the_rule():
    counts = np.arange(512) % 4
    for options, expected in [
        ({"weights": counts}, variances(fweights=counts)),
        ({"weights": counts * 1.0}, variances(fweights=counts)),
        ({"weights": counts, "weight_kind": "relative"}, variances(aweights=counts)),
        (
            {"weights": counts / 2, "weight_kind": "counts"},
            variances(aweights=counts, ddof=0) * 384 / 383,
        ),
    ]:
        assert_allclose(anypca.fit(ROWS, **options).explained_variance, expected)


@pytest.mark.parametrize("still", [100, 400, 700])
def test_decaying_weights_on_a_column_that_has_become_constant(lib, still):
    x = np.random.default_rng(1).standard_normal((1500, 3)).astype("float32")
    x[-still:, 0] = 0.3
    weights = 0.9 ** np.arange(1500.0)[::-1]
    shifted = x.astype(float) - x[-1]
    deviations = np.sqrt(np.diag(np.cov(shifted.T, aweights=weights)))
    expected = np.linalg.eigvalsh(np.cov((shifted / deviations).T, aweights=weights))[::-1]
    model = anypca.fit(lib(x), standardize=True, weights=weights)
    assert_allclose(to_numpy(model.scale), deviations, rtol=1e-4)
    assert_allclose(to_numpy(model.explained_variance), expected, rtol=1e-4)


def test_weights_that_amount_to_one_row_are_refused():
    weights = np.r_[0.5, np.full(511, 1e-18)]
    for fit in (
        lambda: anypca.fit(ROWS, weights=weights),
        anypca.Accumulator().update(ROWS, weights).fit,
    ):
        with pytest.raises(ValueError, match="amount to 1 samples"):
            fit()
