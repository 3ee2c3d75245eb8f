"""Fit the constants of the cost model again, and print them beside those in use.

python benchmarks/costs.py [lengths] [rates] [svd]

`lengths` counts vectors, and has to be run again when the Lanczos iteration or its rule changes.
The other two time this CPU, which should be idle. `benchmarks/gpu.py` prints the rates of a card.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from anypca._pca.pace import Pace
from scipy.optimize import nnls

import anypca
from anypca._linalg import HOST
from anypca._linalg.rates import Rates
from anypca._pca import costs
from anypca._solve import lanczos
from anypca._solve.contract import Contract
from anypca._solve.convergence import LanczosRule
from anypca._solve.leading import Symmetric
from anypca._solve.pairs import Request
from measure import time_once

SIZE = costs.FITTED_SIZE  # of the operators whose vectors are counted
RNG = np.random.default_rng(0)


def least_squares(terms: Sequence[Sequence[float]], observed: Sequence[float]) -> np.ndarray:
    """The factors of the terms, none negative, that give the smallest relative errors."""
    relative = np.array(terms) / np.array(observed)[:, None]
    scale = np.linalg.norm(relative, axis=0)
    return nnls(relative / scale, np.ones(len(observed)))[0] / scale


def seconds(run: Callable[[], object]) -> float:
    return min(time_once(run, repeats=1) for _ in range(3))


def show(name: str, fitted: Sequence[float], in_use: Sequence[float]) -> None:
    for label, values in (("fitted", fitted), ("in use", in_use)):
        print(f"{name:8} {label}: ({', '.join(f'{value:.3g}' for value in values)})")


@dataclass(frozen=True)
class FixedWidth(Pace):
    width: int = 8

    def start(self, count: int, narrower: int | None = None) -> tuple[int, int]:
        return self.width, count + 2 * self.width


def count_vectors(values: np.ndarray, k: int, width: int, contract: Contract) -> int:
    """Those that Lanczos multiplies. Any matrix takes as many as the diagonal one of its values."""
    counts = []

    def multiply(vectors: np.ndarray) -> np.ndarray:
        counts.append(len(vectors))
        return vectors * values

    eps = HOST.eps(HOST.wide)
    matrix = Symmetric(HOST, len(values), multiply, partial(np.diag, values), eps)
    iteration = costs.Iteration.on_matrix(HOST, matrix.size, 1, contract.residual)
    rule = LanczosRule(Request(k, contract), matrix.size, eps, eps)
    pace = FixedWidth(iteration, math.inf, width=width)
    lanczos.solve(matrix, rule, pace, RNG, np.zeros((0, matrix.size)))
    return sum(counts)


def fit_lengths() -> None:
    # The spectrum of noise is that of a few times as many rows as columns (Marchenko and Pastur).
    noise = RNG.standard_normal((4 * SIZE, SIZE), np.float32)
    flat = np.linalg.eigvalsh(noise.T @ noise)[::-1].astype(float)
    spectra = {"FALLING": 1 / np.arange(1, SIZE + 1), "FLAT": flat / flat[0]}
    contracts = [Contract.of(float(np.finfo(dtype).eps)) for dtype in (np.float32, np.float64)]
    units = [costs.LengthFit(*row) for row in np.eye(len(costs.FALLING))]
    for name, values in spectra.items():
        terms, observed = [], []
        for k, width, contract in itertools.product((3, 10, 30, 100), (8, 16, 32), contracts):
            parts = [unit.vectors_and_steps(k, contract.residual) for unit in units]
            terms.append([vectors + steps * width for vectors, steps in parts])
            observed.append(count_vectors(values, k, width, contract))
        in_use = getattr(costs, name)
        show(name, least_squares(terms, observed), in_use)
        ratios = np.array(terms) @ in_use / observed
        print(f"{'':8} those in use predict {ratios.min():.2f} to {ratios.max():.2f} of the count")


def fit_rates() -> None:
    n, d = 20_000, 1000
    x = RNG.standard_normal((n, d), np.float32)
    with HOST.working():
        flop, wide_flop = (
            seconds(partial(HOST.products.gram, rows)) / (n * d * d) for rows in (x, np.float64(x))
        )
    read = seconds(partial(np.matmul, np.ones(n, np.float32), x)) / x.size
    tiny = partial(anypca.fit, x[:300, :200], 1, solver="krylov")
    step = seconds(tiny) / tiny().diagnostics.passes
    sizes = (200, 500, 1000, 2000)
    matrices = [np.corrcoef(RNG.standard_normal((size, 2 * size))) for size in sizes]
    times = [seconds(partial(np.linalg.eigh, matrix)) for matrix in matrices]
    eigh = least_squares([(size**2, size**3) for size in sizes], times)
    print(Rates._fields)
    show("Rates", (flop, wide_flop, read, step, *eigh), (*HOST.rates[:-1], *HOST.rates.eigh))


def fit_svd() -> None:
    rates, terms, observed = HOST.rates, [], []
    for n, d in [(100_000, 20), (20_000, 200), (5000, 800), (1000, 1000), (300, 10_000)]:
        short, x = min(n, d), RNG.standard_normal((n, d))
        covariance = n * d * short * rates.wide_flop / 2
        terms.append((n * d * rates.read, covariance, costs.eigh(rates, short)))
        observed.append(seconds(partial(anypca.fit, x, 5, solver="svd")))
    in_use = costs.SVD_READS, costs.SVD_COVARIANCES, costs.SVD_DECOMPOSITIONS
    show("SVD", least_squares(terms, observed), in_use)


def main() -> None:
    parts = {"lengths": fit_lengths, "rates": fit_rates, "svd": fit_svd}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
