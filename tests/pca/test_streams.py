"""Accumulator and fit_batches give the answer of one fit on all rows."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import LIBRARIES, to_numpy
from contract import SPECTRA, assert_contract, with_spectrum

EDGES = np.cumsum([1, 2, 21, 0])
ROWS = with_spectrum(344, 12, "harmonic") + 5


def gather(batches, **options):
    total = anypca.Accumulator(**options)
    for batch in batches:
        total.update(batch)
    return total


def resolution(lib, x):
    """The ε of the stream's matrix, where it limits the result."""
    return 1.2e-7 if not lib.has_float64 else 2.2e-16 * (to_numpy(x).dtype == np.float64)


@pytest.fixture(params=["buffered", "in blocks"])
def buffer(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr("anypca._pca.buffer._MOST_ROWS", 22)
        monkeypatch.setattr("anypca._linalg.sliced.MOST_ROWS", 70)


@pytest.mark.usefixtures("buffer")
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e3), ("float64", 1e9)])
def test_batches_of_any_size(lib, dtype, offset):
    for kind in SPECTRA:
        rows = (with_spectrum(344, 12, kind) + offset).astype(dtype)
        total = gather(lib(batch) for batch in np.split(rows, EDGES))
        model, x = total.fit(), lib(rows)
        assert_contract(model, x, matrix_eps=resolution(lib, x))
        assert (model.components.dtype, model.n_samples) == (x.dtype, 344)
        assert lib.owns(model.components)


@pytest.mark.usefixtures("buffer")
def test_weights_masks_and_a_drifting_mean(lib):
    rng = np.random.default_rng(0)
    rows = (ROWS + np.linspace(0, 30, 344)[:, None]).astype("float32")
    weights = np.r_[np.ones(100), rng.random(100) * 3, rng.random(100) < 0.5, np.zeros(44)]
    padded = np.where(weights[:, None] > 0, rows, np.nan)
    total = anypca.Accumulator().update(lib(padded[300:]), weights[300:]).update(lib(padded[:100]))
    total.update(lib(padded[100:200]), weights[100:200])
    total.update(
        lib(padded[200:300].reshape(4, 25, 12)),
        weights[200:300].reshape(4, 25) > 0,
        feature_axis=-1,
    )
    for options in ({"standardize": True}, {"center": False}, {"correction": 0}):
        limit = resolution(lib, rows)
        assert_contract(total.fit(4, **options), rows, weights=weights, matrix_eps=limit, **options)


def gather_weighted(lib, weights):
    total = anypca.Accumulator()
    for rows, part in zip(np.split(ROWS, EDGES), np.split(weights, EDGES), strict=True):
        total.update(lib(rows), part)
    return total


def spectrum(**weights):
    return np.linalg.eigvalsh(np.cov(ROWS.T, **weights))[::-1]


@pytest.mark.usefixtures("buffer")
def test_whole_weights_count_rows_and_others_are_relative(lib, tmp_path):
    counts = np.random.default_rng(0).integers(1, 5, 344)
    one_fraction = np.r_[counts[:-1], 0.5]
    for weights in (counts, one_fraction, counts / counts.sum(), one_fraction * 1e-30):
        total, effective = gather_weighted(lib, weights), weights.sum() ** 2 / (weights @ weights)
        total.save(tmp_path / "state")
        are_counts = weights is counts
        for each in (total, anypca.load(tmp_path / "state"), anypca.Accumulator().merge(total)):
            n_samples = counts.sum() if are_counts else effective
            assert each.n_samples == pytest.approx(n_samples, rel=lib.tolerance())
            assert_allclose(
                to_numpy(each.fit().explained_variance),
                spectrum(fweights=counts) if are_counts else spectrum(aweights=weights),
                rtol=lib.tolerance(),
            )


def test_weight_kind_overrides_the_rule():
    counts = np.arange(344) % 3 + 1
    batches = list(zip(np.split(ROWS, EDGES), np.split(counts, EDGES), strict=True))
    for solver in ("covariance", "krylov"):
        options = {"weights": lambda pair: pair[1], "solver": solver}
        model = anypca.fit_batches(batches, 2, weight_kind="relative", **options)
        assert_allclose(model.explained_variance, spectrum(aweights=counts)[:2])
    model = gather_weighted(np.asarray, counts / 2).fit(weight_kind="counts", correction=0.5)
    assert_allclose(model.explained_variance, spectrum(fweights=counts))


