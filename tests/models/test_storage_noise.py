"""A direction that holds only the rounding of the stored rows is null."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from backends import to_numpy
from contract import assert_contract


def layer_norm(n=2000, d=32, offset=0.0):
    """Rows with no variance in one direction, and a gain and a bias for each column."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d))
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    return x * rng.uniform(0.5, 2, d) + offset * rng.standard_normal(d)


@pytest.mark.parametrize(("dtype", "offset"), [("float16", 0), ("float16", 9), ("float32", 1e4)])
@pytest.mark.parametrize("standardize", [False, True])
def test_it_is_not_whitened(lib, dtype, offset, standardize):
    if dtype == "float16" and lib.name.startswith("strict"):
        pytest.skip("the standard has no half precision")
    x = lib(layer_norm(offset=offset), dtype)
    model = anypca.fit(x, whiten=True, standardize=standardize)
    assert model.rank == 31
    assert_allclose(to_numpy(model.transform(x)).var(0, ddof=1), [1] * 31 + [0], atol=1e-3)


def test_every_way_to_fit_bfloat16(torch_lib, tmp_path):
    import torch

    from anypca.torch import PCAModule, record

    x, layer = torch_lib(layer_norm()).bfloat16(), torch.nn.Identity()
    with record(layer) as total:
        layer(x[:900])
    total.save(tmp_path / "total")
    resumed = anypca.load(tmp_path / "total", like=x).update(x[900:].float())
    for model in (
        anypca.fit(x),
        anypca.fit(x, solver="svd"),
        anypca.fit(torch.stack([x, x]), batch_dims=1)[1],
        anypca.fit_batches(x.split(500)),
        anypca.fit_batches(x.split(500), solver="krylov"),
        anypca.Accumulator().merge(resumed).fit(),
    ):
        assert model.rank == 31
        assert not PCAModule.from_model(model.whitened())(x)[:, -1].any()
        assert_contract(model, x.float())  # the variance itself is still that of the stored values


def test_a_dask_array_and_an_estimator():
    import dask.array

    from anypca.sklearn import PCA

    x = layer_norm().astype("float16")
    assert anypca.fit(dask.array.from_array(x, chunks=(500, 32))).rank == 31
    pca = PCA(whiten=True).fit(x)
    assert not pca.transform(x)[:, -1].any()
    assert_contract(pca.model_, x)


@pytest.mark.parametrize(("n", "d"), [(2000, 40), (60, 40), (20, 400)])
def test_low_rank_in_any_shape(n, d):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    assert anypca.fit(x.astype("float16")).rank == 3


def test_small_variances_that_the_dtype_holds_are_not_null():
    rng = np.random.default_rng(0)
    small_units = rng.standard_normal((500, 4)) * [100, 1, 0.1, 0.003]
    years = np.c_[rng.standard_normal(500), rng.integers(2019, 2021, 500)]
    for x in (small_units, years, layer_norm() + 0.003 * rng.standard_normal((2000, 32))):
        assert anypca.fit(x.astype("float16")).rank == x.shape[1]
