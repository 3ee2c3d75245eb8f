"""From any route's eigenpairs to a model: units, null components, signs."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, Column, HostArray, Rows, Scalar
from anypca._inputs.members import in_member
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.transfer import to_host
from anypca._models.model import Diagnostics, PCAModel
from anypca._models.store import plain_number
from anypca._models.whitening import check_whiten
from anypca._pca.options import Options
from anypca._rows.centred import Centred
from anypca._rows.source import Source
from anypca._solve.contract import Contract

_TIE = 1 - 1e-5  # an entry that is at least this share of the largest ties with it
# In ε of the total variance: below this, a difference from the total has lost most of its digits.
_CANCELLED = 2000


class OutOfRange(ValueError):
    """The model's dtype cannot hold the variances. `deviation` is each PCA's largest."""

    def __init__(self, message: str, deviation: Scalar = None) -> None:
        super().__init__(message)
        self.deviation = deviation


class Summary(NamedTuple):
    """All of a model but its components: rows and scalars on the host, in the model's units."""

    variances: HostArray
    discarded: HostArray  # the variance outside the components
    mean: HostArray
    scale: HostArray
    feature_variance: HostArray
    n_samples: HostArray | float  # a number, if it is the same for every PCA
    rank: HostArray | int  # likewise


def signs(engine: Engine, vectors: Rows) -> Column:
    """±1 for each row, to make positive its first entry that is, or ties with, the largest."""
    xp = engine.xp
    if engine.on_host:  # which can see that there is no tie, and save some passes
        high = xp.max(vectors, -1, keepdims=True)
        lead = high + xp.min(vectors, -1, keepdims=True)
        if xp.all(abs(lead) > (2 * (1 - _TIE)) * high):
            return xp.sign(lead)
    sizes = abs(vectors)
    ties = xp.astype(sizes >= _TIE * xp.max(sizes, axis=-1, keepdims=True), xp.int8)
    first = engine.take_along(vectors, xp.argmax(ties, axis=-1, keepdims=True), axis=-1)
    return xp.copysign(xp.ones_like(first), first)


def zeroed_if_null(variances: HostArray, contract: Contract) -> tuple[HostArray, HostArray]:
    """A row of variances with 0 for those that are clearly null, and which of them are not null."""
    top = variances[..., :1]
    # Setting a variance to 0 adds it to its residual, and may use up a quarter of that one's bound.
    largest_zero = np.minimum(contract.negligible(top), contract.residual_bound(0, top) / 4)
    return np.where(variances <= largest_zero, 0.0, variances), variances > contract.null_level(top)


def discarded_variance(data: Centred, pairs: Eigenpairs, contract: Contract) -> Scalar:
    """The variance outside the returned components, in the solver's unit."""
    engine, xp, values = data.engine, data.engine.xp, pairs.values
    total = xp.sum(data.diagonal, axis=-1, keepdims=True)
    if values.shape[-2] >= min(data.size, data.moments.n_rows - data.center):
        return total * 0
    rest = total - xp.sum(values, axis=-2, keepdims=True)
    if not contract.matrix_eps and xp.any(rest < _CANCELLED * engine.eps(data.dtype) * total):
        rest = data.variance_outside(pairs.vectors)
    return xp.where(rest > contract.negligible(values[..., :1, :]), rest, 0.0)


