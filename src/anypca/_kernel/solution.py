"""What each way of fitting a kernel PCA answers, and the model that is made of that."""

from typing import NamedTuple

from anypca._backend import Array, HostArray, Row, Rows
from anypca._kernel.kernel import Kernel
from anypca._kernel.model import KernelModel
from anypca._models.model import Diagnostics
from anypca._models.standardisation import Standardisation
from anypca._pca.finish import signs
from anypca._rows.local import LocalRows
from anypca._solve.contract import Contract
from anypca._solve.iteration import count_leading


class Solution(NamedTuple):
    """Scores are `(features(x) − centroid) @ coefficients.T`.

    Only components that are not null are here. Arrays are the engine's, but for the eigenvalues.
    """

    kernel: Kernel  # with its γ
    standardisation: Standardisation
    eigenvalues: HostArray  # of the centred kernel matrix
    trace: float  # of the same
    coefficients: Rows
    centroid: Row  # the mean of the features
    scores: Rows  # of the rows that the model keeps
    widened: bool  # whether the features need the widest float
    diagnostics: Diagnostics
    rows: Rows = None  # these three are as in `KernelModel`
    origin: Array = None
    waves: Rows = None


def rank_of(values: HostArray, contract: Contract, noise: HostArray) -> int:
    """How many of a descending column of `values` stand above the null level and their `noise`."""
    return count_leading((values > contract.null_level(abs(values[:1]))) & (values > noise))


def finish(source: LocalRows, solution: Solution, k: int | None) -> KernelModel:
    """The model, with its signs, in its dtype, and filled up to `k` with null components."""
    engine, xp = source.engine, source.engine.xp
    rank = solution.eigenvalues.shape[0]
    _require_storable(source, solution.eigenvalues)
    flips = engine.cast(signs(engine, solution.scores.mT), source.dtype)
    coefficients = engine.cast(solution.coefficients, source.dtype) * flips
    # The offset has to belong to the coefficients as they are stored.
    centroid = solution.centroid
    if solution.origin is None:  # `transform` removes the mean of coefficients of kernel values
        centroid = centroid - xp.mean(centroid)
    offset = engine.products.dot(engine.cast(coefficients, engine.wide), centroid.mT)[:, 0]

    def padded(array: Array, axis: int = 0) -> Array:
        shape = list(array.shape)
        shape[axis] = 0 if k is None else k - rank
        parts = [engine.cast(array, source.dtype), engine.zeros(tuple(shape), source.dtype)]
        return engine.export(xp.concat(parts, axis=axis))

    kept = solution.rows, solution.origin, solution.waves
    rows, origin, waves = (None if array is None else engine.export(array) for array in kept)
    steps = solution.standardisation.mean, solution.standardisation.scale
    mean, scale = (None if row is None else engine.export(row[0, :]) for row in steps)
    total = engine.zeros((), source.dtype) + solution.trace / (source.n_rows - 1)
    return KernelModel(
        eigenvalues=padded(engine.from_numpy(solution.eigenvalues, source.dtype)),
        total_variance=engine.export(xp.asarray(total)),
        rank=rank,
        kernel=solution.kernel,
        rows=rows,
        scores=padded(engine.cast(solution.scores, source.dtype) * flips.mT, axis=1),
        coefficients=padded(coefficients),
        offset=padded(offset),
        origin=origin,
        waves=waves,
        widened=solution.widened,
        mean=mean,
        scale=scale,
        n_samples=source.n_rows,
        n_features=source.n_features,
        feature_names=source.feature_names,
        feature_axis=source.feature_axis,
        diagnostics=solution.diagnostics,
    )


def _require_storable(source: LocalRows, eigenvalues: HostArray) -> None:
    limits = source.engine.xp.finfo(source.dtype)
    fits = (float(limits.smallest_normal) < eigenvalues) & (eigenvalues < float(limits.max))
    if not fits.all():
        raise ValueError(
            f"The kernel has an eigenvalue of {eigenvalues[~fits][0]:.2g}, which "
            f"float{limits.bits} cannot hold. Rescale the data or change gamma."
        )
