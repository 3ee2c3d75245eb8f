"""What the estimators share: scikit-learn's checks of input, for arrays of any library."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import validate_data

from anypca._backend import NUMPY, Array, library_of
from anypca._inputs.layout import Layout
from anypca._models.store import Record
from anypca._sources.opening import open_local

R = TypeVar("R", bound=Record)

_LOOSEST_TOL = 0.1  # scikit-learn takes any `tol`, but a larger residual would say nothing


class Estimator(TransformerMixin, BaseEstimator):
    def _rows(self, X: Any, *, reset: bool = False, least: int = 1) -> Array:
        """`X` as a matrix, with its columns recorded or else compared with those of the fit."""
        rows = as_matrix(X, self, least)
        validate_data(self, X if hasattr(X, "shape") else rows, reset=reset, skip_check_array=True)
        return rows

    def _named(self, model: R) -> R:
        """`model` with the column names of the fit, which its tables and plots show."""
        names = getattr(self, "feature_names_in_", None)
        return model if names is None else replace(model, feature_names=tuple(map(str, names)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def as_matrix(X: Any, estimator: Estimator, least: int = 1) -> Array:
    """Arrays stay in their library and dtype. Their values are checked when they are read."""
    foreign = library_of(X) is not NUMPY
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


def as_used(model: R, x: Array, **arrays: Array) -> R:
    """`model` where `x` is, with the estimator's own `arrays`, to which users may have assigned."""
    if any(array is not getattr(model, name) for name, array in arrays.items()):
        model = replace(model, **arrays)
    given, library = library_of(x), library_of(next(iter(arrays.values())))
    # Moving to an array of integers keeps the precision.
    return model if given.matches(library) else model.to(given.arange(0))


def arpack_tol(tol: float) -> float:
    """The `tol` of a fit, for that of an estimator."""
    return min(tol, _LOOSEST_TOL)


def seed_of(random_state: Any) -> int:
    """None gives the same seed each time, and leaves NumPy's global generator alone."""
    if random_state is None or isinstance(random_state, numbers.Integral):
        return int(random_state or 0)
    return int(check_random_state(random_state).randint(2**31 - 1))
