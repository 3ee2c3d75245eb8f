"""Values with more digits than float64 has keep them, as their mean comes off first."""

from dataclasses import replace

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca import PCAModel, stats
from anypca._inputs.door import values_of
from backends import to_numpy

STEPS = np.c_[np.arange(100), np.arange(100) ** 2 % 7]
VARIANCES = np.linalg.eigvalsh(np.cov(STEPS.T))[::-1]


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "krylov"])
@pytest.mark.parametrize("start", [2**60, -(2**62) - 999, 1_800_000_000_123_456_789])
def test_int64(lib, start, solver):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")
    x = lib(STEPS + np.array([start, 0]))
    model = anypca.fit(x, solver=solver)
    assert_allclose(to_numpy(model.explained_variance), VARIANCES)
    assert_allclose(to_numpy(model.transform(x)).var(axis=0, ddof=1), VARIANCES)
    assert_allclose(to_numpy(model.project(x))[:, 1], STEPS[:, 1], atol=1e-9)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
@pytest.mark.parametrize("missing", ["raise", "estimate"], ids=["at once", "in blocks"])
def test_a_float32_model_edits_longer_rows(lib, dtype, missing):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")
    model = replace(anypca.fit(lib(STEPS, "float32")), missing=missing)
    assert_allclose(to_numpy(model.project(lib(STEPS.astype(dtype)))), STEPS, atol=1e-4)


needs_longdouble = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="longdouble is float64 here"
)
every_holder = pytest.mark.parametrize(
    "hold",
    [
        lambda x: x.astype(np.uint64) + np.uint64(2**63),
        lambda x: x.astype(np.longdouble),
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x.tolist(),
        lambda x: pd.DataFrame({"time": x[:, 0], "value": STEPS[:, 1] * 1.0}),
        lambda x: pd.DataFrame(x).astype("Int64"),
        lambda x: pl.DataFrame({"time": x[:, 0], "value": STEPS[:, 1] * 1.0}),
    ],
    ids=["uint64", "longdouble", "swapped bytes", "list", "pandas", "nullable", "polars"],
)


@needs_longdouble
@every_holder
def test_other_ways_to_hold_them(hold):
    x = hold(STEPS + 2**60)
    for model in (anypca.fit(x), anypca.Accumulator().update(x).fit()):
        assert_allclose(model.explained_variance, VARIANCES)
        assert_allclose(np.asarray(model.transform(x)).var(axis=0, ddof=1), VARIANCES)


@needs_longdouble
@every_holder
@pytest.mark.parametrize("missing", ["drop", "estimate"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_model_that_takes_gaps(hold, missing, standardize):
    x = hold(STEPS + 2**60)
    plain = anypca.fit(x, 1, standardize=standardize)
    model = replace(plain, missing=missing)
    for function in (PCAModel.transform, PCAModel.reconstruction_error, stats.hotelling_t2):
        assert_allclose(np.asarray(function(model, x)), np.asarray(function(plain, x)))


@needs_longdouble
def test_a_dask_frame():
    x = dask.dataframe.from_pandas(pd.DataFrame(STEPS + 2**60), npartitions=2)
    model = anypca.fit(x)
    assert_allclose(model.explained_variance, VARIANCES)
    assert_allclose(model.transform(x).compute().var(), VARIANCES)
    assert (model.project(x).compute().dtypes == np.float64).all()


@needs_longdouble
def test_a_gap_beside_long_integers():
    near = pd.DataFrame(STEPS @ np.array([[1, 1], [0, 9]])).astype("Int64")
    near.iloc[5, 1] = None
    model = anypca.fit(near, 1, missing="estimate")
    model = replace(model, mean=np.array([0, model.mean[1]]))
    start = np.array([2**60, 0])
    far = replace(model, mean=model.mean + start)
    assert_allclose(far.transform(near + start), model.transform(near))
    assert_allclose(far.impute(near + start)[1], model.impute(near)[1])


@needs_longdouble
@every_holder
@pytest.mark.parametrize("missing", ["raise", "estimate"])
def test_edited_rows(hold, missing):
    near = STEPS @ np.array([[1, 3], [0, 1]])
    x = hold(near + np.array([2**60, 0]))
    model = replace(anypca.fit(x, 1), missing=missing)
    rows = np.asarray(values_of(x), np.longdouble)
    part = (rows - model.mean) @ model.components.T @ model.components
    for edit, expected in [
        (model.project, model.mean + part),
        (model.remove, rows - part),
        (lambda x: values_of(model.impute(x)), rows),
    ]:
        result = np.asarray(edit(x))
        assert_allclose(result, expected, rtol=4 * np.finfo(result.dtype).eps, atol=1e-9)


@needs_longdouble
@pytest.mark.parametrize("hold", [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("gap", [None, 0, 50])
def test_impute_leaves_the_long_integers_of_a_frame_as_they_are(hold, gap):
    times = pd.array(2**60 + 1001 * STEPS[:, 0], "Int64")
    frame = pd.DataFrame({"value": STEPS.sum(axis=1) * 1.0, "time": times}, copy=True)
    frame.loc[5, "value"] = np.nan
    if gap is not None:
        frame.loc[gap, "time"] = None
    x = hold(frame)
    filled = np.asarray(anypca.fit(x, 1, missing="estimate", standardize=True).impute(x)["time"])
    assert filled.dtype == np.int64
    errors = filled - times.to_numpy(np.int64)
    assert not errors[frame.time.notna()].any()
    assert abs(errors).max() < 5 * 1001


def test_ica_and_a_model_that_estimates_gaps():
    near = np.random.default_rng(0).integers(100, size=(2000, 2)) @ np.array([[2, 1], [1, 3]])
    far = near + np.array([2**60, 0])
    for fit in (anypca.fit_ica, lambda x: anypca.fit(x, 2, missing="estimate")):
        ours, expected = (fit(x).transform(x) for x in (far, near))
        assert_allclose(ours - ours.mean(axis=0), expected, atol=1e-2)


@pytest.mark.parametrize("how", ["dense", "sparse", "stream"])
def test_a_constant_long_integer_is_no_feature_under_weights(how):
    rng = np.random.default_rng(0)
    small, weights = rng.integers(100, size=(210, 2)), rng.integers(1, 4, 210)
    x = np.c_[small, np.tile(2**62 + 777 + 37 * np.arange(8), (210, 1))]
    if how == "stream":
        accumulator = anypca.Accumulator()
        for part in np.split(np.arange(210), 30):
            accumulator.update(x[part], weights[part])
        model = accumulator.fit(2, standardize=True)
    else:
        x = scipy.sparse.csr_array(x) if how == "sparse" else x
        model = anypca.fit(x, 2, weights=weights, standardize=True)
    expected = np.linalg.eigvalsh(np.corrcoef(np.repeat(small, weights, axis=0).T))[::-1]
    assert_allclose(model.feature_variance, [1, 1] + [0] * 8)
    assert_allclose(model.explained_variance, expected, rtol=1e-9)
