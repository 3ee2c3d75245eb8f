"""What has to hold for any gaps: on real tables both ways up, and where values are scarce."""

import warnings
from itertools import product

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

import anypca
from anypca import stats

TABLES = ["wine", "iris", "breast_cancer", "macrodata", "statecrime", "elnino", "fertility"]


def real_table(name):
    if hasattr(datasets, f"load_{name}"):
        x = getattr(datasets, f"load_{name}")().data[::2]
    else:
        frame = pytest.importorskip(f"statsmodels.datasets.{name}").load_pandas().data
        x = frame.select_dtypes("number").drop(columns="YEAR", errors="ignore").to_numpy(float)
    return x[:, ~np.isnan(x).all(axis=0)]


def factors(rng, n, d, k=3):
    return rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + 0.3 * rng.normal(size=(n, d))


def scattered(share):
    return lambda rng, x: np.where(rng.random(x.shape) < share, np.nan, x)


def blocks(rng, x):
    (n, d), gappy = x.shape, x.copy()
    gappy[: n // 3, : d // 3] = gappy[-n // 3 :, -d // 3 :] = np.nan
    return gappy


def short_series(rng, x):
    """Every third column has only its last two to five values."""
    (n, d), gappy = x.shape, x.copy()
    for j in range(0, d, 3):
        gappy[: n - rng.integers(2, 6), j] = np.nan
    return gappy


def error_beside_column_means(model, gappy, x):
    """The ratio of the errors on the hidden cells, in deviations of their columns."""
    has_values = ~np.isnan(model.mean)
    filled, gappy, x = (each[:, has_values] for each in (model.impute(gappy), gappy, x))
    unit = np.nanstd(x, axis=0)
    errors = (
        np.nansum(((each - x) / unit)[np.isnan(gappy)] ** 2)
        for each in (filled, np.nanmean(gappy, 0))
    )
    return np.divide(*errors) ** 0.5


def assert_coherent(model):
    assert model.explained_variance_ratio.sum() <= 1 + 1e-9
    assert (np.diff(model.explained_variance) <= 0).all()
    assert_allclose(model.components @ model.components.T, np.eye(model.n_components), atol=1e-9)
    assert stats.communalities(model).max() <= 1 + 1e-9
    if model.standardize:
        assert model.total_variance <= model.n_features * (1 + 1e-9)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("name", TABLES)
def test_real_tables(rng, name, upright, standardize):
    x = real_table(name)
    if not upright:  # whose rows need one unit
        x = x.T if name in ("elnino", "fertility") else ((x - x.mean(0)) / x.std(0)).T
    gappy = scattered(0.15)(rng, x)
    for k in (2, None):
        model = anypca.fit(gappy, k, standardize=standardize, missing="estimate")
        assert_coherent(model)
        assert error_beside_column_means(model, gappy, x) < 1


@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize(
    ("name", "n"),
    [*product(["wine", "breast_cancer", "macrodata", "statecrime"], [10, 20]), ("macrodata", 5)],
)
def test_few_rows_in_mixed_units_beat_column_means(name, n, k):
    """On average, as chance decides among the dozen hidden cells of one such table."""
    table, ratios = real_table(name), []
    for seed, hide in enumerate([scattered(0.2), blocks, short_series] * 4):
        rng = np.random.default_rng(seed)
        x = rng.permutation(table)[:n]
        with warnings.catch_warnings(action="ignore", category=anypca.AccuracyWarning):
            model = anypca.fit(gappy := hide(rng, x), k, missing="estimate")
        assert_coherent(model)
        ratios.append(error_beside_column_means(model, gappy, x))
    assert np.mean(ratios) < 1


@pytest.mark.parametrize("standardize", [False, True])
def test_components_of_few_rows_of_noise_are_not_imputed_as_signal(rng, standardize):
    x = rng.normal(size=(10, 1000))
    gappy = scattered(0.2)(rng, x)
    model = anypca.fit(gappy, 3, standardize=standardize, missing="estimate")
    assert error_beside_column_means(model, gappy, x) < 1.02


def test_cross_validation_of_few_rows_keeps_no_chance_components():
    rng = np.random.default_rng(4)
    loadings = rng.normal(size=(3, 60))
    x = rng.normal(size=(20, 3)) @ loadings + rng.normal(size=(20, 60))
    assert stats.cross_validate(scattered(0.2)(rng, x)).n_components == 3


@pytest.mark.parametrize("standardize", [False, True])
def test_noisy_columns_do_not_spoil_the_variances_of_precise_ones(rng, standardize):
    x = factors(rng, 500, 12, 2)
    x[:, 6:] += 3 * rng.normal(size=(500, 6))
    model = anypca.fit(scattered(0.3)(rng, x), standardize=standardize, missing="estimate")
    whole = anypca.fit(x, standardize=standardize)
    assert_allclose(model.explained_variance, whole.explained_variance, rtol=0.3)


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize(("n", "d", "k", "share"), [(300, 50, 16, 0.1), (100, 200, 12, 0.4)])
def test_steep_spectra_are_imputed_to_the_noise(rng, n, d, k, share, is_given):
    x = rng.normal(size=(n, k)) * np.geomspace(1e4, 3, k) @ rng.normal(size=(k, d))
    x += rng.normal(size=(n, d))
    gappy = scattered(share)(rng, x)
    model = anypca.fit(gappy, k if is_given else None, missing="estimate")
    assert np.std((model.impute(gappy) - x)[np.isnan(gappy)]) < 1.5
    assert_allclose(model.explained_variance[:k], anypca.fit(x, k).explained_variance, rtol=0.05)


@pytest.mark.filterwarnings("ignore::anypca.AccuracyWarning")
def test_single_fits_of_few_real_rows_seldom_lose_to_column_means():
    ratios, gaps = [], [scattered(0.2), scattered(0.5), blocks, short_series]
    names = ["wine", "breast_cancer", "diabetes", "macrodata", "statecrime", "elnino"]
    for seed, (name, n, hide, k) in enumerate(product(names, [10, 20], gaps, [2, None])):
        rng = np.random.default_rng(seed)
        x = rng.permutation(real_table(name))[:n]
        model = anypca.fit(gappy := hide(rng, x), k, standardize=True, missing="estimate")
        ratios.append(error_beside_column_means(model, gappy, x))
    assert np.mean(np.array(ratios) > 1.01) < 0.07


def test_too_few_values_for_the_rows_get_a_warning(rng):
    gappy = scattered(0.85)(rng, factors(rng, 40, 20, 2))
    with pytest.warns(anypca.AccuracyWarning, match="may be far too small"):
        anypca.fit(gappy, 2, missing="estimate")


def test_fertility_with_years_as_rows():
    x = real_table("fertility").T
    model = anypca.fit(x, 3, standardize=True, missing="estimate")
    complete = anypca.fit(x[:, ~np.isnan(x).any(axis=0)], 3, standardize=True)  # 192 of 210 columns
    assert_allclose(model.explained_variance_ratio, complete.explained_variance_ratio, rtol=0.05)
    filled = model.impute(x)
    assert 0 < np.nanmin(filled) < np.nanmax(filled) < 10


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "k", "hide", "is_plain"),
    [
        (7, 2000, 2, scattered(0.25), True),
        (40, 1000, 3, scattered(0.8), True),
        (50, 1000, 3, scattered(0.9), True),
        (50, 30, 3, scattered(0.6), True),
        (15, 300, 2, blocks, True),
        (40, 60, 3, short_series, True),
        (5, 300, 2, scattered(0.3), False),
    ],
)
def test_scarce_values(rng, n, d, k, hide, is_plain, standardize):
    x = factors(rng, n, d, k)
    gappy = hide(rng, x)
    for count in (k, None):
        model = anypca.fit(gappy, count, standardize=standardize, missing="estimate")
        assert_coherent(model)
        assert error_beside_column_means(model, gappy, x) < 1
        if is_plain:
            whole = anypca.fit(x, k, standardize=standardize)
            assert_allclose(model.explained_variance[:k], whole.explained_variance, rtol=0.3)


