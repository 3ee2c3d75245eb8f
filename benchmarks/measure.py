"""Timing, peak memory and error against the contract, for a field of entrants."""

import ctypes
import math
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_info

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from contract import excess_over, to_numpy, widened

RESULTS = Path(__file__).parent / "results"

_REST = 0.12  # seconds between entrants, as the BLAS threads of the last one spin for a while

Entrant = Callable[[], Any]


@dataclass
class Result:
    name: str
    seconds: float = math.inf
    megabytes: float = math.nan
    excess: float = 0.0  # the worst error, as a multiple of the contract's bound

    @property
    def accurate(self) -> bool:
        return self.excess <= 1


def print_kernels() -> None:
    """The environment can hold OpenBLAS to older kernels than the processor has."""
    found = {
        f"{blas['internal_api']} {blas['version']}, {blas.get('architecture', 'own')} kernels, "
        f"{blas['num_threads']} threads"
        for blas in threadpool_info()
        if blas["user_api"] == "blas"
    }
    print("BLAS:", "; ".join(sorted(found)), flush=True)


def race(
    entrants: dict[str, Entrant],
    judge: Callable[[Any], float] | None = None,
    rounds: int = 5,
    patience: float = 3.0,
) -> list[Result]:
    """The best of several rounds, taken in turn. An entrant stops after `patience` seconds."""
    results, spent = {}, {}
    for name, run in entrants.items():
        time.sleep(_REST)
        answer, seconds, megabytes = _first_run(run)
        results[name] = Result(name, seconds, megabytes, judge(answer) if judge else 0.0)
        spent[name] = seconds
    for _ in range(rounds - 1):
        for name, run in entrants.items():
            if spent[name] < patience:
                time.sleep(_REST)
                seconds = time_once(run, repeats=math.ceil(0.01 / results[name].seconds))
                results[name].seconds = min(results[name].seconds, seconds)
                spent[name] += seconds
    return list(results.values())


def time_once(run: Entrant, repeats: int = 1) -> float:
    best = math.inf
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
    return best


def _first_run(run: Entrant) -> tuple[Any, float, float]:
    """The answer, the time, and how far the process grew. Linux only."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, answers = _megabytes("VmRSS"), []
    seconds = time_once(lambda: answers.append(run()))
    return answers[0], seconds, _megabytes("VmHWM") - before


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Judge:
    """Scores (variances, components) against the exact PCA of `x`, in float64."""

    def __init__(self, x: Any, k: int | None = None) -> None:
        n, d = x.shape
        if scipy.sparse.issparse(x):
            a = x.astype(np.float64)
            mean = a.mean(axis=0)[None, :]
            self.times = lambda v: ((v @ a.T) @ a - n * (v @ mean.T) * mean) / (n - 1)
            operator = scipy.sparse.linalg.LinearOperator((d, d), lambda v: self.times(v[None, :]))
            values = scipy.sparse.linalg.eigsh(operator, k, tol=1e-10, return_eigenvectors=False)
        else:
            a = widened(to_numpy(x))
            a -= a.mean(axis=0)
            a /= math.sqrt(n - 1)
            self.times = lambda v: (v.conj() @ a.T).conj() @ a
            if x.dtype == np.float64:  # a Gram matrix is not accurate enough to judge these
                values = np.linalg.svd(a, compute_uv=False) ** 2
            else:
                values = np.linalg.eigvalsh(a.conj().T @ a if d <= n else a @ a.conj().T)
        self.exact = np.sqrt(np.maximum(np.sort(values)[::-1], 0))

    def __call__(self, answer: tuple[Any, Any]) -> float:
        errors = excess_over(self.exact, self.times, *map(to_numpy, answer))
        return float(np.max(np.nan_to_num(list(errors.values()), nan=math.inf)))


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def report(title: str, results: list[Result]) -> None:
    """Print a race whose first entrant is ours."""
    print(heading(title))
    for result in results:
        print(table_row(result, results[0]), flush=True)


def heading(title: str) -> str:
    return f"\n{title}\n  {'':34}{'time':>10}{'ratio':>8}{'memory':>10}{'error / bound':>15}"


def table_row(result: Result, ours: Result) -> str:
    return (
        f"  {result.name:34}{duration(result.seconds):>10}"
        f"{result.seconds / ours.seconds:>7.2f}×{result.megabytes:>7.0f} MB"
        f"{result.excess:>15.2g}{'' if result.accurate else '  misses the contract'}"
    )
