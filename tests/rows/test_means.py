"""A moderate mean stays in the rows of a thin product, and the fit still meets the contract."""

import numpy as np
import pytest

import anypca
from contract import assert_contract, with_spectrum


def with_mean(x, deviations):
    return (x - x.mean(axis=0) + deviations * x.std(axis=0)).astype("float32")


@pytest.mark.parametrize("shape", [(600, 200), (400, 1500)])
@pytest.mark.parametrize("deviations", [0.1, 1.5, 30])
def test_a_mean_costs_an_iteration_no_accuracy(shape, deviations):
    x = with_mean(with_spectrum(*shape, "harmonic"), deviations)
    model = anypca.fit(x, 3, solver="krylov")
    assert_contract(model, x)


@pytest.mark.parametrize("deviations", [0, 1.95])
@pytest.mark.parametrize("size", [*np.geomspace(0.01, 0.04, 6), 0.0646])
def test_a_small_component_along_the_mean(size, deviations):
    """Sorted rows with few distinct values round alike in all columns."""
    row = np.arange(8000)[:, None]
    x = np.where(row < 4000, 1, -1) * np.repeat([1, -1], 32) + size * (row % 4000 < 2000)
    x = with_mean(x * (0.3 + 17 * size), deviations)
    assert_contract(anypca.fit(x, 2, solver="krylov"), x)
