import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsRegressor

import anypca
from backends import to_numpy
from kernel_reference import assert_columns_close, cloud

FITS = {
    "rbf": {},
    "poly": {"kernel": "poly"},
    "linear": {"kernel": "linear"},
    "cosine": {"kernel": "cosine"},
    "landmarks": {"landmarks": 20},
    "fourier": {"fourier_features": 30},
}
every_fit = pytest.mark.parametrize("options", FITS.values(), ids=FITS)
X = cloud(40)


@every_fit
def test_saving_and_pickling(lib, options, tmp_path):
    x = lib(X)
    model = anypca.fit_kernel(x, 3, **options)
    model.save(tmp_path / "model")
    scores = to_numpy(model.transform(x))
    loaded = anypca.load(tmp_path / "model", like=x)
    assert repr(loaded) == repr(model)
    assert_array_equal(to_numpy(loaded.transform(x)), scores)
    assert_columns_close(anypca.load(tmp_path / "model").transform(X), scores, lib.tolerance())
    if lib.pickles and not lib.name.startswith("strict"):
        assert_array_equal(to_numpy(pickle.loads(pickle.dumps(model)).transform(x)), scores)


def test_a_function_cannot_be_saved(tmp_path):
    with pytest.raises(TypeError, match="Use pickle"):
        anypca.fit_kernel(X, 2, kernel=np.inner).save(tmp_path / "model")


def test_the_inverse_of_a_linear_kernel_is_exact(lib):
    x = cloud(40, 2) + np.array([30, -7])
    model = anypca.fit_kernel(lib(x), 2, kernel="linear")
    rows = model.inverse_transform(model.transform(lib(x)))
    assert lib.owns(rows)
    assert_allclose(to_numpy(rows), x, rtol=lib.tolerance(1e-12, 1e-6))


@pytest.mark.parametrize("options", [{}, {"landmarks": 200}, {"fourier_features": 200}])
def test_the_inverse_restores_new_rows_and_the_mean(lib, options):
    # New rows lie among the fitted ones: far from those, an RBF kernel is 0 in every direction.
    x, new = cloud(600, 2) + np.array([30, -7]), cloud(200, 2, 1).clip(-1, 1) + np.array([30, -7])
    model = anypca.fit_kernel(lib(x), 5, **options)
    rows = to_numpy(model.inverse_transform(model.transform(lib(new))))
    # The reference: the mean of the five fitted rows whose exact scores are nearest.
    exact = anypca.fit_kernel(x, 5)
    guess = KNeighborsRegressor().fit(exact.scores, x).predict(exact.transform(new))
    assert np.median(abs(rows - new)) < np.median(abs(guess - new))
    assert np.std(rows - new) < np.std(new - x.mean(axis=0)) / 4
    kept = to_numpy(model.inverse_transform(model.scores))
    assert_allclose(kept.mean(axis=0), to_numpy(model.rows).mean(axis=0), atol=0.01)


def test_the_inverse_removes_noise_from_a_curve():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, (1200, 1))
    clean = np.cos(angles * np.arange(1, 3).repeat(10) + np.arange(20))
    noisy = clean + 0.3 * rng.standard_normal(clean.shape)
    model = anypca.fit_kernel(noisy[:1000], 4)
    rows = model.inverse_transform(model.transform(noisy[1000:]))
    assert np.std(rows - clean[1000:]) < 0.15


@every_fit
def test_data_as_users_hold_it(options, tmp_path):
    x = np.round(X * 20)
    expected = anypca.fit_kernel(x, 3, **options).transform(x)
    np.save(tmp_path / "x.npy", x)
    forms = [
        x.tolist(),
        x.astype(np.int8),
        np.asfortranarray(x),
        x[::-1].copy()[::-1],
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        scipy.sparse.csc_array(x),
        pd.DataFrame(x),
    ]
    for form in forms:
        assert_columns_close(anypca.fit_kernel(form, 3, **options).transform(form), expected, 1e-9)
    half = anypca.fit_kernel(x.astype(np.float16), 3, **options).transform(x)
    assert half.dtype == np.float32
    assert_columns_close(half, expected, 1e-3)


@every_fit
def test_sample_axes_single_rows_and_no_rows(options):
    expected = anypca.fit_kernel(X, 3, **options).transform(X)
    images = X.reshape(5, 8, 4).transpose(0, 2, 1)
    model = anypca.fit_kernel(images, 3, feature_axis=1, **options)
    scores = model.transform(images)
    assert_allclose(scores.transpose(0, 2, 1).reshape(40, 3), expected, atol=1e-10)
    assert model.inverse_transform(scores).shape == images.shape
    assert_allclose(model.transform(X[7]), expected[7], atol=1e-10)
    assert model.transform(X[:0]).shape == (0, 3)


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(100, 140))
    model = anypca.fit_kernel(frame, 2, landmarks=frame[list("dcba")][:20])
    assert_array_equal(model.rows, X[:20])
    scores = model.transform(frame[list("dcba")])
    assert list(scores.columns) == ["KPC1", "KPC2"]
    assert scores.index.equals(frame.index)
    assert_allclose(scores, model.transform(X))
    assert list(model.inverse_transform(scores).columns) == list("abcd")


