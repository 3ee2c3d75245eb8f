"""`IncrementalPCA` where its exact state would be too large."""

import pickle
from functools import reduce

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import decomposition

from anypca.sklearn import IncrementalPCA

X = np.random.default_rng(0).standard_normal((600, 400)) * np.arange(1, 401) ** -0.5 + 100


@pytest.fixture(autouse=True)
def _small_limit(monkeypatch):
    """As many bytes as 200 rows have."""
    monkeypatch.setattr("anypca.sklearn._incremental_pca._MOST_EXACT_BYTES", X[:200].nbytes)


def variances(x, k=10):
    return np.linalg.svd(x - x.mean(0), compute_uv=False)[:k] ** 2 / (len(x) - 1)


def fed(estimator, x, convert=np.asarray):
    return reduce(type(estimator).partial_fit, map(convert, np.split(x, len(x) // 50)), estimator)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_it_is_exact_up_to_the_limit_and_then_nearer_than_scikit_learn(convert):
    ours = fed(IncrementalPCA(10), X[:200], convert)
    assert_allclose(ours.explained_variance_, variances(X[:200]))
    assert ours.model_.diagnostics.sketch_error is None
    ours = fed(pickle.loads(pickle.dumps(ours)), X[200:], convert)
    assert len(pickle.dumps(ours)) < X[:80].nbytes
    errors = variances(X) - ours.explained_variance_
    assert errors.max() <= ours.model_.diagnostics.sketch_error * ours.explained_variance_[0]
    theirs = fed(decomposition.IncrementalPCA(10), X)
    assert np.all(abs(errors) < variances(X) - theirs.explained_variance_)
    assert_allclose(ours.var_, X.var(0))
    assert ours.n_samples_seen_ == 600


def test_fit_has_all_rows_and_so_stays_exact():
    ours = IncrementalPCA(10).fit(X[:300])
    assert_allclose(ours.explained_variance_, variances(X[:300]))
    assert ours.partial_fit(X[300:]).model_.diagnostics.sketch_error < 0.1
    assert_allclose(ours.mean_, X.mean(0))


def test_it_stays_exact_where_a_sketch_would_be_no_smaller():
    assert_allclose(IncrementalPCA(100).partial_fit(X).explained_variance_, variances(X, 100))


def test_it_goes_on_from_assigned_attributes():
    ours = fed(IncrementalPCA(10), X[:100])
    ours.components_ = -ours.components_
    assert_allclose(fed(ours, X[100:]).explained_variance_, variances(X), rtol=0.1)
    assert_allclose(ours.mean_, X.mean(0))
