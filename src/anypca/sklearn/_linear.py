"""What linear estimators share: a `PCAModel`, and for a PCA the Gaussian that it stands for."""

from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from anypca._backend import Array, library_of
from anypca._linalg import engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._solve.contract import null_level
from anypca.sklearn._assigned import assembled, like_components
from anypca.sklearn._base import (
    Estimator,
    as_matrix,
    finite_result,
    is_same,
    moved_to,
    require_finite,
)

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
        require_finite(X := as_matrix(X, self))
        return self._model_for(X).inverse_transform(X)


class LinearEstimator(ProjectingEstimator):
    def _adopt(self, model: PCAModel) -> None:
        self.model_ = self._named(model)
        self.components_ = model.components
        self.mean_ = model.mean
        # A copy, so that an edit in place shows.
        variances = model.explained_variance
        self.explained_variance_ = library_of(variances).copy(variances, variances.dtype)
        self.explained_variance_ratio_ = model.explained_variance_ratio
        self.singular_values_ = model.singular_values
        self.noise_variance_ = model.noise_variance[()]
        self.n_components_ = model.n_components

    def _model_for(self, x: Array) -> PCAModel:
        """Without whitening, scores need no variances, so users need not assign any."""
        return self._model_of(x, bool(self.whiten), with_variances=bool(self.whiten))

    def _model_of(self, x: Array, whiten: bool, with_variances: bool = True) -> PCAModel:
        fitted: Any = getattr(self, "model_", None)
        variances = self.explained_variance_ if with_variances else None
        is_fitted = fitted and self.components_ is fitted.components and self.mean_ is fitted.mean
        if is_fitted and (variances is None or is_same(variances, fitted.explained_variance)):
            model = fitted if whiten == fitted.whiten else replace(fitted, whiten=whiten)
        else:
            model = assembled(self.components_, self.mean_, variances, whiten)
        return moved_to(x, model, model.components)

    def _noise(self, model: PCAModel) -> Array:
        return like_components(self.noise_variance_, model.components)

    def _regular_model(self, x: Array) -> PCAModel:
        """The model where `x` is, with its variances raised to the null level."""
        model = self._model_of(x, whiten=False)
        variances, noise = _invertible(model, self._noise(model))
        return replace(
            model, explained_variance=variances, noise_variance=noise, rank=model.n_components
        )

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA. Its trace is the data's total variance."""
        check_is_fitted(self)
        model = self._model_of(self.components_, whiten=False)
        return _gaussian(model.components, model.explained_variance, self._noise(model))

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`. A null variance counts as the least that is not."""
        check_is_fitted(self)
        model = self._regular_model(self.components_)
        return _gaussian(model.components, 1 / model.explained_variance, 1 / model.noise_variance)


def _gaussian(axes: Array, along: Array, across: Array) -> Array:
    """The matrix with the eigenvalues `along` the `axes`, and `across` them elsewhere."""
    library, (k, d) = library_of(axes), axes.shape
    engine = engine_for(library, native=True)
    task = f"A matrix of {d} × {d} values"
    require_memory(engine, _BYTES_PER_ENTRY * d * d, task, "Use score_samples, which needs none.")
    with library.full_precision():
        if k == d:
            return engine.products.dot(axes.mT * along, axes)
        identity = library.cast(engine.eye(d), axes.dtype)
        return engine.products.dot(axes.mT * (along - across), axes) + across * identity


def _invertible(model: PCAModel, noise: Array) -> tuple[Array, Array]:
    """The variances of the components and of the noise, raised to the null level."""
    library = library_of(model.components)
    xp, dtype = library.xp, model.components.dtype
    total = xp.sum(model.explained_variance) + noise * (model.n_features - model.n_components)
    floor = null_level(total, library.eps(dtype))
    floor = engine_for(library, native=True).at_least(floor, float(xp.finfo(dtype).smallest_normal))
    return xp.maximum(model.explained_variance, floor), xp.maximum(noise, floor)