@every_fit
def test_the_model_does_not_share_the_input(options):
    x = X.copy()
    model = anypca.fit_kernel(x, 2, **options)
    x[:] = 0
    assert_array_equal(model.transform(X), anypca.fit_kernel(X, 2, **options).transform(X))


@every_fit
def test_nan_stays_in_its_row(options):
    model, x = anypca.fit_kernel(X, 2, **options), X.copy()
    x[3, 1] = np.nan
    assert_array_equal(np.isnan(model.transform(x)).any(axis=1), np.arange(40) == 3)
    with pytest.raises(ValueError, match="NaN at row 3, column 1"):
        anypca.fit_kernel(x, 2, **options)


@pytest.mark.parametrize("options", [*FITS.values(), {"kernel": "laplacian"}])
def test_gradients_flow_through_transform(torch_lib, options):
    import torch

    with torch.inference_mode():
        model = anypca.fit_kernel(torch_lib(X), 2, **options)
        model.transform(torch_lib(X))
    new = torch_lib(cloud(3, seed=1)).requires_grad_()
    assert torch.autograd.gradcheck(model.transform, new)
    scores = (model.scores[:3] / 2).requires_grad_()
    assert torch.autograd.gradcheck(model.inverse_transform, scores, eps=1e-4, fast_mode=True)


@every_fit
def test_truncating_equals_asking_for_fewer(options):
    cut, few = anypca.fit_kernel(X, 4, **options).truncate(2), anypca.fit_kernel(X, 2, **options)
    assert repr(cut) == repr(few)
    assert_allclose(cut.transform(X), few.transform(X), atol=1e-10)


def test_repr():
    assert repr(anypca.fit_kernel(X, 40, gamma=0.5, landmarks=40)) == (
        "KernelModel(40 components of 4 features, 40 samples, rbf kernel, gamma=0.5, 40 landmarks, "
        "100.0% of the variance, rank 39, float64 numpy on cpu)"
    )


@pytest.mark.parametrize(
    ("x", "k", "options", "message"),
    [
        (X, 0, {}, "at least 1"),
        (X, 0.5, {}, "whole number"),
        (X, 41, {}, "more than the 40 rows"),
        (X, 11, {"landmarks": 10}, "more than the 10 landmarks"),
        (X, 1, {"fourier_features": 10**6}, "needs about .* Ask for fewer"),
        (X, 1, {"landmarks": 0.1}, "whole number"),
        (X, 1, {"landmarks": X[:5, :3]}, "rows of 4 features"),
        (X, 1, {"landmarks": X[:5] * np.nan}, "not finite"),
        (X, 1, {"landmarks": 5, "fourier_features": 5}, "not both"),
        (X, 1, {"kernel": "poly", "fourier_features": 5}, "Use landmarks"),
        (X, 1, {"kernel": "gauss"}, "one of"),
        (X, 1, {"kernel": X @ X.T}, "precomputed"),
        (X, 1, {"gamma": -1}, "gamma must be"),
        (X, 1, {"memory": "1GB"}, "bytes"),
        (X, 1, {"kernel": "precomputed"}, "square"),
        (X[:4], 1, {"kernel": "precomputed"}, "symmetric"),
        (np.diag([1, np.inf]), 1, {"kernel": "precomputed"}, "infinity at row 1"),
        (X @ X.T, 1, {"kernel": "precomputed", "landmarks": 5}, "need the rows"),
        (X, 1, {"kernel": lambda a, b: np.minimum(a, b).sum()}, "for each pair"),
        (X, 1, {"kernel": lambda a, b: a @ (b * b).T}, "symmetric"),
        (X, 1, {"kernel": "poly", "degree": 0.5, "coef0": -1}, "fractional degree"),
        (X.astype(np.float32) * 1e9, 1, {"kernel": "poly", "gamma": 1}, "Rescale"),
        (X[:1], 1, {}, "at least 2 rows"),
        (X.reshape(5, 8, 4), 1, {}, "feature_axis"),
        (X * 1j, 1, {}, "real numbers"),
        (np.zeros((500_000, 1)), None, {}, "landmarks=1000"),
    ],
)
def test_bad_input_is_named(x, k, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        anypca.fit_kernel(x, k, **options)


def test_bad_input_to_a_model_is_named():
    with pytest.raises(ValueError, match="has 4 features"):
        anypca.fit_kernel(X, 2).transform(X[:, :3])
    with pytest.raises(ValueError, match="no rows to go back to"):
        anypca.fit_kernel(X @ X.T, 2, kernel="precomputed").inverse_transform(X[:, :2])
