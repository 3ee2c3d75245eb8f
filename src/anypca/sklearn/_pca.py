"""`sklearn.decomposition.PCA`, on `anypca.fit`."""

import numbers
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from anypca._backend import NUMPY, Array, convert, library_of
from anypca._inputs.dispatch import aligned
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._rows.weights import WeightKind
from anypca.sklearn._base import arpack_tol, finite_result, seed_of
from anypca.sklearn._linear import LinearEstimator
from anypca.sklearn._nulls import with_settled_nulls
from anypca.stats import minka_rule
from anypca.stats._weights import RowWeights

# Repeating rows adds only null components. Large counts on wide data would fill the memory with
# them, so they are added only up to this size of `components_`.
_MOST_VALUES_OF_NULLS = 2**20


class PCA(LinearEstimator, decomposition.PCA):
    """Principal component analysis, with scikit-learn's parameters, attributes and methods.

    Every `svd_solver` meets the accuracy contract, on dense and sparse input. `"full"` asks for
    the full precision of the dtype, and `"arpack"` for a relative residual of at most `tol`.
    `copy`, `iterated_power`, `n_oversamples` and `power_iteration_normalizer` have no effect.

    Attributes:
        model_: The fitted `anypca.PCAModel`, for `anypca.stats` and `anypca.plot`.
    """

    # scikit-learn's class takes no weights, so a pipeline that routes some to a later step must not
    # fail here, nor change this fit, unless `set_fit_request` asks for them.
    __metadata_request__fit: ClassVar = {"sample_weight": False, "weight_kind": False}
    _auto_request_sample_weight = False  # from scikit-learn 1.10, we would inherit its request

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        weight_kind: WeightKind | None = None,
    ) -> Self:
        """Fit the rows of `X`.

        `sample_weight` and `weight_kind` are as `weights` and `weight_kind` of `anypca.fit`: whole
        numbers repeat rows, and the scale of any other weights changes nothing.
        """
        self._fit_rows(X, sample_weight, weight_kind)
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        weight_kind: WeightKind | None = None,
    ) -> Array:
        """The same as `fit` and then `transform`."""
        X = self._fit_rows(X, sample_weight, weight_kind)
        return self.model_.transform(X)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA. `whiten` does not change it."""
        check_is_fitted(self)
        X = self._rows(X)
        return finite_result(self._regular_model(X).log_likelihood, X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        densities = self.score_samples(X)
        return float(library_of(densities).xp.mean(densities))

    def _fit_rows(self, X: Any, sample_weight: Any, weight_kind: WeightKind | None) -> Array:
        self._validate_params()
        # scikit-learn goes by position, so an index that cannot be matched is no error here.
        with suppress(ValueError):
            sample_weight = aligned(sample_weight, X, "sample_weight")
        X = self._rows(X, reset=True, least=2)
        (n, d), weights = X.shape, _checked_weights(sample_weight, X.shape[0])
        n_distinct = n if weights is None else int(np.count_nonzero(weights))
        if weights is not None:
            n = _rows_as_if_repeated(RowWeights.read(weights, weight_kind, X, (n,)), d)
        count = self._count(n, d)
        model = fit(
            X,
            min(max(count, 1), n_distinct) if isinstance(count, int) else count,
            whiten=bool(self.whiten),
            weights=weights,
            weight_kind=weight_kind,
            tol={"full": 0.0, "arpack": arpack_tol(self.tol)}.get(self.svd_solver),
            seed=seed_of(self.random_state),
        )
        if self.n_components == "mle":
            too_few_for_minka = model.n_samples == d  # as many rows as features cannot span them
            model = model.truncate(max(model.rank if too_few_for_minka else minka_rule(model), 1))
        elif count == 0:
            model = _noise_only(model)
        elif isinstance(count, int):
            model = with_settled_nulls(model, count)
        self._adopt(model)
        self.n_samples_ = model.n_samples
        return X

    def _count(self, n: int, d: int) -> int | float:
        """The number of components to fit on n rows, or else their share of the variance."""
        k, most = self.n_components, min(n, d)
        if k == "mle":
            if n < d:
                raise ValueError(
                    "n_components='mle' is only supported if n_samples >= n_features. For wide "
                    "data, choose a count with anypca.stats.parallel_analysis."
                )
            return most
        if k is None:
            return max(most - 1, 1) if self.svd_solver == "arpack" else most
        if not isinstance(k, numbers.Integral):
            return float(k)
        if int(k) > most:
            raise ValueError(
                f"n_components={k} must be between 0 and min(n_samples, n_features)={most}."
            )
        return int(k)


def _rows_as_if_repeated(weights: RowWeights, n_features: int) -> int:
    """The number of rows that limits the number of components."""
    n_distinct = weights.n_rows
    if weights.kind == "relative":
        return n_distinct
    return max(n_distinct, min(int(weights.values.sum()), _MOST_VALUES_OF_NULLS // n_features))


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
