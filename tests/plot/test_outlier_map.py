import io

import numpy as np
import pandas as pd
import pytest
import xarray
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import anypca
from anypca import plot


def table():
    """Rows 0 to 4 are outlying, and row 9 has a bad cell."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 10)) + rng.uniform(-0.3, 0.3, (100, 10))
    x[:5], x[9, 2] = 5 * rng.normal(size=(5, 10)), 20
    return x


def drawn(found, x, **options):
    ax = plot.outlier_map(found, x, ax=Figure().subplots(), **options)
    ax.figure.savefig(io.BytesIO(), format="raw")
    return ax


def test_each_row_is_at_its_distances_and_marked_by_its_verdict(lib):
    x = table()
    model, found = anypca.fit_robust(x, 2).model, anypca.fit_robust(lib(x), 2)
    scores = (x - model.mean) @ model.components.T
    within = np.linalg.norm(scores / model.explained_variance**0.5, axis=1)
    wanted = np.c_[within, np.linalg.norm(x - model.mean - scores @ model.components, axis=1)]
    ordinary, repaired, outlying = (line.get_xydata() for line in drawn(found, lib(x)).lines[:3])
    assert_allclose(outlying, wanted[:5], 1e-2)
    assert_allclose(repaired, wanted[[9]], 1e-2)
    assert_allclose(ordinary, np.delete(wanted[5:], 4, axis=0), 1e-2)


def test_outlying_rows_are_named_by_their_labels():
    frame = pd.DataFrame(table(), [f"$r{i}" for i in range(100)]).add_prefix("v")
    ax = drawn(anypca.fit_robust(frame, 2), frame)
    assert {text.get_text() for text in ax.texts} >= set(frame.index[:5])


def test_the_features_may_be_a_grid():
    x = xarray.DataArray(table().reshape(100, 2, 5), dims=("time", "y", "x"))
    ax = drawn(anypca.fit_robust(x, 2, feature_axis=("y", "x")), x)
    assert [len(line.get_xydata()) for line in ax.lines[:3]] == [94, 1, 5]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_gaps_and_fill_values_leave_the_other_rows_visible(value):
    x = table()
    x[20, 3] = value
    ax = drawn(anypca.fit_robust(x, 2), x)
    assert sum(np.isfinite(line.get_xydata()).all(axis=1).sum() for line in ax.lines[:3]) >= 99
    assert ax.get_ylim()[1] < 100


def test_other_results_and_other_rows_are_refused():
    x = table()
    with pytest.raises(TypeError, match="fit_robust"):
        drawn(anypca.fit(x, 2), x)
    with pytest.raises(ValueError, match="the 100 rows of the fit"):
        drawn(anypca.fit_robust(x, 2), x[:50])


def test_rows_in_another_order_keep_their_verdicts():
    x = pd.DataFrame(table(), index=[f"row {i}" for i in range(100)])
    x.iloc[50] = np.nan
    found = anypca.fit_robust(x, 2)
    for ours, theirs in zip(drawn(found, x).lines, drawn(found, x[::-1]).lines, strict=True):
        assert_allclose(np.sort(ours.get_xdata()), np.sort(theirs.get_xdata()))
    assert np.isfinite(drawn(found, x).lines[-1].get_ydata()).all()
