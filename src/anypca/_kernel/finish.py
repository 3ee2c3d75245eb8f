"""From any way's solution to a model: signs, null components, precision."""

from anypca._backend import Array
from anypca._kernel.model import KernelModel
from anypca._kernel.solution import Solution
from anypca._kernel.standardised import StandardisedRows
from anypca._kernel.unit import check_range
from anypca._pca.finish import signs
from anypca._rows.local import LocalRows


def finish(source: LocalRows, solution: Solution, k: int | None) -> KernelModel:
    engine, xp = source.engine, source.engine.xp
    rank = solution.eigenvalues.shape[0]
    if rank:
        check_range(engine, solution.eigenvalues[0], source.dtype)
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
    mean = scale = None
    if isinstance(source, StandardisedRows):
        mean, scale = engine.export(source.mean[0, :]), engine.export(source.scale[0, :])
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
