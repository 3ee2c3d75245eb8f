"""What the estimators share: scikit-learn's checks of input, for arrays of any library."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import validate_data

from anypca._backend import NUMPY, Array, is_complex, is_dask, library_of
from anypca._backend.library import COMPLEX_SCOPE
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.containers.frames import Table
from anypca._inputs.dispatch import is_labelled, score_values, unpack, unpack_batch
from anypca._inputs.layout import Layout
from anypca._inputs.views import is_file
from anypca._models.store import Record
from anypca._rows.opening import open_local
from anypca._rows.paged import pages_of_dask
from anypca.sklearn._onnx import convert_linear, give_shape

R = TypeVar("R", bound=Record)

_LOOSEST_TOL = 0.1  # scikit-learn takes any `tol`, but a larger residual would say nothing
_FOREIGN_DTYPE = 2  # the `isbuiltin` of a dtype that another library defines, such as bfloat16


class Estimator(TransformerMixin, BaseEstimator):
    _labels: Any = None  # of the fitted columns

    def _rows(self, X: Any, *, reset: bool = False, least: int = 1, adding: bool = False) -> Array:
        """`X` as a matrix, with its columns recorded or else compared with those of the fit.

        Rows for `adding` to the fit may have no further columns.
        """
        opened = unpack(X) if is_labelled(X) else Unpacked(X)
        if reset:
            self._labels = opened.names
        elif self._has_to_pick(opened):
            opened = (unpack_batch if adding else unpack)(X, self._labels)
        rows = as_matrix(opened.values, self, least)
        described = opened.frame if isinstance(opened, Table) and opened.names else rows
        has_names = described is not rows or hasattr(self, "feature_names_in_")
        # `validate_data` is slow, which a stream of small batches would notice.
        if reset or has_names or rows.shape[1] != getattr(self, "n_features_in_", None):
            validate_data(self, described, reset=reset, skip_check_array=True)
        return rows

    def _has_to_pick(self, opened: Unpacked) -> bool:
        """scikit-learn refuses a frame whose text labels differ, and cannot see any others."""
        if isinstance(opened, Table) and hasattr(self, "feature_names_in_"):
            return False
        return None not in (self._labels, opened.names) and self._labels != opened.names

    def _named(self, model: R) -> R:
        """`model` with the column names of the fit, which its tables and plots show."""
        return replace(model, feature_names=self._labels) if self._labels else model

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx."""
        return give_shape

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx."""
        return convert_linear

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def as_matrix(X: Any, estimator: Estimator, least: int = 1) -> Array:
    """Arrays stay in their library and dtype, and lazy ones stay lazy. Values are checked later."""
    if is_labelled(X):  # scores, as rows have been unpacked by now
        X = score_values(X, tuple(estimator.get_feature_names_out()))
    # For NumPy's own dtypes, such as objects and text, scikit-learn's errors are the familiar ones.
    if not (type(X) is np.ndarray and X.dtype.isbuiltin != _FOREIGN_DTYPE):
        X = to_array(X, "X")
    if is_dask(X) and X.ndim == 2:  # scikit-learn's results are never lazy
        X = pages_of_dask(X, Layout())
    if is_complex(X.dtype) and type(X) is not np.ndarray:  # for which `check_array` does this
        raise ValueError(
            f"Complex data not supported by {type(estimator).__name__}. {COMPLEX_SCOPE}"
        )
    foreign = library_of(X) is not NUMPY or is_file(X) or X.dtype.isbuiltin == _FOREIGN_DTYPE
    if foreign or (type(X) is np.ndarray and X.dtype.kind == "f"):
        if X.ndim == 2 and X.shape[0] >= least and X.shape[1] > 0:
            return X
        if foreign:
            raise ValueError(
                f"{type(estimator).__name__} needs a matrix of at least {least} sample(s) and 1 "
                f"feature, but got the shape {tuple(X.shape)}. Reshape it to two axes."
            )
    return check_array(
        X,
        accept_sparse=True,
        ensure_all_finite=False,
        ensure_min_samples=least,
        estimator=estimator,
        input_name="X",
    )


def require_finite(x: Array) -> None:
    if fault := open_local(x, Layout()).find_non_finite():
        raise ValueError(f"Input X is not finite. {fault}")


def finite_result(linear: Callable[[Array], Array], x: Array) -> Array:
    """`linear(x)`, or an error if `x` is not finite. The result shows that, and is smaller."""
    with np.errstate(invalid="ignore"):
        result = linear(x)
    xp = library_of(result).xp
    if not xp.all(xp.isfinite(result)):
        require_finite(x)
    return result


def moved_to(x: Array, model: R, own: Array) -> R:
    """`model`, which holds the array `own`, where `x` is."""
    given = library_of(x)
    # Moving to an array of integers keeps the precision.
    return model if given.matches(library_of(own)) else model.to(given.arange(0))


def is_same(given: Any, fitted: Array) -> bool:
    """Whether an attribute, to which users may have assigned, has the values that were fitted."""
    library = library_of(fitted)
    is_alike = library.matches(library_of(given)) and getattr(given, "shape", 0) == fitted.shape
    return is_alike and bool(library.xp.all(given == fitted))


def arpack_tol(tol: float) -> float:
    """The `tol` of a fit, for that of an estimator."""
    return min(tol, _LOOSEST_TOL)


def seed_of(random_state: Any) -> int:
    """None gives the same seed each time, and leaves NumPy's global generator alone."""
    if random_state is None or isinstance(random_state, numbers.Integral):
        return int(random_state or 0)
    return int(check_random_state(random_state).randint(2**31 - 1))
