"""Running one task for each block of the data."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import numpy as np

from anypca._backend import NUMPY, Array, Library
from anypca._linalg import threads

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_GROUP = 16  # a group's results are added in float32, so a long one would lose digits


def spans(length: int, most: int) -> list[slice]:
    """Consecutive slices of about equal size, none longer than `most`, that cover `length`."""
    if length <= most:
        return [slice(0, length)]
    count = math.ceil(length / most)
    if count % 2 and count < length:
        count += 1  # an even count leaves no worker of a pair idle
    edges = [length * i // count for i in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


class Workers:
    """One task after another, as a device shares each task among its own cores."""

    def __init__(self, library: Library) -> None:
        self._xp = library.xp

    def at_hand(self) -> AbstractContextManager[object]:
        """The block in which the workers live. Outside one, `map` holds all its results at once."""
        return nullcontext()

    def count(self) -> int:
        """How many tasks may run at once."""
        return 1

    def group(self, blocks: Sequence[T]) -> Sequence[Sequence[T]]:
        """Consecutive blocks, in groups that each make a task for `map`."""
        return [[block] for block in blocks]

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in the order of `items`, however they are computed."""
        return map(function, items)

    def assemble(self, part: Callable[[slice], Array], spans: Sequence[slice], axis: int) -> Array:
        """Join `part(span)` for consecutive spans that start at 0 along a negative `axis`."""
        parts = [part(span) for span in spans]
        return parts[0] if len(parts) == 1 else self._xp.concat(parts, axis=axis)


class ThreadWorkers(Workers):
    """Threads, no more than BLAS may use, nor than `limit` gives for the user's own library."""

    def __init__(self, limit: Callable[[], int] = lambda: sys.maxsize) -> None:
        super().__init__(NUMPY)
        self._limit = limit

    def at_hand(self) -> AbstractContextManager[object]:
        return threads.workers_at_hand(self._limit)

    def count(self) -> int:
        with self.at_hand():
            return threads.worker_count()

    def group(self, blocks: Sequence[T]) -> Sequence[Sequence[T]]:
        # Groups shrink towards the end, so that the workers finish together.
        groups, start, halves = [], 0, 2 * self.count()
        while start < len(blocks):
            half_of_a_share = (len(blocks) - start) // halves
            length = min(max(half_of_a_share, 1), _LONGEST_GROUP)
            groups.append(blocks[start : start + length])
            start += length
        return groups

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) <= 1:
            return map(function, items)
        if threads.worker_count():
            return threads.map_on_workers(function, items)
        with self.at_hand():
            return iter(list(threads.map_on_workers(function, items)))

    def each(self, action: Callable[[T], object], items: Sequence[T]) -> None:
        """Call `action` on every item, for its effect."""
        list(self.map(action, items))

    def assemble(self, part: Callable[[slice], Array], spans: Sequence[slice], axis: int) -> Array:
        if len(spans) == 1:
            return np.ascontiguousarray(part(spans[0]))
        with self.at_hand():  # already here, or BLAS might wake threads that spin beside workers
            empty = part(slice(0, 0))
            shape = list(empty.shape)
            shape[axis] = spans[-1].stop
            result: Array = np.empty(shape, empty.dtype)
            later_axes = (slice(None),) * (-1 - axis)

            def fill(span: slice) -> None:
                result[..., span, *later_axes] = part(span)

            self.each(fill, spans)
        return result

    def shares(self, length: int) -> list[slice]:
        """`length` items, cut into a span for each worker."""
        size = math.ceil(length / self.count())
        return [slice(start, min(start + size, length)) for start in range(0, length, size)]
