import doctest
import html
import pickle
import subprocess
import sys

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from anypca.stats._host import on_host

HOSTILE = ["<b>a</b>", "$x$ & y", "_z", "w"]


def test_names_label_and_index_the_arrays(iris_frame):
    mine = stats.loadings(anypca.fit(iris_frame))
    wanted = stats.loadings(anypca.fit(iris_frame.to_numpy()))
    assert type(wanted) is np.ndarray
    assert_allclose(mine, wanted)
    assert mine["petal width (cm)", "PC2"] == mine[3, 1] == mine[:, "PC2"][3]
    assert mine.to_pandas().loc["petal width (cm)", "PC2"] == mine[3, 1]
    assert repr(pickle.loads(pickle.dumps(mine))) == repr(mine)
    assert mine.round(1)["petal width (cm)", "PC1"] == 1
    with pytest.raises(KeyError, match="PC9"):
        mine[0, "PC9"]


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        (lambda a: a, None),
        (lambda a: a.T, None),
        (lambda a: np.transpose(abs(a.T)), None),
        (lambda a: 100 * -(a**2) + a, None),
        (lambda a: a > 0.5, None),
        (lambda a: a[::-1].copy(), None),
        (lambda a: a["PC2"], None),
        (lambda a: a[["PC2", "PC1"]].T, None),
        (lambda a: a[abs(a["PC1"]) > 0.5], None),
        (lambda a: a["sepal width (cm)"], lambda f: f.iloc[1]),
        (lambda a: a[[2, 0], 1:], lambda f: f.iloc[[2, 0], 1:]),
        (lambda a: a[np.argsort(a["PC3"]), "PC3"], lambda f: f["PC3"].sort_values()),
    ],
)
def test_labels_follow_their_values_as_in_pandas(iris_frame, mine, theirs):
    model = anypca.fit(iris_frame, 3)
    frame = pd.DataFrame(model.components.T, iris_frame.columns, ["PC1", "PC2", "PC3"])
    result, wanted = mine(stats.components(model)), (theirs or mine)(frame)
    assert isinstance(result, np.ndarray)
    assert result.to_pandas().equals(wanted)
    assert pd.DataFrame(result).to_numpy().tolist() == pd.DataFrame(wanted).to_numpy().tolist()
    assert str(wanted.index[0]) in repr(result)


def test_labels_never_outlive_their_order(iris_frame):
    a = stats.loadings(anypca.fit(iris_frame))
    for derived in (np.sort(a, 0), a @ a, a + a.T, a - a[::-1], a[[0, 1], [1, 0]], a[a > 0]):
        assert "petal" not in repr(derived)
    assert type(a.sum()) is np.float64


def test_frames_take_labelled_results(iris_frame):
    model = anypca.fit(iris_frame)
    square = stats.path_analysis(model).indirect  # its rows and columns have the same names
    assert pd.DataFrame(square).equals(pd.DataFrame(np.array(square)))  # as any array
    assert_allclose(pl.DataFrame(square).to_numpy(), square)
    assert_allclose(pd.DataFrame(square, [*"abcd"], [*"efgh"]), square)  # new labels, by position
    assert_allclose(pd.DataFrame(index=range(4)).assign(first=square[:, 0])["first"], square[:, 0])
    for report in (stats.summary(model), stats.monitor(iris_frame, 2).score(iris_frame)):
        pd.testing.assert_frame_equal(pd.DataFrame(report), report.to_pandas())
    assert stats.summary(model)["share"]["PC2"] == model.explained_variance_ratio[1]


def test_reports_are_tables_too(iris_frame):
    rotated = stats.varimax(anypca.fit(iris_frame, 2))
    assert abs(rotated).to_pandas().equals(rotated.loadings.to_pandas().abs())
    assert rotated.T.to_pandas().equals(rotated.loadings.to_pandas().T)


