"""How much damage a robust fit withstands, and its speed.

python benchmarks/robust.py [breakdown] [speed]

`speed` includes principal component pursuit if pyrpca is installed.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import subspace_angles

import anypca
from measure import print_kernels, race, report

NOISE, SEEDS = 0.3, 10
Damage = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
# What becomes of some rows, given a vector that is perpendicular to the factors.
BAD_ROWS: dict[str, Damage] = {
    "scattered rows": lambda x, away, rng: rng.normal(0, 3, x.shape),
    "a cluster of rows": lambda x, away, rng: x / 2 + 2 * away,
    "copies of one row": lambda x, away, rng: 0 * x + 2 * away,
}
BAD_CELLS: dict[str, Damage] = {
    "cells at −999": lambda x, away, rng: 0 * x - 999,
    "cells 5 too high": lambda x, away, rng: x + 5,
    "cells 2.5 off": lambda x, away, rng: x + rng.choice([-2.5, 2.5], x.shape),
}


def factors(rng: np.random.Generator, n: int, d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose columns have a deviation of about 1. Their k axes as columns, and one more."""
    axes = np.linalg.qr(rng.normal(size=(d, k + 1)))[0]
    scores = rng.normal(size=(n, k)) * np.linspace(1.3, 0.7, k) * np.sqrt(d / k)
    return scores @ axes[:, :k].T + rng.normal(0, NOISE, (n, d)), axes


def trial(n: int, d: int, k: int, kind: str, share: float, seed: int) -> tuple[float, bool]:
    """Our angle to the factors over that of a PCA before the damage, and whether we warned."""
    rng = np.random.default_rng(seed)
    clean, axes = factors(rng, n, d, k)
    if kind in BAD_ROWS:
        bad = rng.permutation(n) < share * n
        rest = clean[~bad]
    else:
        bad, rest = rng.random((n, d)) < share, clean
    x = clean.copy()
    x[bad] = (BAD_ROWS | BAD_CELLS)[kind](x[bad], axes[:, k] * np.sqrt(d), rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        models = anypca.fit_robust(x, k).model, anypca.fit(rest, k)
    ours, before = (subspace_angles(each.components.T, axes[:, :k])[0] for each in models)
    return ours / before, bool(caught)


def breakdown() -> None:
    shares = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45)
    print(f"\nThe median ratio of the angles over {SEEDS} tables.")
    print("In brackets: how many had a ratio above 3, and no warning.")
    for n, d, k in ((1000, 100, 5), (50, 500, 2), (100, 12, 3)):
        print(f"{f'{n} × {d}, k = {k}':22}{''.join(f'{share:>10.0%}' for share in shares)}")
        for kind in BAD_ROWS | BAD_CELLS:
            cells = []
            for share in shares:
                trials = [trial(n, d, k, kind, share, seed) for seed in range(SEEDS)]
                silent = sum(ratio > 3 and not warned for ratio, warned in trials)
                median = np.median([ratio for ratio, _ in trials])
                cells.append(f"{median:.1f}" + (f" ({silent})" if silent else ""))
            print(f"  {kind:20}{''.join(f'{cell:>10}' for cell in cells)}", flush=True)


def speed() -> None:
    for n, d in ((20_000, 200), (200_000, 200), (200, 20_000)):
        rng = np.random.default_rng(0)
        x = factors(rng, n, d, 3)[0] + 5 * (rng.random((n, d)) < 0.1)
        entrants = {"anypca": partial(anypca.fit_robust, x, 3)}
        with contextlib.suppress(ImportError):
            from pyrpca import rpca_pcp_ialm

            if n < 100_000:  # or it takes minutes
                entrants["pyrpca"] = partial(rpca_pcp_ialm, x, max(n, d) ** -0.5, verbose=False)
        report(f"{n:,} × {d:,}, k = 3, with 10% bad cells", race(entrants, rounds=1))


if __name__ == "__main__":
    print_kernels()
    parts = {part.__name__: part for part in (breakdown, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
