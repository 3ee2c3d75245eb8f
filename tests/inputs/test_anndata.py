"""The genes of an AnnData name the features, and are matched by name."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca._inputs.containers import anndata as adapter
from containers import backed, cells

X = np.random.default_rng(0).poisson(0.5 + np.arange(6) / 4, (50, 6)).astype(float)
WANTED = anypca.fit(X, 2)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("in_file", [False, True])
def test_genes_and_cells_are_matched(kind, in_file, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter, "_PAGE_ENTRIES", 60)
    data = backed(kind(X), tmp_path) if in_file else cells(kind(X))
    model = anypca.fit(data, 2)
    assert model.feature_names == tuple(data.var_names)
    order = [40, 3, 4, 5, *range(10, 30)]
    assert_allclose(model.transform(data[order, ::-1]), WANTED.transform(X[order]))
    some = anypca.fit(data[:, ["c4", "c1"]])
    assert_allclose(some.transform(data), anypca.fit(X[:, [4, 1]]).transform(X[:, [4, 1]]))
    mask = pd.Series(np.arange(50) < 30, data.obs_names)[::-1]
    for solver in ("auto", "krylov", "svd"):
        masked = anypca.fit(data, 2, weights=mask, solver=solver)
        assert_allclose(masked.components, anypca.fit(X[:30], 2).components, atol=1e-7)
    with pytest.raises(ValueError, match=r"lacks the genes \['c0'\]"):
        model.transform(data[:, 1:])
