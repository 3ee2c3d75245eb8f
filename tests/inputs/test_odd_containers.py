"""Containers that NumPy alone would misread give the right fit, or a remedy that works."""

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca._inputs import views
from anypca._inputs.dispatch import unpack
from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA
from backends import to_numpy

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 4)) * [4, 3, 2, 1]
WANTED = anypca.fit(X, 2).components
CUBE = X.reshape(6, 10, 4)


@pytest.mark.parametrize("few", [0, 10**6], ids=["in blocks", "at once"])
def test_a_masked_value_is_missing_everywhere(few, monkeypatch):
    monkeypatch.setattr(views, "_FEW_VALUES", few)
    masked = np.ma.masked_greater(np.r_[X, [[0, 1e20, 0, 0]]], 1e10)
    fits = [anypca.fit, anypca.fit_ica, anypca.Accumulator().update]
    fits += [kind().fit for kind in (PCA, IncrementalPCA, KernelPCA, FastICA)]
    for x in (masked, dask.array.from_array(masked, (40, 4))):
        for fit in fits:
            with pytest.raises(ValueError, match=r"row 60, column 1\b.*masked"):
                fit(x)
        assert_allclose(anypca.fit(x, 2, weights=np.arange(61) < 60).components, WANTED)


def test_a_loader_of_lists_or_of_single_rows_is_refused():
    torch = pytest.importorskip("torch")
    data, x = torch.utils.data, torch.from_numpy(X)
    pairs = data.TensorDataset(x, 100 * x)
    for batches in (
        data.DataLoader(X.tolist(), 30),
        data.DataLoader([(row, 0) for row in X.tolist()], 30),
        pairs,
        zip(X, X, strict=True),
    ):
        with pytest.raises(TypeError, match="its rows, its columns, or one row and its target"):
            anypca.fit_batches(batches)
    for x, remedy in [(pairs, r"TensorDataset.*DataLoader\(x"), (data.DataLoader(pairs), "")]:
        with pytest.raises(TypeError, match=f"{remedy}.*fit_batches"):
            anypca.fit(x)
    assert_allclose(anypca.fit_batches(data.DataLoader(pairs, 256), 2).components, WANTED)


def test_a_batch_of_several_matrices_is_refused_unless_it_is_a_pair():
    torch = pytest.importorskip("torch")
    data, x = torch.utils.data, torch.from_numpy(X)
    for item, join in (
        ([X[:30], X[30:]], np.concatenate),
        (tuple(np.split(X, 3)), np.concatenate),
        (list(x.split(20)), torch.cat),
        ([x[:25], x[25:]], torch.cat),
    ):
        with pytest.raises(TypeError, match=r"may all hold rows.*select="):
            anypca.fit_batches([item], 2)
        assert_allclose(anypca.fit_batches([item], 2, select=join).components, WANTED)
    for batches in (
        [(X, X**2)],
        [[X, X[:, :1]]],
        data.DataLoader(data.TensorDataset(x), 25),
        data.DataLoader(data.TensorDataset(x, x**2), 25),
        data.DataLoader(data.TensorDataset(x, x**2, x[:, 0]), 25),
    ):
        assert_allclose(anypca.fit_batches(batches, 2).components, WANTED)


def test_a_jagged_or_distributed_tensor_gets_a_remedy():
    torch = pytest.importorskip("torch")
    from torch.distributed.tensor import DTensor

    x = torch.from_numpy(X)
    jagged = torch.nested.nested_tensor([x[:7], x[7:]], layout=torch.jagged)
    for call in (anypca.fit, anypca.fit(x).transform, PCA().fit):
        with pytest.raises(TypeError, match=r"torch.cat\(.\.unbind\(\)\)"):
            call(jagged)
        with pytest.raises(TypeError, match=r"DTensor.*full_tensor"):
            call(torch.Tensor._make_subclass(DTensor, x))
    with pytest.raises(TypeError, match="several libraries"):
        anypca.fit([x[0], X[1]])
    assert_allclose(anypca.fit(torch.cat(jagged.unbind()), 2).components, WANTED)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": [1, 2]}, "a dict.*pandas.DataFrame"),
        (iter(X), "iterator.*list"),
        ("rows.npy", "a str.*numpy.load"),
        (object(), "object. Convert"),
        (np.zeros(3, "f8,f8"), "named fields"),
        ([pd.DataFrame(X)] * 2, "concat"),
    ],
)
def test_what_is_not_recognised_is_named(x, message):
    with pytest.raises(TypeError, match=message):
        anypca.fit(x)