@pytest.mark.usefixtures("buffer")
@pytest.mark.parametrize(("dtype", "decades"), [("float32", 30), ("float64", 200)])
@pytest.mark.parametrize("exact", [True, False])
def test_extreme_units(lib, dtype, decades, exact):
    if not lib.has_float64:
        dtype, decades = "float32", 30
    rows = (ROWS * np.logspace(-decades, decades, 12)).astype(dtype)
    model = gather(map(lib, np.split(rows, EDGES)), exact=exact).fit(standardize=True)
    expected = np.linalg.eigvalsh(np.corrcoef(ROWS.T))[::-1]
    tolerance = 1e-4 if dtype == "float32" else 1e-9
    assert_allclose(to_numpy(model.explained_variance), expected, rtol=tolerance)


@pytest.mark.usefixtures("buffer")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_has_no_variance(lib, dtype):
    rows = np.c_[ROWS, np.full(344, 0.1)].astype(dtype)
    for weights in (None, ROWS[:, 0] > 5, ROWS[:, 0]):
        for exact in (True, False):
            total = anypca.Accumulator(exact=exact)
            for span in (slice(0, 7), slice(7, 200), slice(200, 344)):
                total.update(lib(rows[span]), None if weights is None else weights[span])
            model = total.fit(standardize=True)
            assert (model.rank, float(model.scale[-1])) == (12, 1)


@pytest.mark.usefixtures("buffer")
def test_batches_of_several_dtypes_and_layouts(lib):
    rows = (ROWS * 10).round()
    total = gather(lib(rows[i::8][:10], dtype) for i, dtype in enumerate(["int32", "float32"] * 2))
    total.update(lib(rows[:2] > 50)).update(lib(rows[:300].reshape(3, 100, 12).mT), feature_axis=1)
    everything = np.concat([*(rows[i::8][:10] for i in range(4)), rows[:2] > 50, rows[:300]])
    assert_contract(total.fit(4), lib(everything))


