"""`sklearn.decomposition.IncrementalPCA`, on `anypca.Accumulator`."""

from dataclasses import replace
from functools import reduce
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn import decomposition

from anypca._backend import Array, convert, library_of
from anypca._inputs.arguments import check_flag
from anypca._inputs.checks import as_array
from anypca._models.model import PCAModel
from anypca._models.store import plain_number
from anypca._pca.accumulator import Accumulator, row_count
from anypca._pca.fit import fit
from anypca._rows.copies import all_rows
from anypca._rows.opening import open_rows
from anypca.sklearn._assigned import Past
from anypca.sklearn._base import is_same, require_finite
from anypca.sklearn._linear import LinearEstimator
from anypca.sklearn._nulls import with_settled_nulls

# The rows so far: copies of them until they outnumber the features, and then their moments.
# A sketch takes over where either would be too large.
_Seen: TypeAlias = tuple[Array, ...] | Accumulator

_MOST_EXACT_BYTES = 10**9
_DIRECTIONS_PER_COMPONENT, _FEWEST_DIRECTIONS = 4, 32  # of a sketch. Fewer would be no faster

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
    "n_samples_seen_",
)
# Those that `partial_fit` goes on from, with `n_samples_seen_`, if users have assigned to them.
_STATE = ("components_", "singular_values_", "mean_", "var_")


class IncrementalPCA(LinearEstimator, decomposition.IncrementalPCA):
    """PCA of rows that come in batches, with scikit-learn's parameters, attributes and methods.

    The result is the exact PCA of all rows so far, however they were cut, so `batch_size` and
    `copy` do nothing. It keeps the rows until they outnumber the d features, and from then on a
    d × d matrix. Where that state would exceed 1 GB, it keeps a sketch of four directions for each
    component. The result of `partial_fit` is then within `model_.diagnostics.sketch_error`.

    Attributes:
        model_: The fitted `anypca.PCAModel`, for `anypca.stats` and `anypca.plot`.
    """

    _seen: _Seen
    _past: Past | None = None  # stands for the rows before `_seen`, if attributes were assigned

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget earlier batches, and fit `X`. It may be a memmap, and more batches may follow."""
        self._validate_params()
        X = self._rows(X, reset=True, least=2)
        self._start(X)
        self.batch_size_ = self.batch_size or 5 * X.shape[1]
        self._solve((X,) if getattr(self._seen, "sketch", None) else None)
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch, dense or sparse. The components are computed when they are next used."""
        own = vars(self)
        is_reset = own.get("n_samples_seen_") == 0 or own.get("components_", 0) is None
        if is_reset or not self.__sklearn_is_fitted__():
            self._validate_params()
            self._start(self._rows(X, reset=True))
            return self
        is_edited = self._was_edited()
        k = as_array(self.components_).shape[0] if is_edited else self.n_components_
        if self.n_components not in (None, k):
            raise ValueError(
                f"n_components was {k} and is now {self.n_components}. Set it back, or start again "
                "with fit."
            )
        X = self._rows(X, adding=True)
        if not is_edited:
            self._add(X, self._seen, self._past, k)
            return self
        past = Past.of(self, library_of(X))
        if X.shape[1] != (d := past.rows.shape[1]):
            raise ValueError(f"X has {X.shape[1]} features, but components_ has {d}.")
        self._add(X, (), past, k)
        self.n_components_, self.n_features_in_ = k, d
        return self

    def _was_edited(self) -> bool:
        own, solved = vars(self), vars(self).get("_solved", {})
        if "_seen" not in own or own.get("n_samples_seen_", n := self._count()) != n:
            return True
        present = [name for name in _STATE if name in own]
        return not all(name in solved and is_same(own[name], solved[name]) for name in present)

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
        self._add(X, (), None, k)

    def _add(self, X: Array, seen: _Seen, past: Past | None, k: int) -> None:
        """In an order that leaves all of `X` counted or none, wherever it is interrupted."""
        stale = (*_RESULTS, "_solved")
        kept = {name: value for name, value in vars(self).items() if name not in stale}
        if isinstance(seen, Accumulator):
            self.__dict__ = kept
            seen.update(X)
        elif (sketch := _sketch_size(X, n := _count(seen) + X.shape[0], k)) or n > X.shape[1]:
            seen = reduce(Accumulator.update, (X, *seen), Accumulator(sketch=sketch))
        else:
            require_finite(X)
            source = open_rows(X)
            with source.engine.working():
                seen = (*seen, source.engine.export(all_rows(source)))
        self.__dict__ = kept | {"_seen": seen, "_past": past}

    def _count(self) -> float:
        return _count(self._seen) + (plain_number(self._past.n_samples) if self._past else 0)

    def _solve(self, at_hand: _Seen | None = None) -> None:
        """Attributes that users have assigned since the last batch stay as they are.

        If all rows are still `at_hand`, they give a better model than their sketch.
        """
        n, assigned = self._count(), {k: v for k, v in vars(self).items() if k in _RESULTS}
        if not isinstance(self._seen, Accumulator):
            library = library_of(self._seen[0])
            self._seen = (library.xp.concat([convert(rows, library) for rows in self._seen]),)
        options: Any = {"whiten": check_flag(self.whiten, "whiten"), "correction": int(n > 1)}
        model = _fit(at_hand or self._seen, self._past, self.n_components_, options)
        self._adopt(with_settled_nulls(model, self.n_components_))
        self.var_, self.n_samples_seen_ = model.feature_variance * ((n - 1) / n), n
        copy = library_of(self.var_).copy
        self._solved = {name: copy(getattr(self, name), self.var_.dtype) for name in _STATE}
        self.__dict__.update(assigned)

    def __sklearn_is_fitted__(self) -> bool:
        """Assigning `components_` counts too, as it does in scikit-learn."""
        return "_seen" in vars(self) or "components_" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in _RESULTS or "_seen" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name == "n_samples_seen_":
            return self._count()
        self._solve()
        return vars(self)[name]