def finish(
    data: Centred,
    pairs: Eigenpairs,
    discarded: Scalar,
    contract: Contract,
    diagnostics: Diagnostics,
    options: Options,
) -> PCAModel:
    """The model for a careful solver's pairs, which are in the unit of `data`."""
    engine, source, mean = data.engine, data.source, data.moments.mean
    scale = data.scale if data.standardize else engine.ones(mean.shape)
    values, discarded, diagonal, norm, inflation, mean, scale, n_samples = to_host(
        engine,
        *(pairs.values.mT, discarded, data.diagonal, data.norm, data.inflation),
        *(mean, scale, data.n_samples),
    )
    values, is_live = zeroed_if_null(values, contract)
    # The square of the norm may overflow where the result does not.
    variances, discarded, features = (
        each * norm * inflation * norm for each in (values, discarded, diagonal)
    )
    mean, rank = mean if data.center else np.zeros(mean.shape), is_live.sum(-1, keepdims=True)
    summary = Summary(variances, discarded, mean, scale, features, n_samples, rank)
    check_range(source, summary, is_live, norm, contract)
    # A slice of a larger basis would keep all of that alive, but a lifted one is ours and large.
    is_ours = pairs.vectors.dtype == source.dtype and diagnostics.solver == "gram"
    components = pairs.vectors if is_ours else engine.copy(pairs.vectors, source.dtype)
    components *= signs(engine, components)
    return build_model(source, options, components, summary, diagnostics)


def build_model(
    source: Source, options: Options, components: Rows, summary: Summary, diagnostics: Diagnostics
) -> PCAModel:
    """`components` are a fresh array of the engine, in the model's dtype and with their signs."""
    engine, (k, d) = source.engine, components.shape[-2:]
    fresh = engine.copy if engine.on_host else engine.from_numpy

    def export(array: HostArray) -> Array:
        return engine.export(fresh(array, source.dtype))

    n_samples: Any = summary.n_samples
    if not isinstance(n_samples, float):
        counts = n_samples[..., 0, 0]
        n_samples = counts.item(0) if (counts == counts.max()).all() else export(counts)
    most = source.n_rows + 0.5  # only weights that count rows amount to more samples than rows
    rank: Any = summary.rank
    if source.batch_shape:
        rank = engine.export(
            engine.indices(np.broadcast_to(rank, summary.discarded.shape)[..., 0, 0])
        )
    elif not isinstance(rank, int):
        rank = rank.item()
    return PCAModel(
        components=engine.export(components),
        explained_variance=export(summary.variances[..., 0, :]),
        mean=export(summary.mean[..., 0, :]),
        scale=export(summary.scale[..., 0, :]),
        feature_variance=export(summary.feature_variance[..., 0, :]),
        noise_variance=export((summary.discarded / max(d - k, 1))[..., 0, 0]),
        n_samples=plain_number(n_samples) if isinstance(n_samples, float) else n_samples,
        counts_assumed=options.weight_kind is None and bool(np.max(summary.n_samples) > most),
        rank=rank,
        feature_names=source.feature_names,
        diagnostics=diagnostics,
        center=bool(options.center),
        standardize=bool(options.standardize),
        whiten=check_whiten(options.whiten),
        correction=float(options.correction),
        feature_axis=source.feature_axis,
    )


def check_range(
    source: Source, summary: Summary, is_live: HostArray, norm: HostArray, contract: Contract
) -> None:
    limits = source.engine.xp.finfo(source.dtype)
    # Below this, a subnormal number has too few digits.
    least = float(limits.smallest_normal) * (contract.eps / Contract.of(contract.eps).deviation)
    least = least if source.engine.library.keeps_subnormals else float(limits.smallest_normal)
    for size, is_lost in {
        "large": ~(summary.feature_variance.sum(axis=(-2, -1)) < float(limits.max)),
        "small": (is_live & (summary.variances < least)).any(axis=(-2, -1)),
    }.items():
        if is_lost.any():
            raise OutOfRange(
                f"The variances{in_member(is_lost)} are too {size} for float{limits.bits}: the "
                f"largest deviation is {norm[is_lost].max():.3g}. Rescale the data, or pass "
                "standardize=True.",
                norm,
            )
    if summary.scale.min() < least:
        column = int(np.argmin(summary.scale) % source.n_features)
        raise ValueError(
            f"Column {source.feature_names[column] if source.feature_names else column!r}"
            f"{in_member(summary.scale.min(axis=(-2, -1)) == summary.scale.min())} has the "
            f"deviation {summary.scale.min():.3g}, which is too small for float{limits.bits} to "
            "standardise by. Rescale that column, or fit in float64."
        )
