"""Telling a covariance matrix with errors in its entries from a matrix that is none."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anypca._backend import Column, Row, Scalar, Square
from anypca._inputs.checks import first_true
from anypca._inputs.names import in_member
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.model import PCAModel
from anypca._solve.contract import MATRIX_RESOLUTION

_ASYMMETRY = 0.01  # of a correlation, which one rounding to bfloat16 stays below
# The most that errors explain: of the least eigenvalue over the norm, and of the sum of the
# negative ones over that of the others. The second is 1 for distances, where the first is small.
_LEAST_EIGENVALUE, _NEGATIVE_SHARE = 0.05, 0.5
_COPIES_IN_EIGH = 5


class Repair(NamedTuple):
    """The nearest matrix without negative eigenvalues. It has the others, and the same vectors."""

    matrix: Square  # already divided by `scale`
    scale: Row  # the deviations as they were given, or None if the fit does not standardise
    error: Scalar  # the size of the least eigenvalue, and so the least error of the matrix

    def applied(self, engine: Engine, model: PCAModel) -> PCAModel:
        """For the fit of `matrix`. Errors also raise variances of 0, so small ones are null."""
        dtype = engine.float_for(model.scale.dtype)
        with engine.working():
            is_live = engine.borrow(model.explained_variance) > 2 * self.error[..., 0]
            rank = engine.xp.count_nonzero(is_live & engine.borrow(model._live()), axis=-1)
            model = replace(model, rank=engine.export(rank) if model.batch_shape else int(rank))
            if self.scale is None:
                return model
            scale = engine.export(engine.copy(self.scale[..., 0, :], dtype))
            return replace(model, scale=scale, standardize=True)


def nearest_covariance(
    engine: Engine, matrix: Square, eps: float, standardize: bool, parts: int
) -> Repair | None:
    """None if `matrix` is a covariance but for its rounding. Raises if it is far from one.

    With two `parts` for each feature, it is a complex matrix that has been `embedded`.
    """
    xp = engine.xp
    largest = xp.sqrt(xp.max(abs(matrix), axis=(-2, -1), keepdims=True))
    if not xp.all(xp.isfinite(largest)):
        place = list(first_true(engine, ~xp.isfinite(matrix[..., ::parts, :])))
        place[-1] //= parts
        raise ValueError(f"matrix{place} is NaN or infinity.")
    # Judge the matrix in the units in which it is decomposed.
    unit, deviation = xp.where(largest > 0, largest, 1.0), _deviations(engine, matrix)
    if standardize:
        unit = xp.where(deviation > 0, deviation, unit)
    matrix = matrix / unit
    matrix /= unit.mT
    size = engine.at_least(xp.linalg.matrix_norm(matrix, keepdims=True), 1.0)
    # The precision of the sums, as any coarser rounding is to be repaired.
    slack = MATRIX_RESOLUTION * min(eps, engine.eps(xp.float32)) * size
    _refuse_asymmetry(engine, matrix, slack, parts)
    if engine.decompose.is_positive_definite(matrix + slack * engine.eye(matrix.shape[-1])):
        return None
    needed = _COPIES_IN_EIGH * math.prod(matrix.shape) * xp.finfo(matrix.dtype).bits / 8
    task = "Removing the negative eigenvalues of this matrix"
    require_memory(engine, needed, task, "Pass the rows to fit, which needs no such matrix.")
    matrix = (matrix + matrix.mT) / 2
    values, vectors = engine.decompose.eigh(matrix)
    _refuse_if_plainly_indefinite(engine, matrix, values, size, slack)
    vectors = xp.where(xp.any(matrix != 0, axis=-2, keepdims=True), vectors, 0.0)  # constants
    negative = engine.at_least(-values, 0.0)
    matrix += engine.products.matmul(vectors.mT, negative * vectors)
    if standardize:
        scale = xp.where(deviation > 0, deviation, 1.0)[..., ::parts]
        return Repair(matrix, scale, negative[..., -1:, :])
    return Repair(matrix * unit * unit, None, negative[..., -1:, :] * unit * unit)


def _deviations(engine: Engine, matrix: Square) -> Row:
    return engine.xp.sqrt(abs(engine.xp.linalg.diagonal(matrix)))[..., None, :]


def _refuse_asymmetry(engine: Engine, matrix: Square, slack: Scalar, parts: int) -> None:
    roots = _ASYMMETRY**0.5 * _deviations(engine, matrix)
    if engine.xp.any(bad := abs(matrix - matrix.mT) > slack + roots * roots.mT):
        *batch, i, j = first_true(engine, bad)
        i, j = i // parts, j // parts
        kind, turned = ("symmetric", "transpose") if parts == 1 else ("Hermitian", "adjoint")
        raise ValueError(
            f"The matrix is not {kind}: entries {[*batch, i, j]} and {[*batch, j, i]} differ. "
            f"Use fit for rows of data, or average the matrix with its {turned}."
        )


def _refuse_if_plainly_indefinite(
    engine: Engine, matrix: Square, values: Column, size: Scalar, slack: Scalar
) -> None:
    variances = engine.xp.linalg.diagonal(matrix)[..., None] + slack
    values, variances = (each[..., 0] for each in to_host(engine, values / size, variances))
    negative, positive = (np.maximum(sign * values, 0).sum(-1) for sign in (-1, 1))
    is_far = (values[..., -1] < -_LEAST_EIGENVALUE) | (negative > _NEGATIVE_SHARE * positive)
    if (is_bad := is_far | (variances < 0).any(-1)).any():
        raise ValueError(
            f"The matrix{in_member(is_bad)} is indefinite, with an eigenvalue of "
            f"{values[is_bad].min():.2g} times its norm, and is too far from a covariance for "
            "rounding to explain. Check its entries, and that they are not distances. If it comes "
            'from pairwise deletion, pass the rows to fit with missing="estimate".'
        )