def _count(seen: _Seen) -> int:
    return row_count(seen) if isinstance(seen, Accumulator) else sum(x.shape[0] for x in seen)


def _sketch_size(X: Array, n: int, k: int) -> int | None:
    """For `n` rows like those of `X`. None if the exact state is small, or a sketch no smaller."""
    library, d = library_of(X), X.shape[1]
    itemsize = library.xp.finfo(library.float_for(X.dtype)).bits // 8
    exact_bytes = 8 * d * d if n > d else itemsize * n * d
    size = max(_DIRECTIONS_PER_COMPONENT * k, _FEWEST_DIRECTIONS)
    return size if exact_bytes > max(_MOST_EXACT_BYTES, 8 * size * d) else None


def _fit(seen: _Seen, past: Past | None, k: int, options: dict[str, Any]) -> PCAModel:
    if past is None:
        return (
            seen.fit(k, **options) if isinstance(seen, Accumulator) else fit(seen[0], k, **options)
        )
    library, options = library_of(past.rows), options | {"weight_kind": "counts"}
    if isinstance(seen, Accumulator):
        earlier = Accumulator(sketch=seen.sketch).update(past.rows, past.weights)
        model = earlier.merge(seen).fit(k, **options)
    else:
        rows = library.xp.concat([past.rows, convert(seen[0], library, library.wide)])
        model = fit(rows, k, weights=np.r_[past.weights, np.ones(_count(seen))], **options)
    rest, others = past.rest / (model.n_samples - model.correction), model.n_features - k
    noise = model.noise_variance + library.xp.sum(rest) / others if others else model.noise_variance
    model = replace(model, feature_variance=model.feature_variance + rest, noise_variance=noise)
    return model.to(dtype=past.dtype)
