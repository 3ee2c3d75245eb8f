"""Data frames as users hold them give the result of a clean array, or an error that says why."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import anypca

X = np.random.default_rng(0).integers(0, 100, (30, 3)).astype(float)
NAMES = ["a", "b", "c"]
FRAME = pd.DataFrame(X, columns=NAMES, index=pd.Index(range(100, 130), name="id"))
WANTED = anypca.fit(X, 2)
SCORES = WANTED.transform(X)


def with_b(values):
    return FRAME.assign(b=values)


def polars(frame=FRAME):
    return pl.DataFrame({name: frame[name].to_list() for name in frame})


HOLDERS = {
    "float64": FRAME,
    "mixed": FRAME.astype({"a": "uint8", "b": "float32"}),
    "nullable": FRAME.astype({"a": "Int64", "b": "Float32", "c": "UInt8"}),
    "arrow": FRAME.astype({"a": "int32[pyarrow]", "b": "double[pyarrow]"}),
    "objects": FRAME.astype(object),
    "decimals": with_b(FRAME.b.map(Decimal)),
    "arrow decimals": with_b(FRAME.b.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(9, 2)))),
    "sparse": FRAME.astype(pd.SparseDtype(float, 0)),
    "polars": polars(),
    "polars mixed": polars().cast({"a": pl.UInt8, "b": pl.Decimal(9, 2), "c": pl.Int128}),
    "polars narrow": polars().cast({"a": pl.UInt8, "b": pl.Float32, "c": pl.Int32}),
    "lazy": polars().lazy(),
    "pyarrow": pa.table(FRAME.to_dict("list")),
}


@pytest.mark.parametrize("frame", HOLDERS.values(), ids=HOLDERS)
def test_any_holder_of_numbers(frame):
    model = anypca.fit(frame, 2)
    assert model.feature_names == tuple(NAMES)
    assert_allclose(model.components, WANTED.components)
    scores = model.transform(frame)
    assert type(scores) is (pl.DataFrame if isinstance(frame, pl.LazyFrame) else type(frame))
    assert_allclose(scores["PC2"], SCORES[:, 1])
    assert_allclose(model.inverse_transform(scores)["c"], WANTED.inverse_transform(SCORES)[:, 2])
    assert_allclose(model.reconstruction_error(frame), WANTED.reconstruction_error(X))


def test_booleans_and_precision():
    flags = FRAME.assign(a=FRAME.a > 50, b=(FRAME.b > 50).astype("boolean"))
    wanted = anypca.fit(flags.to_numpy(float))
    for frame in (flags, polars(flags)):
        assert_allclose(anypca.fit(frame).components, wanted.components)
    for frame in (FRAME.astype("float32"), FRAME.astype("Float32"), polars().cast(pl.Float32)):
        assert anypca.fit(frame).components.dtype == np.float32


def test_large_integers_beside_float32_keep_their_digits():
    frame = FRAME.assign(a=FRAME.a + 2**30).astype({"a": "int32", "b": "float32", "c": "int8"})
    for held in (frame, pl.from_pandas(frame)):
        assert_allclose(anypca.fit(held, 2).explained_variance, WANTED.explained_variance)


def test_the_frame_is_left_as_it_was():
    frame = with_b(FRAME.b.map(Decimal))
    before = frame.copy()
    anypca.fit(frame).transform(frame)
    pd.testing.assert_frame_equal(frame, before)


def test_columns_are_matched_by_name():
    model, shuffled = anypca.fit(FRAME, 2), FRAME[["c", "a", "b"]].assign(note="text")
    doubled = pd.concat([shuffled, shuffled.note], axis=1)
    for frame in (shuffled, doubled, polars(shuffled), polars(shuffled).lazy()):
        assert_allclose(model.transform(frame).to_numpy(), SCORES)
    assert_allclose(model.transform(X), SCORES)
    assert model.transform(shuffled).index.equals(FRAME.index)
    back = model.inverse_transform(model.transform(FRAME)[["PC2", "PC1"]])
    assert_allclose(back, WANTED.inverse_transform(SCORES))
    for frame in (FRAME[["a", "c"]], polars().drop("b"), FRAME.iloc[0][["a", "c"]]):
        with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
            model.transform(frame)


def test_a_series_is_a_row():
    model, row = anypca.fit(FRAME, 2), FRAME[["c", "a", "b"]].assign(note="text").loc[104]
    scores = model.transform(row)
    assert (scores.name, list(scores.index)) == (104, ["PC1", "PC2"])
    assert_allclose(scores, SCORES[4])
    assert model.inverse_transform(scores[::-1])["c"] == pytest.approx(
        WANTED.inverse_transform(SCORES[4])[2]
    )
    assert model.reconstruction_error(row) == pytest.approx(WANTED.reconstruction_error(X[4]))
    with pytest.raises(ValueError, match="an axis of rows and an axis of features"):
        anypca.fit(FRAME.a)


@pytest.mark.parametrize(
    "columns",
    [
        [2, 0, 1],
        pd.Index([np.int64(2), "x", 1], dtype=object),
        [0.5, 1.5, 2.5],
        pd.date_range("2024-01-01", periods=3),
        pd.MultiIndex.from_tuples([("p", 1), ("p", 2), ("q", 1)]),
        ["^a.*$", "*", ""],
    ],
    ids=["integers", "mixed", "floats", "dates", "tuples", "patterns"],
)
def test_any_names_survive_saving(columns, tmp_path):
    frame = FRAME.set_axis(columns, axis=1)
    anypca.fit(frame, 2).save(tmp_path / "model")
    model = anypca.load(tmp_path / "model")
    assert_allclose(model.transform(frame.iloc[:, ::-1]), SCORES)
    as_text = pl.DataFrame({str(name): frame[name].to_numpy() for name in frame.columns[::-1]})
    assert_allclose(model.transform(as_text).to_numpy(), SCORES)


def test_repeated_names():
    with pytest.raises(ValueError, match=r"\['a'\] are repeated"):
        anypca.fit(FRAME.set_axis(["a", "b", "a"], axis=1))
    with pytest.raises(ValueError, match=r"\['b'\] are repeated"):
        anypca.fit(FRAME).transform(pd.concat([FRAME, FRAME.b], axis=1))


def test_repeated_names_among_other_columns_do_no_harm():
    table = HOLDERS["pyarrow"].append_column("z", [X[:, 0]]).append_column("z", [X[:, 1]])
    for frame in (table, table.to_pandas()):
        assert_allclose(np.asarray(anypca.fit(FRAME, 2).transform(frame)), SCORES)


def test_a_polars_column_of_objects():
    vectors = pl.DataFrame([pl.Series("b", list(X), pl.Object)])
    assert_allclose(anypca.fit(vectors, 2).components, WANTED.components)
    with pytest.raises(TypeError, match="Column 'b' holds Object"):
        anypca.fit(pl.DataFrame([pl.Series("b", [object()] * 30, pl.Object)]))


NOT_NUMBERS = {
    "text": with_b("x"),
    "digits": with_b(FRAME.b.astype(str).astype(object)),
    "one word": with_b([*X[1:, 1], "n/a"]),
    "categories": with_b(FRAME.b.astype("category")),
    "dates": with_b(pd.date_range("2024-01-01", periods=30, tz="UTC")),
    "date objects": with_b(datetime.date(2024, 1, 1)),
    "durations": with_b(pd.to_timedelta(FRAME.b, "s")),
    "periods": with_b(pd.period_range("2024-01", periods=30, freq="M")),
    "complex": with_b(1j),
    "arrow text": with_b(pd.array(["1"] * 30, pd.ArrowDtype(pa.string()))),
    "polars text": polars().with_columns(b=pl.lit("1")),
    "polars categories": polars().with_columns(b=pl.lit("1").cast(pl.Categorical)),
    "polars dates": polars().with_columns(b=datetime.date(2024, 1, 1)),
    "polars lists": polars().with_columns(b=[1, 2]),
}


@pytest.mark.parametrize("frame", NOT_NUMBERS.values(), ids=NOT_NUMBERS)
def test_a_column_that_is_not_numbers_is_named(frame):
    for call in (anypca.fit, anypca.fit(FRAME).transform):
        with pytest.raises(TypeError, match=r"Column 'b' holds .* Drop the column"):
            call(frame)


GAP = [*X[:4, 1].tolist(), None, *X[5:, 1].tolist()]
MISSING = {
    **{
        str(dtype): with_b(pd.array(GAP, dtype))
        for dtype in ("float64", "Int64", "Float32", "double[pyarrow]", object)
    },
    "NA": with_b([pd.NA if value is None else Decimal(value) for value in GAP]),
    "polars": polars().with_columns(b=pl.Series(GAP).cast(pl.Int32)),
    "pyarrow": pa.table({**FRAME.to_dict("list"), "b": GAP}),
}


@pytest.mark.parametrize("frame", MISSING.values(), ids=MISSING)
def test_a_missing_value(frame):
    with pytest.raises(ValueError, match="row 4, column 'b'"):
        anypca.fit(frame)
    kept = np.arange(30) != 4
    assert_allclose(anypca.fit(frame, weights=kept).components, anypca.fit(X[kept]).components)
    scores = anypca.fit(FRAME, 2).transform(frame)
    assert_allclose(scores["PC1"], np.where(kept, SCORES[:, 0], np.nan))


def test_a_column_of_nulls_alone():
    for frame in (with_b(None), polars().with_columns(b=None)):
        with pytest.raises(ValueError, match="row 0, column 'b'"):
            anypca.fit(frame)


def test_empty_frames():
    model = anypca.fit(FRAME, 2)
    for frame in (FRAME.iloc[:0], polars().head(0)):
        assert model.transform(frame).shape == (0, 2)
    for frame in (FRAME.iloc[:0], FRAME[[]], pl.DataFrame()):
        with pytest.raises(ValueError, match="nothing to fit"):
            anypca.fit(frame)


def test_weights_are_matched_by_index():
    weights = FRAME.a + 1
    wanted = anypca.fit(X, weights=X[:, 0] + 1).components
    assert_allclose(anypca.fit(FRAME, weights=weights[::-1]).components, wanted)
    assert_allclose(anypca.fit(FRAME, weights=weights.astype("Int64")).components, wanted)
    assert_allclose(anypca.fit(polars(), weights=polars()["a"] + 1).components, wanted)
    with pytest.raises(ValueError, match="index of weights"):
        anypca.fit(FRAME, weights=weights.reset_index(drop=True))


def test_streams_and_covariances_keep_names():
    streamed = anypca.fit_batches([FRAME[:10], polars(FRAME[10:][["c", "b", "a"]])], 2)
    known = anypca.from_covariance(FRAME.cov(), 2, mean=FRAME.mean()[::-1])
    for model in (streamed, known):
        assert_allclose(model.transform(FRAME[["b", "c", "a"]]), SCORES)
