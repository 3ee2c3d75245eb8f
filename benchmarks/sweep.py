"""Race every public name against its fastest peer on random inputs, and list the worst first.

python benchmarks/sweep.py [WORD ...] [--seeds 0 1 2] [--sizes small] [--interfaces pandas dask]

Words pick the names or the families of `entries/`. A ratio is the peer's cost over ours, so it is
below 1 where we lose. Each case runs on a plain array, and through some of the other interfaces.
"""

import argparse
import gc
import inspect
import math
import sys
import time
import tracemalloc
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

import anypca
import anypca.plot
import anypca.sklearn
import anypca.torch
from cases import INTERFACES, Call, Case, Entry, draw
from entries import FAMILIES
from measure import Entrant, duration, print_kernels

MOST_VALUES = {"small": 2e4, "large": 1e7}

# These describe an object to other code or pick from a printed table, and do no work on data.
_NOT_RACED = (
    *("extra_repr", "_extra_state", "onnx_converter", "onnx_shape_calculator"),
    *("Diagnostics.", "LabelledArray.", "Report."),
)
# By the name of their type: Dask's results are lazy, and JAX's are computed in the background.
_FINISHING = {"Array": methodcaller("compute"), "ArrayImpl": methodcaller("block_until_ready")}
_TIMING_SECONDS = 0.02  # a quick call is repeated for so long, and its best time counts
_LONG_CALL = 0.2  # seconds, below which a call is timed at least twice
_GLANCE = 0.005  # seconds, over which other threads are watched
_NOTICEABLE = 1e-3  # seconds
_LISTED = 25


def unraced_names() -> list[str]:
    public = set()
    for module in (anypca, anypca.stats, anypca.plot, anypca.sklearn, anypca.torch):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isfunction(value):
                public.add(path)
            elif inspect.isclass(value):
                public |= {f"{path}.{method}" for method in _methods(value)}
    raced = {entry.name.split(",")[0] for entries in FAMILIES.values() for entry in entries}
    return sorted({name.removeprefix("anypca.") for name in public} - raced)


def _methods(kind: type) -> Iterator[str]:
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        is_ours = str(getattr(method, "__module__", "")).startswith("anypca")
        if is_ours and (name == "__getitem__" or not name.startswith("_")):
            titles = f"{kind.__name__}.{name}", method.__qualname__
            if not any(word in title for word in _NOT_RACED for title in titles):
                yield name


def wait_for_idle_threads() -> None:
    """BLAS threads spin for a while after a product, which would slow the next entrant."""
    while True:
        start = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - start < _GLANCE / 2:
            return


def seconds(clock: Callable[[], float], run: Entrant) -> float:
    times: list[float] = []
    first = clock()
    while (start := clock()) - first < (_TIMING_SECONDS if len(times) > 1 else _LONG_CALL):
        run()
        times.append(clock() - start)
    return min(times)


