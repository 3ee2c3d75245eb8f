import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy

MIXING = np.array([[4.0, 1, 0.5], [1, -2, 0.2], [2, 3, 1], [-1, 0.5, 0.3]])
DERIVATIVES = {"logcosh": np.tanh, "exp": lambda y: y * np.exp(-y * y / 2), "cube": lambda y: y**3}


def sources(n, seed=0):
    rng = np.random.default_rng(seed)
    s = np.c_[rng.laplace(size=n), rng.uniform(size=n), rng.exponential(size=n)]
    return (s - s.mean(axis=0)) / s.std(axis=0)


S = sources(5000)
X = S @ MIXING.T + [30, -7, 2, 0]


def assert_recovered(found, truth, least=0.995):
    k = truth.shape[1]
    correlations = abs(np.corrcoef(to_numpy(found).T, truth.T)[:k, k:])
    assert correlations.max(axis=0).min() > least, correlations


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("contrast", DERIVATIVES)
def test_the_mixing_matrix_is_recovered_in_order_and_sign(lib, contrast, algorithm):
    x = lib(X)
    model = anypca.fit_ica(x, 3, contrast=contrast, algorithm=algorithm)
    found = model.transform(x)
    assert lib.owns(found)
    assert lib.owns(model.mixing)
    assert found.dtype == model.mixing.dtype == x.dtype
    assert_allclose(to_numpy(model.mixing), MIXING, atol=0.25)
    assert_recovered(found, S)
    assert_allclose(np.cov(to_numpy(found).T, ddof=0), np.eye(3), atol=lib.tolerance())
    assert_allclose(to_numpy(model.inverse_transform(found)), X, atol=lib.tolerance())
    assert_allclose(to_numpy(model.explained_variance_ratio).sum(), 1, rtol=lib.tolerance())


@pytest.mark.parametrize("contrast", DERIVATIVES)
def test_the_result_is_a_stationary_point_of_the_contrast(contrast):
    y = anypca.fit_ica(X, contrast=contrast, tol=1e-20).transform(X)
    g = DERIVATIVES[contrast]
    slopes = (g(y + 1e-5) - g(y - 1e-5)).mean(axis=0) / 2e-5
    moments = g(y).T @ y / len(y)
    # On the rotations, the gradient of Σ ±E[G(yᵢ)] vanishes where this matrix is symmetric.
    gradient = np.sign(np.diag(moments) - slopes)[:, None] * moments
    assert_allclose(gradient, gradient.T, atol=1e-8)


def test_seed_row_order_and_precision_change_neither_order_nor_sign():
    expected = anypca.fit_ica(X, 3).mixing
    for seed, x in enumerate([X, X[::-1], X.astype(np.float32)], 1):
        assert_allclose(anypca.fit_ica(x, 3, seed=seed).mixing, expected, atol=5e-3)
    assert_array_equal(anypca.fit_ica(X, 3).mixing, expected)


def test_many_rows_start_from_a_sample():
    truth = sources(60_000)
    x = (truth @ MIXING.T).astype(np.float32)
    model = anypca.fit_ica(x)
    assert model.n_iter <= 3
    assert_recovered(model.transform(x), truth, 0.9995)


def test_a_start_between_two_sources_does_not_stay_there():
    pair = np.random.default_rng(0).laplace(size=(1000, 2))
    truth = np.vstack([pair, pair[:, ::-1], pair * [1, -1], pair[:, ::-1] * [-1, 1]])
    x = truth * [2, 1]  # by symmetry, the diagonals are fixed points
    model = anypca.fit_ica(x, start=[[1, 1], [1, -1]])
    assert_recovered(model.transform(x), truth)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1e4,
        lambda x: x * 1e-12,
        lambda x: x * 1e12,
        lambda x: x * [1e6, 1, 1e-6, 1],
        lambda x: x @ np.diag([1, 1, 1e-3, 0]) @ np.linalg.qr(np.cos(np.eye(4) + MIXING[:, :1]))[0],
    ],
    ids=["large mean", "tiny units", "huge units", "uneven units", "ill conditioned"],
)
def test_means_and_units_make_no_difference(change, dtype):
    x = change(S @ MIXING.T).astype(dtype)
    model = anypca.fit_ica(x)
    assert model.n_components == 3
    assert_recovered(model.transform(x), S)
    assert_allclose(np.corrcoef(model.transform(x).T), np.eye(3), atol=2e-3)


