"""From eigenpairs to a model: units, null components, signs."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Column, HostArray, Rows, Scalar, is_complex
from anypca._inputs.names import in_member
from anypca._linalg import HOST, Engine
from anypca._linalg.complex import paired, squared
from anypca._linalg.transfer import to_device, to_host
from anypca._models.model import Diagnostics, PCAModel
from anypca._models.moving import smallest_accurate
from anypca._models.store import plain_number
from anypca._models.whitening import check_whiten
from anypca._pca.options import Options
from anypca._rows.source import Source
from anypca._solve.contract import Contract
from anypca._solve.ladder import Solution

_TIE = 1 - 1e-5  # an entry that is at least this share of the largest ties with it
# The discarded variance is a difference, unless that is below so many times its own rounding.
_CANCELLED_IN_FLOAT32, _CANCELLED_IN_FLOAT64 = 20, 1e5
# A rounding has a deviation of at most ε/√12 of the value, and of 0.21·ε on average.
_ROUNDING_DEVIATION = 0.35
# A column that itself varies by no more than its rounding may well be exact, as years are. So only
# this share of a column's deviation can count as noise, and a null direction must cancel the rest.
_MOST_OF_A_COLUMN = 0.5


class OutOfRange(ValueError):
    """The model's dtype cannot hold the variances. `deviation` is each PCA's largest."""

    def __init__(self, message: str, deviation: Scalar = None) -> None:
        super().__init__(message)
        self.deviation = deviation


class Statistics(NamedTuple):
    """All of a model but its components: rows and scalars on the host, in the model's units."""

    variances: HostArray
    discarded: HostArray  # the variance outside the components
    mean: HostArray
    scale: HostArray
    feature_variance: HostArray
    n_samples: HostArray | float  # a number, if it is the same for every PCA
    rank: HostArray | int  # likewise
    n_rows: int  # that have weight


def signs(engine: Engine, vectors: Rows) -> Column:
    """±1 for each row, to make positive its first entry that is, or ties with, the largest."""
    xp = engine.xp
    if engine.on_host:  # without a tie it needs no copy, and components can be as large as the data
        high = xp.max(vectors, -1, keepdims=True)
        lead = high + xp.min(vectors, -1, keepdims=True)
        if xp.all(abs(lead) > (2 * (1 - _TIE)) * high):
            return xp.sign(lead)
    first = engine.take_along(vectors, _first_largest(engine, abs(vectors)), axis=-1)
    return xp.copysign(xp.ones_like(first), first)


def _first_largest(engine: Engine, sizes: Rows) -> Column:
    xp = engine.xp
    ties = xp.astype(sizes >= _TIE * xp.max(sizes, axis=-1, keepdims=True), xp.int8)
    return xp.argmax(ties, axis=-1, keepdims=True)


def _with_phases(engine: Engine, vectors: Rows) -> Rows:
    """As with `signs`. That entry of each complex row is then real, without any rounding."""
    sizes = abs(vectors)
    position = _first_largest(engine, sizes)
    first = engine.take_along(vectors, position, axis=-1)
    is_first = engine.arange(vectors.shape[-1]) == position
    return engine.xp.where(is_first, sizes, vectors * (abs(first) / first))


def finish(solution: Solution, contract: Contract, options: Options) -> PCAModel:
    operator, values, components, excess, choice = solution
    engine, source, scaling = operator.engine, operator.source, operator.scaling
    discarded = _discarded(solution, contract)
    values, top = values.mT, values[..., :1, :]
    is_live = values > contract.null_level(1.0) * top
    # Setting a variance to 0 adds it to its residual, and may use up a quarter of that one's bound.
    largest_zero = min(contract.negligible(1.0), contract.residual_bound(0.0, 1.0) / 4)
    values = np.where(values <= largest_zero * top, 0.0, values)

    norm, factor = scaling.norm, scaling.norm * scaling.inflation  # norm² alone might overflow
    variances, discarded, features = (
        each * norm * factor for each in (values, discarded, operator.diagonal)
    )
    mean = operator.convention.origin(operator.moments)
    rank = is_live.sum(-1, keepdims=True)
    statistics = Statistics(
        variances,
        discarded,
        mean if source.parts == 1 else paired(mean),
        scaling.scale[..., :: source.parts],
        features,
        scaling.n_samples,
        rank,
        operator.moments.n_rows,
    )
    check_range(source, statistics, is_live, norm)

    if is_complex(components.dtype):
        holder = engine if operator.is_transposed else HOST
        components = engine.convert(_with_phases(holder, components), source.dtype)
    elif operator.is_transposed:  # then they are ours alone, and may be as large as the data
        components = engine.cast(components, source.dtype)
        components *= signs(engine, components)
    else:
        components = engine.from_numpy(components * signs(HOST, components), source.dtype)
    diagnostics = Diagnostics(choice.solver, choice.reason, source.passes.count, excess)
    return build_model(source, options, components, statistics, diagnostics)


def _discarded(solution: Solution, contract: Contract) -> HostArray:
    """The variance outside the components, in the operator's unit."""
    operator, values, components, *_ = solution
    engine, total = operator.engine, operator.scaling.trace
    if values.shape[-2] >= operator.most_rank:
        return 0 * total
    rest = total - values.sum(axis=-2, keepdims=True)
    rounding = operator.level(operator.size) * total
    cancelled = _CANCELLED_IN_FLOAT64 if contract.is_double else _CANCELLED_IN_FLOAT32
    if not contract.matrix_eps and (rest < cancelled * rounding).any():
        rest = to_host(engine, operator.variance_outside(components))[0].sum(-1, keepdims=True)
    return np.where(rest > contract.negligible(values[..., :1, :]), rest, 0.0)


