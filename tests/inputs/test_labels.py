"""Labels come back as they went in, and nothing labelled is read by position against them."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca._models import files, labels
from anypca.sklearn import PCA, IncrementalPCA

X = np.random.default_rng(0).standard_normal((30, 3)) * [3, 2, 1]
NAMES = ("a", "b", "c")
FRAME = pd.DataFrame(X, columns=NAMES)
MODEL = anypca.fit(FRAME)

COLUMNS = {
    "floats": pd.Index([0.1, 400.5, -1e300], name="nm"),
    "integers and their text": pd.Index([1, "1", 2], object),
    "nanoseconds": pd.DatetimeIndex(np.array([1, 2, 10**18], "M8[ns]")),
    "zone": pd.DatetimeIndex(["2024-01-01", "2024-07-01", "2025-01-01"], tz="Europe/Oslo"),
    "dates": pd.Index([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    "times": pd.Index([datetime.time(hour) for hour in (1, 2, 3)]),
    "durations": pd.to_timedelta([1, 2, 10**12]),
    "periods": pd.period_range("2024-01", periods=3, freq="Q"),
    "intervals": pd.interval_range(0, 3),
    "levels": pd.MultiIndex.from_product(
        [["p"], pd.date_range("2024", periods=3)], names=NAMES[:2]
    ),
    "others": pd.Index([Decimal("1.10"), b"\xff", None], object),
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("how", ["fit", "stream", "kernel", "ica"])
def test_labels_come_back_from_a_file(columns, how, tmp_path):
    frame = FRAME.set_axis(columns, axis=1)
    makers = {
        "fit": anypca.fit,
        "stream": anypca.Accumulator().update,
        "kernel": lambda x: anypca.fit_kernel(x, 3, kernel="linear"),
        "ica": lambda x: anypca.fit_ica(x, tol=0.1),
    }
    makers[how](frame).save(tmp_path / "saved")
    model = anypca.load(tmp_path / "saved")
    model = model.fit() if how == "stream" else model
    back = model.inverse_transform(model.transform(frame.iloc[:, ::-1]))
    pd.testing.assert_frame_equal(back, frame, check_freq=False)
    assert list(map(type, model.feature_names)) == list(map(type, columns.tolist()))
    assert pickle.loads(pickle.dumps(model, 2)).feature_names == model.feature_names


def test_only_typed_labels_need_the_newer_format(tmp_path, monkeypatch):
    MODEL.save(tmp_path / "text")
    anypca.fit(FRAME.set_axis(COLUMNS["zone"], axis=1)).save(tmp_path / "dates")
    assert [files.read(tmp_path / name).version for name in ("text", "dates")] == [1, 2]
    monkeypatch.setattr(labels, "find_spec", lambda name: None)  # as if pandas were absent
    names = anypca.load(tmp_path / "dates").feature_names
    assert (names, type(names[0])) == (tuple(COLUMNS["zone"]), datetime.datetime)


@pytest.mark.parametrize("x", [X, scipy.sparse.csr_array(X)], ids=["dense", "sparse"])
def test_feature_names_label_a_matrix(x):
    given = {"feature_names": np.array(NAMES)}
    unused = pickle.loads(pickle.dumps(anypca.Accumulator(**given)))
    for model in (
        anypca.fit(x, **given),
        anypca.fit_batches([x[:9], x[9:]], **given),
        anypca.fit_batches([x[:9], x[9:]], 2, solver="krylov", **given),
        unused.update(x).fit(),
        anypca.from_covariance(np.cov(X.T), **given),
        anypca.fit_kernel(x, 2, **given),
        anypca.fit_ica(x, 2, tol=0.1, **given),
        anypca.stats.monitor(x, 2, **given).model,
    ):
        assert model.feature_names == NAMES
        assert_allclose(model.transform(FRAME.iloc[:, ::-1]), model.transform(X))


def test_bad_feature_names():
    with pytest.raises(ValueError, match="3 features, but 2 feature_names"):
        anypca.fit(X, feature_names=["a", "b"])
    with pytest.raises(ValueError, match=r"\['a'\] are repeated"):
        anypca.fit(X, feature_names=["a", "b", "a"])
    with pytest.raises(TypeError, match="sequence of labels"):
        anypca.fit(X, feature_names="abc")
    with pytest.raises(ValueError, match="have others"):
        anypca.fit(FRAME, feature_names=["x", "y", "z"])


def test_some_scores_are_read_by_name():
    wanted = MODEL.inverse_transform(MODEL.transform(X) * [0, 1, 1])
    for frame in (FRAME, pl.from_pandas(FRAME)):
        assert_allclose(MODEL.inverse_transform(MODEL.transform(frame)[["PC3", "PC2"]]), wanted)
    with pytest.raises(ValueError, match=r"\['PC3'\], but the model's components end at PC2"):
        MODEL.truncate(2).inverse_transform(MODEL.transform(FRAME)[["PC2", "PC3"]])
    estimator = PCA().set_output(transform="pandas").fit(FRAME)
    scores = estimator.transform(FRAME)[["pca2", "pca1"]]
    assert_allclose(estimator.inverse_transform(scores), wanted)


def test_an_estimator_matches_labels_that_are_not_text():
    frame = FRAME.set_axis([0.5, 1.5, 2.5], axis=1)
    assert_allclose(PCA().fit(frame).transform(frame.iloc[:, ::-1]), MODEL.transform(X))


def test_an_estimator_matches_weights_by_index():
    weights = pd.Series(np.arange(30))
    for given in (weights[::-1], weights.set_axis(range(100, 130))):
        assert_allclose(PCA().fit(FRAME, sample_weight=given).mean_, np.average(X, 0, weights))


@pytest.mark.parametrize("name", [None, "id"])
def test_the_index_in_an_arrow_table_is_no_feature(name):
    table = pa.Table.from_pandas(FRAME.set_axis(pd.Index(np.arange(30) ** 2, name=name)))
    for held in (table, table.to_batches()[0], *[pl.from_arrow(table)] * (name is None)):
        assert anypca.fit(held).feature_names == NAMES


def test_rows_in_a_list_and_a_covariance_are_matched_by_name():
    rows = [row[::-1] if i % 2 else row for i, row in FRAME.iterrows()]
    assert_allclose(anypca.fit(rows).components, MODEL.components)
    assert_allclose(anypca.from_covariance(FRAME.cov()[::-1]).components, MODEL.components)


def test_every_column_that_is_not_numbers_is_named():
    frame = FRAME.assign(p="x", q="y", r=pd.Timestamp("2024"))
    for held in (frame, pl.from_pandas(frame), pa.table(frame)):
        with pytest.raises(TypeError, match=r"Columns \['p', 'q', 'r'\] hold"):
            anypca.fit(held)


def test_scores_that_are_counted_from_the_other_number_go_by_position():
    scores = MODEL.transform(FRAME)
    assert_allclose(MODEL.inverse_transform(scores.set_axis(["PC0", "PC1", "PC2"], axis=1)), X)
    for held in (pd.DataFrame, pl.from_pandas):
        renamed = held(scores.set_axis(["pca1", "pca2", "pca3"], axis=1))
        assert_allclose(PCA().fit(X).inverse_transform(renamed), X)


def test_a_renamed_score_does_not_count_as_zero():
    scores = MODEL.transform(FRAME)
    with pytest.raises(ValueError, match=r"lack \['PC1'\].* have \['size'\]"):
        MODEL.inverse_transform(scores.rename(columns={"PC1": "size"}))
    labelled = scores[["PC1"]].assign(kind="a")
    assert_allclose(MODEL.inverse_transform(labelled), MODEL.inverse_transform(scores * [1, 0, 0]))
    assert_allclose(MODEL.inverse_transform(scores.assign(id=1)), X)


def streams(batches, **options):
    yield lambda: anypca.fit_batches(batches, **options)
    yield lambda: anypca.fit_batches(batches, solver="krylov", **options)
    yield lambda: anypca.Accumulator(**options).update(batches[0]).update(batches[1]).fit()


@pytest.mark.parametrize("held", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_later_batches_may_bring_new_columns_only_if_the_caller_chose(held):
    later = FRAME[10:].assign(new=True, text="a").set_axis(np.arange(20) ** 2)
    batches = [held(FRAME[:10]), held(later)]
    for fit in streams(batches):
        with pytest.raises(ValueError, match=r"features \['new'\], which the earlier ones lacked"):
            fit()
    for fit in (
        *streams([batches[0], held(later.drop(columns="new"))]),
        *streams(batches[::-1], feature_names=NAMES),
        lambda: anypca.fit(held(FRAME.assign(text="a")), feature_names=NAMES),
    ):
        assert_allclose(fit().components, MODEL.components, atol=1e-6)


def test_an_incremental_estimator_refuses_new_dummies():
    first, second = pd.get_dummies([1, 2, 1]), pd.get_dummies([1, 2, 3])
    with pytest.raises(ValueError, match=r"features \[3\]"):
        IncrementalPCA(1).partial_fit(first).partial_fit(second)
