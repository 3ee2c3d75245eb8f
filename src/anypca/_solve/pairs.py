"""Eigenpairs with their errors, and the request for some."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anypca._backend import Column, HostArray, Rows
from anypca._solve.contract import Contract, count_for_share


class Eigenpairs(NamedTuple):
    """The leading eigenpairs of a symmetric matrix C, in descending order."""

    values: Column
    vectors: Rows
    error: Column  # an estimate of |λ̂ − λ|
    residual: Column  # an estimate of ‖C·v − λ̂·v‖

    @property
    def length(self) -> int:
        return self.values.shape[-2]

    def leading(self, count: int) -> "Eigenpairs":
        if count >= self.length:
            return self
        return Eigenpairs(*[array[..., :count, :] for array in self])

    def joined(self, later: "Eigenpairs") -> "Eigenpairs":
        return Eigenpairs(*[np.concat(two, axis=-2) for two in zip(self, later, strict=True)])


class GaveUp(Exception):
    """A solver cannot finish in the time or the memory that it has. The message says why."""


class TooMany(Exception):
    """A share takes at least `count` components, which is more than there is memory for."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count


@dataclass(frozen=True, slots=True)
class Request:
    """The leading `count` pairs, or fewer if their values already reach a `share` of `trace`."""

    count: int
    contract: Contract
    seed: int = 0
    share: float | None = None
    trace: float = math.nan
    affordable: float = math.inf  # the most pairs that there is memory for
    guesses: Rows = None  # of the eigenvectors, in any library

    def needed(self, values: HostArray) -> int:
        """How many pairs these leading values call for. It is one more if they are too few."""
        if self.share is None:
            return self.count
        return count_for_share(values[:, 0], self.trace, self.share, self.contract.eps)

    def wanted(self, values: HostArray) -> int:
        """How many of these leading values to keep."""
        count = min(self.needed(values), self.count, values.shape[-2])
        if count > self.affordable:
            raise TooMany(count)
        return count
