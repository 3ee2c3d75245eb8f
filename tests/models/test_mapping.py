"""Every model maps rows of any kind, and in any units, in the one way."""

import dataclasses
import pickle

import dask.array
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy
from contract import with_spectrum

ROWS = np.random.default_rng(0).exponential(size=(200, 4)) @ with_spectrum(4, 4, "harmonic") + 1
MODELS = {
    "pca": lambda x: anypca.fit(x, 3, standardize=True, whiten=True),
    "kernel": lambda x: anypca.fit_kernel(x, 3),
    "fourier": lambda x: anypca.fit_kernel(x, 3, fourier_features=20),
    "ica": lambda x: anypca.fit_ica(x, 2),
}
every_model = pytest.mark.parametrize("fit", MODELS.values(), ids=MODELS)


@every_model
def test_dask_arrays_are_mapped_lazily(fit):
    model, read = fit(ROWS), []

    def note(chunk):
        read.append(len(chunk))
        return chunk

    x = dask.array.from_array(ROWS, (64, 2)).map_blocks(note, meta=ROWS[:0])
    rows = model.inverse_transform(model.transform(x))
    assert not read
    expected = model.inverse_transform(model.transform(ROWS))
    assert_allclose(rows.compute(), expected, atol=1e-9)
    sent = pickle.loads(pickle.dumps(model.transform(dask.array.from_array(ROWS, 64))))
    assert_allclose(sent.compute(), model.transform(ROWS), atol=1e-9)


@every_model
def test_sparse_rows_and_sparse_scores(fit):
    model = fit(ROWS)
    scores = model.transform(ROWS)
    assert_allclose(model.transform(scipy.sparse.csr_array(ROWS)), scores, atol=1e-9)
    rows = model.inverse_transform(scipy.sparse.csr_array(scores))
    assert_allclose(rows, model.inverse_transform(scores), atol=1e-9)


@every_model
def test_a_result_that_has_no_room_is_refused(fit, monkeypatch):
    model = fit(ROWS)
    monkeypatch.setattr(type(anypca._linalg.HOST), "memory", lambda self: 2**28)
    with pytest.raises(ValueError, match=r"100,000,000 rows needs about .* Dask"):
        model.transform(np.broadcast_to(ROWS[0], (10**8, 4)))
    with pytest.raises(ValueError, match="needs about"):
        model.inverse_transform(np.broadcast_to(0.0, (10**8, model.n_components)))


@pytest.mark.parametrize("copies", [1, 250, 3000], ids=["at once", "inspected", "in blocks"])
@pytest.mark.parametrize("center", [0, 5])
def test_columns_at_both_ends_of_the_range(lib, copies, center):
    if lib.name.startswith(("cupy", "jax")):
        pytest.skip("it flushes subnormal numbers to 0")
    units = np.array([1e-41, 1, 3e37, 1e-30])
    plain = anypca.fit(ROWS - ROWS.mean(axis=0) + center * ROWS.std(axis=0), 3, standardize=True)
    mean, scale = ((a / plain.scale * units).astype("float32") for a in (plain.mean, plain.scale))
    single = plain.to(lib(ROWS, "float32"))
    model = dataclasses.replace(single, mean=lib(mean), scale=lib(scale))
    x = (np.clip((ROWS - ROWS.mean(axis=0)) / plain.scale, -4, 4) * scale + mean).astype("float32")
    rows = (x.astype(float) - mean) / scale
    expected = rows @ plain.components.T
    kept = expected @ plain.components

    x = lib(np.tile(x, (copies, 1)))
    scores = model.transform(x)
    assert_allclose(to_numpy(scores)[:200], expected, atol=1e-5)
    errors = to_numpy(model.reconstruction_error(x))[:200]
    assert_allclose(errors, ((rows - kept) ** 2).sum(axis=1), atol=1e-5)
    restored = to_numpy(model.inverse_transform(scores))[:200].astype(float)
    assert_allclose((restored - mean) / scale, kept, atol=2e-4)  # 1e-41 has only four digits


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 5e-12)])
@pytest.mark.parametrize("distance", [1, 30, 1e3, 1e5, 1e7])
@pytest.mark.parametrize("smallest", [1, 1e-3])
def test_a_mean_along_a_component_costs_its_scores_no_digits(dtype, tolerance, distance, smallest):
    n, d = 1100, 64
    noise = np.random.default_rng(0).standard_normal((n, d))
    noise[:, d // 2 :] *= smallest
    axes = np.kron(np.eye(2), np.full(d // 2, (d // 2) ** -0.5)).astype(dtype)
    x = (noise + distance * noise.std(axis=0) / d**0.5).astype(dtype)
    model = anypca.fit(x, 2)
    expected = (x.astype(np.longdouble) - model.mean) @ axes.T.astype(np.longdouble)
    variances = expected.var(axis=0).astype(dtype)
    model = dataclasses.replace(model, components=axes, explained_variance=variances)
    errors = abs(model.transform(x) - expected).max(axis=0)
    assert (errors < tolerance * np.sqrt(variances)).all()


@pytest.mark.parametrize("unit", [1e-18, 1e18])
def test_whitening_in_extreme_units(lib, unit):
    expected = anypca.fit(ROWS, 2, whiten=True).transform(ROWS)
    x = lib(ROWS * unit, "float32")
    model = anypca.fit(x, 2, whiten=True)
    assert_allclose(to_numpy(model.transform(x)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("standardize", "unit", "name"), [(True, [1, 1e-50, 1, 1], "scale"), (False, 1e-25, "variance")]
)
def test_float32_is_refused_where_a_divisor_would_vanish(standardize, unit, name):
    model = anypca.fit(ROWS * unit, 2, standardize=standardize, whiten=True)
    with pytest.raises(ValueError, match=f"{name} is too small for float32"):
        model.to(dtype=np.float32)


@every_model
def test_derived_models_share_no_array(fit):
    model = fit(ROWS)
    expected = model.transform(ROWS)
    derived = [model.to(), model.to(ROWS)]
    if hasattr(model, "truncate"):
        derived += [model.truncate(2), model.truncate(3)]
    if hasattr(model, "align_to"):
        derived.append(model.align_to(model))
    before = pickle.dumps(model)
    for other in derived:
        for field in dataclasses.fields(other):
            if hasattr(value := getattr(other, field.name), "ndim"):
                np.asarray(value)[...] = 7
    assert pickle.dumps(model) == before
    assert_array_equal(model.transform(ROWS), expected)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_moderate_mean_costs_a_small_component_no_digits(standardize):
    rows = with_spectrum(9000, 8, "harmonic", rotate=False) * np.geomspace(1, 1e-3, 8)
    rows = rows @ np.linalg.qr(np.random.default_rng(0).standard_normal((8, 8)))[0]
    x = (rows + 11 * rows.std(axis=0)).astype("float32")
    model = anypca.fit(x, whiten=True, standardize=standardize)
    expected = (x.astype(float) - model.mean) / model.scale @ model.components.T
    assert_allclose(model.transform(x), expected / model.explained_variance**0.5, atol=1e-3)
