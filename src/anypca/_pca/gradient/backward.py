"""The backward pass of a fit.

It turns the gradients of the model's arrays into one of the covariance matrix. The gradient of each
row is then an affine function of that row, which takes one pass.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from anypca._backend import Array, Row, Rows, Scalar, Square
from anypca._backend.jobs import job_function
from anypca._inputs.layout import Layout
from anypca._linalg import Engine, engine_of
from anypca._pca.gradient.perturbation import Kept
from anypca._pca.gradient.ties import completed_coupling
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows

# The gradients of a model's arrays by their names. One that the loss does not use is left out.
Gradients: TypeAlias = Mapping[str, Array]


class Fitted(NamedTuple):
    """What the backward pass needs of a model, in arrays of the engine."""

    components: Rows
    explained_variance: Array
    feature_variance: Array = None  # it is needed only to standardise, as `scale` is
    mean: Array = None
    scale: Array = None
    center: bool = False
    standardize: bool = False
    correction: float = 0


DIFFERENTIATED = (*Fitted._fields[:5], "noise_variance", "_coupling")


def _unpacked(
    engine: Engine, arrays: Sequence[Array], settings: dict[str, Any]
) -> tuple[Fitted, Gradients, Sequence[Array]]:
    """The arguments of a backward job. Its inputs stay arrays of the user's library."""
    count = len(DIFFERENTIATED)
    model = Fitted(*map(engine.borrow, arrays[:5]), **settings)
    named = zip(DIFFERENTIATED, arrays[count : 2 * count], strict=True)
    gradients = {name: engine.borrow(each) for name, each in named if each is not None}
    if not model.center:
        gradients.pop("mean", None)
    if {"explained_variance", "components"} <= gradients.keys():
        kept = Kept(engine, model.explained_variance[..., None], model.components)
        of_values, of_vectors = gradients["explained_variance"][..., None], gradients["components"]
        of_coupling = gradients.get("_coupling")
        gradients["_coupling"] = completed_coupling(kept, of_values, of_vectors, of_coupling)
    return model, gradients, arrays[2 * count :]


@job_function
def row_gradients(*arrays: Array, wanted: list[int], **settings: Any) -> list[Array]:
    engine = engine_of(arrays[0])
    with engine.working():
        model, gradients, inputs = _unpacked(engine, arrays, settings)
        return to_rows(model, engine, gradients, wanted, *inputs)


@job_function
def matrix_gradients(*arrays: Array, wanted: list[int], **settings: Any) -> list[Array]:
    engine = engine_of(arrays[0])
    with engine.working():
        model, gradients, (matrix, *_) = _unpacked(engine, arrays, settings)
        of_mean = engine.export(gradients.get("mean", 0 * model.mean))
        found = _to_matrix(model, engine, gradients, matrix) if 0 in wanted else None, of_mean
    return [found[i] for i in wanted]


class _OfCovariance(NamedTuple):
    """Twice the gradient of the covariance in the fitted scale: leftᵀ·right, plus a diagonal."""

    left: Rows
    right: Rows
    diagonal: Row | None

    def scaled(self, factor: float) -> "_OfCovariance":
        diagonal = None if self.diagonal is None else self.diagonal * factor
        return _OfCovariance(self.left, self.right * factor, diagonal)

    def matrix(self, engine: Engine) -> Square:
        matrix = engine.products.matmul(self.left.mT, self.right)
        if self.diagonal is not None:
            matrix += engine.cast(engine.eye(matrix.shape[-1]), matrix.dtype) * self.diagonal
        return matrix

    def multiplier(self, engine: Engine, n_rows: int) -> Callable[[Rows], Rows]:
        """Multiplies rows by it. The d × d matrix is formed only if so many rows repay that."""
        dot, (rank, d) = engine.products.dot, self.left.shape[-2:]
        if d * (n_rows + rank) <= 2 * n_rows * rank:
            matrix = self.matrix(engine)
            return lambda rows: dot(rows, matrix)

        def multiply(rows: Rows) -> Rows:
            product = dot(dot(rows, self.left.mT), self.right)
            if self.diagonal is not None:
                product += rows * self.diagonal
            return product

        return multiply


def _of_covariance(
    engine: Engine,
    model: Fitted,
    gradients: Gradients,
    solve_outside: Callable[[Kept, Rows], Rows],
    is_varying: Row | None = None,
) -> tuple[_OfCovariance, Row]:
    """With it comes the part of its diagonal that is the gradient of the logarithm of the scale.

    `is_varying` says which columns are not constant, if their variances do not show that.
    """
    xp, (k, d) = engine.xp, model.components.shape[-2:]
    values = model.explained_variance
    of_values, of_variances = gradients.get("explained_variance"), gradients.get("feature_variance")
    if of_values is None:
        of_values = xp.zeros_like(values)
    if "noise_variance" in gradients:
        of_rest = gradients["noise_variance"][..., None] / max(d - k, 1)
        of_values = of_values - of_rest
        of_variances = of_rest if of_variances is None else of_variances + of_rest
    kept = Kept(engine, values[..., None], model.components)
    sensitivity = kept.sensitivity(
        of_values[..., None], gradients.get("components"), gradients.get("_coupling"), solve_outside
    )
    diagonal, of_scale = None if of_variances is None else 2 * of_variances[..., None, :], None
    if model.standardize:
        variances = model.feature_variance[..., None, :]
        of_scale = -kept.of_units(sensitivity)
        if diagonal is not None:
            of_scale -= diagonal * variances
        if "scale" in gradients:
            of_scale += (gradients["scale"] * model.scale)[..., None, :]
        # A constant column keeps the scale 1.
        of_scale = xp.where(variances > 0 if is_varying is None else is_varying, of_scale, 0.0)
        diagonal = of_scale if diagonal is None else diagonal + of_scale
    return _OfCovariance(*kept.factors(sensitivity), diagonal), of_scale


