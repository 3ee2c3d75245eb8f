"""The public attributes are the state, as they are in scikit-learn."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from sklearn import clone, decomposition
from sklearn.datasets import load_digits, load_wine

from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA, TruncatedSVD
from backends import to_numpy

WINE = scipy.stats.zscore(load_wine().data) + 3
DIGITS = load_digits().data
RESULTS = "components_ singular_values_ mean_ var_ explained_variance_ explained_variance_ratio_"


def original(estimator):
    return getattr(decomposition, type(estimator).__name__)(**estimator.get_params())


def assign(target, source, convert=lambda value: value):
    for name, value in vars(source).items():
        if name.endswith("_") and not name.startswith("_") and name != "model_":
            setattr(target, name, convert(value) if np.ndim(value) else value)
    return target


@pytest.mark.parametrize(
    "estimator",
    [
        PCA(3, whiten=True),
        IncrementalPCA(3),
        TruncatedSVD(3),
        FastICA(3, random_state=0),
        KernelPCA(3, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(3, fit_inverse_transform=True),
    ],
    ids=str,
)
@pytest.mark.parametrize("was_fitted", [False, True])
def test_assigned_attributes_give_the_results_of_their_source(estimator, was_fitted):
    for source in (original(estimator).fit(WINE), clone(estimator).fit(WINE)):
        target = clone(estimator)
        if was_fitted:
            target.fit(WINE[:50] * 2).transform(WINE)
        scores = source.transform(WINE[:9])
        assert_allclose(assign(target, source).transform(WINE[:9]), scores, atol=1e-9)
        assert_allclose(target.inverse_transform(scores), source.inverse_transform(scores), 1e-6)


def test_a_transform_needs_only_what_it_uses():
    svd, ica = TruncatedSVD(), FastICA()
    svd.components_ = ica.components_ = [[1, 2], [0, 1]]
    ica.mean_ = [1, 0]
    assert_allclose(svd.inverse_transform(np.eye(2)), [[1, 2], [0, 1]])
    assert_allclose(ica.transform(np.eye(2)), [[0, 0], [1, 1]])
    theirs, ours = decomposition.KernelPCA(2, kernel="rbf").fit(WINE), KernelPCA(kernel="rbf")
    ours.X_fit_, ours.eigenvalues_ = WINE, theirs.eigenvalues_
    ours.eigenvectors_ = theirs.eigenvectors_
    assert_allclose(ours.transform(WINE), theirs.transform(WINE), atol=1e-12)


def test_edited_variances_count_in_every_method(lib):
    pca, tolerance = PCA(3).fit(lib(WINE)), lib.tolerance(single=1e-3)
    pca.noise_variance_, pca.explained_variance_ = 0.9, pca.explained_variance_ + 1
    axes, variances = to_numpy(pca.components_), to_numpy(pca.explained_variance_)
    covariance = axes.T * (variances - 0.9) @ axes + 0.9 * np.eye(13)
    expected = scipy.stats.multivariate_normal(WINE.mean(0), covariance).logpdf(WINE)
    assert_allclose(to_numpy(pca.get_covariance()), covariance, atol=tolerance)
    assert_allclose(to_numpy(pca.get_precision()) @ covariance, np.eye(13), atol=tolerance)
    assert_allclose(to_numpy(pca.score_samples(lib(WINE))), expected, atol=tolerance)


def test_a_ridge_on_null_variances_whitens_them():
    x = np.c_[WINE, WINE[:, 0]]
    pca, new = PCA(whiten=True).fit(x), np.eye(14)
    pca.explained_variance_ += 0.5
    expected = (new - pca.mean_) @ pca.components_.T / pca.explained_variance_**0.5
    assert_allclose(pca.transform(new), expected, atol=1e-9)


def assert_same_state(ours, theirs, tolerance=1e-9):
    assert ours.n_samples_seen_ == theirs.n_samples_seen_
    for name in RESULTS.split():
        expected = getattr(theirs, name)
        atol = tolerance * abs(expected).max()
        assert_allclose(to_numpy(getattr(ours, name)), expected, atol=atol, err_msg=name)


@pytest.mark.parametrize("size", [10, 200], ids=["fewer rows than features", "more"])
def test_an_incremental_fit_goes_on_from_assigned_attributes(lib, size):
    theirs, batch = decomposition.IncrementalPCA(5).fit(DIGITS[:300]), DIGITS[300 : 300 + size]
    ours = assign(IncrementalPCA(5), theirs, lib).partial_fit(lib(batch[:3]))
    assert_same_state(ours.partial_fit(lib(batch[3:])), theirs.partial_fit(batch), lib.tolerance())


def test_all_components_lose_nothing_of_the_past():
    x = (WINE + 1000).astype("float32")
    ours = assign(IncrementalPCA(), IncrementalPCA().fit(x[:20]))
    for batch in np.array_split(x[20:], 5):
        assert ours.partial_fit(batch).components_.dtype == np.float32
    assert_same_state(ours, decomposition.IncrementalPCA().partial_fit(x.astype(float)), 1e-3)


def forget(estimator):
    estimator.n_samples_seen_ = 50


def shrink(estimator):
    estimator.singular_values_[:] /= 2


def restart(estimator):
    estimator.n_samples_seen_, estimator.mean_, estimator.var_ = 0, 0.0, 0.0


@pytest.mark.parametrize("edit", [forget, shrink, restart])
def test_an_incremental_fit_goes_on_from_edited_attributes(edit):
    both = IncrementalPCA(13), decomposition.IncrementalPCA(13)
    for each in both:
        edit(each.partial_fit(WINE[:100]))
        each.partial_fit(WINE[100:])
    assert both[0].n_samples_seen_ == both[1].n_samples_seen_
    assert_allclose(both[0].mean_, both[1].mean_)
    assert_allclose(both[0].explained_variance_, both[1].explained_variance_)


def test_attributes_that_do_not_tell_the_past_are_refused():
    pca = IncrementalPCA()
    pca.components_, pca.mean_ = np.eye(13)[:2], np.zeros(13)
    with pytest.raises(ValueError, match=r"needs \['singular_values_', 'n_samples_seen_'\]"):
        pca.partial_fit(WINE)
