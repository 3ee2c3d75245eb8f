"""Values with more digits than float64 has keep them, as their mean comes off first."""

from dataclasses import replace
from functools import reduce
from operator import itemgetter

import dask.array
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
from anypca._inputs.dispatch import values_of
from backends import to_numpy
from contract import assert_contract, prepared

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
        lambda x: pd.DataFrame(x).astype(object),
    ],
    ids=["uint64", "longdouble", "swapped", "list", "pandas", "nullable", "polars", "objects"],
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


@needs_longdouble
@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("standardize", [False, True])
def test_estimating_the_gaps_of_a_column_that_varies_little(size, standardize):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5)) + 0.3 * rng.normal(size=(200, 5))
    near = pd.DataFrame(np.rint(size * rows) * [1, 1, 1, 1, 0]).astype("Int64")
    near.iloc[5:25, [1, 4]] = near.iloc[30:60, 0] = None
    found, expected = (
        anypca.fit(x, 2, missing="estimate", standardize=standardize)
        for x in (near + np.array([2**60 + 100, 0, 0, 0, 2**62 + 333]), near)
    )
    assert_allclose(found.explained_variance, expected.explained_variance, rtol=1e-7)
    assert_allclose(found.feature_variance, expected.feature_variance, rtol=1e-7)


@needs_longdouble
def test_a_masked_array():
    x = np.ma.array(STEPS + 2**60, mask=STEPS == 50)
    expected = np.linalg.eigvalsh(np.cov(np.delete(STEPS, 50, axis=0).T))[::-1]
    assert_allclose(anypca.fit(x, missing="drop").explained_variance, expected)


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


def _barely_varying(n, d):
    """Small whole numbers, and the same far from 0, where floats lie 256 or 1024 apart."""
    rng = np.random.default_rng(0)
    near = rng.integers(4, size=(n, 3)) @ rng.integers(-2, 3, (3, d)) + rng.integers(2, size=(n, d))
    near[:, 1], near[:, 2] = np.arange(n) == 7, 0
    return near, near + np.resize([2**60 + 125, 2**63 - 1500, -(2**62) - 500, 0], d)


each_shape = pytest.mark.parametrize("shape", [(700, 200), (200, 700)], ids=["tall", "wide"])
each_convention = pytest.mark.parametrize("convention", ["plain", "weights", "standardize", "both"])


def _assert_contract_far_from_zero(fit, shape, convention):
    near, far = _barely_varying(*shape)
    weights = np.arange(len(near)) % 4 if convention in ("weights", "both") else None
    options = {"weights": weights, "standardize": convention in ("standardize", "both")}
    model = fit(far, 3, **options)
    assert_contract(model, near, **options)
    variances = (prepared(near, **options) ** 2).sum(axis=0)
    assert_allclose(to_numpy(model.feature_variance), variances, rtol=1e-12)


@each_shape
@each_convention
@pytest.mark.parametrize("solver", ["covariance", "gram", "svd", "krylov"])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_every_solver_meets_the_contract_on_a_few_units(hold, solver, shape, convention):
    def fit(x, k, **options):
        return anypca.fit(hold(x), k, solver=solver, **options)

    _assert_contract_far_from_zero(fit, shape, convention)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("solver", ["covariance", "svd", "krylov"])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_null_components_beside_a_column_that_changes_once(hold, solver, standardize):
    near = np.random.default_rng(1).integers(3, size=(1500, 6))
    near[:, 1], near[:, 2], near[:, 3] = np.arange(1500) == 3, 0, near[:, 0]
    far = hold(near.astype(np.uint64) + np.uint64(2**64 - 3077))
    model = anypca.fit(far, solver=solver, standardize=standardize)
    assert_contract(model, near, standardize=standardize)


@each_convention
@pytest.mark.parametrize("solver", ["covariance", "gram", "svd", "krylov"])
def test_every_library_meets_the_contract_on_a_few_units(lib, solver, convention):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")

    def fit(x, k, **options):
        return anypca.fit(lib(x), k, solver=solver, **options)

    _assert_contract_far_from_zero(fit, (60, 12), convention)


@each_convention
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize(
    "hold",
    [
        lambda x: dask.array.from_array(x, chunks=(25, -1)),
        pytest.param(pd.DataFrame, marks=needs_longdouble),
        pytest.param(pl.DataFrame, marks=needs_longdouble),
        pytest.param(
            lambda x: dask.dataframe.from_pandas(pd.DataFrame(x), npartitions=2),
            marks=needs_longdouble,
        ),
    ],
    ids=["Dask", "pandas", "polars", "Dask frame"],
)
def test_every_container_meets_the_contract_on_a_few_units(hold, solver, convention):
    def fit(x, k, **options):
        return anypca.fit(hold(x), k, solver=solver, **options)

    _assert_contract_far_from_zero(fit, (60, 12), convention)


