"""What linear estimators share: a `PCAModel`, and for a PCA the Gaussian that it stands for."""

import math
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from anypca._backend import Array, library_of
from anypca._linalg import engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import Diagnostics, PCAModel
from anypca._solve.contract import null_level
from anypca.sklearn._base import Estimator, as_matrix, as_used, finite_result

_BYTES_PER_ENTRY = 3 * 8  # of a d × d result: a product, a multiple of the identity, and their sum


class ProjectingEstimator(Estimator):
    """One whose scores are those of a `PCAModel`."""

    def _model_for(self, x: Array) -> PCAModel:
        raise NotImplementedError

    def transform(self, X: Any) -> Array:
        """The scores of the rows of `X`, in its library and on its device."""
        check_is_fitted(self)
        X = self._rows(X)
        return finite_result(self._model_for(X).transform, X)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have the scores `X`. It undoes any whitening too."""
        check_is_fitted(self)
        X = as_matrix(X, self)
        return finite_result(self._model_for(X).inverse_transform, X)


class LinearEstimator(ProjectingEstimator):
    def _adopt(self, model: PCAModel) -> None:
        self.model_ = self._named(model)
        self.components_ = model.components
        self.mean_ = model.mean
        self.explained_variance_ = model.explained_variance
        self.explained_variance_ratio_ = model.explained_variance_ratio
        self.singular_values_ = model.singular_values
        self.noise_variance_ = model.noise_variance[()]
        self.n_components_ = model.n_components

    def _model_for(self, x: Array) -> PCAModel:
        """The model that the attributes stand for, also where users have changed or set them."""
        model = self.model_ if hasattr(self, "model_") else self._assembled()
        if self.whiten or model.whiten:  # a model works out its whitening when it is made
            model = replace(model, whiten=bool(self.whiten))
        variances = getattr(self, "explained_variance_", model.explained_variance)
        return as_used(
            model, x, components=self.components_, mean=self.mean_, explained_variance=variances
        )

    def _assembled(self) -> PCAModel:
        """For an estimator that was given saved arrays in place of a fit.

        Unknown variances are 0, with which `transform` always subtracts the mean first.
        """
        library, (k, d) = library_of(self.components_), self.components_.shape
        ones = library.ones((d,), self.components_.dtype)
        return PCAModel(
            components=self.components_,
            explained_variance=self.explained_variance_ if self.whiten else 0 * ones[:k],
            mean=self.mean_,
            scale=ones,
            feature_variance=0 * ones,
            noise_variance=getattr(self, "noise_variance_", 0) * ones[0],
            n_samples=None,
            rank=k,
            feature_names=None,
            diagnostics=Diagnostics("none", "the attributes were assigned", 0, 0.0),
            center=True,
            standardize=False,
            whiten=False,
            correction=1.0,
            feature_axis=-1,
        )

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA. Its trace is the data's total variance."""
        check_is_fitted(self)
        return self._gaussian(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`. A null variance counts as the least that is not."""
        check_is_fitted(self)
        variances, noise = _invertible(self._model_for(self.components_))
        return self._gaussian(1 / variances, 1 / noise)

    def _gaussian(self, along: Array, across: Array) -> Array:
        """The matrix with the eigenvalues `along` the components, and `across` them elsewhere."""
        axes, library = self.components_, library_of(self.components_)
        k, d = axes.shape
        engine = engine_for(library, native=True)
        task = f"A matrix of {d} × {d} values"
        require_memory(
            engine, _BYTES_PER_ENTRY * d * d, task, "Use score_samples, which needs none."
        )
        with library.full_precision():
            if k == d:
                return engine.products.dot(axes.mT * along, axes)
            identity = library.cast(engine.eye(d), axes.dtype)
            return engine.products.dot(axes.mT * (along - across), axes) + across * identity


def log_densities(model: PCAModel, x: Array) -> Array:
    """Under probabilistic PCA (Tipping and Bishop, 1999), with no d × d matrix."""
    xp, (k, d) = library_of(model.components).xp, model.components.shape
    variances, noise = _invertible(model)
    scores = model.transform(x)
    total = xp.sum(scores * scores / variances, axis=1) + xp.sum(xp.log(variances))
    if k < d:
        total = total + model.reconstruction_error(x) / noise + (d - k) * xp.log(noise)
    return (total + d * math.log(2 * math.pi)) / -2


def _invertible(model: PCAModel) -> tuple[Array, Array]:
    """The variances of the components and of the noise, raised to the null level."""
    library = library_of(model.components)
    xp, dtype = library.xp, model.components.dtype
    floor = null_level(model.total_variance, library.eps(dtype))
    floor = engine_for(library, native=True).at_least(floor, float(xp.finfo(dtype).smallest_normal))
    return xp.maximum(model.explained_variance, floor), xp.maximum(model.noise_variance, floor)