def test_rows_that_the_fit_dropped_stay_out(iris_frame):
    x, groups, weights = iris_frame.copy(), np.arange(150) // 50, 1.5 + np.arange(150) % 3
    x.iloc[0, 1] = np.nan
    mine, wanted = anypca.fit(x, 2, missing="drop"), anypca.fit(x[1:], 2)
    assert_allclose(
        stats.supplementary_categories(mine, x, groups, weights=weights).v_test,
        stats.supplementary_categories(wanted, x[1:], groups[1:], weights=weights[1:]).v_test,
    )
    assert_allclose(stats.supplementary_variables(mine, x, x), stats.loadings(wanted))
    assert_allclose(stats.path_analysis(mine, x).total, stats.loadings(wanted)["PC1"])


def test_components_are_a_copy(lib, iris):
    model = anypca.fit(lib(iris), 2)
    assert_allclose(on_host(stats.components(model)), on_host(model.components).T)
    model = anypca.fit(iris, 2)
    assert not np.shares_memory(stats.components(model), model.components)


def test_summaries_of_kernel_and_ica_models(iris):
    pca = stats.summary(anypca.fit(iris)).to_pandas()
    kernel = stats.summary(anypca.fit_kernel(iris, 4, kernel="linear")).to_pandas()
    assert_allclose(kernel, pca)
    assert list(kernel.index) == ["KPC1", "KPC2", "KPC3", "KPC4"]
    ica = stats.summary(anypca.fit_ica(iris, 2))
    assert_allclose(ica["IC2"][2:], pca.iloc[1, 2:])  # the sources span the same plane
    with pytest.raises(TypeError, match="ICAModel lacks"):
        stats.loadings(anypca.fit_ica(iris, 2))


@pytest.mark.parametrize(
    "compute",
    [
        lambda model, x: stats.loadings(model),
        lambda model, x: stats.communalities(model),
        lambda model, x: stats.variable_cos2(model),
        lambda model, x: stats.variable_contributions(model),
        lambda model, x: stats.component_standard_errors(model),
        lambda model, x: stats.varimax(model.truncate(2)),
        lambda model, x: stats.sparse_loadings(model, 2, 2),
        lambda model, x: stats.path_analysis(model, x.iloc[:, ::-1]),
        lambda model, x: stats.path_analysis(model).indirect,
        lambda model, x: stats.supplementary_variables(model, x, x),
        lambda model, x: stats.supplementary_categories(model, x, (HOSTILE * 38)[:150]),
        lambda model, x: stats.bootstrap(x, n_resamples=2).component_standard_errors,
    ],
)
def test_names_stay_text(iris, compute):
    x = pd.DataFrame(iris, columns=HOSTILE)
    result = compute(anypca.fit(x), x)
    assert all(name in repr(result) for name in HOSTILE)
    assert "&lt;b&gt;a&lt;/b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert set(result.to_pandas().index) == set(HOSTILE)


def test_row_results_keep_the_index(iris_frame):
    x = iris_frame.set_index(pd.date_range("2024-01-01", periods=150, name="day"))
    x.iloc[9, 3] = 40  # the residuals of the two sepal columns are too alike to tell apart
    monitor, shuffled = stats.monitor(x.drop(x.index[9]), 2), x.iloc[:, ::-1]
    assert monitor.score(shuffled).to_pandas().alarm["2024-01-10"]
    parts = monitor.contributions(shuffled, "reconstruction").spe
    assert parts.loc["2024-01-10"].idxmax() == x.columns[3]
    assert monitor.contributions(shuffled.iloc[9], "reconstruction").spe.idxmax() == x.columns[3]
    assert stats.row_cos2(monitor.model, shuffled).index.equals(x.index)
    assert "2024-01-10" in repr(stats.drop_outliers(x, 2))


