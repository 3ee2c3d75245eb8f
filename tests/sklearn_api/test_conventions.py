"""What all estimators owe to scikit-learn's users."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA, TruncatedSVD
from backends import to_numpy

FRAME, LABELS = load_iris(return_X_y=True, as_frame=True)
X = FRAME.to_numpy()
ESTIMATORS = [
    PCA(2),
    PCA(2, whiten=True),
    IncrementalPCA(2),
    KernelPCA(2, fit_inverse_transform=True),
    KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
    FastICA(2),
    TruncatedSVD(2),
]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def expected_failures(estimator):
    if getattr(estimator, "kernel", None) == "precomputed":
        return {"check_estimators_nan_inf": "its input has a wrong shape too, which is named first"}
    return {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # on Gaussian data
@parametrize_with_checks(
    [
        PCA(),
        PCA(2),
        IncrementalPCA(),
        KernelPCA(),
        KernelPCA(2, kernel="precomputed"),
        FastICA(),
        TruncatedSVD(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_estimator
def test_parameters_and_attributes_are_scikit_learns(estimator):
    ours = clone(estimator).fit(FRAME)
    theirs = getattr(sklearn.decomposition, type(ours).__name__)(**ours.get_params()).fit(FRAME)
    assert ours.get_params() == theirs.get_params()
    for name, value in vars(theirs).items():
        if name.endswith("_") and not name.startswith("_"):
            assert np.shape(getattr(ours, name)) == np.shape(value), name
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@every_estimator
def test_any_array_goes_in_and_comes_out(lib, estimator):
    reference, fitted, x = clone(estimator).fit(X), clone(estimator), lib(X)
    scores = fitted.fit_transform(x)
    results = scores, fitted.transform(x), reference.transform(x), fitted.inverse_transform(scores)
    assert all(lib.owns(result) for result in results)
    expected, tolerance = reference.transform(X), lib.tolerance(1e-7, 2e-3)
    for result in (*results[:3], fitted.transform(X)):
        assert_allclose(to_numpy(result), expected, atol=tolerance)
    assert_allclose(to_numpy(results[3]), reference.inverse_transform(expected), atol=tolerance)


@every_estimator
def test_sparse_rows_give_the_dense_result(estimator):
    sparse, reference = scipy.sparse.csr_array(X), clone(estimator).fit(X)
    fitted = clone(estimator).fit(sparse)
    for scores in (fitted.transform(sparse), fitted.transform(X), reference.transform(sparse)):
        assert_allclose(scores, reference.transform(X), atol=1e-6)


@every_estimator
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused(lib, estimator, value):
    bad = X.copy()
    bad[5, 1] = value
    for method in (clone(estimator).fit, clone(estimator).fit(lib(X)).transform):
        with pytest.raises(ValueError, match="at row 5, column 1"):
            method(lib(bad))


@every_estimator
def test_pipeline_search_pickle_and_frames(estimator):
    pipeline = make_pipeline(clone(estimator), LogisticRegression()).set_output(transform="pandas")
    name = pipeline.steps[0][0]
    search = GridSearchCV(pipeline, {f"{name}__n_components": [1, 2]}, cv=2).fit(FRAME, LABELS)
    assert search.best_score_ > 0.8
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert_array_equal(best.predict(FRAME), search.predict(FRAME))
    assert best[0].transform(FRAME).columns[0] == f"{name}0"
    assert best[0].model_.feature_names == tuple(FRAME.columns)
    assert isinstance(best[0].model_.transform(FRAME), pd.DataFrame)
    with pytest.raises(ValueError, match="feature names should match"):
        best.predict(FRAME[FRAME.columns[::-1]])


@every_estimator
def test_the_global_generator_is_left_alone(estimator):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    assert_array_equal(clone(estimator).fit_transform(X), clone(estimator).fit_transform(X))
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_the_defaults_of_a_subclass_are_checked_too():
    class Exact(PCA):
        def __init__(self, n_components=2, svd_solver="exact"):
            super().__init__(n_components, svd_solver=svd_solver)

    with pytest.raises(ValueError, match="'svd_solver' parameter of Exact"):
        Exact().fit(X)
    assert Exact(svd_solver="full").fit(X).n_components_ == 2


@pytest.mark.parametrize("rows", [X, scipy.sparse.csr_array(X)], ids=["dense", "sparse"])
def test_an_unknown_kernel_is_refused(rows):
    with pytest.raises(ValueError, match=r"one of .*laplacian"):
        KernelPCA(kernel="chi2").fit(rows)


def test_importing_anypca_does_not_load_scikit_learn():
    code = "import sys, anypca; assert not {'sklearn', 'scipy.spatial'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
