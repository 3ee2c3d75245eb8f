"""Hold seeded random cases to the accuracy contract, against a float64 SVD.

python benchmarks/accuracy.py [FIRST_SEED LAST_SEED] [--values MOST] [--solver NAME] [--sums KIND]
                              [--complex]

Even seeds run on NumPy. Odd ones run on the tests' stand-in card: as either chip, some with TF32
on, and some in bfloat16. The exit status is 1 if any misses.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

import anypca
import measure  # noqa: F401 (it puts the tests' helpers on the path)
from contract import SPECTRA, excess, with_spectrum
from stand_ins.card import CHIPS, Card, tf32


def draw(
    seed: int, most_values: float, is_complex: bool = False
) -> tuple[np.ndarray, Any, dict[str, Any], str]:
    """Rows, a number of components, options, and a label."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    values = between(most_values / 1000, most_values)
    short = max(between(math.sqrt(values) / 20, math.sqrt(values)), 2)
    n, d = rng.permutation([short, max(values // short, 3)])
    kind = rng.choice([*SPECTRA, "counts", "outliers", "drift", "units"])
    x = with_spectrum(
        n, d, kind if kind in SPECTRA else "harmonic", seed, rng.random() < 0.8, is_complex
    )
    if kind == "counts":
        x = rng.poisson(rng.exponential(0.3, d), (n, d)).astype(float)
        x = x + 1j * np.roll(x, 1, axis=0) if is_complex else x
    elif kind == "outliers":
        x[rng.random(n) < 0.01] *= 1000
    elif kind == "drift":
        x += np.linspace(0, 100, n)[:, None] * rng.standard_normal(d)
    elif kind == "units":
        x *= 10.0 ** rng.uniform(-4, 4, d)
    offset, unit = rng.choice([0, 0, 1, 1e3, 1e6]), rng.choice([1, 1, 1e-8, 1e8])
    dtypes = ["complex64", "complex128"] if is_complex else ["float32", "float64"]
    x = x + 1j * offset if is_complex else x
    x = np.asarray((x + offset) * unit, rng.choice(dtypes), rng.choice(["C", "F"]))
    options: dict[str, Any] = {"center": rng.random() < 0.85, "standardize": rng.random() < 0.25}
    if rng.random() < 0.25:
        options["weights"] = np.r_[2, 1, rng.integers(0, 4, n - 2)]
    most = min(np.count_nonzero(options.get("weights", np.ones(n))), d)
    k = [between(1, most)] * 3 + [None, rng.choice([0.5, 0.9, 0.999])]
    k = k[rng.integers(len(k))]
    return x, k, options, f"seed {seed}: {n} × {d}, k={k}, {x.dtype}, {kind}, mean {offset:g}"


@contextmanager
def on_card(x: np.ndarray, seed: int, sums: str | None) -> Iterator[tuple[torch.Tensor, str]]:
    """The rows on the stand-in card, and a label."""
    rng = np.random.default_rng([seed, 1])
    chip, has_tf32, is_half = str(rng.choice(list(CHIPS))), rng.random() < 0.3, rng.random() < 0.3
    with Card(chip, sums=sums), tf32(has_tf32):
        given = torch.from_numpy(x).cuda()
        given = given.bfloat16() if is_half and x.dtype == np.float32 else given
        yield given, f"{chip}, {given.dtype}, TF32 {'on' if has_tf32 else 'off'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 4000])
    parser.add_argument("--values", type=float, default=1e6, help="the most values in a matrix")
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--sums", choices=["H100", "A100", "sequential"], help="on the card; slow")
    parser.add_argument("--complex", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("always", anypca.AccuracyWarning)
    worst = []
    for seed in range(*arguments.seeds):
        x, k, options, label = draw(seed, arguments.values, arguments.complex)
        with on_card(x, seed, arguments.sums) if seed % 2 else nullcontext((x, "NumPy")) as placed:
            given, place = placed
            model = anypca.fit(given, k, solver=arguments.solver, **options)
            errors = excess(model, given, **options)
        worst.append(np.max(list(errors.values())))
        if not worst[-1] <= 1:
            print(label, place, errors, model.diagnostics, flush=True)
    misses = sum(not error <= 1 for error in worst)
    print(f"{misses} of {len(worst)} cases miss. The worst error is {max(worst):.2f} of its bound.")
    sys.exit(misses > 0)


if __name__ == "__main__":
    main()
