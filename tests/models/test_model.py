import copy
import dataclasses
import pickle
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import LIBRARIES, to_numpy
from contract import assert_contract, with_spectrum

ROWS = with_spectrum(60, 6, "harmonic") * np.arange(1, 7) + 10


@pytest.mark.parametrize("solver", ["auto", "covariance"])
def test_attributes(lib, solver):
    model = anypca.fit(lib(ROWS), 2, solver=solver)
    singular = np.linalg.svd(ROWS - ROWS.mean(axis=0), compute_uv=False)
    variances = singular**2 / 59
    for name, expected in {
        "explained_variance": variances[:2],
        "explained_variance_ratio": variances[:2] / variances.sum(),
        "singular_values": singular[:2],
        "mean": ROWS.mean(axis=0),
        "scale": np.ones(6),
        "feature_variance": ROWS.var(axis=0, ddof=1),
        "total_variance": variances.sum(),
        "noise_variance": variances[2:].mean(),
    }.items():
        assert_allclose(
            to_numpy(getattr(model, name)), expected, rtol=lib.tolerance(), err_msg=name
        )
    assert (model.n_samples, model.n_components, model.rank) == (60, 2, 2)
    assert (model.diagnostics.solver, model.diagnostics.passes) == ("covariance", 1)
    assert 0 < model.diagnostics.error_estimate <= 1
    assert "2 components of 6 features, 60 samples" in repr(model)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.mean = 0


@pytest.mark.parametrize(
    "x",
    [
        [[0, 1], [1, 1], [1, 0], [1, 1]],
        np.array([[0, 1], [1, 1], [1, 0], [1, 1]], bool),
        np.array([[0, 1], [1, 1], [1, 0], [1, 1]], np.longdouble),
        np.array([[Decimal(0), 1], [1, 1], [1, 0], [1, 1.0]]),
    ],
)
def test_input_that_simply_works(x):
    model = anypca.fit(x, np.int64(2))
    assert_allclose(model.explained_variance, [1 / 3, 1 / 6])
    assert_allclose(model.inverse_transform(model.transform(x)), np.array(x, float), atol=1e-15)


def test_one_row_with_no_correction():
    assert anypca.fit([[1.0, 2.0]], correction=0).rank == 0


@pytest.mark.parametrize("copies", [1, 1000], ids=["direct", "in blocks"])
@pytest.mark.parametrize("offset", [-10, 1e4])
def test_transform_and_back(lib, copies, offset):
    model = anypca.fit(lib(ROWS + offset, "float32"), 3, standardize=True, whiten=True)
    mean, scale, axes, variances = (
        to_numpy(a).astype(float)
        for a in (model.mean, model.scale, model.components, model.explained_variance)
    )
    x = lib(np.tile(ROWS + offset, (copies, 1)))  # float64, where the library has it
    rows = (to_numpy(x) - mean) / scale
    scores = model.transform(x)
    assert lib.owns(scores)
    assert scores.dtype == model.components.dtype
    assert_allclose(to_numpy(scores), rows @ axes.T / variances**0.5, atol=1e-5)
    kept = rows @ axes.T @ axes
    assert_allclose(
        to_numpy(model.inverse_transform(scores)), kept * scale + mean, rtol=1e-6, atol=1e-5
    )
    assert_allclose(
        to_numpy(model.reconstruction_error(x)), ((rows - kept) ** 2).sum(axis=1), atol=1e-4
    )


def test_transform_takes_any_sample_axes(lib):
    model = anypca.fit(lib(ROWS), 2)
    flat = to_numpy(model.transform(lib(ROWS)))
    assert_allclose(to_numpy(model.transform(lib(ROWS[3]))), flat[3], atol=1e-5)
    assert_allclose(
        to_numpy(model.transform(lib(ROWS.reshape(3, 4, 5, 6)))),
        flat.reshape(3, 4, 5, 2),
        atol=1e-5,
    )
    assert model.transform(lib(ROWS[:0])).shape == (0, 2)
    assert model.reconstruction_error(lib(ROWS[3])).shape == ()


def test_a_row_of_nan_spoils_no_other():
    x = np.tile(ROWS, (1000, 1))
    x[5, 0] = np.nan
    assert_array_equal(np.isnan(anypca.fit(ROWS, 2).transform(x)).any(axis=1).nonzero(), [[5]])


