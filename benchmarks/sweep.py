"""Race the public functions against their peers on random inputs, and rank the seconds lost.

python benchmarks/sweep.py [WORD ...] [--seeds 0 1 2] [--values 1e7] [--interfaces pandas dask]

Words pick the names or the families of `entries/`. Each case runs on a plain array, and through
some of the other interfaces. A loss under a millisecond does not count.
"""

import argparse
import gc
import math
import sys
import time
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from cases import INTERFACES, Call, Case, Entry, draw
from entries import FAMILIES
from measure import Entrant, duration, print_kernels, time_once

# By the name of their type: Dask's results are lazy, and JAX's are computed in the background.
_FINISHING = {"Array": methodcaller("compute"), "ArrayImpl": methodcaller("block_until_ready")}
_TIMING_SECONDS = 0.02  # a quick call is repeated for so long, and its best time counts
_LONG_CALL = 0.2  # seconds, below which a call is timed at least twice
_GLANCE = 0.005  # seconds, over which other threads are watched
_NOTICEABLE = 1e-3  # seconds
_LISTED = 25


def wait_for_idle_threads() -> None:
    """BLAS threads spin for a while after a product, which would slow the next entrant."""
    while True:
        start = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - start < _GLANCE / 2:
            return


def seconds(run: Entrant) -> float:
    times: list[float] = []
    first = time.perf_counter()
    while time.perf_counter() - first < (_TIMING_SECONDS if len(times) > 1 else _LONG_CALL):
        times.append(time_once(run))
    return min(times)


def finished(call: Call, case: Case) -> Any:
    answer = call(case)
    for part in answer if isinstance(answer, tuple) else [answer]:
        if finish := _FINISHING.get(type(part).__name__):
            finish(part)
    return answer


def enter(call: Call, case: Case) -> tuple[float, Any]:
    """The seconds and the answer. A first run makes whatever the case caches."""
    wait_for_idle_threads()
    answer = finished(call, case)
    return math.inf if answer is NotImplemented else seconds(partial(finished, call, case)), answer


def race(entry: Entry, case: Case) -> dict[str, Any]:
    """Judging is dear, so only peers that beat us are judged. If none is right, it gives NaN."""
    ours = enter(entry.ours, case)[0]
    field = {name: enter(peer, case) for name, peer in entry.peers.items()}
    for name, (theirs, answer) in sorted(field.items(), key=lambda item: item[1][0]):
        if theirs < math.inf and (theirs >= ours or entry.is_right(case, answer)):
            return {"ours": ours, "peer": name, "theirs": theirs}
    return {"ours": ours, "peer": "none is right", "theirs": math.nan}


def races(entry: Entry, seed: int, options: Any) -> Iterator[dict[str, Any]]:
    """A case depends on its name and seed alone, so a narrowed run meets it again."""
    for number in range(entry.cases):
        rng = np.random.default_rng([seed, number, zlib.crc32(entry.name.encode())])
        drawn, (first, *others) = draw(rng, options.values, entry.limits), entry.interfaces
        if options.interfaces:
            others = [name for name in others if {name, "all"} & set(options.interfaces)]
        else:  # all of them would take an hour
            others = rng.permutation(others)[: len(others) // 5 + 1].tolist()
        for interface in (first, *others):
            case = {"name": entry.name, "interface": interface, "case": drawn.label, "seed": seed}
            yield race(entry, Case(drawn, interface)) | case


def report(table: pd.DataFrame) -> None:
    table.insert(0, "lost", table["ours"] - table["theirs"])
    table.insert(1, "ratio", table["theirs"] / table["ours"])
    losses = table[table["lost"] > _NOTICEABLE].sort_values("lost", ascending=False)
    worst = losses.drop_duplicates("name").head(_LISTED).drop(columns="family")
    formats = dict.fromkeys(("lost", "ours", "theirs"), duration) | {"ratio": "{:.2f}".format}
    print(f"\nThe largest loss of each name\n{worst.to_string(index=False, formatters=formats)}")

    timed = table[table[["ours", "theirs"]].max(axis=1) > _NOTICEABLE]
    summary = timed.groupby("family", sort=False)["ratio"].agg(races="count", median="median")
    summary["largest loss"] = losses.groupby("family")["lost"].max().map(duration)
    print(f"\nThe peer's time over ours, in races of over a millisecond\n{summary.round(2)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--interfaces", nargs="+", choices=[*INTERFACES, "all"])
    parser.add_argument("--values", type=float, default=1e7, help="the most values in a matrix")
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    results, failures = [], []
    for family, entries in FAMILIES.items():
        for entry in entries:
            if not any(word in entry.name or word == family for word in options.words):
                continue
            gc.collect()
            gc.freeze()  # or a collection would search all that imports and caches hold, for 0.2 s
            for seed in options.seeds:
                try:
                    results += [row | {"family": family} for row in races(entry, seed, options)]
                except Exception as error:  # one broken entry should not cost the whole run
                    failures.append(f"{entry.name}, seed {seed}: {error!r}")
    if results:
        report(pd.DataFrame(results))
    if failures or not results:
        sys.exit("\n".join(failures) or f"No name or family matches {options.words}.")


if __name__ == "__main__":
    print_kernels()
    main()