@pytest.mark.parametrize(("n", "d", "k", "reach"), [(150, 12, 1, 0.12), (200, 30, 2, 0.1)])
def test_staggered_series_do_not_settle_as_mirror_images(n, d, k, reach):
    for seed in range(8):
        x, (rows, columns) = factors(np.random.default_rng(seed), n, d, k), np.indices((n, d))
        gappy = np.where(abs(rows / n - columns / d) <= reach, x, np.nan)
        assert error_beside_column_means(anypca.fit(gappy, k, missing="estimate"), gappy, x) < 0.8


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize(("n", "share"), [(5, 0.5), (20, 0.9)])
def test_two_values_in_a_column_beat_its_mean_but_get_a_warning(rng, n, share, k, standardize):
    x = factors(rng, n, 300, 2)
    gappy = scattered(share)(rng, x)
    with pytest.warns(anypca.AccuracyWarning, match="values in no more than [23] rows"):
        model = anypca.fit(gappy, k, standardize=standardize, missing="estimate")
    assert_coherent(model)
    assert error_beside_column_means(model, gappy, x) < 1


@pytest.mark.parametrize("name", ["wine", "statecrime"])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_result_does_not_depend_on_the_entry_point(rng, name, standardize):
    x, options = (
        scattered(0.15)(rng, real_table(name)),
        {"standardize": standardize, "missing": "estimate"},
    )
    model, (n, d) = anypca.fit(x, 3, **options), x.shape
    for other in (
        anypca.fit(pandas.DataFrame(x), 3, **options),
        anypca.fit(np.ma.masked_invalid(x), 3, **options),
        anypca.fit(x.T, 3, feature_axis=0, **options),
        anypca.fit(x[rng.permutation(n)][:, rng.permutation(d)], 3, **options),
        anypca.fit(np.r_[x, x], 3, weights=np.arange(2 * n) < n, **options),
        anypca.fit(x + 1000, 3, whiten=True, solver="svd", seed=1, **options),
    ):
        assert_allclose(other.explained_variance, model.explained_variance, rtol=1e-4)
    by_share, cut = anypca.fit(x, 0.8, **options), anypca.fit(x, **options).truncate(0.8)
    assert_allclose(by_share.explained_variance, cut.explained_variance, rtol=0.01)
