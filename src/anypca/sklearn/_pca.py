"""`sklearn.decomposition.PCA`, on `anypca.fit`."""

import numbers
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from anypca._backend import NUMPY, Array, convert, library_of
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca.sklearn._base import finite_result, seed_of
from anypca.sklearn._linear import LinearEstimator, log_densities
from anypca.stats import minka_rule


class PCA(LinearEstimator, decomposition.PCA):
    """Principal component analysis, with scikit-learn's parameters, attributes and methods.

    Every `svd_solver` meets the accuracy contract, on dense and sparse input. `"full"` asks for
    working precision, `"arpack"` for the residual `tol`, and `"covariance_eigh"` for the covariance
    solver. `copy`, `iterated_power`, `n_oversamples` and `power_iteration_normalizer` do nothing.

    Attributes:
        model_: The fitted `anypca.PCAModel`, for `anypca.stats` and `anypca.plot`.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of `X`, each as if it were repeated `sample_weight` times.

        Weights that sum to less than 2 cannot be counts, and give the divisor `sum(weights)`.
        """
        self._fit_rows(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """The same as `fit` and then `transform`."""
        X = self._fit_rows(X, sample_weight)
        return self.model_.transform(X)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA. `whiten` does not change it."""
        check_is_fitted(self)
        X = self._rows(X)
        return finite_result(partial(log_densities, replace(self._model_for(X), whiten=False)), X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        densities = self.score_samples(X)
        return float(library_of(densities).xp.mean(densities))

    def _fit_rows(self, X: Any, weights: Any) -> Array:
        self._validate_params()
        X = self._rows(X, reset=True, least=2)
        weights, k = _checked_weights(weights, X.shape[0]), self.n_components
        model = fit(
            X,
            self._count(X),
            whiten=bool(self.whiten),
            weights=weights,
            correction=int(weights is None or weights.sum() >= 2),
            solver="covariance" if self.svd_solver == "covariance_eigh" else "auto",
            tol={"full": 0.0, "arpack": min(self.tol, 0.1)}.get(self.svd_solver),
            seed=seed_of(self.random_state),
        )
        if k == "mle":  # as many rows as features cannot span them all
            square = model.n_samples == model.n_features
            model = model.truncate(max(model.rank if square else minka_rule(model), 1))
        self._adopt(_noise_only(model) if k == 0 else model)
        self.n_samples_ = model.n_samples
        return X

    def _count(self, X: Array) -> int | float | None:
        """`n_components` as `fit` takes it."""
        k, most = self.n_components, min(X.shape)
        if k == "mle":
            if X.shape[0] < X.shape[1]:
                raise ValueError(
                    "n_components='mle' is only supported if n_samples >= n_features. For wide "
                    "data, choose a count with anypca.stats.parallel_analysis."
                )
            return None
        if k is None:
            return max(most - 1, 1) if self.svd_solver == "arpack" else None
        if not isinstance(k, numbers.Integral):
            # The share has to be exceeded, where `fit` is content to reach it.
            library = library_of(X)
            return min(float(k) * (1 + 8 * library.eps(library.float_for(X.dtype))), 1 - 1e-16)
        if int(k) > most:
            raise ValueError(
                f"n_components={k} must be between 0 and min(n_samples, n_features)={most}."
            )
        return max(int(k), 1)


def _checked_weights(weights: Any, n: int) -> Array:
    if weights is None:
        return None
    if isinstance(weights, numbers.Real):
        weights = np.full(n, weights)
    if library_of(weights) is not NUMPY:
        weights = convert(weights, NUMPY)
    weights = check_array(weights, dtype=float, ensure_2d=False, input_name="sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves no rows to fit.")
    return weights


def _noise_only(model: PCAModel) -> PCAModel:
    """With no components, which makes probabilistic PCA a spherical Gaussian."""
    return replace(
        model,
        components=model.components[:0, :],
        explained_variance=model.explained_variance[:0],
        noise_variance=model.total_variance / model.n_features,
        rank=0,
    )
