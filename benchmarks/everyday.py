"""Ordinary work, on which changing to anypca must not make a program slower.

python benchmarks/everyday.py [WORD ...]     only the rows whose titles hold one of the words

Each ratio is the time of the fastest rival over ours. Unlike `race.py`, it judges no answer.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from sklearn import decomposition

import anypca
import anypca.sklearn
import anypca.torch
import inputs
import peers
from measure import Entrant, duration, print_kernels, race

FLOATS = ("float32", "float64")
rows = cache(inputs.off_centre)


class Row(NamedTuple):
    title: str
    goal: float
    entrants: Callable[[], list[Entrant]]  # ours, and then its rivals


def estimator(name: str, data: Callable[[], Any], k: int, **options: Any) -> list[Entrant]:
    x, modules = data(), (anypca.sklearn, decomposition)
    return [lambda m=m: getattr(m, name)(k, **options).fit_transform(x) for m in modules]


def estimators() -> Iterator[Row]:
    shapes = {
        1.3: [(200, 20, 5), (1000, 50, 10), (2000, 64, 10)],
        1: [(2000, 128, 10), (5000, 100, 20), (10_000, 200, 20)],
    }
    for goal, dtype in itertools.product(shapes, FLOATS):
        for n, d, k in shapes[goal]:
            field = partial(estimator, "PCA", partial(rows, n, d, dtype), k)
            yield Row(f"PCA {n} × {d}, k={k}, {dtype}", goal, field)
    tables = [(200, 20, 5), (2000, 64, 10), (500, 1000, 5), (5000, 300, 10)]
    for (n, d, k), dtype in itertools.product(tables, FLOATS):
        for name, option in {"PCA": "svd_solver", "TruncatedSVD": "algorithm"}.items():
            field = partial(estimator, name, partial(rows, n, d, dtype), k, **{option: "arpack"})
            yield Row(f"arpack {name} {n} × {d}, k={k}, {dtype}", 1, field)
    for n, solver in itertools.product((150, 500), ("auto", "arpack")):
        data = partial(rows, n, 10, "float64")
        field = partial(estimator, "KernelPCA", data, 5, kernel="rbf", eigen_solver=solver)
        yield Row(f"KernelPCA {n} × 10, k=5, {solver}", 1, field)
    for n, d in [(500, 3), (2000, 8)]:
        field = partial(estimator, "FastICA", partial(mixtures, n, d), d, random_state=0)
        yield Row(f"FastICA {n} × {d}", 1, field)


def mixtures(n: int, d: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.laplace(size=(n, d)) @ rng.standard_normal((d, d))


def tensors() -> Iterator[Row]:
    def fit(n: int, d: int) -> list[Entrant]:
        x = torch.from_numpy(rows(n, d))
        return [partial(anypca.fit, x, 10), partial(peers.by_hand, torch, x, 10)]

    def project(ours: Callable[[anypca.PCAModel], Callable[..., Any]]) -> list[Entrant]:
        model = anypca.fit(x := torch.from_numpy(rows(2000, 768)), 50)
        mean, v, few = model.mean, model.components, x[:32]
        return [partial(ours(model), few), lambda: (few - mean) @ v.T]

    for n, d in [(1000, 50), (2000, 128), (300, 300), (100, 2000)]:
        yield Row(f"tensor fit {n} × {d}, k=10", 0.7, partial(fit, n, d))
    yield Row("32 rows, transform", 0.5, partial(project, lambda model: model.transform))
    yield Row("32 rows, PCAModule", 0.5, partial(project, anypca.torch.PCAModule.from_model))


def unaligned(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def stream(x: np.ndarray, k: int, exact: bool) -> anypca.PCAModel:
    accumulator = anypca.Accumulator(exact=exact)
    for start in range(0, len(x), 1000):
        accumulator.update(x[start : start + 1000])
    return accumulator.fit(k)


def variants() -> Iterator[Row]:
    """The rival of each is our own fit of the plain float32 array."""
    n, d, k = 200_000, 256, 16
    uniform = np.random.default_rng(0).random(n)

    def fit(x: np.ndarray, **options: Any) -> Entrant:
        return partial(anypca.fit, x, k, **options)

    def field(ours: Callable[[np.ndarray], Entrant]) -> list[Entrant]:
        return [ours(rows(n, d)), fit(rows(n, d))]

    for name, goal, ours in [
        ("uint8", 0.8, lambda x: fit(np.clip(200 * x + 100, 0, 255).astype(np.uint8))),
        ("float16", 0.8, lambda x: fit(x.astype(np.float16))),
        ("unaligned", 0.8, lambda x: fit(unaligned(x))),
        ("weights", 0.8, lambda x: fit(x, weights=uniform)),
        ("mask", 1.3, lambda x: fit(x, weights=uniform < 0.5)),
        ("stream, exact", 0.45, lambda x: partial(stream, x, k, True)),
        ("stream, exact=False", 0.8, lambda x: partial(stream, x, k, False)),
    ]:
        yield Row(f"{n} × {d}, {name}", goal, partial(field, ours))


def large() -> Iterator[Row]:
    def field(data: Callable[[], Any], k: int, solver: str) -> list[Entrant]:
        return [partial(anypca.fit, x := data(), k), partial(peers.scikit_learn, x, k, solver)]

    def uniform() -> scipy.sparse.csr_array:
        return scipy.sparse.random_array((20_000, 5000), density=0.01, format="csr", rng=0)

    for name, data in {
        "words 20000 × 10000": partial(inputs.word_counts, 20_000, 10_000, 1_000_000),
        "words 5000 × 50000": partial(inputs.word_counts, 5000, 50_000, 1_000_000),
        "uniform 20000 × 5000, float64": uniform,
    }.items():
        yield Row(f"sparse {name}, k=50", 2.5, partial(field, data, 50, "arpack"))
    # Each rival is the fastest of scikit-learn's solvers that is accurate there.
    for n, d, k, goal, solver in [
        (1700, 42_000, 40, 2.5, "arpack"),
        (350_000, 144, 10, 2, "covariance_eigh"),
        (90_000, 896, 128, 1.15, "covariance_eigh"),
    ]:
        data = partial(inputs.off_centre, n, d)
        yield Row(f"large {n} × {d}, k={k}", goal, partial(field, data, k, solver))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    warnings.filterwarnings("ignore", module="sklearn")
    for title, goal, entrants in itertools.chain(estimators(), tensors(), variants(), large()):
        if not words or any(word in title for word in words):
            ours, *rivals = race(dict(enumerate(entrants())))
            ratio = min(rival.seconds for rival in rivals) / ours.seconds
            verdict = "" if ratio >= goal else "  missed"
            line = f"{title:52}{duration(ours.seconds):>9}{ratio:7.2f}×  goal {goal}×{verdict}"
            print(line, flush=True)


if __name__ == "__main__":
    print_kernels()
    main()
