"""What other libraries, and users who edit a fit, expect of scikit-learn's classes."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA, TruncatedSVD

X, Y = load_iris(return_X_y=True)
WEIGHTS = 1 + np.arange(150) % 4
ESTIMATORS = [
    PCA(2),
    PCA(whiten=True),
    IncrementalPCA(2),
    TruncatedSVD(2),
    FastICA(2),
    KernelPCA(2),
    KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
]


@pytest.mark.parametrize("columns", [pd.Index([*"abcd"], name="part"), [0.5, 1.5, 2.5, 3.5]])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_skops(estimator, columns):
    skops = pytest.importorskip("skops.io")
    frame = pd.DataFrame(X, columns=columns)
    fitted = sklearn.clone(estimator).fit(frame)
    scores, data = fitted.transform(frame), skops.dumps(fitted)
    loaded = skops.loads(data, trusted=skops.get_untrusted_types(data=data))
    assert_allclose(loaded.transform(frame), scores, atol=1e-12)
    assert_allclose(loaded.model_.transform(frame.iloc[:, ::-1]), fitted.model_.transform(frame))
    if isinstance(loaded, IncrementalPCA):
        assert loaded.partial_fit(frame).n_samples_seen_ == 300


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_onnx(estimator):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # it lags behind scikit-learn
    runtime = pytest.importorskip("onnxruntime")
    x = np.c_[X, X[:, 0]].astype(np.float32)  # with a null component, which whitens to 0
    pipeline = make_pipeline(StandardScaler(with_mean=False), sklearn.clone(estimator)).fit(x)
    session = runtime.InferenceSession(skl2onnx.to_onnx(pipeline, x[:1]).SerializeToString())
    assert_allclose(session.run(None, {"X": x})[0], pipeline.transform(x), atol=1e-4)


@pytest.mark.parametrize("requested", [False, True])
def test_routed_weights_reach_only_those_who_ask(requested):
    with sklearn.config_context(enable_metadata_routing=True):
        pca = PCA(2).set_fit_request(sample_weight=True) if requested else PCA(2)
        classifier = LogisticRegression().set_fit_request(sample_weight=True)
        make_pipeline(pca, classifier).fit(X, Y, sample_weight=WEIGHTS)
    assert_allclose(pca.mean_, np.average(X, 0, WEIGHTS if requested else None))


def flip(estimator):
    estimator.eigenvectors_[:, 0] *= -1


def rescale(estimator):
    estimator.eigenvalues_ *= 4


def keep_one(estimator):
    estimator.eigenvectors_ = estimator.eigenvectors_[:, 1:]
    estimator.eigenvalues_ = estimator.eigenvalues_[1:]


@pytest.mark.parametrize("edit", [flip, rescale, keep_one])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_edited_eigenpairs_count(kernel, edit):
    x = X @ X.T if kernel == "precomputed" else X
    mine, theirs = (kind(2, kernel=kernel).fit(x) for kind in (KernelPCA, decomposition.KernelPCA))
    edit(mine), edit(theirs)
    assert_allclose(mine.transform(x[:9]), theirs.transform(x[:9]), atol=1e-10)
    refitted = mine.fit(2 * x), theirs.fit(2 * x)
    assert_allclose(*(edit(each) or each.transform(x[:9]) for each in refitted), atol=1e-10)


def test_edited_dual_coefficients_count():
    estimator = KernelPCA(2, kernel="rbf", fit_inverse_transform=True)
    scores = estimator.fit_transform(X)
    estimator.dual_coef_ *= 0
    assert np.ptp(estimator.inverse_transform(scores), axis=0).max() == 0


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, TruncatedSVD, FastICA])
def test_a_slice_of_the_components(kind):
    estimator = kind(3).fit(X)
    wanted = estimator.transform(X)[:, :2]
    estimator.components_ = estimator.components_[:2]
    assert_allclose(estimator.transform(X), wanted, atol=1e-12)