def test_supplementary_rows_are_matched_by_index(iris_frame):
    model, shuffled = anypca.fit(iris_frame), iris_frame.sample(frac=1, random_state=0)
    mine = stats.supplementary_variables(model, iris_frame, shuffled.iloc[:, 2])
    assert_allclose(mine[0], stats.loadings(model)[2])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_supplementary_columns_by_name(iris, convert):
    features, kinds = {"a": iris[:, 0], "b": iris[:, 1]}, np.repeat(["z", "y", "x"], 50)
    table = convert({"kind": kinds, "c": iris[:, 2], "d": iris[:, 3]} | features)
    model = anypca.fit(convert(features))
    scores = model.transform(iris[:, :2])
    found = stats.supplementary_variables(model, table, ["d", "c"])
    assert_allclose(found[["c", "d"]], np.corrcoef(iris.T[2:], scores.T)[:2, 2:])
    assert_allclose(stats.supplementary_variables(model, table, "d")["d"], found["d"])
    categories = stats.supplementary_categories(model, table, "kind")
    assert_allclose(categories.coordinates["z"], scores[:50].mean(axis=0))
    with pytest.raises(TypeError, match=r"'kind' .* supplementary_categories"):
        stats.supplementary_variables(model, table, ["c", "kind"])
    for statistic in (stats.supplementary_variables, stats.supplementary_categories):
        for x in (table, iris[:, :2]):
            with pytest.raises(ValueError, match="x has no column 'e'"):
                statistic(model, x, "e")


def with_coordinates(frame):
    coordinates = {name: ("row", frame[name].to_numpy()) for name in frame.columns[2:]}
    return xr.DataArray(frame[["a", "b"]], dims=("row", "feature")).assign_coords(coordinates)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC")),
        lambda frame: pl.from_pandas(frame).cast({"day": pl.Date}),
        pa.table,
        lambda frame: dask.dataframe.from_pandas(frame, 2),
        with_coordinates,
    ],
)
def test_dates_and_durations_with_gaps_are_supplementary_variables(iris, convert):
    days = np.round(100 * iris[:, 2])
    age = pd.Series(pd.to_timedelta(days, "D")).mask(lambda age: age.index == 0)
    frame = pd.DataFrame({"a": iris[:, 0], "b": iris[:, 1], "age": age})
    frame["day"] = pd.Timestamp("2020-01-01") + age
    model = anypca.fit(frame[["a", "b"]])
    wanted = np.corrcoef(days[1:], model.transform(iris[1:, :2]).T)[0, 1:]
    found = stats.supplementary_variables(model, convert(frame), frame.columns[2:])
    assert_allclose(found[["day", "age"]], [wanted, wanted])
    assert_allclose(stats.supplementary_variables(model, frame, frame.day[::-1])["day"], wanted)


def test_days_are_printed_without_their_midnight(iris):
    days = pd.Series(pd.date_range("2024-01-01", periods=3).repeat(50))
    found = stats.supplementary_categories(anypca.fit(iris, 1), iris, days)
    assert repr(found).splitlines()[2].split()[:2] == ["2024-01-01", "50"]
    assert found.to_pandas().rows[days[0]] == 50


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1, 1e4, 1e20])
def test_sizes_are_printed_with_their_significant_digits(unit):
    variances = unit * np.array([7.3e3, 2.1, 1.3e-2, 1.4e-4, 1.1e-4])
    model = anypca.from_covariance(pd.DataFrame(np.diag(variances)).add_prefix("v"), n_samples=900)
    for result in (stats.eigenvalue_intervals(model), stats.summary(model)):
        lines = repr(result).replace(" -", " inf").splitlines()
        cells = [line.split()[1:] for line in lines if line.startswith("PC")]
        assert "inf" not in repr(result)
        assert_allclose(np.array(cells, float), result.to_pandas(), 5e-3)
        assert max(len(cell) for line in cells for cell in line) <= 10


def test_small_sizes_are_printed_in_one_notation():
    model = anypca.from_covariance(pd.DataFrame({"a": [2e-3, 0], "b": [0, 5e-4]}), n_samples=900)
    assert repr(stats.eigenvalue_intervals(model)).count("e-0") == 4


