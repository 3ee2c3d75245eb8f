"""One rule says how many components a share of the variance takes."""

import numpy as np
import pytest

import anypca
from anypca._solve.choice import SOLVERS
from anypca.stats import share_rule
from contract import with_spectrum


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("beyond", "count"), [(0, 2), (10, 2), (40, 3)])
def test_a_share_that_is_just_reached(solver, dtype, beyond, count):
    """The first two variances are 4 and 3 of 10. The share is `beyond` that by so many ε."""
    x = (with_spectrum(50, 4, "flat", rotate=False) * np.sqrt([4, 3, 2, 1])).astype(dtype)
    share = 0.7 * (1 + beyond * float(np.finfo(dtype).eps))
    assert anypca.fit(x, share, solver=solver).n_components == count
    assert share_rule(anypca.fit(x, solver=solver), share) == count


def test_an_iteration_goes_on_until_it_can_tell_whether_the_share_is_reached():
    variances = np.arange(1, 601) ** -0.3
    x = with_spectrum(620, 600, "flat", rotate=False) * variances**0.5
    share = variances[:20].sum() / variances.sum()
    assert anypca.fit(x, share, solver="krylov").n_components == 20