def test_a_tuple_of_arrays_is_stacked_in_its_library(lib):
    layers = tuple(lib(part) for part in CUBE)
    model = anypca.fit(layers, 2, feature_axis=-1)
    assert type(model.components) is type(layers[0])
    assert_allclose(to_numpy(model.components), WANTED, atol=1e-4)
    assert model.transform(layers).shape == (6, 10, 2)


@pytest.mark.parametrize("axes", [(2, 3), (0, 2), (3, 1)])
@pytest.mark.parametrize("holder", ["array", "view", "dask"])
def test_several_feature_axes(axes, holder, monkeypatch, tmp_path):
    monkeypatch.setattr(views, "_FEW_VALUES", 0 if holder == "view" else 10**6)
    x = RNG.standard_normal((3, 4, 5, 6))
    moved = np.moveaxis(x, axes, (-2, -1))
    flat = moved.reshape(*moved.shape[:2], -1)
    wanted = anypca.fit(flat, feature_axis=-1)
    held = dask.array.from_array(x, (2, 3, 3, 4)) if holder == "dask" else x
    anypca.fit(held, feature_axis=axes).save(tmp_path / "model")
    model = anypca.load(tmp_path / "model")
    assert_allclose(model.components[:5], wanted.components[:5], atol=1e-9)
    assert_allclose(model.transform(held), wanted.transform(flat), atol=1e-9)
    assert_allclose(model.inverse_transform(model.transform(held)), x, atol=1e-9)
    assert_allclose(model.project(held), x, atol=1e-9)
    assert_allclose(unpack(x, feature_axis=axes).values[:, 1:3, 7:11], flat[:, 1:3, 7:11])
    with pytest.raises(ValueError, match="different axes"):
        anypca.fit(x, feature_axis=(1, -3))


def test_several_feature_axes_on_any_library(lib):
    images = lib(X.reshape(60, 2, 2))
    model = anypca.fit(images, 2, feature_axis=(1, 2))
    assert_allclose(to_numpy(model.components), WANTED, atol=1e-4)
    assert model.inverse_transform(model.transform(images)).shape == (60, 2, 2)


def test_masks_of_tokens(lib):
    tokens = np.arange(10) < 7
    wanted = anypca.fit(CUBE[:, :7], 2, feature_axis=-1).components
    for mask in (tokens, np.broadcast_to(tokens[:, None], (6, 10, 1)).copy()):
        x, mask = lib(CUBE), lib(mask.astype(float)) > 0
        streamed = anypca.Accumulator(feature_axis=-1).update(x, mask).fit(2)
        for model in (anypca.fit(x, 2, weights=mask, feature_axis=-1), streamed):
            assert_allclose(to_numpy(model.components), wanted, atol=1e-4)


def test_a_mask_that_has_two_readings_is_refused():
    with pytest.raises(ValueError, match=r"one of \[\(1, 6\), \(6, 1\)\]"):
        anypca.fit(CUBE[:, :6], weights=np.ones(6), feature_axis=-1)


def test_dummies_beside_numbers_stay_sparse():
    frame = pd.DataFrame({"size": X[:, 0], "kind": RNG.integers(0, 9, 60).astype(str)})
    sparse = pd.get_dummies(frame, sparse=True)
    values = unpack(sparse).values
    assert scipy.sparse.issparse(values)
    assert_allclose(values.toarray(), pd.get_dummies(frame).to_numpy(float))


def test_a_column_of_vectors_with_a_null():
    vectors = [*X.tolist(), None]
    for column in (pd.DataFrame({"v": vectors}), pl.Series(vectors)):
        assert_allclose(anypca.fit(column, 2, weights=np.arange(61) < 60).components, WANTED)
    with pytest.raises(TypeError, match="pass it alone"):
        anypca.fit(pl.DataFrame({"v": X, "id": range(60)}))


def test_truncate_to_a_share():
    for share in (0.3, 0.9, np.float32(0.99)):
        count = anypca.fit(X, share).n_components
        assert anypca.fit(X).truncate(share).n_components == count
        assert anypca.fit_kernel(X, 4, kernel="linear").truncate(share).n_components == count
    with pytest.raises(ValueError, match=r"less than 99\.0%"):
        anypca.fit(X, 1).truncate(0.99)
    with pytest.raises(TypeError, match="whole number"):
        anypca.fit(X).truncate(1.5)


def test_to_takes_a_bare_device_or_dtype(lib):
    model = anypca.fit(lib(X), 2)
    single = model._library.xp.float32
    assert model.to(single).components.dtype == single
    if device := getattr(model.components, "device", None):  # MLX has none
        assert model.to(device).components.device == device
    if lib.name in ("numpy", "torch", "jax"):
        assert_allclose(model.to("cpu").components, model.components)