def peak_bytes(run: Entrant) -> float:
    """Of Python and NumPy. torch's own memory is not seen."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


COSTS = {
    "time": partial(seconds, time.perf_counter),
    "cpu": partial(seconds, time.process_time),
    "memory": peak_bytes,
}


def finished(call: Call, case: Case) -> Any:
    answer = call(case)
    for part in answer if isinstance(answer, tuple) else [answer]:
        if finish := _FINISHING.get(type(part).__name__):
            finish(part)
    return answer


def enter(call: Call, case: Case, cost: Callable[[Entrant], float]) -> tuple[float, Any]:
    """The cost and the answer. A first run makes whatever the case caches."""
    wait_for_idle_threads()
    answer = finished(call, case)
    return (math.inf if answer is NotImplemented else cost(partial(finished, call, case))), answer


def race(entry: Entry, case: Case, cost: Callable[[Entrant], float]) -> dict[str, Any]:
    """Judging is dear, so only peers that beat us are judged. If none is right, it gives NaN."""
    ours = enter(entry.ours, case, cost)[0]
    field = {name: enter(peer, case, cost) for name, peer in entry.peers.items()}
    for name, (theirs, answer) in sorted(field.items(), key=lambda item: item[1][0]):
        if theirs < math.inf and (theirs >= ours or entry.is_right(case, answer)):
            return {"ours": ours, "peer": name, "theirs": theirs, "ratio": theirs / ours}
    return {"ours": ours, "peer": "none is right", "theirs": math.nan, "ratio": math.nan}


def races(entry: Entry, size: str, seed: int, options: Any) -> Iterator[dict[str, Any]]:
    """A case depends on its name, size and seed alone, so a narrowed run meets it again."""
    for number in range(entry.cases):
        rng = np.random.default_rng([seed, number, zlib.crc32(f"{entry.name} {size}".encode())])
        drawn, (first, *others) = draw(rng, options.values[size], entry.limits), entry.interfaces
        if options.interfaces:
            others = [name for name in others if {name, "all"} & set(options.interfaces)]
        elif size == "large":  # all of them would take an hour
            others = rng.permutation(others)[: len(others) // 5 + 1].tolist()
        plain = math.nan
        for interface in (first, *others):
            result = race(entry, Case(drawn, interface), COSTS[options.cost])
            plain = result["ours"] if interface == first else plain
            case = {"name": entry.name, "seed": seed, "case": drawn.label, "interface": interface}
            yield result | case | {"size": size, "over plain": result["ours"] / plain}


def show(title: str, table: pd.DataFrame, options: Any) -> None:
    unit = (lambda size: f"{size / 1e6:.3g} MB") if options.cost == "memory" else duration
    columns = ["ratio", "over plain", "ours", "theirs", "peer", "name", "interface", "case", "seed"]
    formats = {"ours": unit, "theirs": unit}
    text = table[columns].to_string(index=False, formatters=formats, float_format="{:.2f}".format)
    print(f"\n{title}\n{text if len(table) else 'None'}")


def report(table: pd.DataFrame, options: Any) -> None:
    table, once = table.sort_values("ratio"), ["name", "size"]
    if options.all:
        show("All races", table, options)
    else:
        show("The worst race of each name", table.drop_duplicates(once).head(_LISTED), options)
        losing = table[table["ours"] - table["theirs"] > _NOTICEABLE].drop_duplicates(once)
        if options.cost != "memory":
            show("The same, where over a millisecond is lost", losing.head(_LISTED), options)
        dearer = table[(table["over plain"] > 1.5) & (table["ours"] > _NOTICEABLE)]
        dearest = dearer.sort_values("over plain", ascending=False).groupby("interface").head(2)
        show("Where each interface costs most over a plain array", dearest, options)
    figures = {"races": "count", "median": "median", "worst": "min"}
    summary = table.groupby(["family", "size"])["ratio"].agg(**figures).unstack()
    columns = [(figure, size) for size in options.sizes for figure in figures]
    summary = summary.reindex([name for name in FAMILIES if name in summary.index], columns=columns)
    print(f"\nThe peer's cost over ours\n{summary.swaplevel(axis=1).round(2)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--sizes", nargs="+", choices=MOST_VALUES, default=list(MOST_VALUES))
    parser.add_argument("--interfaces", nargs="+", choices=[*INTERFACES, "all"])
    parser.add_argument("--values", type=float, help="the most values in a large matrix")
    parser.add_argument("--cost", choices=COSTS, default="time")
    parser.add_argument("--all", action="store_true", help="list every race")
    options = parser.parse_args()
    options.values = MOST_VALUES | {"large": options.values or MOST_VALUES["large"]}
    if names := unraced_names():
        sys.exit(f"These public names need an entry in benchmarks/entries: {', '.join(names)}.")

    warnings.simplefilter("ignore")
    results, failures = [], []
    for family, entries in FAMILIES.items():
        for entry in entries:
            if not any(word in entry.name or word == family for word in options.words):
                continue
            gc.collect()
            gc.freeze()  # or a collection would search all that imports and caches hold, for 0.2 s
            start = time.perf_counter()
            for size, seed in ((size, seed) for size in options.sizes for seed in options.seeds):
                try:
                    results += [
                        row | {"family": family} for row in races(entry, size, seed, options)
                    ]
                except Exception as error:  # one broken entry should not cost the whole run
                    failures.append(f"{entry.name}, {size}, seed {seed}: {error!r}")
            print(f"{entry.name} took {time.perf_counter() - start:.1f} s", file=sys.stderr)
    if results:
        report(pd.DataFrame(results), options)
    if failures or not results:
        sys.exit("\n".join(failures) or f"No name or family matches {options.words}.")


if __name__ == "__main__":
    print_kernels()
    main()
