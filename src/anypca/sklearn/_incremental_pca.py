"""`sklearn.decomposition.IncrementalPCA`, on `anypca.Accumulator`."""

from functools import reduce
from typing import Any, Self, TypeAlias

from sklearn import decomposition

from anypca._backend import Array, convert, library_of
from anypca._inputs.arguments import check_flag
from anypca._pca.accumulator import Accumulator, row_count
from anypca._pca.fit import fit
from anypca._rows.copies import all_rows
from anypca._rows.opening import open_rows
from anypca.sklearn._base import require_finite
from anypca.sklearn._linear import LinearEstimator

# The rows so far: copies of them until they outnumber the features, and then their moments.
_Seen: TypeAlias = tuple[Array, ...] | Accumulator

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
        if "_seen" not in vars(self):
            self._validate_params()
            self._start(self._rows(X, reset=True))
        elif self.n_components not in (None, self.n_components_):
            raise ValueError(
                f"n_components was {self.n_components_} and is now {self.n_components}. Set it "
                "back, or start again with fit."
            )
        else:
            self._add(self._rows(X), self._seen)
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
        self.__dict__.pop("_seen", None)
        self.n_components_ = k
        self._add(X, ())

    def _add(self, X: Array, seen: _Seen) -> None:
        """In an order that leaves all of `X` counted or none, wherever it is interrupted."""
        for name in _RESULTS:
            self.__dict__.pop(name, None)
        if isinstance(seen, Accumulator):
            seen.update(X)
        elif _count(seen) + X.shape[0] > X.shape[1]:
            self._seen: _Seen = reduce(Accumulator.update, (X, *seen), Accumulator())
        else:
            require_finite(X)
            source = open_rows(X)
            with source.engine.working():
                self._seen = (*seen, source.engine.export(all_rows(source)))

    def _solve(self) -> None:
        n = self.n_samples_seen_
        options: Any = {"whiten": check_flag(self.whiten, "whiten"), "correction": int(n > 1)}
        if isinstance(self._seen, Accumulator):
            model = self._seen.fit(self.n_components_, **options)
        else:
            library = library_of(self._seen[0])
            rows = library.xp.concat([convert(rows, library) for rows in self._seen])
            self._seen, model = (rows,), fit(rows, self.n_components_, **options)
        self._adopt(model)
        self.var_ = model.feature_variance * ((n - 1) / n)

    def __sklearn_is_fitted__(self) -> bool:
        """Assigning `components_` counts too, as it does in scikit-learn."""
        return "_seen" in vars(self) or "components_" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in (*_RESULTS, "n_samples_seen_") or "_seen" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name == "n_samples_seen_":
            return _count(self._seen)
        self._solve()
        return vars(self)[name]


def _count(seen: _Seen) -> int:
    return row_count(seen) if isinstance(seen, Accumulator) else sum(x.shape[0] for x in seen)
