"""From any solver's eigenpairs to a model: units, null components, signs."""

from typing import Any

from anypca._accuracy.contract import Contract
from anypca._backend import Array
from anypca._linalg import Engine
from anypca._models.model import Diagnostics, PCAModel
from anypca._solvers.problem import Eigenpairs
from anypca._sources.centred import Centred

_TIE = 1 - 1e-5


def signs(engine: Engine, vectors: Array) -> Array:
    """±1 for each row, to make positive its first entry that is, or ties with, the largest."""
    xp = engine.xp
    high, low = xp.max(vectors, axis=-1, keepdims=True), -xp.min(vectors, axis=-1, keepdims=True)
    positive = high > low
    if xp.any((_TIE * high <= low) & (_TIE * low <= high)):
        level = _TIE * xp.maximum(high, low)
        first_high = xp.argmax(xp.astype(vectors >= level, xp.int8), axis=-1, keepdims=True)
        first_any = xp.argmax(xp.astype(abs(vectors) >= level, xp.int8), axis=-1, keepdims=True)
        positive = (high >= level) & (first_high == first_any)
    return 2 * engine.cast(positive, vectors.dtype) - 1


def discarded_variance(data: Centred, pairs: Eigenpairs, contract: Contract) -> Array:
    """The variance outside the returned components, in the solver's unit."""
    engine, xp, values = data.engine, data.engine.xp, pairs.values
    total = xp.sum(data.diagonal, axis=-1, keepdims=True)
    if values.shape[-2] >= min(data.size, data.moments.n_rows - data.center):
        return total * 0
    rest = total - xp.sum(values, axis=-2, keepdims=True)
    # The difference has cancelled where the components explain nearly everything.
    if not contract.matrix_eps and xp.any(rest < 2000 * engine.eps(data.dtype) * total):
        rest = data.variance_outside(pairs.vectors)
    return xp.where(rest > contract.null_level(values[..., :1, :]) / 4, rest, 0.0)


def finish(
    data: Centred,
    pairs: Eigenpairs,
    discarded: Array,
    contract: Contract,
    diagnostics: Diagnostics,
    whiten: bool,
) -> PCAModel:
    engine, xp, source = data.engine, data.engine.xp, data.source
    values = pairs.values[..., 0]
    null_level = contract.null_level(values[..., :1])
    rank = xp.count_nonzero(values > null_level, axis=-1)
    # Well inside the null level, 0 is as accurate as the computed value.
    values = xp.where(values > null_level / 16, values, 0.0)

    def in_units(variances: Array) -> Array:
        return variances * data.norm[..., 0] * data.inflation[..., 0] * data.norm[..., 0]

    variances, features = in_units(values), in_units(data.diagonal[..., 0, :])
    _check_range(data, variances, features, values > null_level, contract)
    noise = in_units(discarded[..., 0])[..., 0] / max(data.size - values.shape[-1], 1)

    def export(array: Array) -> Array:
        return source.engine.export(engine.copy(array, source.dtype))

    # A slice of a larger basis would keep all of that alive, but a lifted one is ours and large.
    own = pairs.vectors.dtype == source.dtype and diagnostics.solver == "gram"
    components = pairs.vectors if own else engine.copy(pairs.vectors, source.dtype)
    components *= signs(engine, components)
    mean = data.moments.mean[..., 0, :]
    scale = data.scale[..., 0, :] if data.standardize else engine.ones(mean.shape)
    return PCAModel(
        components=source.engine.export(components),
        explained_variance=export(variances),
        mean=export(mean if data.center else engine.zeros(mean.shape)),
        scale=export(scale),
        feature_variance=export(features),
        noise_variance=export(noise),
        n_samples=_sample_count(data),
        rank=source.engine.export(rank) if data.batch_shape else int(rank),
        feature_names=source.feature_names,
        diagnostics=diagnostics,
        center=data.center,
        standardize=data.standardize,
        whiten=whiten,
        correction=data.correction,
        feature_axis=source.feature_axis,
    )


def _sample_count(data: Centred) -> Any:
    """A Python number, unless the PCAs of a batch differ in it."""
    xp, weight = data.engine.xp, data.n_samples[..., 0, 0]
    if data.batch_shape and xp.any(weight != xp.max(weight)):
        return data.source.engine.export(data.engine.copy(weight, data.source.dtype))
    return plain_number(float(xp.max(weight) if data.batch_shape else weight))


def plain_number(count: float) -> float:
    return int(count) if count.is_integer() and count < 2**53 else count


def _check_range(
    data: Centred, variances: Array, features: Array, live: Array, contract: Contract
) -> None:
    xp, limits = data.engine.xp, data.engine.xp.finfo(data.source.dtype)
    # Below this, a subnormal number has too few digits.
    least = float(limits.smallest_normal) * (contract.eps / Contract.of(contract.eps).deviation)
    too_large = not xp.all(xp.sum(features, axis=-1) < float(limits.max))
    if too_large or xp.any(live & (variances < least)):
        raise ValueError(
            f"The variances are too {'large' if too_large else 'small'} for float{limits.bits}: "
            f"the largest deviation is {float(xp.max(data.norm)):.3g}. Rescale the data, or pass "
            "standardize=True."
        )
