"""Results do not depend on the entry point, on real tables and on their transposes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

import anypca
from anypca.sklearn import PCA, IncrementalPCA

TABLES = {
    name: getattr(datasets, f"load_{name}")().data[:120]
    for name in ("iris", "wine", "breast_cancer", "diabetes", "digits", "linnerud")
}


@pytest.fixture(params=TABLES)
def table(request):
    return TABLES[request.param]


@pytest.fixture(params=["as it is", "transposed"])
def x(request, table):
    return table if request.param == "as it is" else table.T


def batches_of(x, rng):
    """In another order, and of unequal sizes."""
    return np.split(rng.permutation(x), np.sort(rng.integers(1, len(x), 3)))


def models(x, k, rng, path, **options):
    import pandas as pd
    import scipy.sparse
    import torch

    from anypca.torch import record

    yield "fit", anypca.fit(x, k, **options)
    yield "frame", anypca.fit(pd.DataFrame(x), k, **options)
    yield "sparse", anypca.fit(scipy.sparse.csr_array(x), k, **options)
    yield "member", anypca.fit(np.stack([x[::-1] + 1, x]), k, batch_dims=1, **options)[1]
    padded, real = np.r_[x, x * np.nan], np.arange(2 * len(x)) < len(x)
    yield "mask", anypca.fit(padded, k, weights=real, **options)
    yield "covariance", anypca.from_covariance(np.cov(x.T), k, mean=x.mean(0), **options)
    yield "batches", anypca.fit_batches(batches_of(x, rng), k, **options)
    first, *others = batches_of(x, rng)
    anypca.Accumulator().update(first).save(path)
    total = anypca.load(path).merge(anypca.Accumulator().update(np.concat(others)))
    yield "resumed and merged", total.fit(k, **options)
    with record(layer := torch.nn.Identity()) as total:
        for batch in batches_of(x, rng):
            layer(torch.from_numpy(batch))
    total.fit(k, **options).save(path)
    yield "recorded and loaded", anypca.load(path)
    if not options["standardize"]:
        yield "estimator", PCA(k).fit(x).model_
        yield "incremental", IncrementalPCA(k).fit(x).model_


def reference(x, standardize):
    """The scale, and the covariance's eigenvalues and vectors, by NumPy's SVD."""
    deviation = x.std(0, ddof=1)
    scale = np.where(standardize & (deviation > 0), deviation, 1)
    _, sizes, axes = np.linalg.svd((x - x.mean(0)) / scale / (len(x) - 1) ** 0.5)
    return scale, np.r_[sizes**2, np.zeros(len(axes) - len(sizes))], axes


@pytest.mark.parametrize("standardize", [False, True])
def test_a_truncated_fit(x, standardize, tmp_path):
    rng = np.random.default_rng(0)
    (scale, variances, axes), k = reference(x, standardize), 2
    scores = (x - x.mean(0)) / scale @ axes[:k].T
    for name, model in models(x, k, rng, tmp_path / "file", standardize=standardize):
        signs = np.sign(np.vecdot(model.components, axes[:k]))
        assert_allclose(model.transform(x) * signs, scores, atol=1e-6 * scores.max(), err_msg=name)
        shares = variances[:k] / variances.sum()
        assert_allclose(model.explained_variance_ratio, shares, rtol=1e-7, err_msg=name)
        assert_allclose(model.noise_variance, variances[k:].mean(), 1e-6, 1e-12, err_msg=name)


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_zca_of_new_rows(x, standardize, tmp_path):
    import torch

    from anypca.torch import PCAModule, to_linear

    rng = np.random.default_rng(0)
    scale, variances, axes = reference(x, standardize)
    eps, new = 1e-3 * variances.mean(), rng.permuted(x, axis=0)[:3]
    expected = (new - x.mean(0)) / scale @ axes.T / np.sqrt(variances + eps) @ axes
    for name, model in models(x, None, rng, tmp_path / "file", standardize=standardize):
        assert model.explained_variance_ratio.sum() < 1 + 1e-9, name
        white = model.whitened(eps=eps, zca=True)
        with torch.no_grad():
            layers = [make(white)(torch.tensor(new)) for make in (PCAModule.from_model, to_linear)]
        for result in (white.transform(new), *layers):
            assert_allclose(result, expected, atol=1e-7 * abs(expected).max(), err_msg=name)
        assert_allclose(white.inverse_transform(expected), new, atol=1e-7 * x.max(), err_msg=name)


def test_an_svd_is_that_of_the_transpose(x):
    (u, s, vh), (v, same, uh) = anypca.svd(x, 2), anypca.svd(x.T, 2)
    assert_allclose(s, np.linalg.svd(x, compute_uv=False)[:2], rtol=1e-9)
    assert_allclose(u * s @ vh, (v * same @ uh).T, atol=1e-6 * abs(x).max())
