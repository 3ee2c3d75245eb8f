"""Values with swapped bytes, as in a FITS file, give the results of native ones."""

import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from anypca.sklearn import PCA


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def rows(n, d, dtype):
    x = np.random.default_rng(0).integers(9, size=(n, d)) * np.r_[9, 5, np.ones(d - 2, int)]
    return (x + (2**60 if dtype == "int64" else 100)).astype(dtype)


@pytest.fixture(params=["array", "memmap", "h5py", "Dask", "pandas", "xarray"])
def hold(request, tmp_path):
    def in_h5py(x):
        file = pytest.importorskip("h5py").File(tmp_path / "x.h5", "w")
        request.addfinalizer(file.close)
        return file.create_dataset("x", data=x, chunks=True)

    def in_memmap(x):
        np.save(tmp_path / "x.npy", x)
        return np.load(tmp_path / "x.npy", mmap_mode="r")

    return {
        "array": np.asarray,
        "memmap": in_memmap,
        "h5py": in_h5py,
        "Dask": lambda x: dask.array.from_array(x, chunks=(len(x) // 2, -1)),
        "pandas": pd.DataFrame,
        "xarray": lambda x: pytest.importorskip("xarray").DataArray(x),
    }[request.param]


@pytest.mark.parametrize("n", [50, 17_000], ids=["small", "large"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_fits_and_maps(hold, dtype, n):
    native = rows(n, 16, dtype)
    x, expected = hold(swapped(native)), anypca.fit(native, 2)
    if isinstance(x, pd.DataFrame) and dtype == "int64" and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("longdouble is float64 here")
    for model in (anypca.Accumulator().update(x).fit(2), anypca.fit(x, 2)):
        assert_allclose(model.explained_variance, expected.explained_variance, rtol=1e-5)
    for name in ("transform", "project", "reconstruction_error"):
        found, wanted = getattr(model, name)(x), getattr(expected, name)(native)
        assert np.asarray(found).dtype == getattr(found, "dtype", wanted.dtype) == wanted.dtype
        assert_allclose(np.asarray(found), wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("n", [50, 17_000], ids=["small", "large"])
@pytest.mark.parametrize(
    "use",
    [
        lambda x: anypca.svd(x, 2)[1],
        lambda x: anypca.fit(x, 2, solver="svd", weights=x[:, 0]).explained_variance,
        lambda x: anypca.fit(x, 2, missing="estimate").impute(x),
        lambda x: anypca.fit_ica(x, 2).transform(x),
        lambda x: anypca.fit_kernel(x[:50], 2).transform(x),
        lambda x: stats.hotelling_t2(anypca.fit(x, 2), x),
        lambda x: stats.supplementary_variables(anypca.fit(x, 2), x, x),
        lambda x: PCA(2).fit_transform(x),
    ],
    ids=["svd", "weights", "impute", "ICA", "kernel", "T²", "supplementary", "estimator"],
)
def test_other_entry_points(use, n):
    native = rows(n, 16, "float64")
    assert_allclose(np.asarray(use(swapped(native))), np.asarray(use(native)), atol=1e-8)


def test_a_large_array_is_never_copied_whole():
    x = np.ones((500_000, 64), np.dtype("float32").newbyteorder())
    x[::2, 0] = 3
    tracemalloc.start()
    try:
        scores = anypca.fit(x, 1).transform(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(abs(scores), 1, rtol=1e-5)
    assert peak < 0.75 * x.nbytes
