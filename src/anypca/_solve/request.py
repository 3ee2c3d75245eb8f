"""What a solver is asked for: how many eigenpairs, and how accurate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from anypca._backend import Column, Rows, Scalar
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.transfer import to_host
from anypca._solve.contract import Contract
from anypca._solve.share import count_for_share

# Solvers see data whose largest variance is about 1, so only constant data have less than this.
# It stands in for their 0, against which no error could be measured.
_LEAST_TOP = 1e-6


def top_of(engine: Engine, values: Column) -> Scalar:
    """The largest of the descending `values`, which is the scale of every bound."""
    return engine.at_least(values[..., :1, :], _LEAST_TOP)


class Share(NamedTuple):
    """A `fraction` of the `total` variance."""

    fraction: float
    total: float
    affordable: float = math.inf  # the most components that there is memory for


class TooMany(Exception):
    """A share takes at least `count` components, which is more than are affordable."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count


@dataclass(frozen=True, slots=True)
class Request:
    """The leading `count` eigenpairs, or fewer if their values already reach the `share`."""

    count: int
    contract: Contract
    seed: int = 0
    share: Share | None = None
    guesses: Rows = None  # of the eigenvectors, in any library
    will_be_lifted: bool = False  # whether the vectors are those of X·Xᵀ

    def wanted(self, engine: Engine, values: Column) -> int:
        """How many of these accurate leading `values` are wanted."""
        count = min(self.count, values.shape[-2])
        if self.share is None:
            return count
        fraction, total, affordable = self.share
        (variances,) = to_host(engine, values[:, 0])
        count = min(count, count_for_share(variances, total, fraction, self.contract.eps))
        if count > affordable:
            raise TooMany(count)
        return count

    def value_bounds(self, engine: Engine, values: Column) -> Column:
        """The errors that the contract allows to the leading `values`."""
        return self.contract.variance_bound(values, top_of(engine, values))

    def excess(self, engine: Engine, pairs: Eigenpairs) -> Column:
        """Each pair's estimated error as a multiple of what the contract allows."""
        values, top = pairs.values, top_of(engine, pairs.values)
        return engine.xp.maximum(
            pairs.error / self.contract.variance_bound(values, top),
            pairs.residual / self.contract.residual_bound(values, top),
        )