@each_convention
@pytest.mark.parametrize("how", ["merged", "covariance", "krylov"])
def test_a_stream_meets_the_contract_on_a_few_units(how, convention):
    def fit(x, k, weights, **options):
        weights = np.ones(len(x), int) if weights is None else weights
        batches = list(zip(np.split(x, 4), np.split(weights, 4), strict=True))
        if how == "merged":
            parts = (anypca.Accumulator().update(*batch) for batch in batches)
            return reduce(anypca.Accumulator.merge, parts).fit(k, **options)
        picks = {"select": itemgetter(0), "weights": itemgetter(1)}
        return anypca.fit_batches(batches, k, solver=how, **picks, **options)

    _assert_contract_far_from_zero(fit, (60, 12), convention)


@pytest.mark.parametrize("start", [0, 2**63 - 50, 2**64 - 100])
def test_uint64_on_either_side_of_the_sign_bit(lib, start):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")
    x = lib(STEPS.astype(np.uint64) + np.array([start, 0], np.uint64))
    model = anypca.fit(x)
    assert_allclose(to_numpy(model.explained_variance), VARIANCES)
    assert_allclose(to_numpy(model.transform(x)).var(axis=0, ddof=1), VARIANCES)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers_in_a_feature_that_had_no_value_change_nothing(lib, dtype):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")
    model = anypca.fit(lib(np.c_[STEPS, np.full(100, np.nan)]), 1, missing="drop")
    x = lib(np.c_[STEPS, 2**62 - STEPS[:, 0]].astype(dtype))
    expected = np.c_[anypca.fit(STEPS, 1).project(STEPS), np.full(100, np.nan)]
    assert_allclose(to_numpy(model.project(x)), expected, atol=1e-12)


@needs_longdouble
@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]"])
@pytest.mark.parametrize("gaps", [[], [0, 50], range(75, 100)], ids=["none", "few", "a whole part"])
def test_impute_leaves_the_long_integers_of_a_dask_frame_as_they_are(dtype, gaps):
    times = 2**60 + 1001 * STEPS[:, 0]
    frame = pd.DataFrame({"value": STEPS.sum(axis=1), "time": times}).astype(dtype)
    frame.loc[55, "value"] = frame.loc[list(gaps), "time"] = None
    model = anypca.fit(frame, 1, missing="estimate", standardize=True)
    lazy = model.impute(dask.dataframe.from_pandas(frame, npartitions=4))
    filled = lazy.compute()
    assert filled.dtypes.tolist() == lazy.dtypes.tolist() == [np.float64, frame.time.dtype]
    errors = filled.time.to_numpy(np.int64) - times
    assert not errors[frame.time.notna()].any()
    assert_allclose(errors, model.impute(frame).time.to_numpy(np.int64) - times, atol=256)


@needs_longdouble
@every_holder
@pytest.mark.parametrize("weighted", [False, True])
def test_supplementary_variables(hold, weighted):
    model, variables, first = anypca.fit(STEPS), STEPS + 2**60, int(weighted)
    variables[:first] = 0  # in a row that does not count
    weights = np.arange(100) >= first
    found = stats.supplementary_variables(model, STEPS, hold(variables), weights=weights)
    expected = np.corrcoef(STEPS[first:].T, model.transform(STEPS)[first:].T)[:2, 2:]
    assert_allclose(np.asarray(found), expected, atol=1e-12)


@needs_longdouble
def test_a_supplementary_variable_with_gaps(lib):
    if not lib.has_float64:
        pytest.skip("the device has no 64-bit numbers")
    model, times = anypca.fit(lib(STEPS)), pd.Series(STEPS[:, 0] + 2**60, dtype="Int64")
    scores = to_numpy(model.transform(lib(STEPS)))
    for variable, first in [(lib(STEPS[:, 0] + 2**60), 0), (times.mask(times.index == 0), 1)]:
        found = stats.supplementary_variables(model, lib(STEPS), variable)
        expected = np.corrcoef(STEPS[first:, 0], scores[first:].T)[:1, 1:]
        assert_allclose(to_numpy(found), expected, atol=1e-12)