def test_more_sources_than_the_rank_are_refused(lib):
    with pytest.raises(ValueError, match=r"have rank 3.*at most 3"):
        anypca.fit_ica(lib(X), 4)
    assert anypca.fit_ica(lib(X)).n_components == 3


def test_a_zero_first_column_has_a_right_round_trip(lib):
    x = X * [0, 1, 1, 1]
    model = anypca.fit_ica(lib(x))
    rows = model.inverse_transform(model.transform(lib(x)))
    assert_allclose(to_numpy(rows), x, atol=lib.tolerance())
    assert_recovered(model.transform(lib(x)), S)


def test_fewer_sources_span_the_leading_components():
    ica, pca = anypca.fit_ica(X, 2), anypca.fit(X, 2)
    assert_allclose(
        ica.inverse_transform(ica.transform(X)), pca.inverse_transform(pca.transform(X)), atol=1e-9
    )


def test_one_gaussian_source_does_no_harm():
    truth = np.c_[S[:, :2], np.random.default_rng(1).standard_normal(len(S))]
    x = truth @ MIXING.T
    assert_recovered(anypca.fit_ica(x).transform(x), truth)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_it_warns_when_it_has_not_converged(algorithm):
    with pytest.warns(anypca.ConvergenceWarning, match="in 1 steps"):
        model = anypca.fit_ica(X, algorithm=algorithm, max_iter=1)
    assert not model.converged
    assert "not converged" in repr(model)


def test_saving_and_pickling(lib, tmp_path):
    x = lib(X)
    model = anypca.fit_ica(x)
    model.save(tmp_path / "model")
    loaded = anypca.load(tmp_path / "model", like=x)
    assert repr(loaded) == repr(model)
    assert_array_equal(to_numpy(loaded.transform(x)), to_numpy(model.transform(x)))
    moved = pickle.loads(pickle.dumps(model.to(X)))
    assert_allclose(moved.transform(X), to_numpy(model.transform(x)), atol=lib.tolerance())


def test_data_as_users_hold_it():
    x = np.round(X[:, :3] * 100)
    expected = anypca.fit_ica(x).transform(x)
    for form in [x.tolist(), x.astype(np.int16), np.asfortranarray(x), scipy.sparse.csr_array(x)]:
        assert_allclose(anypca.fit_ica(form).transform(form), expected, atol=1e-8)
    channels = x.reshape(50, 100, 3).transpose(0, 2, 1)
    found = anypca.fit_ica(channels, feature_axis=1).transform(channels)
    assert_allclose(found.transpose(0, 2, 1).reshape(-1, 3), expected, atol=1e-8)


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = anypca.fit_ica(frame)
    found = model.transform(frame[list("dcba")])
    assert list(found.columns) == ["IC1", "IC2", "IC3"]
    pd.testing.assert_frame_equal(model.inverse_transform(found), frame)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"n_components": 0}, "at least 1"),
        (X, {"n_components": 0.9}, "whole number"),
        (X, {"n_components": 5}, "at most"),
        (X, {"contrast": "tanh"}, "one of"),
        (X, {"algorithm": "symmetric"}, "parallel"),
        (X, {"tol": -1}, "tol"),
        (X, {"max_iter": 0}, "max_iter"),
        (X, {"start": np.eye(2)}, r"shape \(3, 3\)"),
        (X, {"start": np.zeros((3, 3))}, "independent"),
        (X, {"start": np.ones((3, 3)), "algorithm": "deflation"}, "independent"),
        (np.ones((5, 2)), {}, "rank 0"),
        (X * [1, np.nan, 1, 1], {}, "NaN at row 0, column 1"),
        (X[:, 0], {}, r"x\[:, None\]"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        anypca.fit_ica(x, **options)
