"""A robust fit gives the PCA of the data before their damage, and names the damage."""

import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def factors(rng, n=300, d=30, k=3, noise=0.3):
    """Rows whose columns have about the variance 1, and the axes of their factors."""
    axes = np.linalg.qr(rng.normal(size=(d, k)))[0].T
    scores = rng.normal(size=(n, k)) * np.linspace(1.3, 0.7, k) * np.sqrt(d / k)
    return scores @ axes + noise * rng.normal(size=(n, d)), axes


def angle(a, b):
    return np.degrees(scipy.linalg.subspace_angles(to_numpy(a).T, to_numpy(b).T).max())


def pca(x, k):
    return np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[2][:k]


def away_from(axes, rng):
    """A vector whose entries are about 1 in size."""
    way = rng.normal(size=axes.shape[1])
    way -= axes.T @ (axes @ way)
    return way / np.sqrt(np.mean(way**2))


def damaged(rng, **shape):
    """The first tenth of the rows and 3% of the other cells. Gives the rows after and before."""
    clean = factors(rng, **shape)[0]
    x, n_bad = clean + 8 * (rng.random(clean.shape) < 0.03), len(clean) // 10
    x[:n_bad] = 3 * rng.normal(size=x[:n_bad].shape)
    return x, clean


BAD_ROWS = {
    "scattered": lambda x, axes, rng: 3 * rng.normal(size=x.shape),
    "a tight cluster": lambda x, axes, rng: x / 3 + 2 * away_from(axes, rng),
    "copies of one": lambda x, axes, rng: 0 * x + 2 * away_from(axes, rng),
    "along a component": lambda x, axes, rng: x + 10 * np.sqrt(x.shape[1]) * axes[-1],
    "in another unit": lambda x, axes, rng: 1000 * (x + 3),
    "fill values": lambda x, axes, rng: 0 * x + 1e300,
}
SHAPES = [(500, 30, 3), (3000, 8, 2), (60, 600, 2), (100, 12, 1), (600, 80, 12)]


@pytest.mark.parametrize("kind", BAD_ROWS)
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_a_quarter_of_bad_rows_are_found_and_cost_nothing(rng, kind, n, d, k):
    (x, axes), bad = factors(rng, n, d, k), np.arange(n) % 4 == 0
    x[bad] = BAD_ROWS[kind](x[bad], axes, rng)
    found = anypca.fit_robust(x, k)
    assert angle(found.model.components, axes) < 1.25 * angle(pca(x[~bad], k), axes)
    assert found.outlying_rows[bad].mean() >= 0.99
    assert found.outlying_rows[~bad].sum() <= 1 + 0.005 * n


@pytest.mark.parametrize("error", [6, -1e4, np.inf])
@pytest.mark.parametrize(("n", "d", "k"), [(500, 30, 3), (60, 600, 2), (600, 80, 12)])
def test_a_tenth_of_bad_cells_are_found_and_repaired(rng, error, n, d, k):
    (clean, axes), bad = factors(rng, n, d, k), rng.random((n, d)) < 0.1
    x = np.where(bad, clean + error, clean)
    found = anypca.fit_robust(x, k)
    assert angle(found.model.components, axes) < 1.25 * angle(pca(clean, k), axes)
    assert found.outlying_cells[bad].mean() > 0.98
    assert found.outlying_cells[~bad].mean() < 0.002
    assert np.median(abs(found.cleaned - clean)[bad]) < 0.3  # the noise's deviation
    assert_array_equal(found.cleaned[~found.outlying_cells], x[~found.outlying_cells])


def test_a_quarter_of_cells_that_are_all_too_high_do_not_hide_one_another(rng):
    clean, axes = factors(rng, 1000, 100)
    found = anypca.fit_robust(clean + 5 * (rng.random(clean.shape) < 0.24), 3)
    assert angle(found.model.components, axes) < 1.4 * angle(pca(clean, 3), axes)


