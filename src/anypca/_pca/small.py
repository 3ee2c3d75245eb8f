"""A short route for small, well-behaved matrices, where checks would cost more than the fit."""

from anypca._accuracy.contract import Contract
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca.finish import signs
from anypca._pca.options import Options
from anypca._solvers.graded import EIGH_ROUNDING
from anypca._solvers.problem import Request
from anypca._sources.dense import DenseRows

_MOST_VALUES, _MOST_FEATURES = 2**17, 100


def fit_small(source: DenseRows, options: Options) -> PCAModel | None:
    """The model from one float64 covariance, or None if the data need more care than that."""
    engine, n, d = source.engine, source.n_rows, source.n_features
    if not _suits(source, options):
        return None
    xp, k = engine.xp, options.most_components(source, n)
    contract = Contract.of(engine.eps(source.dtype))
    with engine.working():
        rows = engine.cast(source.values(), engine.wide)
        first, ones = rows[0, :], engine.ones((n,))
        rows = rows - first
        offset = (ones @ rows) / n
        rows -= offset
        matrix = engine.products.gram(rows) / (n - options.correction)
        variances, scale = xp.linalg.diagonal(matrix), ones[:d]
        largest = float(xp.max(variances))
        if (
            not 1e-24
            < (float(xp.min(variances)) if options.standardize else largest)
            <= largest
            < 1e24
        ):
            return None  # NaN, extreme units, or a constant column to scale
        if options.standardize:
            scale, variances = xp.sqrt(variances), scale
            matrix /= scale * scale[:, None]
        values, vectors = engine.decompose.eigh(matrix)
        if options.is_share:
            variance = options.variance_to_reach(float(xp.sum(variances)), contract.eps)
            k = Request(k, contract, variance=variance).wanted(engine, values)
        top, last = float(values[0, 0]), float(values[k - 1, 0])
        noise = xp.sum(values[k:, 0]) / max(d - k, 1)
        error = (engine.products.gram_rounding(engine.wide) + EIGH_ROUNDING) * top
        excess = error / contract.variance_bound(last, top)
        least = float(noise) if k < d else last
        if excess > 1 or least < max(contract.null_level(top), 1e3 * error):
            return None
        vectors = vectors[:k, :]
        arrays = {
            "components": vectors * signs(engine, vectors),
            "explained_variance": values[:k, 0],
            "mean": first + offset,
            "scale": scale,
            "feature_variance": variances,
            "noise_variance": noise,
        }
        return PCAModel(
            **{name: engine.export(engine.copy(a, source.dtype)) for name, a in arrays.items()},
            n_samples=n,
            rank=k,
            feature_names=source.feature_names,
            diagnostics=Diagnostics("covariance", "the data are small", 1, excess),
            center=True,
            standardize=bool(options.standardize),
            whiten=bool(options.whiten),
            correction=float(options.correction),
            feature_axis=source.feature_axis,
        )


def _suits(source: DenseRows, options: Options) -> bool:
    n, d = source.n_rows, source.n_features
    return (
        options.center
        and options.solver == "auto"
        and options.tol is None
        and source.weights is None
        and not source.batch_shape
        and max(d, options.correction) < n
        and d <= _MOST_FEATURES
        and n * d <= _MOST_VALUES
    )
