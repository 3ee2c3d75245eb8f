"""Time `fit` and `transform` on cases drawn at random, to find the slowest corner.

python benchmarks/sweep.py [FIRST_SEED LAST_SEED] [--values MOST]

Each case is raced against each of our own solvers and against scikit-learn's default, and is
called through one of the ways that users have.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import anypca
import inputs
import peers
from anypca._pca.costs import Workload
from anypca._pca.methods import SOLVERS
from anypca._pca.plan import make_plan
from anypca._sources.opening import open_rows
from measure import Judge, duration, race

SPECTRA: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "harmonic": lambda i: i**-0.5,
    "flat": np.ones_like,
    "steep": lambda i: i**-1.5,
    "spiked": lambda i: np.where(i <= 5, 10.0, 1.0),
    "deficient": lambda i: np.where(i <= len(i) // 3, i**-0.5, 0),
}
INTERFACES: dict[str, Callable[[np.ndarray], Any]] = {
    "numpy": np.asarray,
    "fortran": np.asfortranarray,
    "torch": torch.from_numpy,
    "pandas": pd.DataFrame,
    "sklearn": np.asarray,
}
_MOST_WORK = 2000  # the smaller side of a matrix, times its share of the most values


@dataclass
class Case:
    x: np.ndarray
    k: int | float | None
    interface: str
    options: dict[str, Any]
    label: str


def draw(seed: int, most_values: float) -> Case:
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    values = between(most_values / 30, most_values) if rng.random() < 0.85 else between(100, 1e6)
    short = between(10, max(min(math.sqrt(values), _MOST_WORK * (most_values / values) ** 0.5), 10))
    n, d = (values // short, short) if rng.random() < 0.7 else (short, values // short)
    n, d = max(n, 10), max(d, 10)
    k = [between(1, min(n, d))] * 4 + [None, float(rng.choice([0.5, 0.9, 0.99]))]
    k, spectrum = k[rng.integers(len(k))], rng.choice(list(SPECTRA))
    dtype, interface = rng.choice(["float32", "float64"]), rng.choice(list(INTERFACES))
    x = inputs.gaussian(n, d, SPECTRA[spectrum](np.arange(1.0, d + 1)), dtype, seed)
    x += (offset := rng.choice([0, 0, 100]))
    options = {name: True for name in ("standardize", "whiten") if rng.random() < 0.2}
    if rng.random() < 0.15:
        options["weights"] = rng.integers(1, 4, n)
    label = f"{n}×{d} k={k} {dtype} {spectrum} +{offset} {interface} {' '.join(options)}"
    return Case(x, k, interface, options, label)


def run(case: Case) -> dict[str, float]:
    x, k, options = INTERFACES[case.interface](case.x), case.k, case.options
    plain = not {"standardize", "weights"} & set(options)

    def ours(solver: str) -> Any:
        if case.interface == "sklearn" and plain and solver == "auto":
            from anypca import sklearn

            return sklearn.PCA(k, **options).fit(x).model_
        return anypca.fit(x, k, solver=solver, **options)

    def theirs() -> PCA:
        rows = np.asarray(x) if case.interface == "torch" else x
        rows = StandardScaler().fit_transform(rows) if "standardize" in options else rows
        return PCA(k, whiten="whiten" in options).fit(rows)

    # Solvers that the cost model puts far behind would take most of the sweep's time.
    model, source = ours("auto"), open_rows(case.x)
    residual = 1e-3 if case.x.dtype == np.float32 else 1e-6
    workload = Workload(source, source.dtype, residual)
    predicted = {
        solver: make_plan(workload, solver, model.n_components, None).candidates[0].seconds
        for solver in SOLVERS[1:]
    }
    rivals = [name for name, cost in predicted.items() if cost < 5 * min(predicted.values())]
    entrants = {solver: partial(ours, solver) for solver in ("auto", *rivals)}
    auto, *named, default = race(entrants | {"sklearn": theirs}, rounds=2, patience=0.6)
    best, estimator = min(named, key=lambda result: result.seconds), theirs()
    accurate = (
        default.seconds > auto.seconds
        or not plain
        or Judge(case.x)(peers.of_estimator(estimator)) <= 1
    )
    rows = np.asarray(x) if case.interface == "torch" or "standardize" in options else x
    projections = {"ours": lambda: model.transform(x), "theirs": lambda: estimator.transform(rows)}
    own, other = race(projections, rounds=2)
    figures = {
        "seconds": auto.seconds,
        "over best": auto.seconds / best.seconds,
        "sklearn": default.seconds / auto.seconds if accurate else math.inf,
        "transform": other.seconds / own.seconds,
    }
    print(
        f"{case.label:72}{duration(auto.seconds):>8} {model.diagnostics.solver:10} "
        f"{model.diagnostics.passes:2} passes  {figures['over best']:.2f} of {best.name:10}  "
        f"sklearn {figures['sklearn']:5.2f}×  transform {figures['transform']:.2f}×",
        flush=True,
    )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 60])
    parser.add_argument("--values", type=float, default=3e7, help="the most values in a matrix")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    table = pd.DataFrame([run(draw(seed, arguments.values)) for seed in range(*arguments.seeds)])
    slow = table[table["seconds"] > 0.05]
    print(
        f"\n{len(slow)} of {len(table)} fits took over 50 ms. Of those, auto was within 1.3× of "
        f"our best solver in {(slow['over best'] <= 1.3).sum()}, and at worst "
        f"{slow['over best'].max():.2f}×."
    )
    print(slow[["sklearn", "transform"]].quantile([0, 0.1, 0.5], interpolation="lower").round(2))


if __name__ == "__main__":
    main()
