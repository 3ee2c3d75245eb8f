"""`center` and `standardize` as values for each feature."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from containers import CONTAINERS
from contract import assert_contract, prepared, to_numpy, with_spectrum
from transforms import all_transforms, main_transforms


def example(n=60, d=8, mean=5.0, kind="harmonic", units=3, **options):
    """Rows in unequal units, with a point near their mean and a scale near those units."""
    rng = np.random.default_rng(d)
    unit = 10 ** rng.uniform(-units, units, d)
    x = (with_spectrum(n, d, kind, **options) + mean) * unit
    return x, x.mean(0) + x.std(0) * rng.normal(size=d), unit * rng.uniform(0.5, 2, d)


X, POINT, SCALE = example(units=1)
BOTH = {"center": POINT, "standardize": SCALE}
CHOICES = [
    BOTH,
    {"center": POINT},
    {"center": POINT, "standardize": True},
    {"standardize": SCALE},
    {"center": False, "standardize": SCALE},
]
each_choice = pytest.mark.parametrize("given", CHOICES)
NAMES = list("abcdefgh")


def assert_same(model, other, rtol=1e-9):
    assert_allclose(to_numpy(model.explained_variance), other.explained_variance, rtol)
    assert_allclose(to_numpy(model.components), other.components, atol=100 * rtol)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "svd"])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
@pytest.mark.parametrize("mean", [0, 1e4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_solver_meets_the_contract(lib, solver, shape, mean, dtype):
    x, point, scale = example(*shape, mean, "steep")
    x, weights = lib(x, dtype), np.random.default_rng(0).integers(0, 3, len(x))
    for given in (
        {"center": point, "standardize": scale},
        {"center": point / 100, "standardize": True, "weights": weights},
        {"standardize": scale},
    ):
        assert_contract(anypca.fit(x, 5, solver=solver, **given), x, **given)


@each_choice
def test_results_are_in_the_units_of_the_data(lib, given):
    x, tolerance = lib(X), lib.tolerance()
    model = anypca.fit(x, **{name: lib(v) if np.ndim(v) else v for name, v in given.items()})
    rows = prepared(X, **given) * np.sqrt(59)
    assert_allclose((X - to_numpy(model.mean)) / to_numpy(model.scale), rows, atol=100 * tolerance)
    scores = model.transform(x)
    assert_allclose(to_numpy(scores), rows @ to_numpy(model.components).T, atol=100 * tolerance)
    assert_allclose(to_numpy(model.inverse_transform(scores)), X, tolerance)


def test_a_density_is_per_unit_of_the_data():
    from scipy.stats import multivariate_normal

    normal = multivariate_normal(POINT, (X - POINT).T @ (X - POINT) / 59)
    assert_allclose(anypca.fit(X, **BOTH).log_likelihood(X), normal.logpdf(X))


def test_a_given_point_takes_no_dimension_from_the_rows():
    x, point, _ = example(5, 20, units=0)
    assert anypca.fit(x, center=point).rank == 5


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "svd"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_rows(solver, dtype):
    from scipy.sparse import csr_array

    x, _, scale = example(80, 120, mean=0)
    x = dtype(x * (np.random.default_rng(0).random(x.shape) < 0.1))
    x[:, 0] += 1e4 * scale[0]
    given = {"center": x.mean(0) + scale / 30, "standardize": scale, "weights": np.arange(80) % 3}
    assert_contract(anypca.fit(csr_array(x), 4, solver=solver, **given), x, **given)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container(container, tmp_path):
    x = np.random.default_rng(0).integers(0, 8, X.shape).astype(float)
    assert_contract(anypca.fit(CONTAINERS[container](x, tmp_path), 3, **BOTH), x, **BOTH)


@pytest.mark.parametrize("shape", [(100, 10), (10, 100)])
@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_other_dtypes(shape, dtype):
    x, point, scale = example(*shape, mean=50, units=0)
    x = dtype(100 * x)
    for given in ({"center": 100 * point}, {"standardize": scale}):
        assert_contract(anypca.fit(x, 3, **given), x, **given)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "svd"])
def test_complex_rows(solver):
    x, point, scale = example(40, 30, 100 + 30j, is_complex=True)
    given = {"center": point, "standardize": scale}
    model = anypca.fit(x, 3, solver=solver, **given)
    assert_contract(model, x, **given)
    assert_allclose(model.transform(x), (x - point) / scale @ model.components.conj().T)


@each_choice
def test_streams(lib, given):
    x, parts = lib(X), [lib(part) for part in np.split(X, 3)]
    total = anypca.Accumulator().update(parts[0]).update(parts[1]).update(parts[2])
    assert_contract(total.fit(3, **given), x, **given)
    for solver in ("auto", "krylov"):
        assert_contract(anypca.fit_batches(parts, 3, solver=solver, **given), x, **given)


def test_the_second_moment_about_a_point():
    expected = (X - POINT).T @ (X - POINT) / 59
    assert_allclose(anypca.Accumulator().update(X).covariance(center=POINT), expected)


def test_a_sketch_takes_a_point_and_no_scale():
    total = anypca.Accumulator(sketch=8).update(X)
    assert_contract(total.fit(3, center=POINT), X, center=POINT)
    with pytest.raises(ValueError, match="sketch cannot standardise"):
        total.fit(3, standardize=SCALE)


def test_bad_values_are_refused_before_a_stream_is_read():
    batches = iter(np.split(X, 3))
    with pytest.raises(ValueError, match="column 0"):
        anypca.fit_batches(batches, standardize=-SCALE)
    assert len(list(batches)) == 2


def test_a_covariance_matrix_takes_a_scale_and_no_point(lib):
    model = anypca.from_covariance(lib(np.cov(X.T)), 3, mean=X.mean(0), standardize=SCALE)
    expected = anypca.fit((X - X.mean(0)) / SCALE, 3).transform((X - X.mean(0)) / SCALE)
    assert_allclose(to_numpy(model.transform(lib(X))), expected, atol=lib.tolerance())
    with pytest.raises(ValueError, match="takes no center"):
        anypca.from_covariance(np.cov(X.T), center=POINT)
    with pytest.raises(ValueError, match="column 0"):
        anypca.from_covariance(np.cov(X.T), standardize=-SCALE)


def test_each_member_of_a_batch_may_have_its_own(lib):
    points, labels = POINT + np.arange(3)[:, None], np.repeat([2, 0, 1], [8, 26, 26])
    grouped = anypca.fit(lib(X), 3, groups=labels, center=lib(points), standardize=SCALE)
    batch = anypca.fit(lib(X.reshape(3, 20, 8)), 3, batch_dims=1, center=points, standardize=SCALE)
    for i, point in enumerate(points):
        assert_contract(grouped[i], lib(X[labels == i]), center=point, standardize=SCALE)
        assert_contract(batch[i], lib(X.reshape(3, 20, 8)[i]), center=point, standardize=SCALE)


@pytest.mark.parametrize("missing", ["drop", "estimate"])
@each_choice
def test_missing_cells(missing, given):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    point = POINT if given.get("center") is POINT else 0
    scale = SCALE if given.get("standardize") is SCALE else 1
    flags = {name: value is True for name, value in given.items()}
    plain = anypca.fit((x - point) / scale, 2, missing=missing, **flags)
    model = anypca.fit(x, 2, missing=missing, **given)
    assert_same(model, plain, 1e-7)
    assert_allclose(model.impute(x), plain.impute((x - point) / scale) * scale + point, 1e-6)


def test_labels_are_matched():
    import pandas as pd
    import polars as pl
    import xarray as xr

    frame, expected = pd.DataFrame(X, columns=NAMES), anypca.fit(X, 3, **BOTH)
    for form in (
        lambda series: series,
        lambda series: series.to_dict(),
        lambda series: pl.DataFrame([series.to_dict()]),
        xr.DataArray,
    ):
        given = {
            name: form(pd.Series([*values, -1], [*NAMES, "other"])[::-1])
            for name, values in BOTH.items()
        }
        assert_same(anypca.fit(frame, 3, **given), expected)
        assert_same(anypca.Accumulator().update(frame).fit(3, **given), expected)
        assert_same(anypca.fit(frame, 3, groups=[0] * 60, **given)[0], expected)
    with pytest.raises(ValueError, match=r"standardize lacks the columns \['a'\]"):
        anypca.fit(frame, standardize=frame.std()[1:])


def test_lazy_series_and_statistics_are_matched_by_label():
    import dask.dataframe as dd
    import pandas as pd
    import polars as pl

    frame = pd.DataFrame(X, columns=NAMES)
    backwards, shares = frame[NAMES[::-1]], stats.communalities(anypca.fit(frame, 2))
    for lazy in (dd.from_pandas(backwards, 3), pl.from_pandas(backwards).lazy()):
        assert_contract(anypca.fit(frame, 3, center=lazy.max()), X, center=X.max(0))
    model = anypca.fit(backwards, 3, standardize=shares)
    assert_contract(model, X[:, ::-1], standardize=np.asarray(shares)[::-1])


def test_a_row_of_a_table_with_text_is_a_point():
    import pandas as pd

    table = pd.DataFrame(X, columns=NAMES).assign(id="text")
    for row in (table.iloc[5], table.iloc[[5]]):
        assert_contract(anypca.fit(table, 3, feature_names=NAMES, center=row), X, center=X[5])
    with pytest.raises(TypeError, match="center needs a number"):
        anypca.fit(table[NAMES], center=table[NAMES].mean() > 0)


def test_rows_for_groups_are_matched_by_label():
    import pandas as pd
    import polars as pl
    import xarray as xr

    labels = np.repeat(["z", "x", "y"], 20)
    table = pd.DataFrame(X, columns=NAMES).assign(kind=labels)
    field = xr.DataArray(X, {"name": NAMES, "kind": ("row", labels)}, ["row", "name"])
    medians = table.groupby("kind", sort=False).median()[NAMES[::-1]]
    for x in (table, field):
        for points in (medians, field.groupby("kind").median()[::-1]):
            model = anypca.fit(x, 3, groups="kind", center=points)
            for i, label in enumerate("xyz"):
                rows = X[labels == label]
                assert_contract(model[i], rows, center=np.median(rows, 0))
    with pytest.raises(ValueError, match=r"center lacks the groups \['z'\]"):
        anypca.fit(table, 3, groups="kind", center=medians[1:])
    with pytest.raises(ValueError, match="frame of 3 rows"):
        anypca.fit(table, 3, groups="kind", center=pl.from_pandas(medians))


def test_reductions_may_keep_their_axes(lib):
    assert_contract(anypca.fit(lib(X), 3, center=lib(POINT[None])), lib(X), center=POINT)
    batch = X.reshape(3, 20, 8)
    model = anypca.fit(lib(batch), 3, batch_dims=1, center=lib(batch.max(1, keepdims=True)))
    assert_contract(model[2], lib(batch[2]), center=batch[2].max(0))
    cube = X[:36].reshape(6, 6, 8)
    with pytest.raises(ValueError, match=r"has the shape \(1, 6, 8\)"):
        anypca.fit(lib(cube), 3, batch_dims=1, center=cube.mean(0, keepdims=True))


def test_reductions_of_a_sparse_matrix():
    from scipy.sparse import csr_matrix

    x = csr_matrix(X)
    model = anypca.fit(x, 3, center=x.mean(0), standardize=x.max(0))
    assert_contract(model, X, center=X.mean(0), standardize=X.max(0))


@pytest.mark.parametrize("axes", [(1, 2, 3), (3, 1, 2), (2, 1, 3)])
def test_a_map_has_its_axes_in_the_order_of_the_data(lib, axes):
    point, scale = lib(POINT.reshape(2, 2, 2)), SCALE.reshape(1, 2, 2, 2)
    x = lib(X.reshape(60, 2, 2, 2))
    model = anypca.fit(x, 3, feature_axis=axes, center=point, standardize=scale)
    expected = np.linalg.svdvals((X - POINT) / SCALE)[:3] ** 2 / 59
    assert_allclose(to_numpy(model.explained_variance), expected, lib.tolerance())


def test_the_mean_of_a_covariance_matrix_takes_the_same_forms():
    mean = dict(zip(NAMES[::-1], POINT[::-1], strict=True))
    assert_allclose(anypca.from_covariance(np.cov(X.T), feature_names=NAMES, mean=mean).mean, POINT)


@main_transforms
def test_a_negative_scale_gives_nan_in_a_trace(transform):
    def variances(matrix, scale):
        return (anypca.from_covariance(matrix, 3, standardize=scale).explained_variance,)

    assert np.isnan(transform(variances, np.cov(X.T), -SCALE)[0]).all()


def test_latitude_weights_on_a_map_with_land():
    import xarray as xr

    coordinates = {"lat": [60.0, 0.0], "lon": [0, 1, 2, 3]}
    field = xr.DataArray(X.reshape(60, 2, 4).copy(), coordinates, ["time", "lat", "lon"])
    scale = np.cos(np.deg2rad(field.lat)) ** -0.5
    rows = (X - POINT) * np.sqrt(np.repeat([0.5, 1], 4))
    point = field[0].copy(data=POINT.reshape(2, 4)).T.sortby("lat")
    options = {"feature_axis": ("lat", "lon"), "center": point, "standardize": scale[::-1]}
    assert_contract(anypca.fit(field, 3, **options), rows, center=False)
    bare = {"center": POINT.reshape(2, 4), "standardize": scale.data[:, None]}
    assert_contract(anypca.fit(field.data, 3, feature_axis=(1, 2), **bare), rows, center=False)

    field[:, 0, 0] = point.loc[0, 60] = np.nan
    model = anypca.fit(field, 3, missing="drop", **options)
    assert_contract(model, rows * (np.arange(8) > 0), center=False)
    with pytest.raises(ValueError, match=r"center has the dimensions \['time'\]"):
        anypca.fit(field, 3, feature_axis=("lat", "lon"), center=field.mean("lon"))


@pytest.mark.parametrize(
    ("name", "value"),
    [("center", v) for v in (np.nan, np.inf, 1e60)]
    + [("standardize", v) for v in (0, -1, np.nan, np.inf, 1e-60)],
)
def test_a_bad_value_is_named(name, value):
    values = np.where(np.arange(8) == 2, value, 1.0)
    with pytest.raises(ValueError, match=f"{name} must be .* for column 'c'"):
        anypca.fit(np.float32(X), feature_names=NAMES, **{name: values})


@pytest.mark.parametrize("name", ["center", "standardize"])
@pytest.mark.parametrize(
    "values", [SCALE[1:], SCALE[:1], SCALE[:, None], X, SCALE > 1, SCALE * 1j, NAMES, 2.0, "yes"]
)
def test_other_things_are_refused_by_name(name, values):
    with pytest.raises((TypeError, ValueError), match=name):
        anypca.fit(X, **{name: values})


def test_the_model_keeps_them(tmp_path):
    scale = SCALE.copy()
    model = anypca.fit(X, 4, center=POINT, standardize=scale)
    scale[:] = 1
    model.save(tmp_path / "model")
    for copy in (anypca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.truncate(2).transform(X), (X - POINT) / SCALE @ model.components[:2].T)
        assert "about a given centre, with a given scale" in repr(copy)
        assert "standardised" not in repr(copy)


@all_transforms
def test_traced_fits(transform):
    def scores(x, point, scale):
        model = anypca.fit(x, 3, center=point, standardize=scale)
        other = anypca.from_covariance((x - point).mT @ (x - point) / 59, 3, standardize=scale)
        return model.transform(x), other.transform(x - point)

    rows = (X - POINT) / SCALE
    for found in transform(scores, X, POINT, SCALE):
        assert_allclose(found, anypca.fit(rows, 3, center=False).transform(rows), atol=1e-8)


@main_transforms
def test_a_trace_takes_constants(transform):
    scale = SCALE.tolist()

    def variances(x):
        return (anypca.fit(x, 3, center=POINT, standardize=scale).explained_variance,)

    assert_allclose(transform(variances, X)[0], anypca.fit(X, 3, **BOTH).explained_variance)


@each_choice
def test_gradients_reach_the_rows_and_both(given):
    import torch

    names, mask = [name for name in given if np.ndim(given[name])], torch.arange(12) > 0

    def results(x, *values):
        x = torch.where(mask[:, None], x, torch.nan)
        options = given | dict(zip(names, values, strict=True))
        model = anypca.fit(x, 2, weights=mask, differentiable=True, **options)
        return torch.cat([model.transform(x[1]), model.explained_variance, model.mean, model.scale])

    inputs = [torch.tensor(a, requires_grad=True) for a in (X[:12], *map(given.get, names))]
    assert torch.autograd.gradcheck(results, inputs, fast_mode=True)


@main_transforms
def test_traced_gradients_for_the_scale_alone(transform):
    def loss(x, scale):
        return anypca.fit(x, 1, standardize=scale, differentiable=True).explained_variance[0]

    values, vectors = np.linalg.eigh(np.cov((X / SCALE).T))
    expected = -2 * values[-1] * vectors[:, -1] ** 2 / SCALE
    assert_allclose(transform.gradients(loss, X, SCALE)[1], expected, 1e-6)


def test_statistics_are_those_of_the_scaled_rows():
    import pandas as pd

    frame, rows = pd.DataFrame(X, columns=NAMES), X / SCALE
    scale = pd.Series(SCALE, NAMES)[::-1]
    model, plain = anypca.fit(frame, standardize=scale), anypca.fit(rows)
    for statistic in (stats.eigenvalue_intervals, stats.component_standard_errors, stats.loadings):
        assert_allclose(np.asarray(statistic(model)), np.asarray(statistic(plain)), 1e-7)
    assert repr(stats.parallel_analysis(model)) == repr(stats.parallel_analysis(plain))
    assert_allclose(stats.hotelling_t2(model, X), stats.hotelling_t2(plain, rows))
    assert repr(stats.bootstrap(frame, 3, n_resamples=20, standardize=scale)) == repr(
        stats.bootstrap(rows, 3, n_resamples=20)
    )
    assert repr(stats.cross_validate(frame, standardize=scale)) == repr(stats.cross_validate(rows))


@pytest.mark.parametrize("has_constant", [False, True])
def test_a_monitor_is_that_of_the_scaled_rows(has_constant):
    x, _, scale = example(200)
    x[:, 0] = 3 if has_constant else x[:, 0]
    given, plain = stats.monitor(x, 2, standardize=scale), stats.monitor(x / scale, 2)
    assert_allclose([given.t2_limit, given.spe_limit], [plain.t2_limit, plain.spe_limit])
    new = x[:5] * 1.01
    assert_allclose(given.score(new).spe, plain.score(new / scale).spe)


def test_theory_for_centred_rows_refuses_a_given_point():
    model = anypca.fit(X, center=POINT)
    for statistic in (stats.eigenvalue_intervals, stats.parallel_analysis, stats.t2_limit):
        with pytest.raises(ValueError, match="center=True"):
            statistic(model)
