"""Fits of rows with missing cells, against dense formulas for the normal distribution."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from threadpoolctl import threadpool_limits

import anypca
from backends import to_numpy

ARRAYS = "components", "explained_variance", "mean", "scale", "feature_variance", "noise_variance"


def hide(x, share):
    return np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)


def table(n=60, d=6, noise=0.5):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(n, 2)) * [3, 2] @ rng.normal(size=(2, d))
    return signal + noise * rng.normal(size=(n, d)) + np.arange(d)


X = hide(table(), 0.2)


def estimate(x, k=2, **options):
    return anypca.fit(x, k, missing="estimate", **options)


def covariance(model):
    """In the units of the data."""
    v, noise, scale = (to_numpy(a) for a in (model.components, model.noise_variance, model.scale))
    inner = v.T * (to_numpy(model.explained_variance) - noise) @ v + noise * np.eye(len(scale))
    return inner * scale * scale[:, None]


def conditional_means(x, mean, matrix):
    filled = x.copy()
    for row in filled:
        gap, has = np.isnan(row), ~np.isnan(row)
        solved = np.linalg.solve(matrix[has][:, has], (row - mean)[has])
        row[gap] = mean[gap] + matrix[gap][:, has] @ solved
    return filled


def deviance(x, mean, matrix):
    """−2 log likelihood of the observed cells, up to a constant."""
    has = ~np.isnan(x)
    matrices = np.where(has[:, :, None] & has[:, None, :], matrix, np.eye(len(mean)))
    rows = np.where(has, x - mean, 0)[..., None]
    return np.linalg.slogdet(matrices)[1].sum() + np.vdot(rows, np.linalg.solve(matrices, rows))


def assert_same(a, b, tol=1e-5):
    for name in ARRAYS:
        assert_allclose(*(to_numpy(getattr(m, name)) for m in (a, b)), tol, tol, err_msg=name)
    assert a.n_samples == pytest.approx(b.n_samples)


@pytest.mark.parametrize(("k", "center"), [(2, True), (2, False), (4, True)])
def test_many_rows_give_the_maximum_of_the_likelihood(k, center):
    x = table(1000, 4) - np.arange(4) * (not center)
    x[x[:, 0] > 0, 1] = np.nan  # which biases the column's own mean and variance
    x[:, 2:] = hide(x[:, 2:], 0.2)

    def unpack(p):
        w = p[5:].reshape(2, 4)
        return p[:4] * center, w.T @ w + np.exp(p[4]) * np.eye(4)

    start = np.random.default_rng(0).normal(size=13)
    mean, matrix = unpack(scipy.optimize.minimize(lambda p: deviance(x, *unpack(p)), start).x)
    model = estimate(x, k, center=center, correction=0)
    assert_allclose(model.mean, mean, atol=0.01)
    assert_allclose(covariance(model), matrix, rtol=0.005, atol=0.03)


@pytest.mark.parametrize("k", [2, 7, None, 0.99])
@pytest.mark.parametrize("shape", [(500, 20), (20, 500)])
@pytest.mark.parametrize("standardize", [False, True])
def test_one_gap_leaves_every_component_nearly_as_it_was(k, shape, standardize):
    x = table(*shape)
    gappy = x.copy()
    gappy[3, 5] = np.nan
    model, whole = (
        estimate(gappy, k, standardize=standardize),
        anypca.fit(x, k, standardize=standardize),
    )
    assert model.rank == whole.rank
    for name in ("explained_variance", "noise_variance"):
        assert_allclose(getattr(model, name), getattr(whole, name), rtol=0.02, atol=1e-12)
    assert_allclose(model.components[:2], whole.components[:2], atol=2e-3)


def test_all_variances_are_found_where_the_factors_are_many_and_the_noise_unequal(rng):
    x = rng.normal(size=(1000, 11)) @ rng.normal(size=(11, 60))
    x += np.geomspace(0.3, 1, 60) * rng.normal(size=x.shape)
    found, whole = (m.explained_variance for m in (estimate(hide(x, 0.1), None), anypca.fit(x)))
    assert_allclose(found[:11], whole[:11], rtol=0.02)
    # What the factors leave in a gap is unknown, which draws the other variances together.
    assert_allclose(found[11:], whole[11:], atol=0.2 * whole[11:].mean())


def test_rows_without_a_value_leave_an_ordinary_fit():
    model = estimate(np.insert(table(), [0, 7], np.nan, axis=0))
    assert_same(model, anypca.fit(table(), 2), tol=1e-9)
    assert model.diagnostics.error_estimate <= 1


@pytest.mark.parametrize(
    ("name", "k", "share", "missmda", "factor"),
    [
        ("wine", 3, 0.1, 0.793, 1.01),
        ("wine", 3, 0.4, 0.881, 0.97),
        ("digits", 15, 0.1, 0.646, 1.01),
        ("digits", 15, 0.4, 0.729, 0.97),
    ],
)
def test_hidden_cells_are_found_as_well_as_missmda_does_or_better(name, k, share, missmda, factor):
    x = load_wine().data if name == "wine" else load_digits().data
    x = x if name == "wine" else x[:, x.std(axis=0) > 2]
    gappy = hide(x, share)
    errors = (estimate(gappy, k, standardize=True).impute(gappy) - x) / x.std(axis=0)
    assert np.sqrt(np.mean(errors[np.isnan(gappy)] ** 2)) <= factor * missmda


def test_variances_are_unbiased_with_half_of_the_cells_missing():
    x = table(4000, 12)
    whole, model = anypca.fit(x, 2), estimate(hide(x, 0.5))
    for name in ("explained_variance", "noise_variance", "feature_variance"):
        assert_allclose(getattr(model, name), getattr(whole, name), rtol=0.03)
    kept = model.explained_variance.sum() + 10 * model.noise_variance
    assert model.total_variance == pytest.approx(kept)


def test_every_backend_fits_imputes_and_drops_alike(lib):
    x, weights = np.c_[X, np.full(60, np.nan)], np.arange(60) % 3
    options = {"standardize": True, "weights": weights}
    for missing in ("estimate", "drop"):
        model = anypca.fit(lib(x), 2, missing=missing, **options)
        expected = anypca.fit(x, 2, missing=missing, **options)
        assert_same(model, expected, lib.tolerance(1e-5, 2e-3))
    filled, scores = model.impute(lib(x)), model.transform(lib(x), missing="estimate")
    assert lib.owns(filled)
    assert lib.owns(scores)
    assert_allclose(to_numpy(filled), expected.impute(x), atol=lib.tolerance(single=1e-3))
    wanted = expected.transform(x, missing="estimate")
    assert_allclose(to_numpy(scores), wanted, atol=lib.tolerance(single=1e-3))


@pytest.mark.parametrize("missing", ["estimate", "drop"])
def test_with_nothing_missing_it_is_the_ordinary_fit(missing):
    model, plain = anypca.fit(table(), 2, missing=missing), anypca.fit(table(), 2)
    assert_same(model, plain, tol=0)
    assert model.diagnostics.error_estimate <= 1


@pytest.mark.parametrize("missing", ["estimate", "drop"])
def test_weights_count_rows_or_are_relative(missing):
    counts, options = np.arange(60) % 4, {"missing": missing, "standardize": True}
    wild = np.where(counts[:, None] == 0, np.inf, X)
    repeated = anypca.fit(np.repeat(X, counts, axis=0), 2, **options)
    assert_same(anypca.fit(wild, 2, weights=counts, **options), repeated)
    relative = anypca.fit(X, 2, weights=counts, weight_kind="relative", **options)
    assert_same(anypca.fit(X, 2, weights=counts / 7, **options), relative)
    assert relative.n_samples < 45


@pytest.mark.parametrize("missing", ["estimate", "drop"])
def test_empty_columns_and_rows_are_left_out(missing):
    x = np.insert(np.insert(X, 2, np.nan, axis=1), 5, np.nan, axis=0)
    model, narrow = (anypca.fit(each, 2, missing=missing) for each in (x, X))
    assert model.n_samples == narrow.n_samples
    assert_allclose(model.components, np.insert(narrow.components, 2, 0, axis=1), atol=1e-5)
    assert_allclose(model.mean, np.insert(narrow.mean, 2, np.nan), atol=1e-5)
    rows, scores = np.insert(X, 2, 7, axis=1), narrow.transform(X)
    assert_allclose(model.transform(np.delete(x, 5, axis=0)), scores, atol=1e-4)
    assert_allclose(model.reconstruction_error(rows), narrow.reconstruction_error(X), atol=1e-4)
    assert_array_equal(np.isnan(model.inverse_transform([1.0, 1.0])), np.arange(7) == 2)
    assert_allclose(model.project(rows), np.insert(narrow.project(X), 2, np.nan, 1), atol=1e-4)
    assert_array_equal(np.isnan(model.impute(x)), np.broadcast_to(np.arange(7) == 2, x.shape))


def test_drop_is_the_fit_of_the_complete_rows():
    complete = X[~np.isnan(X).any(axis=1)]
    assert_same(anypca.fit(X, 3, missing="drop"), anypca.fit(complete, 3), tol=1e-9)
    sea = np.random.default_rng(0).normal(size=(20, 300))
    model = anypca.fit(np.c_[sea, np.full((20, 99), np.nan)], 3, missing="drop", solver="gram")
    assert_allclose(model.components[:, :300], anypca.fit(sea, 3).components, atol=1e-9)


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 60)])
def test_a_constant_column_changes_nothing_else(weights):
    x = np.c_[X, np.where(np.arange(60) % 5, 0.1, np.nan)]
    model, narrow = (estimate(each, standardize=True, weights=weights) for each in (x, X))
    assert_allclose(model.impute(x), np.c_[narrow.impute(X), np.full(60, 0.1)], atol=1e-4)
    full = estimate(x, None, weights=weights)
    assert full.rank == 6
    assert_allclose(full.components @ full.components.T, np.eye(7), atol=1e-12)


@pytest.mark.parametrize("factor", [1e-120, 1e120])
def test_units_change_only_the_units(factor):
    x = (X + 1e6) * factor
    assert_allclose(estimate(x).impute(x) / factor - 1e6, estimate(X).impute(X), atol=1e-4)


def test_rows_in_a_subspace_are_completed_exactly():
    x = table(100, 12, noise=0)
    for k in (2, 3):
        model = estimate(gappy := hide(x, 0.2), k)
        assert (model.rank, model.noise_variance) == (2, 0)
        assert_allclose(model.impute(gappy), x, atol=1e-5)


def test_a_copied_column_gives_a_small_component_and_fills_its_twin():
    x = table(100, 5)[:, [0, 1, 2, 3, 4, 0]]
    model = estimate(gappy := hide(x, 0.1), None)
    has_twin = np.isnan(gappy[:, 0]) & ~np.isnan(gappy[:, 5])
    assert model.explained_variance[5] < 0.2 * model.explained_variance[4]
    assert_allclose(model.impute(gappy)[has_twin, 0], x[has_twin, 0], atol=0.25)


def test_a_dominant_column_hides_no_small_component():
    moderate, extreme = (estimate(X * [factor, 1, 1, 1, 1, 1], 3) for factor in (1e3, 1e5))
    assert_allclose(extreme.explained_variance[1:], moderate.explained_variance[1:], rtol=1e-3)
    moderate, extreme = (
        anypca.fit(table() * units, 2).impute(X * units) / units
        for units in ([1e4, 1, 1, 1, 1, 1], [1e10, 1, 1, 1, 1, 1])
    )
    assert_allclose(extreme, moderate, atol=1e-3)


@pytest.mark.parametrize(("load", "k"), [(load_breast_cancer, 5), (load_wine, 2)])
def test_columns_in_other_units_are_imputed_nearly_as_by_the_whole_tables_model(load, k):
    x = load().data
    gappy = hide(x, 0.4)
    found, known = (np.std(m.impute(gappy) - x) for m in (estimate(gappy, k), anypca.fit(x, k)))
    assert found < 1.1 * known


def test_columns_with_a_stronger_signal_are_not_taken_for_noisier(rng):
    x = rng.normal(size=(300, 30))
    x[:, :10] += rng.normal(size=(300, 3)) * [100, 10, 3] @ rng.normal(size=(3, 10))
    model, whole = estimate(hide(x, 0.3), 3), anypca.fit(x, 3)
    assert_allclose(model.explained_variance, whole.explained_variance, rtol=0.05)
    assert model.noise_variance == pytest.approx(whole.noise_variance, rel=0.05)


def test_a_share_keeps_the_fewest_components_that_reach_it():
    x = hide(load_wine().data, 0.1)
    model = estimate(x, 0.7, standardize=True)
    fewer = estimate(x, model.n_components - 1, standardize=True)
    assert fewer.explained_variance_ratio.sum() < 0.7 <= model.explained_variance_ratio.sum()


@pytest.mark.parametrize("options", [{"n_components": 2, "standardize": True}, {"whiten": True}])
def test_any_model_imputes_conditional_means_and_scores_them(options):
    model = anypca.fit(table(), **options)
    filled = model.impute(X)
    assert_allclose(filled, conditional_means(X, model.mean, covariance(model)), atol=1e-9)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert_allclose(model.transform(X, missing="estimate"), model.transform(filled), atol=1e-12)
    assert_array_equal(model.impute(X[0]), model.impute(X[:1])[0])
    assert np.isnan(model.transform(X)).any()


def test_many_components_and_batches_impute_conditional_means():
    x = np.stack([table(300, 110), table(300, 110, noise=2)])
    batch, gappy = anypca.fit(x, 100, batch_dims=1), hide(x[:, :4], 0.1)
    for member, rows, filled in zip((batch[0], batch[1]), gappy, batch.impute(gappy), strict=True):
        assert_allclose(filled, conditional_means(rows, member.mean, covariance(member)), atol=1e-8)
    member, rows = (
        anypca.fit(x[0], 100, standardize=True),
        hide(x[0, :9], np.linspace(0, 1, 9)[:, None]),
    )
    expected = conditional_means(rows, member.mean, covariance(member))
    assert_allclose(member.impute(rows), expected, atol=1e-8)


def test_a_saved_model_still_estimates_by_default(tmp_path):
    model = estimate(x := np.c_[X, np.full(60, np.nan)])
    model.save(tmp_path / "model")
    loaded = anypca.load(tmp_path / "model")
    assert_array_equal(loaded.transform(x), model.transform(x, missing="estimate"))
    assert np.isfinite(loaded.transform(x)).all()
    assert "contract does not apply" in loaded.diagnostics.reason
    assert not loaded.diagnostics.error_estimate <= 1
    lost = np.isnan(loaded.transform(x, missing="propagate")).any(axis=1)
    assert_array_equal(lost, np.isnan(X).any(axis=1))


def test_copies_of_a_model_fill_gaps_as_it_does(lib):
    model = estimate(X)
    for copy in (model.truncate(1), model.whitened(), model.to(lib(X)).to(X)):
        assert_allclose(copy.impute(X), model.impute(X), atol=lib.tolerance(single=1e-4))


def test_a_model_that_an_earlier_release_estimated_still_works():
    """The file is that of `estimate(X, standardize=True)` at commit 80c71f8."""
    model = anypca.load(Path(__file__).parents[1] / "fixtures" / "estimated-v2.safetensors")
    filled = conditional_means(X, model.mean, covariance(model))
    assert_allclose(model.impute(X), filled, atol=1e-9)
    assert_allclose(model.transform(X), (filled - model.mean) / model.scale @ model.components.T)
    assert np.std(estimate(X, standardize=True).impute(X) - table()) < np.std(filled - table())
    with pytest.raises(ValueError, match="holds for complete rows"):
        anypca.stats.parallel_analysis(model)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "x",
    [
        [[1, 2], [2, np.nan], [3, 7], [np.nan, 1]],
        [[1, 2, 5], [2, np.nan, 3]],
        [[1, 5], [2, np.nan], [4, 5]],
        [[1, 5], [np.nan, 5], [4, 5]],
        [[1, np.nan], [np.nan, 5]],
    ],
)
def test_the_smallest_tables_are_filled_within_reason(x, standardize):
    model = estimate(x, None, standardize=standardize)
    assert_allclose(model.components @ model.components.T, np.eye(2), atol=1e-12)
    assert (abs(model.impute(x) - np.nanmean(x, 0)) <= 1.5 * np.nanstd(x, 0)).all()


def test_containers_give_the_same_model(tmp_path):
    import dask.array
    import h5py
    import pandas

    frame = pandas.DataFrame(X, range(100, 160), list("abcdef")).astype("Float64")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        stored, lazy = file.create_dataset("x", data=X), dask.array.from_array(X, (30, 6))
        for missing in ("drop", "estimate"):
            expected = anypca.fit(X, 2, missing=missing)
            for x in (frame, np.ma.masked_invalid(X), stored, lazy):
                assert_same(model := anypca.fit(x, 2, missing=missing), expected)
                assert_allclose(np.asarray(model.impute(x), float), expected.impute(X), atol=1e-4)
            cube = X.reshape(10, 6, 6).transpose(0, 2, 1)
            assert_same(anypca.fit(cube, 2, missing=missing, feature_axis=1), expected)
    assert estimate(frame).impute(frame).index.equals(frame.index)


def test_memory_does_not_grow_with_the_rows():
    peaks = []
    for n in (70_000, 210_000):
        x = hide(table(n, 16), 0.2)
        tracemalloc.start()
        with threadpool_limits(1):
            estimate(x, 1, tol=0.1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_it_says_when_it_has_not_converged(monkeypatch):
    monkeypatch.setattr("anypca._pca.missing.iteration._MOST_STEPS", 2)
    with pytest.warns(anypca.AccuracyWarning, match="not converged"):
        assert "not converged" in estimate(X).diagnostics.reason


@pytest.mark.parametrize("seed", range(4))
def test_columns_are_tied_through_a_chain_of_rows_or_else_refused(seed):
    rng, groups = np.random.default_rng(seed), np.arange(300)[:, None] % 5
    x = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 24)) + 0.5 * rng.normal(size=(300, 24))
    chain = np.where(abs(np.arange(24) - 4 * groups - 3.5) < 4, x, np.nan)
    model = estimate(chain)
    assert_allclose(model.explained_variance, anypca.fit(x, 2).explained_variance, rtol=0.2)
    assert np.std(model.impute(chain) - x) < 0.6 * x.std()
    with pytest.raises(ValueError, match="nothing ties these groups together"):
        estimate(chain[groups[:, 0] != 2])


def test_a_small_group_of_columns_that_shares_no_row_is_refused():
    x = table(200, 30)
    x[:120, :2] = x[120:, 2:] = np.nan
    with pytest.raises(ValueError, match=r"among \[0, 1\], so nothing ties"):
        estimate(x)


def test_drop_says_how_many_rows_were_incomplete(tmp_path):
    anypca.fit(X, 2, missing="drop").save(tmp_path / "model")
    model, count = anypca.load(tmp_path / "model"), np.isnan(X).any(axis=1).sum()
    assert model.diagnostics.dropped_rows == count
    assert f"{60 - count} samples, {count} incomplete rows dropped" in repr(model)


@pytest.mark.parametrize("count", [None, 5])
def test_a_model_of_few_rows_imputes_rows_that_have_as_few_cells(tmp_path, count):
    x, weights = table(300, 100), count and np.full(20, count)
    gappy = hide(x[20:], 0.8)
    anypca.fit(x[:20], weights=weights).save(tmp_path / "model.npz")
    for model in (
        anypca.load(tmp_path / "model.npz"),
        anypca.fit(hide(x[:20], 0.01), weights=weights, missing="estimate"),
        anypca.fit(np.stack([x[:20]] * 2), weights=weights, batch_dims=1)[1],
        anypca.fit_batches([x[:20]], weights=lambda _: weights),
    ):
        assert np.std((model.impute(gappy) - x[20:])[np.isnan(gappy)]) < 0.8


def test_many_rows_in_a_subspace_impute_exactly_however_unequal_their_weights(rng):
    x = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 30))
    gappy, model = hide(x, 0.2), anypca.fit(x, weights=0.5 ** np.arange(60))
    assert_allclose(model.impute(gappy), x, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"missing": "raise"}, 'missing="estimate".*missing="drop"'),
        (X, {"missing": "mean"}, "missing must be one of"),
        (X * np.nan, {}, "every cell is missing"),
        (np.c_[X, np.full(60, np.inf)], {}, "Column 6 holds infinity"),
        (hide(table(), 0.7), {"missing": "drop"}, "leaves 0 complete rows"),
        (X * [1, 1e9, 1, 1, 1, 1], {}, "Column 1 varies .* standardize=True"),
        (X[None], {"batch_dims": 1}, "single PCA"),
        (X, {"differentiable": True}, "differentiable"),
        (scipy.sparse.csr_array(X), {}, "sparse"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        anypca.fit(x, 2, **{"missing": "estimate"} | options)
