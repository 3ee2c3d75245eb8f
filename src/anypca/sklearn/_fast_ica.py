"""`sklearn.decomposition.FastICA`, on the parts of `anypca.fit_ica`."""

from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from anypca._backend import Array
from anypca._backend.caller import warn_caller
from anypca._ica.contrasts import CONTRASTS, Contrast, logcosh
from anypca._ica.fit import unmix
from anypca._ica.rotation import FastIca
from anypca._ica.whitening import Whitened, require_room, whiten
from anypca._inputs.checks import as_array
from anypca._linalg import Engine
from anypca._linalg.threads import serial
from anypca._models.model import PCAModel
from anypca._rows.copies import all_rows
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_rows
from anypca.sklearn._assigned import assembled
from anypca.sklearn._base import Estimator, as_matrix, finite_result, moved_to, seed_of


class FastICA(Estimator, decomposition.FastICA):
    """Independent component analysis, with scikit-learn's parameters, attributes and methods.

    The sources have a fixed order and sign, and are at most as many as the rank of the data.
    `whiten_solver` does nothing, and neither does the `copy` of the methods.

    Attributes:
        model_: The fitted `anypca.ICAModel`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the sources of which the columns of `X` are mixtures."""
        self._fit_rows(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """The same as `fit` and then `transform`."""
        X = self._fit_rows(X)
        return self._model_for(X).transform(X)

    def transform(self, X: Any, copy: bool = True) -> Array:
        """The sources in the rows of `X`, in its library and on its device."""
        check_is_fitted(self)
        X = self._rows(X)
        return finite_result(self._model_for(X).transform, X)

    def inverse_transform(self, X: Any, copy: bool = True) -> Array:
        """The rows that the sources `X` mix into."""
        check_is_fitted(self)
        X = as_matrix(X, self)
        return finite_result(self._through(as_array(self.mixing_).mT, X).inverse_transform, X)

    def _model_for(self, x: Array) -> PCAModel:
        return self._through(self.components_, x)

    def _through(self, matrix: Array, x: Array) -> PCAModel:
        model = assembled(matrix, self.mean_ if self.whiten else None)
        return moved_to(x, model, model.components)

    def _fit_rows(self, X: Any) -> Array:
        self._validate_params()
        X = self._rows(X, reset=True, least=2)
        source, seed, k = open_rows(X), seed_of(self.random_state), self._count(min(X.shape))
        search = FastIca(source.engine, self._contrast(), self.tol, self.max_iter)
        with source.engine.working(), serial() if callable(self.fun) else nullcontext():
            white = whiten(source, k, seed) if self.whiten else _as_they_are(source)
            shape = (white.rows.shape[1],) * 2
            if self.w_init is not None and tuple(np.shape(self.w_init)) != shape:
                raise ValueError(f"w_init has invalid shape for this fit, and should be {shape}.")
            model = unmix(source, white, search, self.algorithm, self.w_init, seed)
        if not model.converged:
            warn_caller(
                "FastICA did not converge. Consider increasing tolerance or the maximum number of "
                "iterations. Two or more sources that are nearly Gaussian cannot be told apart.",
                ConvergenceWarning,
            )
        self.model_, self.n_iter_ = self._named(model), model.n_iter
        self.components_, self.mixing_ = model.unmixing, model.mixing
        root = source.n_rows**0.5  # scikit-learn whitens to columns of length 1
        if self.whiten:
            self.mean_, self.whitening_ = model.mean, model.whitening / root
        if self.whiten == "arbitrary-variance":
            self.components_, self.mixing_ = model.unmixing / root, model.mixing * root
        return X

    def _count(self, most: int) -> int | None:
        k = self.n_components
        if k is None or (self.whiten and k <= most):
            return k
        message = f"n_components is too large: there are at most {most} sources."
        warn_caller(
            message if self.whiten else "Ignoring n_components with whiten=False.", UserWarning
        )
        return None

    def _contrast(self) -> Contrast:
        arguments = self.fun_args or {}
        if callable(self.fun):
            return partial(_call, partial(self.fun, **arguments))
        if not 1 <= (alpha := arguments.get("alpha", 1.0)) <= 2:
            raise ValueError(f"alpha must be in [1,2], but is {alpha}.")
        return partial(logcosh, alpha=alpha) if self.fun == "logcosh" else CONTRASTS[self.fun]


def _call(function: Any, engine: Engine, y: Array) -> tuple[Array, Array]:
    result = function(engine.export(y))
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ValueError("fun must return a pair: its values, and the mean of its derivative.")
    return engine.borrow(result[0]), engine.borrow(result[1]) * y.shape[-1]


def _as_they_are(source: LocalRows) -> Whitened:
    """Rows that the user has whitened."""
    require_room(source, None)
    engine, identity = source.engine, source.engine.eye(source.n_features)
    deviation = source.moments(engine.wide, cross=False, each_column=False).deviation
    variance = engine.from_numpy(deviation[0] ** 2, engine.wide)
    rows = all_rows(source)
    return Whitened(rows, engine.zeros(variance.shape), variance, identity, identity)
