"""Simulate fits on more cores than this machine has.

python benchmarks/cores.py [--workers 16]

A fit is cut into tasks as it would be on so many cores. Each task is timed alone, and those times
are scheduled in order, each on the worker that is free first. All else counts as serial, LAPACK's
decompositions too. Workers do not compete here for memory or for Python's lock, as real ones do.
"""

import argparse
import heapq
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

import anypca
import inputs
from anypca._linalg import blas, threads
from measure import duration, print_kernels, time_once

# The data, the components, and the goal.
CASES = [
    (partial(inputs.off_centre, 2_000_000, 32), 10, 10),
    (partial(inputs.off_centre, 400_000, 128), 10, 10),
    (partial(inputs.off_centre, 100_000, 768), 3, 10),
    (partial(inputs.off_centre, 100_000, 768), 50, 10),
    (partial(inputs.off_centre, 20_000, 4096), 50, 10),
    (partial(inputs.off_centre, 2000, 50_000), 50, 10),
    (partial(inputs.off_centre, 500, 50_000), None, 10),
    (partial(inputs.word_counts, 100_000, 20_000, 8_500_000), 50, 7),
    (partial(inputs.off_centre, 8192, 768), 32, 4),
]


class Schedule:
    """Stands in for the pool, and adds up the seconds that its workers would have saved."""

    def __init__(self, workers: int) -> None:
        self.workers, self.saved = workers, 0.0

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if threads.worker_count() <= 1:
            yield from map(function, items)
            return
        free, caller = [0.0] * self.workers, 0.0  # the times from which each has nothing to do
        for item in items:
            start = time.perf_counter()
            with threads.serial():
                result = function(item)
            seconds = time.perf_counter() - start
            done = heapq.heappop(free) + seconds
            heapq.heappush(free, done)
            self.saved += seconds - max(done - caller, 0)
            start = time.perf_counter()
            yield result
            caller = max(caller, done) + time.perf_counter() - start


def simulated(run: Callable[[], object], workers: int) -> float:
    schedule = Schedule(workers)
    with (
        patch.object(blas, "hold", lambda: workers),
        patch.object(threads, "map_on_workers", schedule.map),
    ):
        return time_once(run) - schedule.saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    workers = parser.parse_args().workers
    print_kernels()
    print(f"{'':28}{'one core':>10}{f'{workers} simulated':>14}{'ratio':>8}{'goal':>6}")
    for make, k, goal in CASES:
        fit = partial(anypca.fit, x := make(), k)
        with threadpool_limits(1):
            alone = time_once(fit, repeats=3)
            shared = min(simulated(fit, workers) for _ in range(3))
        title = f"{x.shape[0]} × {x.shape[1]}, k={k or 'all'}"
        times = f"{duration(alone):>10}{duration(shared):>14}"
        print(f"{title:28}{times}{alone / shared:>7.1f}×{goal:>5}×", flush=True)


if __name__ == "__main__":
    main()
