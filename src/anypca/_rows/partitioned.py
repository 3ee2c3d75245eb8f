"""Rows that come in parts: the batches of a loader, the chunks of a cluster, the ranks of a job."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import TypeVar

from anypca._backend import DType
from anypca._linalg import Engine
from anypca._rows.block import Preparation
from anypca._rows.local import LocalRows
from anypca._rows.moments import Moments, merge
from anypca._rows.source import Combine, Source, Step, Sums, add

R = TypeVar("R")


class Partitioned(Source):
    @abstractmethod
    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        """One pass: `task` on each part, and `combine` on the results in a fixed order.

        Both can be pickled, and `combine` leaves its arguments as they are.
        """

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        task = methodcaller("moments", dtype, cross=cross, each_column=each_column)
        return self.map_parts(task, merge)

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        task = methodcaller("reduce", step, preparation, combine, square=square)
        return self.map_parts(task, partial(_combine_copy, combine=combine))


def _combine_copy(engine: Engine, a: Sums, b: Sums, combine: Combine) -> Sums:
    return combine(engine, tuple(engine.copy(array, array.dtype) for array in a), b)
