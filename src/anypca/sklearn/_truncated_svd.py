"""`sklearn.decomposition.TruncatedSVD`, on `anypca.fit` without centring."""

import math
from typing import Any, Self

from sklearn import decomposition

from anypca._backend import Array
from anypca._linalg.transfer import to_device
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._rows.opening import open_rows
from anypca.sklearn._assigned import assembled
from anypca.sklearn._base import arpack_tol, moved_to, seed_of
from anypca.sklearn._linear import ProjectingEstimator


class TruncatedSVD(ProjectingEstimator, decomposition.TruncatedSVD):
    """The truncated SVD, with scikit-learn's parameters, attributes and methods.

    Each `algorithm` meets the accuracy contract, on dense and sparse input, and `"arpack"` asks for
    the residual `tol`. `n_iter`, `n_oversamples` and `power_iteration_normalizer` do nothing.

    Attributes:
        model_: The fitted `anypca.PCAModel`, which is not centred.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the rows of `X`."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """The same as `fit` and then `transform`."""
        self._validate_params()
        X = self._rows(X, reset=True)
        model = fit(
            X,
            self._count(*X.shape),
            center=False,
            correction=0,
            tol=arpack_tol(self.tol) if self.algorithm == "arpack" else None,
            seed=seed_of(self.random_state),
        )
        scores = model.transform(X)
        self.model_ = self._named(model)
        self.components_, self.singular_values_ = model.components, model.singular_values
        self.explained_variance_, self.explained_variance_ratio_ = _variances(scores, X)
        return scores

    def _model_for(self, x: Array) -> PCAModel:
        model = getattr(self, "model_", None)
        if model is None or model.components is not self.components_:
            model = assembled(self.components_)
        return moved_to(x, model, model.components)

    def _count(self, n: int, d: int) -> int:
        """As in scikit-learn, `"randomized"` gives fewer components where there are fewer rows."""
        if self.n_components > d:
            raise ValueError(f"n_components({self.n_components}) must be <= n_features({d}).")
        if self.algorithm == "arpack" and self.n_components >= min(n, d):
            raise ValueError(
                f'With algorithm="arpack", n_components must be below min(n_samples={n}, '
                f'n_features={d}), but is {self.n_components}. Use algorithm="randomized".'
            )
        return min(int(self.n_components), n)


def _variances(scores: Array, x: Array) -> tuple[Array, Array]:
    """Of the scores about their mean, and as shares of the rows' variance about theirs.

    The model's are about the origin, and taking the mean off those could cancel all their digits.
    """
    sources = open_rows(scores), open_rows(x)
    engine, dtype = sources[0].engine, sources[0].dtype
    with engine.working():
        along, features = (
            source.moments(dtype, cross=False, each_column=True).deviation[0, :] ** 2
            for source in sources
        )
        variances, shares = to_device(
            engine, along, along / (features.sum() or math.inf), dtype=dtype
        )
        return engine.export(variances), engine.export(shares)
