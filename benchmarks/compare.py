"""Compare the speed of two git revisions. It takes about three minutes, on an idle machine.

python benchmarks/compare.py OLD [NEW] [-k WORD ...]     NEW is the working tree unless it is given

Each revision runs in a process of its own, and the two take turns. The ratio is the new time over
the old, so it is below 1 for a gain. Its noise is twice its standard error over the turns.
"""

import argparse
import math
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import duration, print_kernels, time_once

REPOSITORY = Path(__file__).parents[1]

_FEWEST_TURNS = 3
_TURN_SECONDS = 0.05  # a quick call is repeated for so long, and its best time counts
_REST = 0.05  # seconds between turns, in which the BLAS threads of the last one stop spinning
_TRIFLE = 0.03  # two processes differ by this much for good, by how their memory is laid out


# In the process of a revision. `workloads` imports anypca, so it waits until the path is set.


def use(source: Path, data: Path) -> None:
    sys.path.insert(0, str(source))
    import workloads

    assert Path(workloads.anypca.__file__).is_relative_to(source)
    workloads.DATA = data


def titles() -> list[str]:
    import workloads

    return list(workloads.table())


@lru_cache(maxsize=1)
def prepared(title: str) -> Callable[[], object]:
    import workloads

    return workloads.table()[title]()


def take_turn(title: str) -> float:
    run = prepared(title)
    first = time_once(run)
    return min(first, time_once(run, repeats=int(_TURN_SECONDS / first)))


# In the process that compares them.


def source_of(revision: str | None, folder: Path) -> Path:
    if revision is None:
        return REPOSITORY / "src"
    folder.mkdir()
    git = ["git", "-C", str(REPOSITORY), "archive", revision, "src"]
    subprocess.run(["tar", "-x", "-C", folder], input=subprocess.check_output(git), check=True)
    return folder / "src"


def alternate(
    title: str, old: Executor, new: Executor, seconds: float
) -> tuple[list[float], list[float]]:
    """The times of each. They go first in turn, so that a drift in speed favours neither."""
    times: dict[Executor, list[float]] = {old: [], new: []}
    for process in times:  # makes the data, and warms up
        process.submit(take_turn, title).result()
    end = time.perf_counter() + seconds
    while len(times[old]) < _FEWEST_TURNS or time.perf_counter() < end:
        for process in (old, new) if len(times[old]) % 2 else (new, old):
            time.sleep(_REST)
            times[process].append(process.submit(take_turn, title).result())
    return times[old], times[new]


def summary(old: list[float], new: list[float]) -> str:
    logs = [math.log(after / before) for before, after in zip(old, new, strict=True)]
    change, noise = statistics.mean(logs), 2 * statistics.stdev(logs) / math.sqrt(len(logs))
    verdict = "" if abs(change) <= noise + _TRIFLE else "SLOWER" if change > 0 else "faster"
    before, after = (duration(statistics.median(times)) for times in (old, new))
    return f"{before:>10}{after:>10}{math.exp(change):>8.2f}{f'±{noise:.0%}':>7}  {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    parser.add_argument("-k", nargs="+", default=[""], help="rows whose titles hold one of these")
    parser.add_argument("--seconds", type=float, default=1.2, help="more for a row cuts its noise")
    arguments = parser.parse_args()

    with TemporaryDirectory() as name:
        folder, spawn = Path(name), multiprocessing.get_context("spawn")
        old, new = (
            ProcessPoolExecutor(1, spawn, use, (source_of(revision, folder / side), folder))
            for side, revision in (("old", arguments.old), ("new", arguments.new))
        )
        with old, new:
            print(f"{'':52}{'old':>10}{'new':>10}{'ratio':>8}{'noise':>7}")
            for title in new.submit(titles).result():
                if any(word in title for word in arguments.k):
                    try:
                        line = summary(*alternate(title, old, new, arguments.seconds))
                    except Exception as error:  # one revision may lack what a row calls
                        line = f"  failed: {error!r}"
                    print(f"{title:52}{line}", flush=True)


if __name__ == "__main__":
    print_kernels()
    main()
