"""`impute` gives back the container that it got, with nothing changed but the gaps."""

import dask.dataframe
import numpy as np
import pandas
import polars
import pyarrow
import pytest
import xarray
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import anypca

FEATURES = ["a", "b", "c", "d"]
ROWS = np.array(
    [[1, 2, 3, 4], [2, 1, np.nan, 7], [np.nan, 5, 1, 2], [4, 7, 3, np.nan], [0, 3, 9, 1]]
)
MODEL = anypca.fit(ROWS, 1, missing="estimate", feature_names=FEATURES)


def survey(rows, dtype_of_d):
    a, b, c, d = rows.T
    columns = {"d": pandas.array(d, dtype_of_d), "id": 2**60 + np.arange(5), "b": b.astype("int8")}
    return pandas.DataFrame(
        columns | {"town": list("vwxyz"), "a": a.astype("float32"), "other": np.nan, "c": c}
    )


GAPPY, FILLED = survey(ROWS, "Int64"), survey(MODEL.impute(ROWS), "float64")


@pytest.mark.parametrize(
    ("hold", "back"),
    [
        (lambda x: x, lambda x: x),
        (polars.from_pandas, lambda x: x.to_pandas()),
        (lambda x: polars.from_pandas(x).lazy(), lambda x: x.to_pandas()),
        (pyarrow.Table.from_pandas, lambda x: x.to_pandas()),
        (lambda x: dask.dataframe.from_pandas(x, 2), lambda x: x.compute()),
    ],
    ids=["pandas", "polars", "lazy", "arrow", "dask"],
)
def test_a_frame_keeps_its_columns_their_order_and_their_types(hold, back):
    given = hold(GAPPY.copy())
    filled = back(MODEL.impute(given))
    assert list(filled["town"]) == list("vwxyz")
    assert list(filled) == list(GAPPY)
    assert_frame_equal(filled.drop(columns="town"), FILLED.drop(columns="town"))
    assert (filled["id"] == GAPPY["id"]).all()


def test_the_frame_is_not_written_to_and_a_row_of_it_stays_whole():
    given = GAPPY.set_axis([3, 3, 1, 0, 9])
    assert_frame_equal(MODEL.impute(given), FILLED.set_axis(given.index))
    assert_frame_equal(given, GAPPY.set_axis(given.index))
    row = MODEL.impute(given.iloc[1])
    assert (list(row.index), row["town"]) == (list(GAPPY), "w")
    assert row["c"] == pytest.approx(FILLED["c"][1])


def test_a_data_array_keeps_its_features_and_their_order():
    def labelled(frame):
        return xarray.DataArray(frame.drop(columns="town").astype(float), dims=("row", "feature"))

    model = anypca.fit(labelled(GAPPY).sel(feature=FEATURES), 1, missing="estimate")
    filled = model.impute(labelled(GAPPY))
    assert list(filled.feature) == list(labelled(GAPPY).feature)
    assert_allclose(filled, labelled(FILLED), rtol=1e-6)
