"""Missing cells: speed beside statsmodels, and the error of the imputed values.

    python benchmarks/missing.py [speed] [accuracy] [scarce]

Tennessee Eastman is included if ANYPCA_REFERENCE names a folder that holds tep/d00.dat.
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_wine
from statsmodels.multivariate.pca import PCA

import anypca
from measure import duration, print_kernels, race


def hide(x: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)


def ours(gappy: np.ndarray, k: int) -> np.ndarray:
    return anypca.fit(gappy, k, standardize=True, missing="estimate").impute(gappy)


def theirs(gappy: np.ndarray, k: int, method: str = "svd") -> np.ndarray:
    return PCA(gappy, k, missing="fill-em", method=method).projection


def error(x: np.ndarray, gappy: np.ndarray, filled: np.ndarray) -> float:
    """The root mean square error of the hidden cells, in deviations of their columns."""
    return float(np.sqrt(np.mean(((filled - x) / x.std(axis=0))[np.isnan(gappy)] ** 2)))


def speed() -> None:
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(20_000, 10)) @ rng.normal(size=(10, 200))
    gappy = hide(signal + rng.normal(size=signal.shape), 0.2)
    results = race(
        {
            "anypca": partial(anypca.fit, gappy, 10, standardize=True, missing="estimate"),
            "anypca, all components": partial(
                anypca.fit, gappy, standardize=True, missing="estimate"
            ),
            "anypca, with impute": partial(ours, gappy, 10),
            "statsmodels fill-em": partial(theirs, gappy, 10),
            'statsmodels fill-em, method="eig"': partial(theirs, gappy, 10, "eig"),
        }
    )
    print("20,000 × 200, 20% missing, k = 10")
    for result in results:
        ratio = result.seconds / results[0].seconds
        print(f"  {result.name:36}{duration(result.seconds):>9}{ratio:>7.1f}×", end="")
        print(f"{result.megabytes:>7.0f} MB")


def accuracy() -> None:
    digits = load_digits().data
    tables = {"Wine": (load_wine().data, 3), "Digits": (digits[:, digits.std(axis=0) > 2], 15)}
    if folder := os.environ.get("ANYPCA_REFERENCE"):
        tables["Tennessee Eastman"] = np.loadtxt(Path(folder, "tep", "d00.dat")).T, 11
    print(f"{'Error with 10% / 40% hidden':30}{'anypca':>15}{'statsmodels':>17}")
    for name, (x, k) in tables.items():
        gappy = [hide(x, share) for share in (0.1, 0.4)]
        cells = (
            " / ".join(f"{error(x, each, fill(each, k)):.3f}" for each in gappy)
            for fill in (ours, theirs)
        )
        print(f"  {f'{name}, k = {k}':30}{'    '.join(cells)}", flush=True)


def scarce() -> None:
    print(f"{'Means of 5 tables':34}{'column means':>13}{'anypca':>8}{'variances':>15}")
    for n, d, k, share in [
        (7, 2000, 2, 0.25),
        (40, 1000, 3, 0.8),
        (40, 1000, 3, 0.9),
        (5, 500, 2, 0.5),
    ]:
        results = [of_scarce(seed, n, d, k, share) for seed in range(1, 6)]
        of_means, of_model, *ratios = np.mean(results, axis=0)
        name = f"{n} × {d} of rank {k}, {share:.0%} hidden"
        print(f"  {name:34}{of_means:11.2f}{of_model:8.2f}{min(ratios):7.2f} to {max(ratios):.2f}")


def of_scarce(seed: int, n: int, d: int, k: int, share: float) -> list[float]:
    """The errors of column means and of the model, and its variances over the whole table's."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + 0.3 * rng.normal(size=(n, d))
    gappy = hide(x, share)
    x, gappy = (each[:, ~np.isnan(gappy).all(axis=0)] for each in (x, gappy))
    model = anypca.fit(gappy, k, missing="estimate")
    errors = [error(x, gappy, filled) for filled in (np.nanmean(gappy, 0), model.impute(gappy))]
    return [*errors, *model.explained_variance / anypca.fit(x, k).explained_variance]


if __name__ == "__main__":
    print_kernels()
    for part in sys.argv[1:] or ["speed", "accuracy", "scarce"]:
        {"speed": speed, "accuracy": accuracy, "scarce": scarce}[part]()
