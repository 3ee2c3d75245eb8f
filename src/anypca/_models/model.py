"""The result of a fit."""

import math
from dataclasses import FrozenInstanceError, dataclass, field, replace
from functools import partial
from typing import Any, Self, get_args

import numpy as np

from anypca._backend import Array, DType, Library, is_array, is_complex
from anypca._backend.library import COMPLEX_SCOPE
from anypca._inputs.arguments import check_choice, check_flag, real_number
from anypca._inputs.dispatch import (
    filled_in,
    from_rows,
    from_scores,
    is_frame,
    like_rows,
    one_for_each_row,
    unpack,
)
from anypca._inputs.layout import Layout
from anypca._linalg import engine_for
from anypca._linalg.complex import embedded, paired
from anypca._models.batch import fields_of_members
from anypca._models.complex import ComplexMapper, for_interleaved_rows
from anypca._models.components import (
    Components,
    component_positions,
    count_to_keep,
    overlaps_with,
    take_rows,
)
from anypca._models.display import model_html, pca_text
from anypca._models.gaps import GapMapper, Gaps, Missing, MissingInRows
from anypca._models.mapping import RowFunction, RowMapper
from anypca._models.moving import refuse_to_vanish, still_resolved
from anypca._models.normal import to_distances, to_log_densities
from anypca._models.projection import Projection
from anypca._models.pytrees import register_with_jax
from anypca._models.store import Record, derive
from anypca._models.whitening import Whiten, check_range, tie_mixing, whitening_factors
from anypca._solve.contract import null_level

ESTIMATING_SOLVER = "em"  # in the diagnostics of a fit that has estimated missing cells


