"""`anypca.fit`: check the arguments, open the rows, and take the route that they call for."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from anypca._backend import Array, eager, is_dask, library_of
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.dispatch import FeatureAxis, unpack
from anypca._inputs.groups import split_labels
from anypca._inputs.layout import Layout
from anypca._models.gaps import Missing
from anypca._models.model import PCAModel
from anypca._models.whitening import Whiten
from anypca._pca.fit_source import fit_source
from anypca._pca.gradient.attach import attach_to_fit, require_differentiable
from anypca._pca.groups import fit_groups
from anypca._pca.missing.route import fit_with_gaps
from anypca._pca.options import Options
from anypca._pca.start import start_vectors
from anypca._pca.traced import fit_traced, is_traced, sends_moments
from anypca._rows.dense import DenseRows
from anypca._rows.opening import open_rows
from anypca._rows.passes import PassLog
from anypca._rows.source import Source
from anypca._rows.weights import WeightKind
from anypca._solve.choice import Solver


def fit(
    x: Any,
    n_components: int | float | None = None,
    *,
    center: Any = True,
    standardize: Any = False,
    whiten: Whiten = False,
    weights: Array = None,
    weight_kind: WeightKind | None = None,
    missing: Missing = "raise",
    correction: float = 1,
    feature_axis: FeatureAxis = None,
    feature_names: Any = None,
    batch_dims: int = 0,
    groups: Any = None,
    solver: Solver = "auto",
    tol: float | None = None,
    seed: int = 0,
    start: PCAModel | None = None,
    differentiable: bool = False,
    progress: bool = False,
) -> PCAModel:
    """Find the principal components of the rows of `x`.

    Args:
        x: An array of any library, nested lists, a data frame, a DataArray, an AnnData, a sparse
            matrix, a Dask array, or a memmap, h5py or Zarr array. It is never written to. A
            dense array may be complex.
        n_components: How many components to find. A number between 0 and 1 asks for the fewest
            that explain that fraction of the variance. None asks for min(rows, features).
        center: Subtract each feature's mean. Or the point to subtract, with a value for each
            feature: an array, or a dict, a Series or a DataArray, which are matched by label. An
            array may also have a row for each PCA of a batch.
        standardize: Divide each feature by its standard deviation. A constant one keeps scale 1.
            Or a positive number to divide each feature by, in the same forms as `center`. For
            example, `weights**-0.5` weights the features, and `x.std(0)**0.5` is Pareto scaling.
        whiten: Make `transform` give scores of variance 1, and 0 for components that have no
            variance. `"zca"` also rotates the scores back to the axes of the features.
            `PCAModel.whitened` has more forms.
        weights: A weight for each row. Booleans are a mask, and whole numbers count rows. Any
            others are relative: they act as if they added up to their effective number
            (Σw)²/Σw². Rows of weight 0 may hold anything.
        weight_kind: `"counts"` or `"relative"`, to say what the weights are whatever their values.
        missing: What to do with NaN, nulls and masked values. `"drop"` leaves out columns that
            have no value, and then incomplete rows. `"estimate"` leaves out such columns too, and
            decomposes the covariance that the whole table is expected to have, given its values.
        correction: Variances have the divisor `n_samples - correction`.
        feature_axis: The axis of the features, or a tuple of several. A DataArray's dimensions
            can be named. All other axes are samples.
        feature_names: A label for each feature of an array, or the columns to take from a frame.
        batch_dims: This many leading axes index separate PCAs: with 1, each `x[i]` gets its own.
        groups: A label for each row, or the name of a column of `x` that holds them. Each group
            gets its own PCA, in a batch in the order of the sorted labels, `model.groups`.
        solver: `"auto"` takes the one that is predicted to be fastest. All of them meet the
            accuracy contract.
        tol: The largest residual of each component, relative to its variance. The accuracy
            contract's default is 1e-3 in float32 and 1e-6 in float64. A larger one can be faster,
            and also loosens the bound on standard deviations. 0 asks for working precision.
        seed: Seeds the start of iterations. No global generator is used.
        start: An earlier model of the same features. If the data have moved little since, the
            Krylov solver needs fewer passes from there. The contract holds whatever it is.
        differentiable: Let gradients flow from the model's arrays to `x`, `weights`, `center` and
            `standardize`, in torch or JAX. By default the model is detached in torch, and
            JAX refuses to differentiate it.
        progress: Show a progress bar for each pass over the data.

    Example:
        >>> import anypca
        >>> model = anypca.fit([[0, 0], [3, 4], [6, 8]], 1)
        >>> model.components.round(3), model.explained_variance.round(3)
        (array([[0.6, 0.8]]), array([25.]))
    """
    options = Options.of(
        n_components,
        center=center,
        standardize=standardize,
        whiten=whiten,
        correction=correction,
        solver=solver,
        tol=tol,
        seed=seed,
        weight_kind=weight_kind,
    )
    options = replace(
        options, missing=missing, differentiable=differentiable, progress=progress, start=start
    )
    # Without a count, the rows that have weight would decide the shape of the model.
    has_shape = not options.is_share and (n_components is not None or weights is None)
    can_be_traced = has_shape and missing == "raise" and groups is None
    if can_be_traced and is_traced(x, weights, options.point, options.scale):
        opened = unpack(x, None, feature_axis, batch_dims, feature_names)
        return fit_traced(opened, weights, batch_dims, options)
    return _fit_eagerly(x, weights, groups, _Axes(feature_axis, batch_dims, feature_names), options)


class _Axes(NamedTuple):
    """How the user has asked for `x` to be read."""

    feature_axis: FeatureAxis
    batch_dims: int
    feature_names: Any


@eager
def _fit_eagerly(x: Any, weights: Array, groups: Any, axes: _Axes, options: Options) -> PCAModel:
    labels, names = (None, None) if groups is None else split_labels(x, groups)
    opened = unpack(x, names, *axes)
    weights = opened.aligned(weights, "weights")
    if groups is None:
        return _fit_unpacked(opened, weights, axes.batch_dims, options)
    if axes.batch_dims:
        raise ValueError("Pass either groups or batch_dims, as each of them makes the batch.")
    return fit_groups(_fit_unpacked, opened, opened.aligned(labels, "groups"), weights, options)


def _fit_unpacked(opened: Unpacked, weights: Array, batch_dims: int, options: Options) -> PCAModel:
    x, passes = opened.values, PassLog(bool(options.progress))
    if (library := library_of(x)).is_sooner_fitted_on_host(math.prod(x.shape)):
        on_host = replace(opened, values=library.to_numpy(x))
        constant = replace(options, differentiable=False)
        return _fit_unpacked(on_host, weights, batch_dims, constant).to(x)
    if options.start is not None:
        options = replace(options, guesses=start_vectors(options.start, opened, batch_dims))
    if options.missing != "raise":
        open_with = partial(open_rows, opened, batch_dims=batch_dims, passes=passes)
        return fit_with_gaps(open_with, weights, options.missing, options)
    source = _open(opened, weights, batch_dims, passes)
    if isinstance(source, DenseRows) and sends_moments(x, source.shape, options):
        from anypca._pca.jax_moments import moments_on_host

        if moments := moments_on_host(source):
            return fit_source(moments, options).to(x)
    if options.differentiable:
        require_differentiable(x)
        inputs = x, weights, options.point, options.scale
        if any(library_of(each).tracks_gradient(each) for each in inputs):
            return attach_to_fit(fit_source(source, options.for_gradients(x)), x, weights, options)
    return fit_source(source, options)


def _open(opened: Unpacked, weights: Array, batch_dims: int, passes: PassLog) -> Source:
    if not is_dask(x := opened.values):
        return open_rows(opened, weights, batch_dims=batch_dims, passes=passes, or_complex=True)
    from anypca._rows.dask import DaskRows

    layout = Layout.of(x.shape, opened.feature_axis, batch_dims)
    return DaskRows(x, layout, weights, opened.names, passes)
