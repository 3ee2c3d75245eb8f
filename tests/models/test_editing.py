"""`project`, `remove`, `affine` and the members of a batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca import stats
from contract import to_numpy

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((60, 5)) @ RNG.standard_normal((5, 5)) + 3
HEADS = RNG.standard_normal((2, 3, 4, 30)) * RNG.uniform(0.1, 3, (2, 3, 4, 1))


def part_along(x, positions, standardize=False):
    scale = x.std(0, ddof=1) if standardize else 1
    u, s, vh = np.linalg.svd((x - x.mean(0)) / scale, full_matrices=False)
    return (u * s)[:, positions] @ vh[positions] * scale


def test_project_and_remove(lib):
    x, atol = lib(ROWS), lib.tolerance()
    model, part = anypca.fit(x, 4, standardize=True, whiten="zca"), part_along(ROWS, [3, 0], True)
    assert_allclose(to_numpy(model.project(x, [3, 0])), ROWS.mean(0) + part, atol=atol)
    assert_allclose(to_numpy(model.remove(x, lib([3, 0]))), ROWS - part, atol=atol)
    assert lib.owns(model.remove(x))


@pytest.mark.parametrize(
    ("components", "positions"),
    [
        (None, [0, 1, 2, 3]),
        (1, [1]),
        (-1, [3]),
        (slice(None, None, -2), [1, 3]),
        (range(2), [0, 1]),
        ([], []),
        (np.array([True, False, True, False]), [0, 2]),
    ],
    ids=str,
)
def test_choices_of_components(components, positions):
    assert_allclose(
        anypca.fit(ROWS, 4).remove(ROWS, components), ROWS - part_along(ROWS, positions), atol=1e-12
    )


def test_bad_choices_of_components():
    model = anypca.fit(ROWS, 3)
    for components in (3, [0, 0], [2, -1], -4):
        with pytest.raises(ValueError, match="numbered from 0 to 2"):
            model.remove(ROWS, components)
    for components in (0.5, [True, False], "PC1"):
        with pytest.raises(TypeError, match="whole number"):
            model.project(ROWS, components)


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize("fitted", ["float32", "float64"])
def test_the_dtype_is_that_of_the_input(fitted, repeats):
    model, x = anypca.fit(ROWS.astype(fitted), 2), np.tile(ROWS, (repeats, 1))
    expected = (ROWS - part_along(ROWS, [0, 1]))[:5]
    for dtype, atol in {"float16": 0.02, "float32": 1e-4, "float64": 1e-4}.items():
        result = model.remove(x.astype(dtype))
        assert result.dtype == dtype
        assert_allclose(result[-60:-55], expected, atol=atol)
    assert model.project(x.astype(int)).dtype == fitted
    assert_array_equal(model.remove(x, []), x)  # with the digits that a float32 model lacks


def test_frames_sparse_matrices_and_dask():
    import dask.array as da
    import pandas as pd
    import scipy.sparse

    frame = pd.DataFrame(ROWS, columns=list("abcde"))
    model, expected = anypca.fit(frame, 2), ROWS - part_along(ROWS, [1])
    assert_allclose(model.remove(frame[list("edcba")], 1)[list("abcde")], expected)
    assert_allclose(model.remove(scipy.sparse.csr_array(ROWS), 1), expected)
    lazy = model.remove(da.from_array(ROWS.astype("float32"), chunks=(20, 5)), 1)
    assert lazy.dtype == lazy.compute().dtype == "float32"
    assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_affine(lib):
    plain = anypca.fit(lib(ROWS), 3, standardize=True)
    for model in (plain, plain.whitened(0.3, 0.1), plain.whitened(zca=True)):
        weight, bias = model.affine()
        assert lib.owns(weight)
        scores = ROWS @ to_numpy(weight).T + to_numpy(bias)
        assert_allclose(scores, to_numpy(model.transform(lib(ROWS))), atol=lib.tolerance())


def test_affine_gives_copies_and_takes_a_batch():
    model = anypca.fit(HEADS.mT, 2, batch_dims=2)
    weight, bias = model.affine()
    assert not np.shares_memory(weight, model.components)
    assert_allclose(HEADS.mT @ weight.mT + bias[..., None, :], model.transform(HEADS.mT))


def test_the_bias_is_the_rounded_product_of_the_mean_and_the_weight():
    rows = np.random.default_rng(1).standard_normal((50, 200), "float32") + 1000
    model = anypca.fit(rows, 20)
    weight, bias = model.affine()
    assert bias.dtype == "float32"
    assert_allclose(bias, -weight.astype(float) @ model.mean, rtol=2**-23)


def test_a_weight_that_has_no_room_is_refused(monkeypatch):
    model = anypca.fit(np.random.default_rng(1).standard_normal((4, 3000)), 2, whiten="zca")
    monkeypatch.setattr(type(anypca._linalg.HOST), "memory", lambda self: 2**24)
    with pytest.raises(ValueError, match=r"3000 × 3000 values needs about .* Use transform"):
        model.affine()


def test_a_feature_without_values_spoils_no_other():
    rows = np.insert(ROWS, 2, np.nan, axis=1)
    edited = anypca.fit(rows, 2, missing="drop").remove(rows)
    assert_allclose(edited, np.insert(ROWS - part_along(ROWS, [0, 1]), 2, np.nan, axis=1))


def test_members_of_a_batch(lib):
    mask = np.arange(30) < np.array([[30, 20, 3], [10, 25, 12]])[..., None]
    batch = anypca.fit(lib(HEADS), batch_dims=2, feature_axis=2, weights=lib(mask))
    member, x = batch[0, -1], HEADS[0, 2]
    assert (member.n_samples, member.rank, member.batch_shape) == (3, 2, ())
    assert_allclose(to_numpy(member.mean), x[:, :3].mean(1), atol=1e-6)
    scores = to_numpy(batch.transform(lib(HEADS)))
    assert_allclose(to_numpy(member.transform(lib(x))), scores[0, 2], atol=1e-5)
    assert_allclose(to_numpy(batch[:, 1].transform(lib(HEADS[:, 1]))), scores[:, 1], atol=1e-5)


def test_iterating_and_bad_indices():
    batch = anypca.fit(HEADS[0].mT, 2, batch_dims=1)
    for member, x in zip(batch, HEADS[0], strict=True):
        assert_allclose(stats.loadings(member), stats.loadings(anypca.fit(x.T, 2)))
    assert_array_equal(batch[[2, 0]].mean, batch.mean[[2, 0]])
    for index in (3, (0, 0), slice(0), "a"):
        with pytest.raises(IndexError, match=r"batch of the shape \(3,\)"):
            batch[index]
    with pytest.raises(TypeError, match="Only a batch"):
        batch[0][0]


def test_members_keep_their_labels():
    import xarray as xr

    x = xr.DataArray(HEADS[0], dims=["head", "feature", "time"], coords={"head": [7, 8, 9]})
    batch = anypca.fit(x, 2, batch_dims=1, feature_axis="feature")
    scores = batch.transform(x)
    xr.testing.assert_allclose(batch[1].transform(x[1]), scores[1])
    xr.testing.assert_allclose(batch[[2, 0]].transform(x[[0, 2]]), scores[[2, 0]])