def test_long_and_empty_tables(rng):
    x = pd.DataFrame(rng.normal(size=(200, 90))).add_prefix("v")
    lines = repr(stats.loadings(anypca.fit(x))).splitlines()
    assert len(lines) == 42
    assert lines[0].split()[4:7] == ["PC5", "…", "PC86"]
    assert lines[-1].startswith("v89")
    assert repr(stats.drop_outliers(x, 2)).startswith("Dropped 0 of 200 rows")


def test_docstring_examples():
    examples = [
        t for name in stats.__all__ for t in doctest.DocTestFinder().find(getattr(stats, name))
    ]
    results = [doctest.DocTestRunner().run(example) for example in examples]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_importing_is_light():
    heavy = "{'scipy.stats', 'scipy.special', 'pandas', 'matplotlib', 'torch', 'sklearn'}"
    code = f"import sys, anypca; anypca.stats.monitor; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


OF_VARIABLES = ["components", "loadings", "variable_cos2", "variable_contributions"]


@pytest.mark.parametrize("n_groups", [1, 2, 3, 4])  # as many as components, and as features
@pytest.mark.parametrize("name", [*OF_VARIABLES, "communalities", "summary"])
def test_a_table_of_groups_holds_that_of_each_group(iris_frame, name, n_groups):
    statistic, labels = getattr(stats, name), np.resize(HOSTILE[:n_groups], 150)
    mine = statistic(anypca.fit(iris_frame, 2, groups=labels, standardize=True))
    frame = mine.to_pandas()
    for i, group in enumerate(sorted(set(labels))):
        alone = statistic(anypca.fit(iris_frame[labels == group], 2, standardize=True)).to_pandas()
        for part in (frame.loc[group], mine[group].to_pandas(), mine[i].to_pandas()):
            assert [list(axis) for axis in part.axes] == [list(axis) for axis in alone.axes]
            assert_allclose(part, alone, atol=1e-9)
    lines = repr(mine).splitlines()[-len(frame) :]
    for line, (label, row) in zip(lines, frame.iterrows(), strict=True):
        text = label if isinstance(label, str) else " ".join(label)
        assert line.startswith(text)
        assert_allclose(np.array(line[len(text) :].split(), float), row, 5e-3, 1e-4)
        assert f"<th>{html.escape(text)}</th>" in mine._repr_html_()


def test_the_labels_of_a_batch_follow_an_index(iris_frame):
    mine = stats.loadings(anypca.fit(iris_frame, 2, groups=np.resize(["a", "b"], 150)))
    frame = mine.to_pandas()
    assert mine["b", "petal width (cm)", "PC2"] == frame.loc[("b", "petal width (cm)"), "PC2"]
    assert_allclose(mine["PC2"].to_pandas().loc["b"], frame.loc["b", "PC2"])
    assert_allclose(mine.T.to_pandas().loc["PC2", "b"], frame.loc["b", "PC2"])
    assert type(mine[0, :, [1, 0]]) is np.ndarray  # whose axes NumPy has swapped


def test_batches_are_labelled_by_coordinates_or_positions(rng):
    x, names = rng.normal(size=(2, 3, 20, 3)), ["u", "v", "w"]
    wanted = stats.loadings(anypca.fit(x[1, 2], 2))
    batch = anypca.fit(x, 2, batch_dims=2, feature_names=names)
    assert_allclose(stats.loadings(batch).to_pandas().loc[1, 2], wanted)
    assert_allclose(stats.communalities(batch).to_pandas().loc[1, 2], np.sum(wanted**2, axis=1))
    cube = xr.DataArray(x[:, 2], {"site": ["p", "q"], "v": names}, ("site", "time", "v"))
    batch = anypca.fit(cube, 2, batch_dims=1, feature_axis="v")
    assert_allclose(stats.loadings(batch).to_pandas().loc["q"], wanted)
    assert "q PC2" in repr(stats.summary(batch))


