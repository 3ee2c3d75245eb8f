"""The result of an ICA."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anypca._backend import Array, library_of
from anypca._inputs.dispatch import from_rows, from_scores
from anypca._models.display import model_html
from anypca._models.mapping import RowMapper
from anypca._models.projection import Projection
from anypca._models.pytrees import register_with_jax
from anypca._models.store import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ICAModel(Record, kind="ica"):
    """A fitted ICA. It is immutable, and its arrays have the library and device of the data.

    The sources have mean 0 and variance 1, with the divisor n. They come in descending order of
    `explained_variance`, and each column of `mixing` has its largest entry positive.

    Attributes:
        unmixing: k × d. The sources are `(x - mean) @ unmixing.T`.
        mixing: d × k. The rows are about `sources @ mixing.T + mean`.
        whitening: k × d. `unmixing` is a rotation of it.
        mean: The mean of each feature.
        feature_variance: The variance of each feature, with the divisor n.
        n_iter: The steps that read all rows: with deflation, the most for any source.
        converged: Whether the last step was within `tol`.
        n_samples: The number of fitted rows.
        feature_names: The column names of a data frame, or None.
        feature_axis: Where the features are: -1 if they came last.
    """

    unmixing: Array
    mixing: Array
    whitening: Array
    mean: Array
    feature_variance: Array
    n_iter: int
    converged: bool
    n_samples: int
    feature_names: tuple[Any, ...] | None
    feature_axis: int

    _mapper: RowMapper = field(init=False)

    def __post_init__(self) -> None:
        register_with_jax(type(self))
        object.__setattr__(self, "_mapper", RowMapper(self.unmixing, self.feature_axis))

    @property
    def n_components(self) -> int:
        return self.unmixing.shape[0]

    @property
    def n_features(self) -> int:
        return self.unmixing.shape[1]

    @property
    def component_names(self) -> tuple[str, ...]:
        """`("IC1", "IC2", …)`."""
        return tuple(f"IC{i + 1}" for i in range(self.n_components))

    @property
    def explained_variance(self) -> Array:
        """The variance that each source adds to the features together."""
        return library_of(self.mixing).xp.sum(self.mixing * self.mixing, axis=0)

    @property
    def explained_variance_ratio(self) -> Array:
        """Each source's share of the sum of `feature_variance`."""
        return self.explained_variance / library_of(self.mixing).xp.sum(self.feature_variance)

    def transform(self, x: Any) -> Any:
        """The sources in rows, which may be what `PCAModel.transform` takes."""
        function = self._through(self.unmixing).to_scores()
        return from_rows(self, partial(self._mapper.map, function), x)

    def inverse_transform(self, sources: Any) -> Any:
        """The rows that these sources mix into. Set a source to 0 to remove it from the data."""
        function = self._through(self.mixing.mT).to_rows()
        return from_scores(self, partial(self._mapper.map, function), sources)

    def _through(self, matrix: Array) -> Projection:
        return Projection(self.mean[None, :], None, matrix, self.feature_variance[None, :])

    def _repr_html_(self) -> str:
        return model_html(self)

    def __repr__(self) -> str:
        library = library_of(self.mixing)
        shares = library.to_numpy(self.explained_variance_ratio)
        return (
            f"ICAModel({self.n_components} sources of {self.n_features} features, "
            f"{self.n_samples:,} samples, {shares.sum():.1%} of the variance, "
            f"{'converged' if self.converged else 'not converged'} after {self.n_iter} steps, "
            f"{shares.dtype} {library})"
        )
