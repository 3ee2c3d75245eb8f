"""`sklearn.decomposition.IncrementalPCA`, on `anypca.Accumulator`."""

from typing import Any, Self

from sklearn import decomposition

from anypca._backend import Array, convert, library_of
from anypca._pca.accumulator import Accumulator
from anypca._pca.fit import fit
from anypca._sources.copies import all_rows
from anypca._sources.opening import open_rows
from anypca.sklearn._base import require_finite
from anypca.sklearn._linear import LinearEstimator

# What a batch makes stale. It is computed again when it is next read.
_RESULTS = (
    "model_",
    "components_",
    "mean_",
    "var_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
)


class IncrementalPCA(LinearEstimator, decomposition.IncrementalPCA):
    """PCA of rows that come in batches, with scikit-learn's parameters, attributes and methods.

    The result is the exact PCA of all rows so far, however they were cut, so `batch_size` and
    `copy` do nothing. It keeps the rows until they outnumber the d features, and from then on a
    d × d matrix.

    Attributes:
        model_: The fitted `anypca.PCAModel`, for `anypca.stats` and `anypca.plot`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget earlier batches, and fit `X`. It may be a memmap, and more batches may follow."""
        self._validate_params()
        X = self._rows(X, reset=True, least=2)
        self._start(X)
        self.batch_size_ = self.batch_size or 5 * X.shape[1]
        self._solve()
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch, dense or sparse. The components are computed when they are next used."""
        if "n_samples_seen_" not in self.__dict__:
            self._validate_params()
            self._start(self._rows(X, reset=True))
        elif self.n_components not in (None, self.n_components_):
            raise ValueError(
                f"n_components was {self.n_components_} and is now {self.n_components}. Set it "
                "back, or start again with fit."
            )
        else:
            self._add(self._rows(X))
        return self

    def _start(self, X: Array) -> None:
        (n, d), k = X.shape, self.n_components or min(X.shape)
        if k > d:
            raise ValueError(
                f"n_components={k} invalid for n_features={d}, need more rows than columns for "
                f"IncrementalPCA processing. Ask for at most {d} components."
            )
        if k > n:
            raise ValueError(
                f"n_components={k} must be less or equal to the batch number of samples {n} for "
                "the first partial_fit call. Start with a larger batch."
            )
        self._total = Accumulator()
        self._held: list[Array] = []
        self.__dict__.pop("n_samples_seen_", None)
        self._add(X)
        self.n_components_ = k

    def _add(self, X: Array) -> None:
        seen = self.__dict__.get("n_samples_seen_", 0) + X.shape[0]
        if seen <= X.shape[1]:
            require_finite(X)
            source = open_rows(X)
            with source.engine.working():
                self._held.append(source.engine.export(all_rows(source)))
        else:
            self._total.update(X)
            while self._held:
                self._total.update(self._held.pop())
        self.n_samples_seen_ = seen
        for name in _RESULTS:
            self.__dict__.pop(name, None)

    def _solve(self) -> None:
        n = self.n_samples_seen_
        options: Any = {"whiten": bool(self.whiten), "correction": int(n > 1)}
        if self._held:
            library = library_of(self._held[0])
            self._held = [library.xp.concat([convert(rows, library) for rows in self._held])]
            model = fit(self._held[0], self.n_components_, **options)
        else:
            model = self._total.fit(self.n_components_, **options)
        self._adopt(model)
        self.var_ = model.feature_variance * ((n - 1) / n)

    def __getattr__(self, name: str) -> Any:
        if name not in _RESULTS or "n_samples_seen_" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._solve()
        return self.__dict__[name]
