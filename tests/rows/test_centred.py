"""A moderate mean stays in the rows of a thin product, and the fit still meets the contract."""

import numpy as np
import pytest

import anypca
from anypca._linalg import HOST
from contract import assert_contract, with_spectrum


def with_mean(x, deviations):
    return (x - x.mean(axis=0) + deviations * x.std(axis=0)).astype("float32")


@pytest.mark.parametrize("shape", [(600, 200), (400, 1500)])
@pytest.mark.parametrize(("deviations", "is_copied"), [(1.5, False), (30, True)])
def test_only_a_large_mean_is_subtracted_in_each_pass(shape, deviations, is_copied, monkeypatch):
    x, copies, shifted = with_mean(with_spectrum(*shape, "harmonic"), deviations), [], HOST.shifted
    monkeypatch.setattr(HOST, "shifted", lambda *given: copies.append(1) or shifted(*given))
    model = anypca.fit(x, 3, solver="krylov")
    assert (len(copies) >= model.diagnostics.passes) == is_copied
    assert_contract(model, x)


@pytest.mark.parametrize("size", np.geomspace(0.01, 0.04, 6))
def test_a_small_component_along_the_mean(size):
    """Sorted rows with few distinct values round alike in all columns."""
    row = np.arange(8000)[:, None]
    x = np.where(row < 4000, 1, -1) * np.repeat([1, -1], 32) + size * (row % 4000 < 2000)
    x = with_mean(x * (0.3 + 17 * size), 1.95)
    assert_contract(anypca.fit(x, 2, solver="krylov"), x)