GRADED = (with_spectrum(344, 12, "flat") * 10.0 ** -(np.arange(12) // 4 * 1.5) + 1).astype("f")


def test_inexact_products_state_their_resolution(lib, tmp_path):
    """The variances are 1, 1e-3 and 1e-6, four of each. float32 resolves about 1e-5."""
    x = lib(GRADED)
    exact, inexact = gather([x]), gather([x], exact=False)
    inexact.save(tmp_path / "state")
    assert exact.fit().rank == (8 if lib.name == "strict-no_float64" else 12)
    twice = anypca.Accumulator().merge(inexact).update(x)
    for model in (
        inexact.fit(),
        anypca.load(tmp_path / "state").fit(),
        (copy.deepcopy if lib.pickles else copy.copy)(inexact).fit(),
        anypca.fit_batches([x], exact=False),
        twice.fit(correction=2),
    ):
        assert model.rank == 8
        assert "float32's accuracy" in model.diagnostics.reason
        assert 0.5 < model.diagnostics.error_estimate <= 1
        assert_contract(model, GRADED, matrix_eps=1.2e-7)
    assert not anypca.load(tmp_path / "state").exact


def test_float64_batches_stay_exact():
    rows = GRADED.astype(float) + 1e9
    assert_contract(gather([rows], exact=False).fit(), rows, matrix_eps=2.2e-16)


@pytest.mark.parametrize("value", ["false", 0.5, None])
def test_flags_are_checked(value):
    with pytest.raises(TypeError, match="exact must be True or False"):
        anypca.Accumulator(exact=value)
    for name in ("exact", "progress", "whiten"):
        with pytest.raises(TypeError, match=f"{name} must be True or False"):
            anypca.fit_batches([ROWS], **{name: value})


@pytest.mark.usefixtures("buffer")
def test_one_pca_per_head(lib):
    heads = ROWS.reshape(4, 86, 12)
    real = np.arange(86) >= np.array([[0], [10], [50], [60]])  # the first batch misses two heads
    total = anypca.Accumulator(batch_dims=1)
    for span in (slice(0, 43), slice(43, 86)):
        total.update(lib(heads[:, span]), real[:, span])
    expected = [
        anypca.fit(rows[kept], 3).explained_variance for rows, kept in zip(heads, real, strict=True)
    ]
    assert_allclose(to_numpy(total.fit(3).explained_variance), expected, rtol=lib.tolerance())


def test_the_caller_may_reuse_its_buffer():
    total, batch, weights = anypca.Accumulator(), np.empty((43, 12)), np.empty(43)
    for rows in np.split(ROWS, 8):
        batch[...], weights[...] = rows, 1
        total.update(batch, weights)
        weights[...] = 7.5
    assert_contract(total.fit(), ROWS)


@pytest.mark.usefixtures("buffer")
def test_a_bad_batch_leaves_the_rest_intact(lib):
    total, bad = gather([lib(ROWS[:100])]), ROWS[:100].copy()
    bad[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        total.update(lib(bad))
    with pytest.raises(ValueError, match="12 features, but this batch has 11"):
        total.update(lib(ROWS[:, :11]))
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        total.update(lib(bad[:9]))
    for length in (2, 344):
        for weight in (-1, np.nan):
            with pytest.raises(ValueError, match=r"not negative, but weights\[1\]"):
                total.update(lib(ROWS[:length]), np.r_[1, np.full(length - 1, weight)])
    for other in LIBRARIES:
        if not lib.owns(x := other(ROWS)):
            with pytest.raises(TypeError, match="rows so far are arrays of"):
                total.update(x)
    assert_contract(total.update(lib(ROWS[100:])).fit(3), lib(ROWS))


def test_merge_save_and_resume(lib, tmp_path):
    first, second = gather([lib(ROWS[:100])]), gather([ROWS[100:200]])
    first.merge(second).merge(anypca.Accumulator()).save(tmp_path / "state")
    assert second.n_samples == 100
    for resumed in (
        anypca.load(tmp_path / "state", like=lib(np.zeros(1), "float32")),
        *([pickle.loads(pickle.dumps(first))] if lib.pickles else []),
        copy.copy(first),
        anypca.Accumulator().merge(first),
    ):
        assert_contract(resumed.update(lib(ROWS[200:])).fit(3), lib(ROWS))
    assert first.n_samples == 200


def test_an_empty_accumulator(tmp_path):
    anypca.Accumulator(feature_axis=1).save(tmp_path / "state")
    total = anypca.load(tmp_path / "state")
    assert total.feature_axis == 1
    for empty in (total, gather([ROWS[:0]])):
        with pytest.raises(ValueError, match="no rows"):
            empty.fit()


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(ROWS).add_prefix("x")
    total = gather([frame[:100], frame[100:200].iloc[:, ::-1]])
    model = total.merge(gather([frame[200:].iloc[:, ::-1]])).fit(3)
    assert model.feature_names == tuple(frame.columns)
    assert_contract(model, ROWS)


def test_fit_batches_reads_a_generator_once(lib, capsys):
    items = ({"x": lib(batch), "mask": batch[:, 0] > 4.9} for batch in np.split(ROWS, EDGES))
    model = anypca.fit_batches(
        items, 3, select=lambda b: b["x"], weights=lambda b: b["mask"], progress=True
    )
    assert_contract(model, lib(ROWS[ROWS[:, 0] > 4.9]))
    assert model.diagnostics.passes == 1
    assert "pass 1" in capsys.readouterr().err


class Loader:
    def __init__(self, rows, change=lambda rows, epoch: rows):
        self.rows, self.change, self.epochs = rows, change, 0

    def __iter__(self):
        self.epochs += 1
        rows = np.random.default_rng(self.epochs).permutation(self.change(self.rows, self.epochs))
        return ((batch, "labels") for batch in np.split(rows, EDGES))


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.memory", lambda _: 4e6)


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("kind", ["harmonic", "graded"])
def test_several_passes_when_the_covariance_does_not_fit(kind):
    rows = (with_spectrum(344, 1500, kind) + 100).astype("float32")
    loader = Loader(rows)
    model = anypca.fit_batches(loader, 4)
    assert (model.diagnostics.solver, model.diagnostics.passes) == ("krylov", loader.epochs)
    assert_contract(model, rows)
    with pytest.raises(ValueError, match=r"MiB is available.* generator can be read only once"):
        anypca.fit_batches(iter(loader), 4)
    with pytest.raises(ValueError, match=r"1500 features needs about .* Use fit_batches"):
        gather([rows])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows, epoch: rows[epoch:], "342 rows, where the first had 343"),
        (lambda rows, epoch: np.delete(rows, epoch, axis=0), "other means"),
        (lambda rows, epoch: 5 + (rows - 5) * (1 + epoch / 1000), "other means, variances"),
    ],
)
def test_rows_that_change_between_passes(change, message):
    with pytest.raises(ValueError, match=message):
        anypca.fit_batches(Loader(ROWS, change), 2, solver="krylov")