def test_twin_columns_keep_their_extreme_cells(rng):
    x, twins = factors(rng, 1000)[0], 2 * rng.normal(size=(1000, 1)) * [1, 1]
    assert anypca.fit_robust(np.c_[x, twins], 4).outlying_cells[:, 30:].mean() < 0.002


def test_empty_rows_change_nothing(rng):
    x = damaged(rng)[0]
    found = anypca.fit_robust(np.r_[x, np.full((500, 30), np.nan)], 3)
    assert_allclose(found.model.components, anypca.fit_robust(x, 3).model.components, atol=1e-6)
    assert not found.outlying_rows[300:].any()


def test_clean_rows_are_flagged_at_the_stated_rates(rng):
    found = anypca.fit_robust(factors(rng, 20_000)[0], 3)
    assert found.outlying_rows.mean() == pytest.approx(0.002, abs=0.001)
    assert found.outlying_cells.mean() == pytest.approx(0.0005, abs=0.0002)


def test_rows_without_noise_are_restored(rng):
    x, clean = damaged(rng, noise=0)
    assert_allclose(anypca.fit_robust(x, 3).cleaned[30:], clean[30:], atol=1e-4)


def test_the_model_is_the_pca_of_the_cleaned_ordinary_rows(rng):
    found = anypca.fit_robust(damaged(rng)[0], 3)
    rows = found.cleaned[~found.outlying_rows]
    assert_allclose(found.model.mean, rows.mean(axis=0))
    assert_allclose(found.model.explained_variance, np.linalg.eigvalsh(np.cov(rows.T))[:-4:-1])
    assert found.model.n_samples == len(rows)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_library_gives_the_same_on_its_own_device(lib, rng, dtype):
    x = damaged(rng, n=100, d=20)[0]
    x[50, 3] = np.nan
    wanted, found = anypca.fit_robust(x, 3), anypca.fit_robust(lib(x, dtype), 3)
    for result in (found.model.components, found.outlying_rows, found.outlying_cells):
        assert lib.owns(result)
    assert found.cleaned.dtype == lib(x, dtype).dtype
    assert_array_equal(to_numpy(found.outlying_rows), wanted.outlying_rows)
    assert_allclose(to_numpy(found.cleaned)[10:], wanted.cleaned[10:], atol=0.05)
    assert repr(found).startswith("RobustFit(outlying: 10 of 100 rows [0, 1, 2")


@pytest.mark.parametrize(
    ("units", "standardize"),
    [(1e-100, False), (1e100, False), (np.geomspace(1e-9, 1e9, 30), True)],
    ids=["tiny", "huge", "unequal"],
)
def test_units_and_origins_do_not_matter(rng, units, standardize):
    x = damaged(rng)[0]
    wanted, found = (
        anypca.fit_robust(each, 3, standardize=standardize) for each in (x, (x + 1000) * units)
    )
    assert_array_equal(found.outlying_cells, wanted.outlying_cells)
    assert_allclose(found.model.components, wanted.model.components, atol=1e-6)


def test_missing_cells_are_filled_and_are_not_outlying(rng):
    (x, clean), gaps = damaged(rng), rng.random((300, 30)) < 0.15
    gaps[-1] = True
    found = anypca.fit_robust(np.where(gaps, np.nan, x), 3)
    assert found.outlying_rows[:30].all()
    assert found.outlying_rows[30:].sum() <= 3
    assert not found.outlying_cells[gaps].any()
    assert np.std((found.cleaned - clean)[30:-1][gaps[30:-1]]) < 0.35
    assert np.isnan(found.cleaned[-1]).all()
    assert found.model.n_samples == 299 - found.outlying_rows.sum()


@pytest.mark.parametrize("standardize", [False, True])
def test_constants_flags_and_counts_make_no_outliers(rng, standardize):
    x = factors(rng, 1000)[0]
    others = np.full(1000, 0.1), rng.random(1000) < 0.05, x[:, 0] > 0, rng.poisson(1, 1000)
    x = np.column_stack([x, *others])
    x[7, 30] = -999
    found = anypca.fit_robust(x, 3, standardize=standardize)
    assert found.outlying_rows.mean() < 0.005
    assert np.flatnonzero(found.outlying_cells[:, 30]).tolist() == [7]
    assert found.outlying_cells[:, 31:].mean() < 0.005


