"""What each way of fitting a kernel PCA answers."""

from typing import NamedTuple

from anypca._accuracy.contract import Contract
from anypca._backend import Array, DType
from anypca._linalg import Engine
from anypca._models.model import Diagnostics


class OutOfRange(ValueError):
    """The kernel's values are not numbers that their dtype can hold."""


class Solution(NamedTuple):
    """Arrays of the engine. Scores are `(features(x) − centroid) @ coefficients.T`.

    Only components that are not null are here.
    """

    eigenvalues: Array  # of the centred kernel matrix
    trace: float  # of the same
    coefficients: Array
    centroid: Array  # the mean of the features, as a row
    scores: Array  # of the rows that the model keeps
    widened: bool  # whether the features need the widest float
    diagnostics: Diagnostics
    rows: Array = None  # these three are as in `KernelModel`
    origin: Array = None
    waves: Array = None


def count_live(engine: Engine, values: Array, contract: Contract, noise: float = 0.0) -> int:
    """How many of a descending column stand above the null level, and above `noise`."""
    if values.shape[0] == 0:
        return 0
    level = max(float(contract.null_level(values[0, 0])), noise, 0.0)
    return int(engine.xp.count_nonzero(values > level))


def unit_of(engine: Engine, values: Array, dtype: DType) -> float:
    """The size of a kernel's values, to divide them by, as solvers expect about 1."""
    limits, size = engine.xp.finfo(dtype), float(engine.xp.max(abs(values)))
    eps = float(limits.eps)
    if not (size == 0 or float(limits.smallest_normal) / eps < size < float(limits.max) * eps):
        raise OutOfRange(
            f"The kernel has values of size {size:.2g}, which float{limits.bits} cannot work with. "
            "Rescale the data or change gamma. A fractional degree needs gamma·x·y + coef0 ≥ 0."
        )
    return size or 1.0
