"""Missing cells: speed beside statsmodels, and the error of the imputed values.

    python benchmarks/missing.py [speed] [accuracy] [scarce] [few]

Tennessee Eastman is included if ANYPCA_REFERENCE names a folder that holds tep/d00.dat.
"""

import os
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from statsmodels.datasets import elnino, macrodata, statecrime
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
            "anypca, 90% of the variance": partial(
                anypca.fit, gappy, 0.9, standardize=True, missing="estimate"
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


def with_gaps(rng: np.random.Generator, x: np.ndarray, kind: float | str) -> np.ndarray:
    """A share of the cells, two corners, or all but the end of every third column."""
    (n, d), gappy = x.shape, x.copy()
    if kind == "blocks":
        gappy[: n // 3, : d // 3] = gappy[-n // 3 :, -d // 3 :] = np.nan
    elif kind == "short series":
        for j in range(0, d, 3):
            gappy[: n - rng.integers(2, 5), j] = np.nan
    else:
        gappy[rng.random(x.shape) < kind] = np.nan
    return gappy


def few() -> None:
    tables = [load().data for load in (load_wine, load_breast_cancer, load_diabetes, load_digits)]
    tables += [each.load_pandas().data.to_numpy(float) for each in (elnino, macrodata, statecrime)]
    print(f"{'Error over that of column means':34}{'fits':>6}{'mean':>7}{'over 1':>8}", end="")
    print(f"{'over 1.05':>11}{'worst':>7}")
    for kind in (0.2, 0.5, 0.9, "blocks", "short series"):
        rng, ratios = np.random.default_rng(0), []
        cases = product(tables, (5, 10, 20, 50), (2, None), (False, True), range(3))
        for table, n, k, standardize, _ in cases:
            x = rng.permutation(table)[:n]
            gappy = with_gaps(rng, x, kind)
            kept = ~np.isnan(gappy).all(axis=0) & (np.ptp(x, axis=0) > 0)
            x, gappy = x[:, kept], gappy[:, kept]
            try:
                model = anypca.fit(gappy, k, standardize=standardize, missing="estimate")
            except ValueError:  # such as for columns that no row ties together
                continue
            of_model, of_means = model.impute(gappy), np.nanmean(gappy, axis=0)
            ratios.append(error(x, gappy, of_model) / error(x, gappy, of_means))
        lost, by_far = (np.mean(np.array(ratios) > limit) for limit in (1.001, 1.05))
        print(f"  {kind!s:32}{len(ratios):6}{np.mean(ratios):7.2f}{lost:8.1%}", end="")
        print(f"{by_far:11.1%}{max(ratios):7.2f}", flush=True)


if __name__ == "__main__":
    print_kernels()
    warnings.simplefilter("ignore", anypca.AccuracyWarning)  # of scarce values
    parts = {part.__name__: part for part in (speed, accuracy, scarce, few)}
    for name in sys.argv[1:] or parts:
        parts[name]()
