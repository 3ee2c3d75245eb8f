"""DataArrays are read by the names of their dimensions and the labels of their coordinates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import anypca

RNG = np.random.default_rng(0)
COORDS = {"time": pd.date_range("2024", periods=20), "lat": [30.0, 0, -30], "lon": [0, 90, 180]}
FIELD = xr.DataArray(RNG.standard_normal((20, 3, 3)), COORDS, name="sst", attrs={"units": "K"})
FLAT = FIELD.values.reshape(20, 9)
MAP = ("lat", "lon")
MODEL, WANTED = anypca.fit(FIELD, 2, feature_axis=MAP), anypca.fit(FLAT, 2)
DISGUISES = {
    "as fitted": FIELD,
    "reversed": FIELD.sortby("lat"),
    "shuffled": FIELD.isel(lon=[1, 2, 0]),
    "transposed": FIELD.transpose("lon", "time", "lat"),
    "larger": FIELD.reindex(lon=[0, 45, 90, 180]),
    "lazy": FIELD.sortby("lat").chunk(time=7, lon=2),
}


@pytest.mark.parametrize("field", DISGUISES.values(), ids=DISGUISES)
def test_coordinates_are_matched(field, tmp_path):
    MODEL.save(tmp_path / "model")
    model = anypca.load(tmp_path / "model")
    scores = model.transform(field)
    coords = {"time": COORDS["time"], "component": ["PC1", "PC2"]}
    xr.testing.assert_allclose(scores, xr.DataArray(WANTED.transform(FLAT), coords))
    back, projected = model.inverse_transform(scores), model.project(field)
    rebuilt = FIELD.copy(data=WANTED.project(FLAT).reshape(FIELD.shape))
    xr.testing.assert_allclose(back, rebuilt)
    xr.testing.assert_allclose(projected, rebuilt.transpose(*field.dims))
    errors = model.reconstruction_error(field)
    xr.testing.assert_allclose(errors, ((FIELD - rebuilt) ** 2).sum(MAP))
    for result in (scores, back, projected, errors):
        assert (result.chunks is None) == (field.chunks is None)
    batches = [FIELD[:5], field.isel(time=slice(5, 20))]
    if field.size > FIELD.size:
        with pytest.raises(ValueError, match=r"\[45\], which the earlier ones lacked"):
            anypca.fit_batches(batches, 2, feature_axis=MAP)
    else:
        assert_allclose(
            anypca.fit_batches(batches, 2, feature_axis=MAP).components, WANTED.components
        )


def test_one_map_and_some_scores():
    scores = MODEL.transform(FIELD.isel(time=3))
    assert_allclose(scores, WANTED.transform(FLAT[3]))
    back = MODEL.inverse_transform(scores.sel(component=["PC2"]))
    assert_allclose(back, WANTED.project(FLAT[3], [1]).reshape(3, 3))
    assert_allclose(MODEL.transform(FIELD.values), WANTED.transform(FLAT))


def test_components_are_maps():
    maps = anypca.stats.components(MODEL)
    assert maps.dims == ("component", *MAP)
    assert maps.sel(component="PC2", lat=-30, lon=90) == pytest.approx(WANTED.components[1, 7])


def test_land_stays_blank():
    is_sea = (FIELD.lat != 0) | (FIELD.lon != 90)
    for field in (FIELD.where(is_sea), FIELD.where(is_sea).chunk(time=7)):
        model = anypca.fit(field, 2, feature_axis=MAP, missing="drop")
        maps = anypca.stats.components(model).values.reshape(2, 9)
        assert np.isnan(maps[:, 4]).all()
        assert_allclose(np.delete(maps, 4, 1), anypca.fit(np.delete(FLAT, 4, 1), 2).components)
        assert (model.project(field).notnull() == is_sea).all()


def test_a_mask_is_matched_by_dimension_and_label():
    mask = FIELD.isel(time=0, drop=True) > 0
    wanted = anypca.fit(FLAT.T[mask.values.ravel()], 2).components
    for given in (mask, mask.T, mask.sortby("lat").T.chunk()):
        for field in (FIELD, FIELD.chunk(lat=2)):
            model = anypca.fit(field, 2, feature_axis="time", weights=given)
            assert_allclose(model.components, wanted)
    by_latitude = anypca.fit(FIELD, 2, feature_axis="time", weights=FIELD.lat >= 0)
    assert_allclose(by_latitude.components, anypca.fit(FLAT.T[:6], 2).components)


def test_the_members_of_a_batch_are_matched():
    field = FIELD.transpose("lat", "time", "lon")
    model = anypca.fit(field, 2, batch_dims=1)
    scores = model.transform(FIELD.sortby("lat"))
    assert_allclose(scores, anypca.fit(field.values, 2, batch_dims=1).transform(field.values))
    xr.testing.assert_allclose(model.inverse_transform(scores.sortby("lat")), model.project(field))


def test_statistics_keep_the_labels():
    monitor = anypca.stats.monitor(FIELD, 2, feature_axis=MAP)
    judged = monitor.score(DISGUISES["transposed"])
    assert_allclose(judged.t2, anypca.stats.hotelling_t2(WANTED, FLAT))
    assert judged.index.equals(FIELD.indexes["time"])
    assert monitor.contributions(FIELD).spe.dims == FIELD.dims


def test_a_model_of_a_frame_matches_a_dimension_to_its_columns():
    frame = pd.DataFrame(FLAT, columns=list("abcdefghi"))
    field = xr.DataArray(frame.iloc[:, ::-1])
    assert_allclose(anypca.fit(frame, 2).transform(field), WANTED.transform(FLAT))
    assert_allclose(anypca.fit(field, 2).inverse_transform(np.zeros(2)), FLAT.mean(axis=0)[::-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: anypca.fit(FIELD), r"feature_axis=\('lat', 'lon'\)"),
        (lambda: anypca.fit(FIELD, feature_axis="depth"), "depth"),
        (lambda: anypca.fit(FIELD, feature_axis=MAP, weights=FIELD.lat), "pass standardize="),
        (lambda: MODEL.transform(FIELD.rename(lat="y")), r"lacks the dimensions \['lat'\]"),
        (lambda: MODEL.transform(FIELD.isel(lat=[0, 1])), r"lat coordinates \[-30.0\]"),
        (lambda: anypca.fit(FIELD.to_dataset()), "Dataset.*one of its variables"),
        (lambda: anypca.fit(FIELD.where(FIELD.lat < 9), feature_axis=MAP), r"\(30.0, 0\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("field", [FIELD, FIELD.chunk(time=7)], ids=["in memory", "lazy"])
def test_scores_have_no_name(field):
    assert MODEL.transform(field).name is None


@pytest.mark.parametrize("coordinate", ["u", ("time", np.arange(20))], ids=["scalar", "of rows"])
def test_another_coordinate_called_component_gives_way(coordinate):
    scores = MODEL.transform(FIELD.assign_coords(component=coordinate))
    xr.testing.assert_identical(scores, MODEL.transform(FIELD))
