"""A sketch is exact where it drops nothing, and elsewhere within the bound that it states."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import anypca
from backends import to_numpy


def harmonic(n=400, d=90, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)) * np.arange(1, d + 1) ** -0.5


def of_rank(rank, n=300, d=40):
    rng = np.random.default_rng(1)
    return rng.integers(-9, 9, (n, rank)) @ rng.integers(-9, 9, (rank, d)) / 1.0


def gathered(x, sketch, n_batches=7, convert=np.asarray, **options):
    batches = map(convert, np.array_split(x, n_batches, axis=-2))
    return reduce(anypca.Accumulator.update, batches, anypca.Accumulator(sketch=sketch, **options))


def assert_within_bound(model, x, weights=None, rounding=1e-12):
    """Against a float64 SVD. It gives the bound, and the largest error, as shares of λ₁."""
    weights = np.ones(len(x)) if weights is None else weights
    x = x - (origin := x[0] * model.center)
    mean = np.average(x, 0, weights) * model.center
    rows = (x - mean) * np.sqrt(weights / weights.sum())[:, None]
    rows /= np.sqrt(1 - model.correction / float(to_numpy(np.asarray(model.n_samples))))
    variances, axes = (
        to_numpy(a).astype(float) for a in (model.explained_variance, model.components)
    )
    exact, top = np.linalg.svd(rows, compute_uv=False)[: len(axes)] ** 2, variances[0]
    bound, missing = model.diagnostics.sketch_error, (exact - variances) / top
    residuals = np.linalg.norm(axes @ rows.T @ rows - variances[:, None] * axes, axis=1) / top
    assert missing.min() >= -rounding
    assert max(missing.max(), residuals.max()) <= bound + rounding
    assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=rounding)
    assert_allclose(to_numpy(model.mean), origin + mean, rtol=rounding, atol=rounding * top**0.5)
    assert_allclose(to_numpy(model.feature_variance), (rows**2).sum(0), 0, rounding * exact[0])
    rest = ((rows**2).sum() - variances.sum()) / (x.shape[1] - len(axes))
    assert_allclose(to_numpy(model.noise_variance), rest, 0, rounding * exact[0])
    return bound, missing.max()


@pytest.mark.parametrize("n_batches", [1, 7, 50])
def test_the_bound_holds_with_a_large_and_drifting_mean(lib, n_batches):
    x = (harmonic() + 1e4 + np.linspace(0, 0.5, 400)[:, None]).astype(np.float32)
    model = gathered(x, 12, n_batches, lib).fit(3)
    assert lib.owns(model.components)
    assert to_numpy(model.components).dtype == np.float32
    bound, _ = assert_within_bound(model, x.astype(float), rounding=1e-5)
    assert bound < 0.1
    assert model.diagnostics.error_estimate > 1


@pytest.mark.parametrize("mean", [0, 2**52])
@pytest.mark.parametrize("unit", [2.0**-400, 1, 2.0**400])
def test_it_is_exact_if_the_rank_is_no_more_than_its_size(mean, unit):
    x = (of_rank(5) + mean) * unit
    model = gathered(x, 6).fit()
    assert (model.n_components, model.rank) == (6, 5)
    assert model.diagnostics.sketch_error < 1e-14
    expected = anypca.fit(of_rank(5), 5)
    assert_allclose(model.explained_variance[:5], expected.explained_variance * unit**2, 1e-12)
    assert_allclose(model.components[:5], expected.components, atol=1e-12)


def test_a_direction_that_comes_in_small_doses_is_lost_and_the_bound_says_so():
    """The worst case of incremental PCA, in which the bound is all but reached."""
    x = np.zeros((6400, 4))
    x[:4, :2] = [[10, 0], [-10, 0], [0, 9], [0, -9]]
    x[64:, 2] = (-1) ** np.arange(6336)
    model = gathered(x, 2, 100).fit(1)
    bound, error = assert_within_bound(model, x)
    assert 30 < error < bound < 1.05 * error


@pytest.mark.parametrize(
    "order", ["as stored", "by class", "by length", "by falling length", "PC1"]
)
@pytest.mark.parametrize("center", [True, False])
def test_real_data_in_any_order_and_against_scikit_learn(order, center):
    from sklearn.datasets import load_digits
    from sklearn.decomposition import IncrementalPCA

    x, labels = load_digits(return_X_y=True)
    centred = x - x.mean(0)
    lengths, axis = (centred**2).sum(1), np.linalg.svd(centred, full_matrices=False)[2][0]
    keys = {
        "by class": labels,
        "by length": lengths,
        "by falling length": -lengths,
        "PC1": x @ axis,
    }
    x = x[np.argsort(keys.get(order, np.arange(len(x))))]
    model = gathered(x, 20, 60).fit(5, center=center)
    bound, _ = assert_within_bound(model, x)
    assert bound < 0.2
    if center:
        theirs = reduce(IncrementalPCA.partial_fit, np.array_split(x, 60), IncrementalPCA(5))
        assert np.all(model.explained_variance > theirs.explained_variance_)


def test_the_bound_allows_for_the_rounding_of_many_cuts(lib):
    if lib.name != "strict-no_float64":
        pytest.skip("float64 would need billions of cuts")
    x = of_rank(3, 64 * 500, 10) + 1000
    model = gathered(x, 4, 1, lib).fit(3)
    exact = np.linalg.eigvalsh(np.cov(x.T))[::-1][:3]
    errors = abs(to_numpy(model.explained_variance) - exact) / exact[0]
    assert errors.max() < model.diagnostics.sketch_error < 1e-4


def test_weights_and_decay(lib):
    x, weights = harmonic().astype(np.float32) + 50, np.arange(400) % 5 * 0.3
    holed = np.where(weights[:, None] > 0, x, np.nan)
    total = anypca.Accumulator(sketch=10, decay=0.8)
    for part in np.split(np.arange(400), [10, 20, 200, 210, 215]):
        total.update(lib(holed[part]), lib(weights[part]))
    weights *= np.repeat(0.8 ** np.arange(6)[::-1], [10, 10, 180, 10, 5, 185])
    assert_allclose(total.n_samples, weights.sum() ** 2 / (weights**2).sum(), 1e-6)
    assert_within_bound(total.fit(3), x.astype(float), weights, 1e-5)


def test_a_batch_of_pcas_with_masks(lib):
    x = np.stack([harmonic(seed=1), 1e-6 * harmonic(seed=2) + 1e-4]).astype(np.float32)
    mask = np.stack([np.arange(400) % 3 > 0, np.arange(400) >= 250])
    total = anypca.Accumulator(sketch=8, batch_dims=1)
    for part in np.split(np.arange(400), [20, 200]):
        total.update(lib(x[:, part]), lib(mask[:, part]))
    model = total.fit(2)
    for i in range(2):
        assert_within_bound(model[i], x[i, mask[i]].astype(float), rounding=1e-5)


def lazy(x):
    import dask.array

    return dask.array.from_array(x, (70, 30))


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, np.asfortranarray, np.int64, lazy])
def test_other_forms_of_the_same_rows_give_the_same_sketch(form):
    x = np.round(harmonic() * 2) + np.eye(90)[0] * 1e9
    model, expected = (gathered(x, 8, 2, each).fit(3) for each in (form, np.asarray))
    assert_allclose(model.components, expected.components, atol=1e-11)
    assert_allclose(model.diagnostics.sketch_error, expected.diagnostics.sketch_error)


def test_the_number_of_threads_does_not_change_it():
    x = harmonic(500, 3000)
    with threadpool_limits(1):
        expected = gathered(x, 8, 1).fit(3)
    assert_allclose(gathered(x, 8, 1).fit(3).components, expected.components, atol=1e-11)


def test_sketches_merge_across_libraries(lib):
    x = (harmonic() + np.repeat([0, 0.3, 0.1, 0], 100)[:, None]).astype(np.float32)
    total, other = gathered(x[:150], 9, 3, lib), gathered(x[150:], 9)
    before = other.fit(2).explained_variance
    total.merge(other).merge(anypca.Accumulator(sketch=9))
    bound, _ = assert_within_bound(total.fit(3), x.astype(float), rounding=1e-5)
    assert bound < 0.25
    assert np.array_equal(other.fit(2).explained_variance, before)


def test_a_merge_keeps_what_either_part_has_lost():
    x = np.concat([np.zeros((2, 90)), harmonic()])
    for a, b in [(x[:2], x[2:]), (x[2:], x[:2])]:
        assert_within_bound(gathered(a, 2, 1).merge(gathered(b, 2, 1)).fit(), x)


def test_frames_merge_by_name():
    import pandas as pd

    frame = pd.DataFrame(x := of_rank(3), columns=[f"c{i}" for i in range(40)])
    other = anypca.Accumulator(sketch=4).update(frame.iloc[100:, ::-1])
    model = anypca.Accumulator(sketch=4).update(frame.iloc[:100]).merge(other).fit(3)
    assert_allclose(model.components, anypca.fit(x, 3).components, atol=1e-12)


@pytest.mark.parametrize("n", [0, 5, 200])
def test_it_resumes_from_a_file_or_a_pickle(lib, tmp_path, n):
    x = harmonic().astype(np.float32)
    total = anypca.Accumulator(sketch=8)
    total = total.update(lib(x[:n])) if n else total
    total.save(path := tmp_path / "sketch.safetensors")
    copies = [anypca.load(path, like=lib(x))]
    if lib.name in ("numpy", "torch", "jax"):
        copies.append(pickle.loads(pickle.dumps(total)))
    expected = total.update(lib(x[n:])).fit(3)
    for copy in copies:
        assert "sketch=8" in repr(copy)
        model = copy.update(lib(x[n:])).fit(3)
        assert_allclose(to_numpy(model.components), to_numpy(expected.components), atol=1e-6)
        assert_allclose(model.diagnostics.sketch_error, expected.diagnostics.sketch_error)
    expected.save(path)
    assert anypca.load(path).diagnostics == expected.diagnostics


@pytest.mark.parametrize("n_batches", [1, 100])
def test_memory_does_not_grow_with_the_rows(n_batches):
    x = np.random.default_rng(0).standard_normal((1500, 10_000), np.float32)
    with threadpool_limits(1):
        tracemalloc.start()
        try:
            total = gathered(x, 32, n_batches)
            total.fit(8)
            held, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 1.5 * 32 * 10_000 * 8
    assert peak < 16 * 32 * 10_000 * 8


def test_a_share_is_one_of_the_whole_variance():
    x = harmonic()
    total = gathered(x, 20)
    model = total.fit(0.4)
    assert model.explained_variance_ratio[:-1].sum() < 0.4 <= model.explained_variance_ratio.sum()
    assert_allclose(model.total_variance, x.var(0, ddof=1).sum())
    with pytest.raises(ValueError, match=r"20 directions of the sketch hold 7\d"):
        total.fit(0.9)


def test_a_sketch_larger_than_the_rows_is_exact():
    x = harmonic(200, 6)
    model = gathered(x, 10**12).fit(whiten=True)
    assert_allclose(model.transform(x), anypca.fit(x, whiten=True).transform(x), atol=1e-10)
    assert gathered(np.ones((200, 6)), 2).fit().diagnostics.sketch_error == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda total: total.fit(2, standardize=True), "units of the data"),
        (lambda total: total.fit(5), "more than the 4 directions"),
        (lambda total: total.fit(2, solver="covariance"), "nor a covariance"),
        (lambda total: total.covariance(), "no covariance"),
        (lambda total: total.merge(anypca.Accumulator()), "sketch=None"),
        (lambda total: anypca.Accumulator(sketch=5).merge(total), "sketch=4"),
        (lambda _: anypca.Accumulator(sketch=0), "at least 1"),
        (lambda _: anypca.Accumulator(sketch=True), "whole number"),
    ],
)
def test_what_it_cannot_do_is_refused(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(gathered(harmonic(), 4))


@pytest.mark.parametrize("n", [2, 30, 200], ids=["buffered", "filling the buffer", "large"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN at row 1"), (1e308, "by a constant")])
def test_a_bad_batch_adds_nothing(n, value, cause):
    x = of_rank(3)
    total, batch = gathered(x[:140], 4), x[:n].copy()
    batch[1:, 3] = value
    with pytest.raises(ValueError, match=cause):
        total.update(batch)
    assert_within_bound(total.update(x[140:]).fit(3), x)


def test_threads_share_it():
    x, total = of_rank(3, 3000), anypca.Accumulator(sketch=4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(total.update, np.split(x, 150)))
    assert total.n_samples == 3000
    assert assert_within_bound(total.fit(3), x)[0] < 1e-14