def build_model(
    source: Source,
    options: Options,
    components: Rows,
    statistics: Statistics,
    diagnostics: Diagnostics,
) -> PCAModel:
    """`components` are a fresh array of the engine, in the model's dtype and with their signs."""
    engine, (k, d) = source.engine, components.shape[-2:]
    noise = statistics.discarded / max(d - k, 1)
    rows = (
        statistics.variances,
        statistics.mean,
        statistics.scale,
        statistics.feature_variance,
        noise,
    )
    *rows_there, noise_there = to_device(engine, *rows, dtype=source.dtype)
    variances, mean, scale, features = (engine.export(row[..., 0, :]) for row in rows_there)

    n_samples: Any = statistics.n_samples
    if not isinstance(n_samples, float):
        counts = n_samples[..., 0, 0]
        is_same = (counts == counts.max()).all()
        n_samples = (
            counts.item(0) if is_same else engine.export(engine.from_numpy(+counts, source.dtype))
        )
    most = statistics.n_rows + 0.5  # only weights that count rows amount to more samples than rows
    rank: Any = _rank_above_storage_noise(source, components, statistics)
    if source.batch_shape:
        rank = engine.export(
            engine.indices(np.broadcast_to(rank, statistics.discarded.shape)[..., 0, 0])
        )
    elif not isinstance(rank, int):
        rank = rank.item()
    return PCAModel(
        components=engine.export(components),
        explained_variance=variances,
        mean=mean,
        scale=scale,
        feature_variance=features,
        noise_variance=engine.export(noise_there[..., 0, 0]),
        n_samples=plain_number(n_samples) if isinstance(n_samples, float) else n_samples,
        counts_assumed=options.weight_kind is None and bool(np.max(statistics.n_samples) > most),
        rank=rank,
        feature_names=source.feature_names,
        diagnostics=_with_weighted_rows(diagnostics, statistics, bool(options.center)),
        center=bool(options.center),
        standardize=bool(options.standardize),
        center_given=options.point is not None,
        scale_given=options.scale is not None,
        whiten=check_whiten(options.whiten),
        correction=float(options.correction),
        feature_axis=source.feature_axis,
    )


def _rank_above_storage_noise(
    source: Source, components: Rows, statistics: Statistics
) -> HostArray | int:
    """The rank, less the last components that hold only the rounding of the stored rows.

    Columns that depend on each other, as those of a LayerNorm do, have a direction without
    variance. Rounding each value puts noise there, which is large in half precision or far from the
    origin.
    """
    engine, variances = source.engine, statistics.variances
    mean, deviation = abs(statistics.mean) / statistics.scale, np.sqrt(statistics.feature_variance)
    # Noise has its largest deviation at this multiple of the usual (Marchenko and Pastur).
    edge = 1 + np.sqrt(mean.shape[-1] / statistics.n_samples)
    rounding = _ROUNDING_DEVIATION * source.signature.rounding * edge * np.hypot(mean, deviation)
    noise = np.minimum(rounding, _MOST_OF_A_COLUMN * deviation) ** 2
    counts = np.arange(1, variances.shape[-1] + 1)
    is_live, most = counts <= statistics.rank, noise.max(-1, keepdims=True)
    if not (is_live & (variances <= most)).any():  # so no device has to be waited for
        return statistics.rank
    squares = squared(components)
    shares = engine.from_numpy(noise / np.where(most > 0, most, 1), squares.dtype)
    (along,) = to_host(engine, engine.products.matmul(shares, squares.mT))
    return np.where(is_live & (variances > along * most), counts, 0).max(-1, keepdims=True)


def _with_weighted_rows(
    diagnostics: Diagnostics, statistics: Statistics, center: bool
) -> Diagnostics:
    """`impute` has to know whether the rank is all that the rows allow, which weights can hide."""
    n_rows, n_samples, needed = statistics.n_rows, statistics.n_samples, statistics.rank + center
    if isinstance(n_samples, np.ndarray) and n_samples.size > 1:  # `n_rows` is the most of any PCA
        is_hidden = np.any((needed >= n_rows) & (needed < n_samples))
    else:
        is_hidden = np.any((needed >= n_rows) != (needed >= n_samples))
    return replace(diagnostics, weighted_rows=n_rows) if is_hidden else diagnostics


def check_range(
    source: Source, statistics: Statistics, is_live: HostArray, norm: HostArray
) -> None:
    limits = source.engine.xp.finfo(source.dtype)
    keeps_subnormals = source.engine.library.keeps_subnormals
    least = smallest_accurate(limits) if keeps_subnormals else float(limits.smallest_normal)
    for size, is_lost in {
        "large": ~(statistics.feature_variance.sum(axis=(-2, -1)) < float(limits.max)),
        "small": (is_live & (statistics.variances < least)).any(axis=(-2, -1)),
    }.items():
        if is_lost.any():
            raise OutOfRange(
                f"The variances{in_member(is_lost)} are too {size} for float{limits.bits}: the "
                f"largest deviation is {norm[is_lost].max():.3g}. Rescale the data, or pass "
                "standardize=True.",
                norm,
            )
    if statistics.scale.min() < least:
        column = int(np.argmin(statistics.scale) % source.dimension)
        raise ValueError(
            f"Column {source.feature_names[column] if source.feature_names else column!r}"
            f"{in_member(statistics.scale.min(axis=(-2, -1)) == statistics.scale.min())} has the "
            f"deviation {statistics.scale.min():.3g}, which is too small for float{limits.bits} to "
            "standardise by. Rescale that column, or fit in float64."
        )