def test_statistics_count_the_rows_that_they_lose(iris_frame):
    gappy, numbers = iris_frame.copy(), np.arange(150)
    gappy.iloc[:25, 0] = np.nan
    model = anypca.fit(gappy, 2, missing="drop")
    for statistic in (
        lambda x, **options: stats.supplementary_categories(model, x, numbers % 3, **options),
        lambda x, **options: stats.supplementary_variables(model, x, numbers, **options),
        lambda x, **options: stats.path_analysis(model, x, **options),
    ):
        assert repr(statistic(gappy)).endswith("\n25 incomplete rows left out")
        assert "25 incomplete rows left out" in statistic(gappy)._repr_html_()
        assert "\n1 incomplete row left" in repr(statistic(gappy, weights=numbers >= 24))
        assert "incomplete" not in repr(statistic(iris_frame))


DAYS = pd.date_range("2020", periods=150, name="day")


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS - DAYS[0],
        DAYS.to_period("D"),
        DAYS.to_numpy(),
        DAYS.date,
        list(DAYS.date),
        pd.Series(DAYS.date),
        pd.Series(DAYS.to_period("D")),
        pd.Series(DAYS.to_period("D"), dtype=object),
        pd.DataFrame({"n": range(150), "day": DAYS, "period": DAYS.to_period("D")})[::-1],
        pl.DataFrame({"n": range(150), "day": list(DAYS.date)}),
    ],
)
def test_dates_of_any_kind_are_supplementary_variables(iris_frame, dates):
    model = anypca.fit(iris_frame, 2)
    wanted = np.corrcoef(np.arange(150), model.transform(iris_frame).T)[0, 1:]
    mine = stats.supplementary_variables(model, iris_frame, dates)
    assert_allclose(mine, np.broadcast_to(wanted, mine.shape))


@pytest.mark.parametrize("dates", [DAYS.date, DAYS.to_period("D")])
def test_absent_dates_take_no_part(iris_frame, dates):
    model, x = anypca.fit(iris_frame, 2), iris_frame.assign(day=pd.Series(dates)[10:])
    wanted = np.corrcoef(np.arange(140), model.transform(iris_frame)[10:].T)[0, 1:]
    assert_allclose(stats.supplementary_variables(model, x, "day")["day"], wanted)


def test_a_sorted_table_has_no_exponents():
    covariance = pd.DataFrame([[2, 1, 0.02], [1, 2, 0], [0.02, 0, 1]])
    found = stats.sparse_loadings(anypca.from_covariance(covariance), 1, 2)
    assert repr(found).split()[-2:] == ["0.0000", f"{0.02**2 / 6:.4f}"]


def test_mistakes_get_advice_that_works(iris_frame):
    model, labels = anypca.fit(iris_frame, 2), np.resize(["a", "b"], 150)
    with pytest.raises(ValueError, match="one name at a time"):
        stats.supplementary_categories(model, iris_frame.assign(u=labels, v=labels), ["u", "v"])
    with pytest.raises(TypeError, match="before any rotation"):
        stats.variable_cos2(stats.varimax(model))
    groups = anypca.fit(iris_frame, 2, groups=labels)
    for label in ("a", ["a", "b"], True, 0.5, DAYS[0]):
        with pytest.raises(IndexError, match=r"model\[model.groups.index\(label\)\]"):
            groups[label]
    assert groups[[False, True]].groups == groups[1:].groups == ("b",)
    with pytest.raises(ValueError, match=r"frame to one member at a time, as model\[i\]"):
        groups.transform(iris_frame)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"kind": list("abcd"), "lead": [1.5, 2, "n.d.", None]}),
        pd.DataFrame({"kind": list("abcd"), "lead": ["1.5", "2", "n.d.", None]}),
        pl.DataFrame({"kind": list("abcd"), "lead": ["1.5", "2", "n.d.", None]}),
        pa.table({"kind": list("abcd"), "lead": ["1.5", "2", "n.d.", None]}),
    ],
)
def test_text_among_numbers_is_shown(frame):
    with pytest.raises(TypeError, match=r"'lead' has 'n\.d\.' among numbers"):
        anypca.fit(frame)