def test_a_frame_gives_labelled_results(rng):
    x, names = damaged(rng)[0], [f"v{i}" for i in range(30)]
    frame = pd.DataFrame(x, [f"r{i}" for i in range(300)], names)
    found, wanted = anypca.fit_robust(frame, 3), anypca.fit_robust(x, 3)
    assert found.outlying_rows.equals(pd.Series(wanted.outlying_rows, frame.index))
    assert found.outlying_cells.equals(pd.DataFrame(wanted.outlying_cells, frame.index, names))
    assert found.cleaned.index.equals(frame.index)
    assert found.model.feature_names == tuple(names)
    assert "[r0, r1, " in repr(found)
    mixed = frame.assign(id=range(300), town="York").set_axis([7] * 300)
    assert "[7, 7, " in repr(anypca.fit_robust(mixed, 3, feature_names=names))
    assert_allclose(anypca.fit_robust(pl.DataFrame(x, names), 3).cleaned, wanted.cleaned)


def test_results_have_the_layout_of_the_input(rng):
    x = damaged(rng)[0]
    found, wanted = (
        anypca.fit_robust(x.T.reshape(30, 20, 15), 3, feature_axis=0),
        anypca.fit_robust(x, 3),
    )
    assert_array_equal(found.outlying_rows, wanted.outlying_rows.reshape(20, 15))
    assert_allclose(found.cleaned, wanted.cleaned.T.reshape(30, 20, 15))


def test_memory_is_a_few_copies_of_the_data(rng):
    x = damaged(rng, n=40_000)[0]
    tracemalloc.start()
    anypca.fit_robust(x, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        (np.s_[:200], "rows", "4.% of the rows are outlying"),
        (np.random.default_rng(1).random((500, 30)) < 0.28, 20, "2.% of the cells are outlying"),
        (np.s_[:200, 4], 20, r"third of the cells in \[4\]"),
    ],
    ids=["rows", "cells", "a column"],
)
def test_it_warns_near_its_breakdown(rng, where, error, message):
    x = factors(rng, 500)[0]
    x[where] += 3 * rng.normal(size=x[where].shape) if error == "rows" else error
    with pytest.warns(UserWarning, match=message):
        anypca.fit_robust(x, 3)


def test_it_warns_where_bad_cells_have_passed_for_noise(rng):
    x = factors(rng, 1000, 9, 3)[0]
    with pytest.warns(UserWarning, match="too many to single out"):
        anypca.fit_robust(x + rng.choice([-2.5, 0, 2.5], x.shape, p=[0.15, 0.7, 0.15]), 3)


def test_it_warns_of_a_cluster_that_is_as_large_as_the_rest(rng):
    x, axes = factors(rng, 500)
    x[:250] += 30 * axes[0]
    with pytest.warns(UserWarning, match="near the point where it breaks down"):
        anypca.fit_robust(x, 3)


@pytest.mark.parametrize(
    ("change", "k", "error", "message"),
    [
        (np.asarray, 0.9, TypeError, "n_components"),
        (np.asarray, 0, ValueError, "n_components"),
        (np.asarray, 31, ValueError, "31 features"),
        (lambda x: x[:8], 3, ValueError, "at least 10 rows"),
        (lambda x: np.c_[x, np.full(300, np.nan)], 3, ValueError, r"features \[30\]"),
        (scipy.sparse.csr_array, 3, TypeError, "dense rows in memory"),
        (dask.array.from_array, 3, TypeError, "dense rows in memory"),
        (lambda x: (9 * x).astype(np.int64) + 2**60, 3, ValueError, "Subtract"),
        (lambda x: x + 1j, 3, TypeError, "omplex"),
    ],
)
def test_bad_input_is_refused(rng, change, k, error, message):
    with pytest.raises(error, match=message):
        anypca.fit_robust(change(factors(rng)[0]), k)
