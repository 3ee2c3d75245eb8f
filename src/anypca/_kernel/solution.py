"""What each way of fitting a kernel PCA answers."""

from typing import NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Row, Rows
from anypca._kernel.kernel import Kernel
from anypca._models.model import Diagnostics
from anypca._solve.contract import Contract


class Solution(NamedTuple):
    """Scores are `(features(x) − centroid) @ coefficients.T`.

    Only components that are not null are here. Arrays are the engine's, but for the eigenvalues.
    """

    kernel: Kernel  # with its γ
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


def count_live(values: HostArray, contract: Contract, noise: HostArray | float = 0.0) -> int:
    """How many of the descending `values` in turn stand above the null level and their `noise`."""
    return count_leading((values > contract.null_level(abs(values[:1]))) & (values > noise))


def count_leading(holds: HostArray) -> int:
    """How many values are true before the first false one."""
    return int(np.logical_and.accumulate(holds.ravel()).sum())
