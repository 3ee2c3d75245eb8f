"""The result of a kernel PCA."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from anypca._backend import Array, Library, Rows, library_of
from anypca._inputs.dispatch import from_rows, from_scores
from anypca._kernel import features
from anypca._kernel.features import FeatureMap
from anypca._kernel.kernel import Kernel
from anypca._kernel.preimage import Preimage, learn_preimage
from anypca._linalg import Engine, engine_for
from anypca._linalg.threads import serial
from anypca._models.components import count_to_keep
from anypca._models.display import model_html
from anypca._models.mapping import BlockFunction, RowFunction, RowMapper, in_strips, map_dense
from anypca._models.model import Diagnostics
from anypca._models.standardisation import Standardisation
from anypca._models.store import Record, derive


def calling(kernel: Kernel) -> AbstractContextManager[object]:
    """A context in which a user's function is never called from other threads."""
    return serial() if callable(kernel.function) else nullcontext()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelModel(Record, kind="kernel_pca"):
    """A fitted kernel PCA. It is immutable, and its arrays have the library and device of the data.

    Attributes:
        eigenvalues: The eigenvalues of the centred kernel matrix, in descending order, and 0 for
            null components. Each is the sum of the fitted rows' squared scores.
        total_variance: The variance of the rows in the kernel's feature space. An approximate fit
            estimates it.
        rank: How many eigenvalues are more than rounding error. The other components are null.
        kernel: Its `function`, `gamma`, `degree` and `coef0`.
        rows: The rows that the model keeps: all of an exact fit, the landmarks, or a sample for
            Fourier features. None for a linear or a precomputed kernel.
        scores: The scores of `rows`, or of all fitted rows where that is None.
        coefficients: The weights of a row's features in each score, from which `offset` is then
            subtracted. The features are kernel values against `rows`, or an explicit map.
        origin: What an explicit map subtracts from a row or from its direction, or None.
        waves: The frequencies and phases of Fourier features, or None.
        widened: Whether features are computed in float64, whatever the model's dtype.
        mean: With `standardize`, what is subtracted from each column, and else None.
        scale: What each is then divided by. `rows` and `origin` have been through both steps.
        n_samples: The number of fitted rows.
        n_features: The number of their columns.
        feature_names: The column names of a data frame, or None.
        feature_axis: Where the features are: -1 if they came last.
        diagnostics: What the fit did, and why. The error estimate of an approximate fit does not
            include the approximation.
    """

    eigenvalues: Array
    total_variance: Array
    rank: int
    kernel: Kernel
    rows: Array
    scores: Array
    coefficients: Array
    offset: Array
    origin: Array
    waves: Array
    widened: bool
    mean: Array
    scale: Array
    n_samples: int
    n_features: int
    feature_names: tuple[Any, ...] | None
    feature_axis: int
    diagnostics: Diagnostics

    @property
    def n_components(self) -> int:
        return self.eigenvalues.shape[0]

    @property
    def standardize(self) -> bool:
        return self.scale is not None

    @property
    def component_names(self) -> tuple[str, ...]:
        """`("KPC1", "KPC2", …)`."""
        return tuple(f"KPC{i + 1}" for i in range(self.n_components))

    @property
    def explained_variance(self) -> Array:
        """The variance of each score, with the divisor n − 1."""
        return self.eigenvalues / (self.n_samples - 1)

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of `total_variance`. It means little for an indefinite kernel."""
        total = self.total_variance
        return self.explained_variance / self._library.xp.where(total > 0, total, 1.0)

    def transform(self, x: Any) -> Any:
        """Project rows on the components, which have length 1 in the kernel's feature space.

        `x` may be what `PCAModel.transform` takes. For a precomputed kernel, each row holds a new
        sample's kernel values against the fitted ones. Null components score 0.
        """
        return from_rows(self, self._scores_of, x)

    def _scores_of(self, x: Array) -> Array:
        widths = self.n_features, self.n_components
        first = (
            Standardisation(self.mean[None, :], self.scale[None, :]) if self.standardize else None
        )
        if self.kernel.function == "linear":
            first = first or Standardisation(self.origin[None, :])
            return self._mapper.map(RowFunction(self._along_axes, *widths, "features", first), x)
        prepare = partial(self._prepare, self._to_scores)
        function = RowFunction(prepare, *widths, "features", first, costly=True)
        with calling(self.kernel):
            return self._mapper.map(function, x)

    def inverse_transform(self, scores: Any) -> Any:
        """Rows that have about these scores, in the units of the data.

        For a linear kernel they are exact. Otherwise they come from a ridge regression of `rows`
        on `scores`, which the first call fits.
        """
        return from_scores(self, self._rows_of, scores)

    def _rows_of(self, scores: Array) -> Array:
        if self.kernel.function == "precomputed":
            raise ValueError(
                "A precomputed kernel has no rows to go back to. Fit the rows themselves, with the "
                "kernel as a name or a function."
            )
        widths = self.n_components, self.n_features
        function = RowFunction(
            partial(self._prepare, self._to_rows), *widths, "scores", costly=True
        )
        return self._mapper.map(function, scores)

    def truncate(self, k: int | float) -> "KernelModel":
        """The model with only its first `k` components, or the fewest that explain that share."""
        k = count_to_keep(k, self.explained_variance_ratio)
        if not 0 <= k <= self.n_components:
            raise ValueError(f"k must be from 0 to the model's {self.n_components}, but is {k}.")
        with self._library.making_model():
            return derive(
                self,
                eigenvalues=self.eigenvalues[:k],
                coefficients=self.coefficients[:k, :],
                offset=self.offset[:k],
                scores=self.scores[:, :k],
                rank=min(self.rank, int(k)),
            )

    @cached_property
    def _library(self) -> Library:
        return library_of(self.eigenvalues)

    @cached_property
    def _engine(self) -> Engine:
        return engine_for(self._library)

    @cached_property
    def _mapper(self) -> RowMapper:
        return RowMapper(self.coefficients, self.feature_axis)

    @cached_property
    def _prepared(self) -> dict[str, BlockFunction]:
        return {}

    def _prepare(self, make: Callable[[Engine], FeatureMap], engine: Engine) -> BlockFunction:
        """Making a function reads all of `rows`, so it is kept, unless it is being traced."""
        if engine.xp is not self._engine.xp or self._library.tracks_gradient(self.offset):
            return partial(map_dense, make(engine))
        if make.__name__ not in self._prepared:
            with engine.working():
                self._prepared[make.__name__] = partial(map_dense, make(engine))
        return self._prepared[make.__name__]

    def _along_axes(self, engine: Engine) -> BlockFunction:
        axes, offset = engine.borrow(self.coefficients), engine.borrow(self.offset)
        if self.standardize:  # z-scores are near the origin, so it can come off after the product
            offset = offset + engine.products.dot(engine.borrow(self.origin)[None, :], axes.mT)
        return lambda block: block.times(axes) - offset

    def _to_scores(self, engine: Engine) -> FeatureMap:
        xp, borrow = engine.xp, engine.borrow
        coefficients = engine.cast(borrow(self.coefficients), engine.wide)
        offset = borrow(self.offset)
        dtype = engine.wide if self.widened else offset.dtype
        feature_map: FeatureMap = _unchanged
        if self.waves is not None:
            feature_map = features.fourier(engine, borrow(self.origin), borrow(self.waves), dtype)
        elif self.origin is not None:
            feature_map = features.directions(engine, borrow(self.origin), dtype)
        else:
            # Storing rounded their sums away from 0, which a kernel far from 0 would magnify.
            coefficients = coefficients - xp.mean(coefficients, axis=1, keepdims=True)
            if self.rows is not None:
                feature_map = features.similarity(self.kernel, engine, borrow(self.rows), dtype)
                dtype = feature_map.dtype
        weights, offset = engine.cast(coefficients.mT, dtype), engine.cast(offset, dtype)

        def project(rows: Rows) -> Rows:
            return engine.products.dot(engine.cast(feature_map(rows), dtype), weights) - offset

        return lambda rows: in_strips(engine, project, rows, weights.shape[0])

    def _to_rows(self, engine: Engine) -> FeatureMap:
        to_kernel_inputs = self._to_kernel_inputs(engine)
        if not self.standardize:
            return to_kernel_inputs
        mean, scale = engine.borrow(self.mean), engine.borrow(self.scale)
        return lambda scores: to_kernel_inputs(scores) * scale + mean

    def _to_kernel_inputs(self, engine: Engine) -> FeatureMap:
        if self.kernel.function != "linear":
            return self._preimage.function(engine)
        axes, origin, offset = map(engine.borrow, (self.coefficients, self.origin, self.offset))
        dot = engine.products.dot
        return lambda scores: dot(engine.cast(scores, axes.dtype) + offset, axes) + origin

    @cached_property
    def _preimage(self) -> Preimage:
        engine = self._engine
        with engine.working():
            return learn_preimage(engine, engine.borrow(self.scores), engine.borrow(self.rows))

    def _repr_html_(self) -> str:
        return model_html(self)

    def __repr__(self) -> str:
        shares = self._library.to_numpy(self.explained_variance_ratio)
        parts = [f"{self.n_components} components of {self.n_features} features"]
        parts += [f"{self.n_samples:,} samples", str(self.kernel)]
        if self.diagnostics.solver == "nystrom":
            parts.append(f"{self.scores.shape[0]} landmarks")
        if self.waves is not None:
            parts.append(f"{self.coefficients.shape[1]} Fourier features")
        parts.append(f"{shares.sum():.1%} of the variance")
        if self.standardize:
            parts.append("standardised")
        if self.rank < self.n_components:
            parts.append(f"rank {self.rank}")
        return f"KernelModel({', '.join(parts)}, {shares.dtype} {self._library})"


def _unchanged(rows: Rows) -> Rows:
    return rows
