"""A user's weights as the statistics use them."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.arguments import check_choice
from anypca._inputs.dispatch import aligned
from anypca._linalg import HOST
from anypca._rows.weights import WeightKind, Weights


class RowWeights(NamedTuple):
    """Weights on the host, with their kind.

    Some of a set of relative weights may be whole numbers, so what is derived from weights has to
    carry their kind along, and cannot be left to the rule that looks at their values.
    """

    values: HostArray  # a vector, which adds up to the `n_samples` of a fit when it is read
    kind: WeightKind | None  # None for whole numbers above 1, of which the user has said nothing

    @classmethod
    def read(
        cls, given: Any, kind: WeightKind | None, x: Any, samples: tuple[int, ...]
    ) -> "RowWeights":
        """The weights of the rows of `x`, whose sample axes have the shape `samples`."""
        check_choice(kind, "weight_kind", (None, *get_args(WeightKind)))
        if given is None:
            return cls(np.ones(math.prod(samples)), "counts")
        given = aligned(given, x, "weights")
        weights = Weights.read(given, HOST, (), samples)
        if weights.totals.n_rows == 0:
            raise ValueError("There are no rows with weight: they are empty, or all weights are 0.")
        values = np.ravel(weights.values).astype(np.float64)
        if kind == "counts" or (kind is None and weights.totals.whole):
            return cls(values, kind if values.max() > 1 else "counts")
        return cls(values / values.sum() * effective_number(values), "relative")

    def without(self, left_out: HostArray) -> "RowWeights":
        """With the weight 0 for the rows where the mask `left_out` is true."""
        return self._replace(values=np.where(left_out, 0.0, self.values))

    def share_of(self, chosen: HostArray) -> float:
        """That of the rows in the mask `chosen`, in all weight."""
        return float(self.values[chosen].sum() / self.values.sum())

    @property
    def n_rows(self) -> int:
        """How many rows have weight."""
        return int(np.count_nonzero(self.values))

    @property
    def n_distinct(self) -> float:
        """How many different rows the weights amount to. Copies of a row count as one."""
        if self.kind == "relative":
            return effective_number(self.values)
        return min(float(self.values.sum()), self.n_rows)


def effective_number(weights: HostArray) -> float:
    """(Σw)²/Σw²: so many rows of equal weight would be as informative."""
    relative = weights / weights.max()  # whose squares neither overflow nor vanish
    return float(relative.sum() ** 2 / np.sum(relative**2))
