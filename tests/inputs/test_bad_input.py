"""Errors name the cause and the remedy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from backends import LIBRARIES

ROWS = np.random.default_rng(0).standard_normal((40, 5))


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "krylov"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values_are_located(lib, solver, value, word):
    x = ROWS.copy()
    x[17, 3] = value
    with pytest.raises(ValueError, match=f"{word} at row 17, column 3"):
        anypca.fit(lib(x), solver=solver)


def test_a_non_finite_value_in_a_later_block_of_many_axes():
    x = np.zeros((2, 40, 4, 9000), "float32")
    x[1, 33, 2, 8765] = np.nan
    with pytest.raises(ValueError, match=r"row \(33, 8765\), column 2 of matrix \[1\]"):
        anypca.fit(x, feature_axis=2, batch_dims=1)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (ROWS[:0], {}, ValueError, "0 rows"),
        (ROWS[:, :0], {}, ValueError, "0 features"),
        (ROWS[:1], {}, ValueError, "correction=0"),
        (ROWS[0], {}, ValueError, r"x\[:, None\]"),
        (ROWS.reshape(4, 10, 5), {}, ValueError, "feature_axis.*batch_dims=1"),
        (ROWS, {"n_components": 6}, ValueError, "at most 5"),
        (ROWS, {"n_components": 0}, ValueError, "at least 1"),
        (ROWS, {"n_components": 1.0}, ValueError, "strictly between 0 and 1"),
        (ROWS, {"n_components": True}, TypeError, "a count or a share"),
        (ROWS, {"n_components": "mle"}, TypeError, "a count or a share"),
        (ROWS, {"solver": "arpack"}, ValueError, "krylov"),
        (ROWS, {"tol": -1}, ValueError, "tol"),
        (ROWS, {"seed": None}, TypeError, "seed"),
        (ROWS, {"correction": -1}, ValueError, "correction"),
        (ROWS, {"feature_axis": 2}, ValueError, "feature_axis=2"),
        (ROWS, {"batch_dims": 1}, ValueError, "batch_dims"),
        (ROWS.reshape(4, 10, 5), {"batch_dims": 1, "n_components": 0.9}, ValueError, "share"),
        (ROWS, {"weights": np.r_[np.ones(39), -1]}, ValueError, r"weights\[39\] is -1"),
        (ROWS, {"weights": np.r_[np.nan, np.ones(39)]}, ValueError, r"weights\[0\] is nan"),
        (ROWS, {"weights": np.ones(39)}, ValueError, "one value per row"),
        (ROWS, {"weights": np.zeros(40)}, ValueError, "0 rows with weight"),
        (
            ROWS,
            {"weights": np.full(40, 1 / 80), "weight_kind": "counts"},
            ValueError,
            "correction=0",
        ),
        (ROWS.astype("float32") * 1e25, {}, ValueError, "too large.*Rescale"),
        (ROWS.astype("float32") * 1e-25, {}, ValueError, "too small.*Rescale"),
    ],
)
def test_fit_refuses(lib, x, options, error, message):
    with pytest.raises(error, match=message):
        anypca.fit(lib(x), **options)


@pytest.mark.parametrize(
    "x",
    [
        [["1", "2"], ["3", "4"]],
        np.array([[1, "2"], [3, 4]], dtype=object),
        np.array([[None, "2"], [3, 4]], dtype=object),
        np.arange(4).reshape(2, 2).astype("datetime64[D]"),
        [[1, 2], [3]],
    ],
)
def test_what_is_not_numbers(x):
    with pytest.raises(TypeError, match="real numbers"):
        anypca.fit(x)


def test_a_mask_is_never_ignored():
    masked = np.ma.masked_greater(ROWS, 2)
    with pytest.raises(ValueError, match="masked"):
        anypca.fit(masked)
    with pytest.raises(ValueError, match="masked"):
        anypca.fit(list(masked))
    model = anypca.fit(ROWS)
    assert_allclose(model.transform(masked), model.transform(masked.filled(np.nan)))
    with pytest.raises(ValueError, match="masked"):
        anypca.fit(ROWS, weights=np.ma.masked_equal(np.arange(40), 3))
    assert_allclose(anypca.fit(np.ma.array(ROWS)).components, anypca.fit(ROWS).components)


def test_a_request_that_cannot_fit_in_memory_is_refused_at_once():
    x = np.broadcast_to(np.float32(np.nan), (10, 500_000))  # reading it would raise another error
    with pytest.raises(ValueError, match=r'GiB of memory.*solver="auto"'):
        anypca.fit(x, 2, solver="covariance")


def test_transform_refuses(lib):
    model = anypca.fit(lib(ROWS), 2)
    with pytest.raises(ValueError, match=r"5 features.*\(40, 4\)"):
        model.transform(lib(ROWS[:, :4]))
    with pytest.raises(ValueError, match="2 scores"):
        model.inverse_transform(lib(ROWS))
    with pytest.raises(TypeError, match="real numbers"):
        model.transform(lib(ROWS, "complex64"))
    for other in LIBRARIES:
        if not lib.owns(x := other(ROWS)):
            with pytest.raises(TypeError, match=r"model\.to\(x\)"):
                model.transform(x)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, 0.5], [0.4, 1]], {}, r"not symmetric: entries \[0, 1\] and \[1, 0\]"),
        ([[1, 2], [2, 1]], {}, "indefinite"),
        ([[-1e-20, 0], [0, -1e-20]], {}, "indefinite"),
        ([[1, 2e-10], [2e-10, 1e-20]], {"standardize": True}, "indefinite"),
        ([[1, np.nan], [np.nan, 1]], {}, r"matrix\[0, 1\] is NaN"),
        (ROWS, {}, "square"),
        (np.eye(2), {"mean": [1, 2, 3]}, "mean needs a value for each of the 2"),
        (np.eye(2), {"n_samples": 1}, "n_samples must exceed"),
        (np.eye(2), {"solver": "svd"}, "needs the rows"),
        (np.eye(2), {"n_components": 3}, "at most 2"),
    ],
)
def test_from_covariance_refuses(lib, matrix, options, message):
    with pytest.raises(ValueError, match=message):
        anypca.from_covariance(lib(matrix, float), **options)


@pytest.mark.parametrize("flag", ["center", "standardize", "whiten", "differentiable", "progress"])
@pytest.mark.parametrize("value", ["false", 0.5, None])
def test_a_flag_is_true_or_false(flag, value):
    with pytest.raises(TypeError, match=flag):
        anypca.fit(ROWS, **{flag: value})


def test_a_scale_that_float32_cannot_hold_is_refused():
    x = (ROWS * np.r_[1e-41, np.ones(ROWS.shape[1] - 1)]).astype("float32")
    with pytest.raises(ValueError, match=r"Column 0 .* too small for float32"):
        anypca.fit(x, standardize=True)
