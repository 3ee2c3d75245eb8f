"""Arrays of more than two axes: feature_axis, padding masks and batch_dims."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy
from contract import SPECTRA, assert_contract, excess_over, with_spectrum

SOLVERS = ["auto", "covariance", "gram", "svd", "krylov"]


@pytest.fixture(params=[None, 2**6], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", request.param)
        monkeypatch.setattr("anypca._linalg.engine.Engine.block_size", request.param)


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_feature_axis(lib, axis):
    rows = with_spectrum(2 * 10 * 9, 5, "harmonic") + 3
    x = lib(np.moveaxis(rows.reshape(2, 10, 9, 5), -1, axis), "float32")
    for solver in SOLVERS:
        model = anypca.fit(x, 2, feature_axis=axis, solver=solver)
        assert_contract(model, rows.astype("float32"))
    flat = anypca.fit(rows, 2)
    scores = model.transform(x)
    expected = np.moveaxis(flat.transform(rows).reshape(2, 10, 9, 2), -1, axis)
    assert_allclose(to_numpy(scores), expected, atol=1e-5)
    assert model.inverse_transform(scores).shape == x.shape
    errors = flat.reconstruction_error(rows).reshape(2, 10, 9)
    assert_allclose(to_numpy(model.reconstruction_error(x)), errors, atol=1e-5)


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("padding", [np.nan, np.inf, 1e30])
def test_padded_rows_may_hold_anything(lib, padding):
    tokens = with_spectrum(8 * 20, 5, "harmonic").reshape(8, 20, 5) + 100
    real = np.arange(20) >= np.arange(8)[:, None] * 2 + 1  # padded on the left
    x = lib(np.where(real[..., None], tokens, padding), "float32")
    for solver in SOLVERS:
        model = anypca.fit(x, feature_axis=-1, weights=lib(real), solver=solver)
        assert model.n_samples == real.sum()
        assert_contract(model, tokens[real].astype("float32"))


def test_a_mask_for_the_wrong_axis_is_not_guessed():
    with pytest.raises(ValueError, match=r"shape \(4, 4\)"):
        anypca.fit(np.ones((4, 4, 3)), feature_axis=-1, weights=np.ones(4))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(50, 12), (10, 45)], ids=["tall", "wide"])
def test_each_pca_of_a_batch_meets_the_contract(lib, solver, shape):
    stack = [with_spectrum(*shape, kind, i) * 10.0**i + i for i, kind in enumerate(SPECTRA)]
    x = lib(np.reshape([*stack, np.ones(shape)], (2, 4, *shape)))
    model = anypca.fit(x, 6, batch_dims=2, solver=solver)
    variances, components = to_numpy(model.explained_variance), to_numpy(model.components)
    for i in np.ndindex(2, 4):
        rows = to_numpy(x)[i]
        a = (rows - rows.mean(axis=0, dtype=np.longdouble)).astype(float) / (shape[0] - 1) ** 0.5
        exact = np.linalg.svd(a, compute_uv=False)
        errors = excess_over(exact, lambda v, a=a: v @ a.T @ a, variances[i], components[i])
        assert max(errors.values()) <= 1, (i, errors)
    assert to_numpy(model.rank)[[0, 1], [0, 3]].tolist() == [6, 0]


@pytest.mark.usefixtures("blocks")
def test_a_batch_acts_like_separate_models(lib):
    rng = np.random.default_rng(0)
    heads = rng.standard_normal((3, 4, 5, 30)) * np.arange(1, 6)[:, None]  # features on axis 2
    real = rng.random((3, 4, 30)) < 0.8
    options = {"standardize": True, "whiten": True}
    model = anypca.fit(
        lib(heads), 3, batch_dims=1, feature_axis=2, weights=real, **options
    ).truncate(2)
    scores = model.transform(lib(heads))
    assert_array_equal(to_numpy(model.n_samples), real.sum(axis=(1, 2)))
    assert "3 PCAs" in repr(model)
    for i in range(3):
        one = anypca.fit(heads[i], 2, feature_axis=1, weights=real[i], **options)
        for ours, theirs in [
            (scores, one.transform(heads[i])),
            (model.inverse_transform(scores), one.inverse_transform(one.transform(heads[i]))),
            (model.reconstruction_error(lib(heads)), one.reconstruction_error(heads[i])),
            (model.singular_values, one.singular_values),
            (model.noise_variance, one.noise_variance),
        ]:
            assert_allclose(to_numpy(ours)[i], theirs, atol=lib.tolerance(single=1e-3))
    with pytest.raises(ValueError, match=r"batch shape \(3,\)"):
        model.transform(lib(heads[:2]))


@pytest.mark.parametrize("options", [{"feature_axis": -1}, {"batch_dims": 1}, {"batch_dims": 2}])
def test_a_mask_does_not_land_on_as_many_heads_as_sequences(lib, options):
    real = np.arange(6) < np.array([[6], [4], [3]])
    keys = np.random.default_rng(0).standard_normal((3, 3, 6, 2))
    keys = lib(np.where(real[:, None, :, None], keys, np.nan))
    for fit in (
        lambda mask: anypca.fit(keys, weights=mask, **options),
        lambda mask: anypca.Accumulator(**options).update(keys, mask).fit(),
        lambda mask: anypca.fit_batches([keys], weights=lambda _: mask, **options),
    ):
        with pytest.raises(ValueError, match=r"one of \[\(1, 3, 6\), \(3, 1, 6\)\]"):
            fit(lib(real))
        assert to_numpy(fit(lib(real[:, None])).total_variance).max() < 10


def test_weights_of_rows_are_not_those_of_as_many_pcas():
    x, weights = np.random.default_rng(0).standard_normal((4, 4, 2)), np.arange(4)
    means = anypca.fit(x, batch_dims=1, weights=weights).mean
    assert_allclose(means, np.average(x, 1, weights))
