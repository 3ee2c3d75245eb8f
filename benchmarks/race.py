"""Race anypca against its peers: time, peak memory, error against the contract, and the ratio.

python benchmarks/race.py [WORD ...]     only the races whose titles hold one of the words
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA, IncrementalPCA

import anypca
import inputs
import peers
from measure import RESULTS, Entrant, Judge, Result, print_kernels, race, report

Field = tuple[dict[str, Entrant], Judge | None]

# Rows, features, components, and the goal.
FITS = [
    (2_000_000, 32, 10, 3),
    (400_000, 128, 10, 2),
    (100_000, 768, 3, 2.5),
    (100_000, 768, 10, 1.5),
    (100_000, 768, 50, 1.4),
    (100_000, 768, 256, 1.2),
    (20_000, 4096, 10, 4),
    (20_000, 4096, 50, 5),
    (20_000, 4096, 256, 5),
    (2000, 50_000, 50, 4),
    (500, 50_000, None, None),
]


class Race(NamedTuple):
    title: str
    field: Callable[[], Field]
    goal: float | None = None
    rival: str = "scikit-learn"  # the goal is against the fastest accurate entrant of this name


@lru_cache(maxsize=1)
def judged(n: int, d: int, dtype: str = "float32") -> tuple[np.ndarray, Judge]:
    x = inputs.off_centre(n, d, dtype)
    return x, Judge(x)


def fits(n: int, d: int, k: int | None, dtype: str, hopeless: bool) -> Field:
    x, judge = judged(n, d, dtype)
    return peers.field(x, k, hopeless), judge


def activations(layer: str, k: int, hopeless: bool) -> Field:
    x = inputs.gpt2_activations()[layer]
    return peers.field(x, k, hopeless), Judge(x)


def transforms(rows: int, k: int) -> Field:
    x, _ = judged(100_000, 768)
    ours, theirs, new = anypca.fit(x, k), PCA(k).fit(x), x[:rows]
    on_torch, tensor = ours.to(torch.empty(0)), torch.from_numpy(new)
    return {
        "anypca": lambda: ours.transform(new),
        "anypca, torch tensor": lambda: on_torch.transform(tensor),
        "scikit-learn": lambda: theirs.transform(new),
    }, None


def heads() -> Field:
    x = np.stack([inputs.harmonic(2048, 64, seed=seed) for seed in range(144)])
    tensor, judges = torch.from_numpy(x), [Judge(matrix) for matrix in x]

    def judge(answer: peers.Answer) -> float:
        return max(one(pair) for one, *pair in zip(judges, *answer, strict=True))

    return {
        "anypca, torch tensor": lambda: peers.of_model(anypca.fit(tensor, 16, batch_dims=1)),
        "scikit-learn loop": lambda: [
            *zip(*[peers.scikit_learn(m, 16, "auto") for m in x], strict=True)
        ],
        "by hand, batched torch": lambda: peers.by_hand(torch, tensor, 16),
    }, judge


def stream() -> Field:
    x, judge = judged(100_000, 768)

    def ours(size: int) -> peers.Answer:
        return peers.of_model(
            anypca.fit_batches((x[i : i + size] for i in range(0, len(x), size)), 50)
        )

    return {
        "anypca, batches of 1000": partial(ours, 1000),
        "anypca, batches of 32": partial(ours, 32),
        "IncrementalPCA": lambda: peers.of_estimator(IncrementalPCA(50, batch_size=1000).fit(x)),
    }, judge


def sketch(n: int, d: int, k: int, size: int) -> Field:
    """Neither meets the contract, so what counts is which has the smaller error."""
    x, judge = judged(n, d)
    batches = np.split(x, n // size)

    def ours() -> peers.Answer:
        total = reduce(anypca.Accumulator.update, batches, anypca.Accumulator(sketch=4 * k))
        return peers.of_model(total.fit(k))

    def theirs() -> peers.Answer:
        return peers.of_estimator(reduce(IncrementalPCA.partial_fit, batches, IncrementalPCA(k)))

    return {"anypca, sketch=4k": ours, "IncrementalPCA": theirs}, judge


def sparse() -> Field:
    x = inputs.word_counts(100_000, 20_000, 8_500_000)
    return {
        "anypca": lambda: peers.of_model(anypca.fit(x, 50)),
        "scikit-learn default": lambda: peers.scikit_learn(x, 50, "auto"),
    }, Judge(x, 50)


def chunks() -> Field:
    import dask.array
    import dask_ml.decomposition

    x, judge = judged(100_000, 768)
    lazy = dask.array.from_array(x, (10_000, -1))

    def theirs(solver: str) -> peers.Answer:
        return peers.of_estimator(dask_ml.decomposition.PCA(50, svd_solver=solver).fit(lazy))

    return {
        "anypca": lambda: peers.of_model(anypca.fit(lazy, 50)),
        "dask-ml default": partial(theirs, "auto"),
        "dask-ml tsqr": partial(theirs, "tsqr"),
    }, judge


def races(hopeless: bool) -> Iterator[Race]:
    for n, d, k, goal in FITS:
        yield Race(
            f"fit {n} × {d}, k={k or 'all'}", partial(fits, n, d, k, "float32", hopeless), goal
        )
    yield Race("fit 150 × 4, k=2, float64", partial(fits, 150, 4, 2, "float64", hopeless))
    for layer, d in [("residual", 768), ("mlp", 3072)]:
        yield Race(
            f"distilgpt2 {layer}, 32768 × {d}, k=50", partial(activations, layer, 50, hopeless)
        )
    yield Race("transform 1 row, 768 to 50", partial(transforms, 1, 50))
    for k, goal in [(3, 3), (50, 2)]:
        yield Race(f"transform 100000 rows, 768 to {k}", partial(transforms, 100_000, k), goal)
    yield Race("heads: 144 PCAs of 2048 × 64, k=16", heads, 2)
    yield Race("stream 100000 × 768, k=50", stream, 20, "IncrementalPCA")
    for k, size in [(10, 20), (10, 200), (50, 50), (50, 500)]:
        title = f"sketch 2000 × 16384 in batches of {size}, k={k}"
        yield Race(title, partial(sketch, 2000, 16_384, k, size), 1, "IncrementalPCA")
    yield Race("dask 100000 × 768 in ten chunks, k=50", chunks, 10, "dask-ml")
    yield Race("sparse 100000 × 20000, 8M entries, k=50", sparse, 2.5)


def rival_of(results: list[Result], name: str) -> Result | None:
    """The fastest accurate entrant of this name, or the fastest at all if none is accurate."""
    named = [result for result in results if result.name.startswith(name)]
    return min(named, key=lambda result: (not result.accurate, result.seconds), default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--entrants", nargs="*", help="only those whose names hold these words")
    parser.add_argument("--hopeless", action="store_true", help="also SVDs that take minutes")
    arguments = parser.parse_args()

    def chosen(title: str, words: list[str] | None) -> bool:
        return not words or any(word in title for word in words)

    record = RESULTS / "race.json"
    table = json.loads(record.read_text()) if record.exists() else {}
    for title, field, goal, rival_name in races(arguments.hopeless):
        if chosen(title, arguments.words):
            entrants, judge = field()
            entrants = {
                name: run for name, run in entrants.items() if chosen(name, arguments.entrants)
            }
            results = race(entrants, judge)
            report(title, results)
            if rival := rival_of(results, rival_name):
                ratio = rival.seconds / results[0].seconds
                print(
                    f"  {ratio:.2f}× as fast as {rival.name}" + (f" (goal {goal}×)" if goal else "")
                )
                table[title] = {"rival": rival.name, "results": [asdict(r) for r in results]}
                RESULTS.mkdir(exist_ok=True)
                record.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    print_kernels()
    main()