def _to_matrix(model: Fitted, engine: Engine, gradients: Gradients, matrix: Square) -> Square:
    scale, matmul = model.scale[..., None, :], engine.products.matmul

    def solve_outside(kept: Kept, rows: Rows) -> Rows:
        rest = engine.cast(engine.borrow(matrix), engine.wide) / scale / scale.mT
        rest, vectors = rest / 2 + rest.mT / 2, engine.cast(kept.vectors, engine.wide)
        for _ in range(2):  # from each side
            rest = (rest - matmul(matmul(rest, vectors.mT), vectors)).mT
        return kept.solve_with_matrix(engine.cast(rest, rows.dtype), rows)

    twice = _of_covariance(engine, model, gradients, solve_outside)[0].matrix(engine)
    return engine.export((twice + twice.mT) / 4 / scale / scale.mT)


class _Rows:
    """A fit's rows as its covariance holds them: centred, scaled, and times the root of a weight.

    The covariance is `share` times their Gram matrix, and the weights add up to `inflation`.
    """

    def __init__(self, engine: Engine, model: Fitted, x: Rows, weights: Row = None) -> None:
        dtype, n = model.components.dtype, x.shape[-2]
        self.share: float = 1 / (n - model.correction) if weights is None else 1.0
        self.inflation: Scalar = n * self.share
        if weights is not None:
            self.inflation = engine.cast(engine.xp.sum(weights, axis=-1, keepdims=True), dtype)
            weights = engine.export(engine.copy(weights[..., 0, :], engine.wide))
        self.source = DenseRows(x, Layout(x.ndim - 2), weights)
        mean = model.mean[..., None, :] if model.center else None
        self.scale: Row = model.scale[..., None, :] if model.standardize else None
        self._preparation = Preparation(dtype, mean, self.scale)

    def map(self, step: Callable[[Block], Rows]) -> Array:
        return self.source.map(step, self._preparation, self.source.n_features)

    def solve_outside(self, kept: Kept, targets: Rows) -> Rows:
        """The components come off the rows and not off their Gram matrix, which would cancel."""

        def residuals(block: Block) -> Rows:
            rest = kept.engine.products.dot(block.times(kept.vectors), kept.vectors)
            rest -= block.values
            rest *= self.share**0.5
            return rest

        return kept.solve_with_rows(kept.engine.borrow(self.map(residuals)), targets)


def to_rows(
    model: Fitted, engine: Engine, gradients: Gradients, wanted: list[int], x: Rows, *shares: Row
) -> list[Array]:
    """The `wanted` gradients of the rows, and of any `shares`.

    Those are the rows' weights over the divisor of the mean, and over that of the covariance.
    """
    rows = _Rows(engine, model, x, engine.borrow(shares[1]) if shares else None)
    offset = is_varying = None
    if model.standardize and not model.center:  # the scale is still measured about the mean
        moments = rows.source.moments(rows.scale.dtype, cross=False, each_column=True)
        offset = engine.from_numpy(moments.mean, rows.scale.dtype) / rows.scale
        is_varying = engine.from_numpy(moments.deviation > 0, rows.scale.dtype) > 0
    twice, of_scale = _of_covariance(engine, model, gradients, rows.solve_outside, is_varying)
    multiply = twice.scaled(rows.share).multiplier(engine, x.shape[-2])
    of_mean: Row = (gradients["mean"] * model.scale)[..., None, :] if "mean" in gradients else None
    constant: Row = None
    if of_mean is not None:
        constant = of_mean * (rows.share / rows.inflation)
    elif offset is not None:
        constant = of_scale * offset * -rows.share

    def of_rows(block: Block) -> Rows:
        result = multiply(block.values)
        if constant is not None:
            result += block.roots.mT * constant if shares else constant
        if shares:
            result *= block.roots.mT
        if model.standardize:
            result /= rows.scale
        return result

    def of_shares(block: Block) -> Rows:
        xp, dot, values = engine.xp, engine.products.dot, block.values
        of_second = xp.vecdot(values, multiply(values))[..., None] / 2
        if offset is not None:
            of_second += dot(values - offset / 2, constant.mT)
        of_first = xp.zeros_like(of_second) if of_mean is None else dot(values, of_mean.mT)
        return xp.concat([of_first, of_second], axis=-1)

    found = [rows.map(of_rows)] if 0 in wanted else []
    if wanted[-1] == 0:
        return found
    # With a mask for weights, blocks hold the rows themselves, and zeros for any padding.
    mask = engine.cast(engine.borrow(shares[0]) > 0, engine.wide)
    both = _Rows(engine, model, x, mask).map(of_shares).mT
    return [*found, both[..., :1, :], both[..., 1:, :]]