@pytest.mark.parametrize("name", ["missing", "start", "differentiable"])
def test_arguments_that_only_fit_has(name):
    for fit in (lambda **options: anypca.fit_batches([ROWS], **options), gather([ROWS]).fit):
        with pytest.raises(TypeError, match=rf"no argument '{name}'.* anypca\.fit"):
            fit(**{name: None})


@pytest.mark.usefixtures("buffer")
def test_incomplete_rows_are_left_out_as_the_error_says(lib):
    rows = ROWS.copy()
    rows[::7, 3] = np.nan
    batches = [lib(batch) for batch in np.split(rows, 43)]
    model = anypca.fit_batches(batches, 3, weights=lambda x: to_numpy(x == x).all(-1))
    assert_contract(model, lib(np.delete(ROWS, np.s_[::7], axis=0)))


@pytest.mark.usefixtures("buffer")
@pytest.mark.parametrize("decay", [None, 0.9])
def test_a_buffer_that_is_used_again_keeps_nothing_of_earlier_batches(decay):
    rng, total = np.random.default_rng(0), anypca.Accumulator(decay=decay)
    rows, weights = np.round(ROWS * 100), np.zeros(0)
    for batch in np.split(rows, 86):
        with pytest.raises(ValueError, match="NaN"):
            total.update(batch * np.nan, np.full(4, 7.0))
        own = rng.random(4) if rng.random() < 0.2 else None
        total.update(batch.astype(rng.choice(["float64", "int32"], p=[0.9, 0.1])), own)
        weights = np.r_[weights * (decay or 1), np.ones(4) if own is None else own]
    expected = np.linalg.eigvalsh(np.cov(rows.T, aweights=weights))[::-1]
    assert_allclose(total.fit().explained_variance, expected, rtol=1e-10)


def test_fit_batches_refuses():
    with pytest.raises(ValueError, match="no batches"):
        anypca.fit_batches([], 1)
    with pytest.raises(ValueError, match="generator can be read only once"):
        anypca.fit_batches(iter([ROWS]), 1, solver="krylov")
    with pytest.raises(TypeError, match="select="):
        anypca.fit_batches([{"x": ROWS}], 1)
    with pytest.raises(ValueError, match="row 0, column 0 of batch 1"):
        anypca.fit_batches([ROWS, ROWS * np.nan], 1)
    batches = iter([ROWS, ROWS])
    with pytest.raises(ValueError, match="at most 12"):
        anypca.fit_batches(batches, 13)
    assert_array_equal(next(batches), ROWS)


@pytest.mark.parametrize("dtype", [bool, int])
def test_what_may_be_the_mask_of_a_batch_is_not_ignored(lib, dtype):
    tokens = np.random.default_rng(0).standard_normal((4, 6, 8))
    lengths = np.array([[6], [4], [3], [2]])
    pairs = [(lib(tokens), lib(np.arange(6) < lengths, dtype))]
    fit = partial(anypca.fit_batches, n_components=2, feature_axis=-1)
    with pytest.raises(TypeError, match="may be a padding mask"):
        fit(pairs)
    assert fit(pairs, weights=lambda pair: pair[1]).n_samples == 15
    assert fit(pairs, select=lambda pair: pair[0]).n_samples == 24
    assert fit([(lib(tokens), lib(np.arange(6) + lengths))]).n_samples == 24


def test_a_merge_of_unnamed_rows_keeps_the_names():
    names = tuple("abcdefghijkl")
    total = anypca.Accumulator(feature_names=names).merge(gather([ROWS]))
    assert total.fit(2).feature_names == names
