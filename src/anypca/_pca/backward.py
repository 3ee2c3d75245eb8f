"""The backward pass of a fit.

It turns the gradients of the model's arrays into one of the covariance matrix. The gradient of each
row is then an affine function of that row, which takes one pass.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from anypca._backend import Array, Row, Rows, Square
from anypca._inputs.layout import Layout
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._pca.perturbation import Kept
from anypca._sources.block import Block, Preparation
from anypca._sources.dense import DenseRows

# The gradients of a model's arrays by their names. One that the loss does not use is left out.
Gradients: TypeAlias = Mapping[str, Array]


class _OfCovariance(NamedTuple):
    """Twice the gradient of the covariance in the fitted scale: Vᵀ·W + Wᵀ·V, plus a diagonal."""

    vectors: Rows  # V
    factor: Rows  # W
    diagonal: Row

    def matrix(self, engine: Engine) -> Square:
        half, d = engine.products.matmul(self.vectors.mT, self.factor), self.vectors.shape[-1]
        return half + half.mT + engine.cast(engine.eye(d), half.dtype) * self.diagonal

    def multiplier(self, engine: Engine, n_rows: int) -> Callable[[Rows], Rows]:
        """Multiplies rows by it. The d × d matrix is formed only if so many rows repay that."""
        xp, dot, (k, d) = engine.xp, engine.products.dot, self.vectors.shape[-2:]
        if d * (n_rows + k) <= 4 * n_rows * k:
            matrix = self.matrix(engine)
            return lambda rows: dot(rows, matrix)
        first = xp.concat([self.vectors, self.factor], axis=-2)
        second = xp.concat([self.factor, self.vectors], axis=-2)

        def multiply(rows: Rows) -> Rows:
            product = dot(dot(rows, first.mT), second)
            product += rows * self.diagonal
            return product

        return multiply


def _of_covariance(
    engine: Engine,
    model: PCAModel,
    gradients: Gradients,
    solve_outside: Callable[[Kept, Rows], Rows],
    is_varying: Row | None = None,
) -> tuple[_OfCovariance, Row]:
    """With it comes the part of its diagonal that is the gradient of the logarithm of the scale.

    `is_varying` says which columns are not constant, if their variances do not show that.
    """
    xp, (k, d) = engine.xp, model.components.shape[-2:]
    values, variances = (
        engine.borrow(model.explained_variance),
        engine.borrow(model.feature_variance),
    )
    of_values, of_variances = (
        gradients[name] if name in gradients else xp.zeros_like(array)
        for name, array in (("explained_variance", values), ("feature_variance", variances))
    )
    if "noise_variance" in gradients:
        of_rest = gradients["noise_variance"][..., None] / max(d - k, 1)
        of_values, of_variances = of_values - of_rest, of_variances + of_rest
    kept = Kept(engine, values[..., None], engine.borrow(model.components))
    sensitivity = kept.sensitivity(
        of_values[..., None], gradients.get("components"), gradients.get("_coupling"), solve_outside
    )
    diagonal, of_scale = 2 * of_variances[..., None, :], None
    if model.standardize:
        variances = variances[..., None, :]
        of_scale = -kept.of_units(sensitivity) - diagonal * variances
        if "scale" in gradients:
            of_scale += (gradients["scale"] * engine.borrow(model.scale))[..., None, :]
        # A constant column keeps the scale 1.
        of_scale = xp.where(variances > 0 if is_varying is None else is_varying, of_scale, 0.0)
        diagonal = diagonal + of_scale
    return _OfCovariance(kept.vectors, kept.factor(sensitivity), diagonal), of_scale


def to_matrix(
    model: PCAModel, engine: Engine, gradients: Gradients, matrix: Square, *mean: Array
) -> list[Array]:
    """The gradients of a covariance matrix, and of the mean if one was given."""
    scale, matmul = engine.borrow(model.scale)[..., None, :], engine.products.matmul

    def solve_outside(kept: Kept, rows: Rows) -> Rows:
        rest = engine.cast(engine.borrow(matrix), engine.wide) / scale / scale.mT
        rest, vectors = rest / 2 + rest.mT / 2, engine.cast(kept.vectors, engine.wide)
        for _ in range(2):  # from each side
            rest = (rest - matmul(matmul(rest, vectors.mT), vectors)).mT
        return kept.solve_with_matrix(engine.cast(rest, rows.dtype), rows)

    twice = _of_covariance(engine, model, gradients, solve_outside)[0].matrix(engine)
    of_mean = engine.export(gradients["mean"]) if "mean" in gradients else None
    return [engine.export(twice / 2 / scale / scale.mT), *(of_mean for _ in mean)]


def to_rows(
    model: PCAModel, engine: Engine, gradients: Gradients, x: Rows, *shares: Row
) -> list[Array]:
    """The gradients of the rows, and of any `shares`: their weights over each of two divisors.

    The first divisor is that of the mean, and the second that of the covariance.
    """
    xp, dot, n = engine.xp, engine.products.dot, x.shape[-2]
    layout, dtype = Layout(x.ndim - 2), engine.float_for(model.components.dtype)
    if shares:
        plain, corrected = (engine.borrow(each) for each in shares)
        source = DenseRows(x, layout, engine.export(engine.copy(corrected[..., 0, :], engine.wide)))
        inflation = engine.cast(xp.sum(corrected, axis=-1, keepdims=True), dtype)
        share = 1.0  # of a row in the covariance, beyond the weight that its block has applied
    else:
        source, inflation, share = (
            DenseRows(x, layout),
            n / (n - model.correction),
            1 / (n - model.correction),
        )
    mean, scale = (engine.borrow(array)[..., None, :] for array in (model.mean, model.scale))
    preparation = Preparation(
        dtype, mean if model.center else None, scale if model.standardize else None
    )

    def solve_outside(kept: Kept, rows: Rows) -> Rows:
        def residuals(block: Block) -> Rows:
            rest = dot(block.times(kept.vectors), kept.vectors)
            rest -= block.values
            rest *= share**0.5
            return rest

        return kept.solve_with_rows(engine.borrow(source.map(residuals, preparation)), rows)

    offset = is_varying = None
    if model.standardize and not model.center:  # the scale is still measured about the mean
        moments = source.moments(dtype, cross=False, each_column=True)
        offset, is_varying = engine.cast(moments.mean, dtype) / scale, moments.deviation > 0
    of_covariance, of_scale = _of_covariance(engine, model, gradients, solve_outside, is_varying)
    constant: Row = None if offset is None else -of_scale * offset
    of_mean = gradients["mean"][..., None, :] * scale if "mean" in gradients else None
    if of_mean is not None:
        constant = of_mean / inflation
    shared = of_covariance._replace(
        factor=of_covariance.factor * share, diagonal=of_covariance.diagonal * share
    )
    multiply = shared.multiplier(engine, n)

    def of_rows(block: Block) -> Rows:
        result = multiply(block.values)
        if constant is not None:
            result += block.roots.mT * (constant * share) if shares else constant * share
        if shares:
            result *= block.roots.mT
        if model.standardize:
            result /= scale
        return result

    results = [source.map(of_rows, preparation) if x.requires_grad else None]
    if not (shares and shares[0].requires_grad):
        return [*results, *(None for _ in shares)]

    def of_shares(block: Block) -> Rows:
        rows = block.values
        of_corrected = xp.vecdot(rows, multiply(rows))[..., None] / 2
        if offset is not None:
            of_corrected += dot(rows - offset / 2, constant.mT)
        of_plain = xp.zeros_like(of_corrected) if of_mean is None else dot(rows, of_mean.mT)
        return xp.concat([of_plain, of_corrected], axis=-1)

    # With a mask for weights, blocks hold the rows themselves, and zeros for any padding.
    both = DenseRows(x, layout, engine.export(plain[..., 0, :] > 0)).map(of_shares, preparation).mT
    return [*results, both[..., :1, :], both[..., 1:, :]]
