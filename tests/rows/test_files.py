"""Arrays that stay in their files."""

import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import anypca
from contract import assert_contract, with_spectrum


@pytest.fixture(params=["memmap", "h5py", "chunked h5py", "zarr"])
def stored(request, tmp_path):
    files = []

    def store(x):
        path, chunks = (
            tmp_path / f"rows{len(list(tmp_path.iterdir()))}",
            (len(x) // 70 + 1, *x.shape[1:]),
        )
        if request.param == "memmap":
            x.tofile(path)
            return np.memmap(path, x.dtype, "r", shape=x.shape)
        if request.param == "zarr":
            return zarr.create_array(path, data=x, chunks=chunks)
        files.append(h5py.File(path, "w"))
        return files[-1].create_dataset(
            "x", data=x, chunks=chunks if "chunked" in request.param else None
        )

    yield store
    for file in files:
        file.close()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int16"])
def test_fit_and_transform(stored, dtype):
    rows = (with_spectrum(130, 20, "harmonic") * 100 + 300).astype(dtype)
    x = stored(rows)
    for solver in ("auto", "gram", "svd", "krylov"):
        model = anypca.fit(x, 3, solver=solver)
        assert_contract(model, rows)
    scores = model.transform(x)
    assert type(scores) is type(model.components) is np.ndarray
    assert_allclose(scores, model.transform(rows), atol=1e-3)


def test_images_in_a_file(stored):
    rows = with_spectrum(6 * 5 * 4, 3, "harmonic")
    images = stored(np.ascontiguousarray(rows.reshape(6, 5, 4, 3).transpose(0, 3, 1, 2)))
    model = anypca.fit(images, 2, feature_axis=1, solver="covariance")
    assert_contract(model, rows)
    assert model.transform(images).shape == (6, 2, 5, 4)


def test_a_file_is_read_in_blocks(stored, monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", 2**17)
    rows = np.random.default_rng(0).standard_normal((200_000, 40), dtype="float32")
    x = stored(rows)
    tracemalloc.start()
    anypca.fit(x, 2).transform(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4