def test_truncate_is_a_smaller_fit(lib):
    cut, direct = anypca.fit(lib(ROWS), 5).truncate(2), anypca.fit(lib(ROWS), 2)
    for name in ("components", "explained_variance_ratio", "noise_variance"):
        assert_allclose(*[to_numpy(getattr(m, name)) for m in (cut, direct)], atol=lib.tolerance())
    assert cut.rank == 2
    with pytest.raises(ValueError, match="from 1 to the model's 2"):
        cut.truncate(3)


def test_align_to(lib):
    model = anypca.fit(lib(ROWS), 3)
    two = anypca.fit(ROWS, 2)
    flipped = dataclasses.replace(two, components=two.components * [[1], [-1]])
    aligned = model.align_to(flipped)
    assert_array_equal(to_numpy(aligned.components), to_numpy(model.components) * [[1], [-1], [1]])
    with pytest.raises(ValueError, match="cannot be aligned"):
        model.align_to(anypca.fit(ROWS[:, :3]))


@pytest.mark.parametrize("other", LIBRARIES, ids=lambda library: library.name)
def test_to_another_library(lib, other):
    model, x = anypca.fit(lib(ROWS), 3, whiten=True), other(ROWS, "float32")
    moved = model.to(x)
    assert other.owns(moved.components)
    assert moved.components.dtype == x.dtype
    assert_allclose(to_numpy(moved.transform(x)), to_numpy(model.transform(lib(ROWS))), atol=1e-4)


def test_to_another_dtype_or_device():
    model = anypca.fit(with_spectrum(60, 6, "graded"), whiten=True)
    single = model.to(dtype=np.float32, device="cpu")
    assert (model.rank, single.rank, single.mean.dtype) == (4, 2, np.float32)
    assert model.to(np.zeros(1, "float16")).mean.dtype == np.float32
    assert model.to(np.zeros(1, int)).mean.dtype == np.float64
    with pytest.raises(TypeError, match="an array, a float dtype or a device"):
        model.to([1.0])
    with pytest.raises(TypeError, match="must be a float"):
        model.to(dtype=int)
    with pytest.raises(ValueError, match=r"NumPy arrays cannot move to cuda:0.*model\.to\(x\)"):
        model.to("cuda:0")
    with pytest.raises(ValueError, match="too large for float32"):
        anypca.fit(ROWS * 1e30).to(dtype="float32")


def test_pickle_and_deep_copy(lib):
    if not lib.pickles:
        pytest.skip("its own arrays do not survive a pickle")
    model = anypca.fit(lib(ROWS), 3, whiten=True)
    for clone in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(
            to_numpy(clone.transform(lib(ROWS))), to_numpy(model.transform(lib(ROWS)))
        )


@pytest.mark.parametrize("solver", ["covariance", "gram", "svd", "krylov"])
def test_a_model_holds_no_more_memory_than_it_shows(solver):
    components = anypca.fit(ROWS, 2, solver=solver).components
    assert components.flags.c_contiguous
    assert components.base is None or components.base.size == components.size


def test_from_covariance(lib):
    options = {"standardize": True, "whiten": True}
    matrix, mean = lib(np.cov(ROWS.T)), ROWS.mean(axis=0)
    model = anypca.from_covariance(matrix, 3, mean=mean, n_samples=60, **options)
    direct = anypca.fit(ROWS, 3, **options)
    assert_allclose(
        to_numpy(model.transform(lib(ROWS))), direct.transform(ROWS), atol=lib.tolerance()
    )
    assert_allclose(to_numpy(model.singular_values), direct.singular_values, rtol=lib.tolerance())
    assert anypca.from_covariance(matrix).singular_values is None


@pytest.mark.parametrize(
    ("dtype", "eps", "rank"), [("float32", 1.2e-7, 2), ("float64", 2.2e-16, 4)]
)
def test_a_covariance_resolves_only_so_much(dtype, eps, rank):
    x = with_spectrum(60, 11, "graded")
    model = anypca.from_covariance(np.cov(x.T).astype(dtype))
    assert model.rank == rank
    assert_contract(model, x, matrix_eps=eps)
