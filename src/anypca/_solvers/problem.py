"""What a solver is asked for, and what it answers."""

import math
from dataclasses import dataclass

from anypca._accuracy.contract import Contract
from anypca._backend import Array
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs, first_false

__all__ = ["TINY", "Eigenpairs", "Request", "first_false"]


@dataclass(frozen=True, slots=True)
class Request:
    """The leading `count` eigenpairs, or fewer if their values already add up to `variance`."""

    count: int
    contract: Contract
    seed: int = 0
    variance: float | None = None
    budget: float = math.inf  # the modelled seconds after which an iteration gives up
    refinable: bool = True  # whether the rows can be read again
    spare: int = 0  # further pairs that an iteration finds, to show the gap below the wanted ones

    def wanted(self, engine: Engine, values: Array) -> int:
        """How many pairs are wanted, given the leading `values`. It may exceed their number."""
        if self.variance is None:
            return self.count
        xp = engine.xp
        sums = xp.cumulative_sum(values[:, 0])
        if sums[-1] >= self.variance:
            return min(int(xp.count_nonzero(sums < self.variance)) + 1, self.count)
        # Ritz values are rough past their middle, but the missing ones lie below that.
        known = values.shape[0]
        typical = max(float(values[known // 2, 0]), 1e-300)
        return int(min(known + 1 + float(self.variance - sums[-1]) / typical, self.count))

    def value_bounds(self, engine: Engine, values: Array) -> Array:
        """The errors that the contract allows to the leading `values`."""
        return self.contract.variance_bound(values, engine.at_least(values[..., :1, :], TINY))

    def excess(self, engine: Engine, pairs: Eigenpairs) -> Array:
        """Each pair's estimated error as a multiple of what the contract allows."""
        values, top = pairs.values, engine.at_least(pairs.values[..., :1, :], TINY)
        return engine.xp.maximum(
            pairs.error / self.contract.variance_bound(values, top),
            pairs.residual / self.contract.residual_bound(values, top),
        )


# Solvers see data whose largest variance is about 1, so only constant data have less than this.
TINY = 1e-6