@dataclass(frozen=True)
class Diagnostics(Record, kind="diagnostics"):
    """What a fit did, and why.

    Attributes:
        solver: The solver that gave the result.
        reason: Why it was chosen.
        passes: How many times the data were read.
        error_estimate: The largest estimated error, as a multiple of what the accuracy contract
            allows. Up to 1, the contract holds. It is infinite if missing cells were estimated.
            Inside a traced function it is an array, and infinite if the data were bad.
        dropped_rows: How many rows were left out for their missing cells, where none was estimated.
        estimated_share: The share of the cells that were estimated, among the rows that have a
            value and the columns that vary. None if the fit did not estimate, or did not record it.
        weighted_rows: How many rows had weight, where that limits the rank otherwise than
            `n_samples` suggests. None elsewhere.
        sketch_error: For the model of a sketch, a bound on its error as a share of its largest
            variance. Each true variance exceeds the model's by at most that. None elsewhere.
    """

    solver: str
    reason: str
    passes: int
    error_estimate: float
    dropped_rows: int = 0
    estimated_share: float | None = None
    weighted_rows: int | None = None
    sketch_error: float | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class PCAModel(Record, kind="pca"):
    """A fitted PCA. It is immutable, and its arrays have the library and device of the data.

    With `batch_dims` or `groups`, every array has the batch axes in front. So have the rows that
    its methods take. Along an axis of length 1, as in `x[None]`, all members get the same rows.

    Attributes:
        components: The principal axes as orthonormal rows, k × d. For complex data they are Vᴴ, so
            that scores are `(x - mean) @ components.conj().T`.
        explained_variance: The variance along each axis, in descending order.
        mean: What is subtracted from each feature: its mean, the point that the fit was given, or
            else zeros. It is NaN for a feature that had no value.
        scale: What each feature is then divided by: its standard deviation, the scale that the fit
            was given, or else ones.
        feature_variance: The variance of each feature after centring and scaling.
        noise_variance: The mean variance of the d − k directions that were discarded.
        n_samples: The number of rows, or None if it is not known. With weights that count rows it
            is their sum, and with relative weights it is (Σw)²/Σw².
        counts_assumed: Whether whole weights above 1 were taken to count rows, for want of a
            `weight_kind`. Statistics that depend on `n_samples` then ask for one.
        rank: How many of the components are not null. A null component has a variance that is too
            small to be told from rounding error.
        feature_names: The column names of a data frame, or None.
        groups: The label of each member of a batch that was fitted with `groups`, or None.
        gap_loadings: Those of the factor model that fills gaps, in centred and scaled units. None
            unless the fit estimated cells, and wherever the components fill them better.
        gap_deviations: The deviation of each feature's noise in that model.
        diagnostics: What the fit did, and why.
        center: Whether `mean` is that of the rows.
        standardize: Whether `scale` holds the standard deviations of the rows.
        center_given: Whether `mean` was passed to the fit as `center`, which is then false here.
        scale_given: Likewise for `scale` and `standardize`.
        whiten: As passed to the fit, as are `correction` and `missing`.
        whiten_power: With `whiten`, scores are divided by (λ + `whiten_eps`) to this power.
        feature_axis: Where the features are: -1 if they came last.
    """

    components: Array
    explained_variance: Array
    mean: Array
    scale: Array
    feature_variance: Array
    noise_variance: Array
    n_samples: Any
    rank: Any
    feature_names: tuple[Any, ...] | None
    diagnostics: Diagnostics
    center: bool
    standardize: bool
    center_given: bool = False
    scale_given: bool = False
    whiten: Whiten
    whiten_power: float = 0.5
    whiten_eps: float = 0.0
    correction: float
    feature_axis: int
    missing: Missing = "raise"
    counts_assumed: bool = False
    groups: tuple[Any, ...] | None = None
    gap_loadings: Array = None
    gap_deviations: Array = None
    # After a differentiable fit, k × k zeros with the derivative of the covariance between each two
    # components. Where their variances tie, whitening needs that, and no other array has it.
    _coupling: Array = None

    _library: Library = field(init=False)
    _layout: Layout = field(init=False)
    _mapper: RowMapper = field(init=False)
    _projection: Projection = field(init=False)

    def __post_init__(self) -> None:
        kind = ComplexMapper if self._is_complex else RowMapper
        self._mapper = kind(self.components, self.feature_axis)
        self._library, self._layout = self._mapper.library, self._mapper.layout
        if self._library.name != "torch":  # whose compiler could not follow this
            register_with_jax(type(self))
        with self._library.making_model():
            variances = self._library.usable_variances(
                self.explained_variance, self.feature_variance, self.noise_variance
            )
            self.explained_variance, self.feature_variance, self.noise_variance = variances
            projection = self._make_projection()
        if self.missing != "raise":
            self._mapper = self._gap_mapper(self.missing == "estimate")
        self._projection = projection  # comes last, as it freezes the model

    def __setattr__(self, name: str, value: Any) -> None:
        """A compiled function of torch could not return a dataclass like this if it were frozen."""
        if hasattr(self, "_projection"):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        object.__setattr__(self, name, value)

    def _make_projection(self) -> Projection:
        whitening = colouring = mixing = None
        if self.whiten:
            xp, power, eps = self._library.xp, self.whiten_power, self.whiten_eps
            factors = whitening_factors(xp, self.explained_variance, self._live(), power, eps)
            whitening, colouring = (factor[..., None, :] for factor in factors)
            if self._coupling is not None:
                constants = self._library.constant(self.explained_variance)
                mixing = tie_mixing(xp, self._coupling, constants, self._live(), power, eps)
        scale = self.scale[..., None, :] if self._is_scaled else None
        mean, variance = self.mean[..., None, :], self.feature_variance[..., None, :]
        if self.missing != "raise":  # the mapper passes over the features that have no mean
            mean = self._library.xp.where(self._library.xp.isnan(mean), 0.0, mean)
        zca = self.whiten == "zca"
        rest = self._outside_factor() if zca else None
        projection = Projection(
            mean, scale, self.components, variance, whitening, colouring, zca, mixing, rest
        )
        return for_interleaved_rows(projection) if self._is_complex else projection

    @property
    def _is_complex(self) -> bool:
        return is_complex(self.components.dtype)

    @property
    def _is_scaled(self) -> bool:
        return self.standardize or self.scale_given

    def _require_real(self, what: str) -> None:
        if self._is_complex:
            raise TypeError(f"{what} needs a model of real numbers. {COMPLEX_SCOPE}")

    def _outside_factor(self) -> Array:
        """ZCA's, on what the components do not span. None stands for 0.

        If the fit discarded no variance, that is a null space, and whitens as a null component
        does. Otherwise the model was truncated in order to drop it.
        """
        xp, power, eps = self._library.xp, self.whiten_power, self.whiten_eps
        if self.n_components == self.n_features or (power and not eps):
            return None
        noise, top = self.noise_variance[..., None, None], self.explained_variance[..., None, :1]
        is_null = noise <= null_level(top, self._library.eps(noise.dtype))
        is_null = is_null | ~self._live()[..., None, -1:]
        zero = xp.zeros_like(noise)
        return xp.where(is_null, whitening_factors(xp, zero, zero > 0, power, eps)[0], 0.0)

    def _gaps(self) -> Gaps:
        self._require_real("Estimating missing cells")
        with self._library.making_model():
            variances = self._library.xp.where(self._live(), self.explained_variance, 0.0)
            discarded = self.noise_variance * (self.n_features - self.n_components)
            mean, scale, features = (
                each[..., None, :] for each in (self.mean, self.scale, self.feature_variance)
            )
            count = self.diagnostics.weighted_rows or self.n_samples
            count = math.inf if count is None else count
            freedom = self._library.xp.zeros_like(discarded) + count - int(self.center)
            discarded, freedom = discarded[..., None, None], freedom[..., None, None]
            gaps = Gaps(
                mean, scale, self.components, variances[..., None], features, discarded, freedom
            )
            if self.gap_loadings is None:
                return gaps
            deviations = self.gap_deviations[..., None, :]
            return gaps._replace(loadings=self.gap_loadings, deviations=deviations)

    def _gap_mapper(self, estimates: bool) -> GapMapper:
        return GapMapper(self._gaps(), self.feature_axis, estimates)

    def _treating(self, missing: MissingInRows | None) -> Self:
        """The same model, with this as its default for missing cells."""
        check_choice(missing, "missing", (None, *get_args(MissingInRows)))
        if missing is None or (missing == "estimate") == (self.missing == "estimate"):
            return self
        return replace(self, missing="estimate" if missing == "estimate" else "drop")

    def _live(self) -> Array:
        """Which components are not null."""
        rank = self.rank if isinstance(self.rank, int) else self.rank[..., None]
        return self._library.arange(self.n_components) < rank

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that index separate PCAs. `model[i]` selects among them."""
        return tuple(self.components.shape[:-2])

    @property
    def n_components(self) -> int:
        return self.components.shape[-2]

    @property
    def n_features(self) -> int:
        return self.components.shape[-1]

    @property
    def component_names(self) -> tuple[str, ...]:
        """`("PC1", "PC2", …)`."""
        return tuple(f"PC{i + 1}" for i in range(self.n_components))

    @property
    def total_variance(self) -> Array:
        """The sum of `feature_variance`."""
        return self._library.xp.sum(self.feature_variance, axis=-1)

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of `total_variance`."""
        total = self.total_variance[..., None]
        return self.explained_variance / self._library.xp.where(total > 0, total, 1.0)

    @property
    def singular_values(self) -> Array:
        """The singular values of the weighted, centred and scaled data, if `n_samples` is known."""
        if self.n_samples is None:
            return None
        xp, live = self._library.xp, self.explained_variance > 0
        count = self.n_samples[..., None] if is_array(self.n_samples) else self.n_samples
        deviation = xp.sqrt(xp.where(live, self.explained_variance, 1.0))  # keeps gradients finite
        return xp.where(live, deviation, 0.0) * (count - self.correction) ** 0.5

    def transform(self, x: Any, *, missing: MissingInRows | None = None) -> Any:
        """Project rows on the components, and whiten the scores if the fit asked for that.

        `x` is a single vector, or has any number of sample axes, with the features where the fit
        had them. A data frame's columns are matched by name, and it gives a frame. ZCA gives a
        value for each feature.

        With `missing="estimate"`, an incomplete row gets the scores of `impute(row)`. That is the
        default for a model that was fitted so. For others it is `"propagate"`: such a row gets NaN
        scores, and affects no other. A row without any value gets NaN either way.
        """
        if missing is not None:
            return self._treating(missing).transform(x)
        through = like_rows if self.whiten == "zca" else from_rows
        return through(self, self._scores_of, x)

    def _scores_of(self, x: Array) -> Array:
        return self._mapper.map(self._projection.to_scores(), x)

    def impute(self, x: Any) -> Any:
        """`x` with each missing cell's expected value, given the other cells of its row.

        The other cells stay as they are, in the shape and the dtype of `x`. So does a feature that
        had no value in the fit, and each further column of a frame. A row without any value gets
        the mean.
        """
        mapper = RowMapper(self.components, self.feature_axis)
        return filled_in(self, self.mean, partial(mapper.map, self._gaps().to_imputed_rows()), x)

    def inverse_transform(self, scores: Any) -> Any:
        """Undo `transform`: the rows that have these scores, in the units of the data."""
        through = like_rows if self.whiten == "zca" else from_scores
        return through(self, self._rows_of, scores)

    def _rows_of(self, scores: Array) -> Array:
        return self._mapper.map(self._projection.to_rows(), scores)

    def reconstruction_error(self, x: Any) -> Array:
        """Each row's squared distance from the components' span, in centred and scaled units."""
        return self._one_for_each_row(self._projection.to_squared_residuals(), x)

    def mahalanobis(self, x: Any, eps: float = 0.0) -> Array:
        """Each row's squared Mahalanobis distance from the mean. Whitening has no effect here.

        In centred and scaled units, the covariance is `explained_variance` along the components,
        `noise_variance` in every other direction, and `eps` more in all.

        Raises:
            ValueError: A direction has no variance, and `eps` is 0. Under a compiler or a
                transform, the result is NaN instead.
        """
        return self._one_for_each_row(to_distances(self, eps), x)

    def log_likelihood(self, x: Any, eps: float = 0.0) -> Array:
        """Each row's log density in the units of the data, with the covariance of `mahalanobis`."""
        return self._one_for_each_row(to_log_densities(self, eps), x)

    def _one_for_each_row(self, function: RowFunction, x: Any) -> Array:
        is_shared = bool(self.groups and self.batch_shape) and is_frame(x)  # it has no x[None]
        if is_shared:
            x = unpack(x, self.feature_names)  # as a batch would refuse the frame itself

        def of_rows(rows: Array) -> Array:
            values = self._mapper.map(function, rows[None] if is_shared else rows)
            return values[(slice(None),) * self._layout.axis(values.ndim) + (0, ...)]

        return one_for_each_row(self, of_rows, x)

    def project(self, x: Any, components: Components = None) -> Any:
        """The mean, plus the part of `x - mean` along some components, in the dtype of `x`.

        Args:
            x: As for `transform`. The result has the same shape. If `x` has an integer dtype, the
                result has the model's.
            components: An index counted from 0, a list of indices, a slice or a boolean mask. By
                default all components. Whitening has no effect here.
        """
        return self._edit(x, components, keep=True)

    def remove(self, x: Any, components: Components = None) -> Any:
        """`x` without the part of `x - mean` along some components. See `project` for more."""
        return self._edit(x, components, keep=False)

    def _edit(self, x: Any, components: Components, keep: bool) -> Any:
        positions = component_positions(components, self.n_components)
        axes = embedded(take_rows(self._library, self.components, positions))
        function = Projection(self._projection.mean, self._projection.scale, axes).to_edited_rows(
            keep
        )
        return like_rows(self, partial(self._mapper.map, function), x)

    def affine(self) -> tuple[Array, Array]:
        """New arrays `weight` and `bias`, for which `transform(x)` is `x @ weight.T + bias`.

        That form subtracts the mean after the product, and so loses a digit for each factor of ten
        by which the mean exceeds the standard deviations. `transform` does not.
        """
        with self._library.making_model(), self._library.full_precision():
            weight, bias = self._projection.affine(engine_for(self._library, native=True))
            if self._is_complex:
                return paired(weight.mT)[..., ::2, :].mT, paired(bias)
            return weight, bias

    def __getitem__(self, index: Any) -> Self:
        """Select among the PCAs of a batch by position, as NumPy indexes `batch_shape`."""
        with self._library.making_model():
            changes = fields_of_members(self._library, self._state(), self.batch_shape, index)
        return replace(self, **changes)

    def whitened(self, power: float = 0.5, eps: float = 0.0, zca: bool = False) -> Self:
        """A model that divides each score by (λ + eps)**power, where λ is its component's variance.

        This replaces any whitening that the model has, and needs no new fit.

        Args:
            power: 0.5 gives scores of variance 1, and 0 leaves them as they are.
            eps: Added to each variance, so that components far below it are not blown up. Without
                it, a null component gets the score 0.
            zca: Rotate the whitened scores back to the axes of the features. The output is then as
                close to the centred and scaled input as white data can be. What the components do
                not span is dropped if the model has discarded variance, and else counts as null.
        """
        eps = float(eps) if is_array(eps) and eps.ndim == 0 else eps  # type: ignore[attr-defined]
        power, eps = real_number(power, "power"), real_number(eps, "eps")
        whiten = "zca" if check_flag(zca, "zca") else True
        with self._library.making_model():
            check_range(self._library, self.explained_variance, self._live(), power, eps)
            return derive(self, whiten=whiten, whiten_power=power, whiten_eps=eps)

    def truncate(self, k: int | float) -> "PCAModel":
        """A model with only the first `k` components.

        A `k` between 0 and 1 keeps the fewest that explain that fraction of the variance.
        """
        k = count_to_keep(k, self.explained_variance_ratio)
        if not 1 <= k <= self.n_components:
            raise ValueError(f"k must be from 1 to the model's {self.n_components}, but is {k}.")
        library, xp, d = self._library, self._library.xp, self.n_features
        with library.making_model():
            dropped = xp.sum(self.explained_variance[..., k:], axis=-1)
            discarded = self.noise_variance * (d - self.n_components) + dropped
            rank = (
                min(self.rank, int(k)) if isinstance(self.rank, int) else xp.clip(self.rank, max=k)
            )
            return derive(
                self,
                components=self.components[..., :k, :],
                explained_variance=self.explained_variance[..., :k],
                noise_variance=discarded / max(d - k, 1),
                rank=rank,
                _coupling=None if self._coupling is None else self._coupling[..., :k, :k],
            )

    def align_to(self, other: "PCAModel") -> "PCAModel":
        """A model in which each component has the sign that agrees with its match in `other`.

        Components are matched by their position, and are not reordered. Complex ones get the phase.
        """
        library, xp = self._library, self._library.xp
        with library.making_model():
            overlaps = overlaps_with(library, self, other)
            if self._is_complex:
                overlaps = xp.where(overlaps == 0, 1.0, overlaps)
                return derive(self, components=self.components * (overlaps / abs(overlaps)))
            opposed = overlaps < 0
            components, coupling = xp.where(opposed, -self.components, self.components), None
            if self._coupling is not None:
                coupling = xp.where(opposed != opposed.mT, -self._coupling, self._coupling)
            return derive(self, components=components, _coupling=coupling)

    def to(self, like: Array = None, *, device: Any = None, dtype: DType = None) -> Self:
        """A copy in the library, on the device and in the precision of the array `like`.

        `device` and `dtype` override those of `like`. You can also pass just a device or a dtype,
        which keeps the library. Models are float32 or float64, so half precision gives float32, and
        an array of integers leaves the precision as it is. In a float32 copy, a component that is
        too small for float32 to resolve becomes null.

        Raises:
            ValueError: A scale or a variance lies outside the range of float32.
        """
        with np.errstate(divide="ignore", over="ignore"):  # what leaves the range is refused below
            moved = super().to(like, device=device, dtype=dtype)
        library, variances = moved._library, moved.explained_variance
        eps = library.eps(moved.scale.dtype)
        if eps <= self._library.eps(self.scale.dtype):
            return moved
        refuse_to_vanish(self._library, self.scale, self.explained_variance, self._live())
        with library.making_model():
            check_range(library, variances, moved._live(), self.whiten_power, self.whiten_eps)
            rank = library.xp.count_nonzero(still_resolved(variances, moved._live(), eps), axis=-1)
            return replace(moved, rank=int(rank) if isinstance(self.rank, int) else rank)

    def _repr_html_(self) -> str:
        return model_html(self)

    def __repr__(self) -> str:
        return pca_text(self, has_estimated=self.diagnostics.solver == ESTIMATING_SOLVER)
