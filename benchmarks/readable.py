"""Sparse loadings against scikit-learn's SparsePCA, at the counts of non-zeros that it arrives at.

python benchmarks/readable.py

Our time includes the fit of all components. Pitprops needs the folder that ANYPCA_REFERENCE names.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import zscore
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.decomposition import SparsePCA

import anypca
from anypca import stats
from measure import duration, print_kernels


def tables() -> Iterator[tuple[str, np.ndarray, int, float]]:
    """A name, the rows, the number of components and SparsePCA's penalty."""
    yield "wine", zscore(load_wine().data), 4, 3
    yield "diabetes", zscore(load_diabetes().data), 4, 5
    yield "breast cancer", zscore(load_breast_cancer().data), 6, 5
    yield "digits", load_digits().data, 8, 40
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(10, 1000)) * (rng.random((10, 1000)) < 0.05)
    signal = rng.normal(size=(5000, 10)) * np.linspace(2, 1, 10) @ factors
    yield "10 sparse factors", signal + rng.normal(size=(5000, 1000)), 10, 10


def adjusted_share(covariance: np.ndarray, vectors: np.ndarray) -> float:
    factor = np.linalg.cholesky(vectors @ covariance @ vectors.T)
    return np.sum(np.diagonal(factor) ** 2) / np.trace(covariance)


def timed(run: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return run(*arguments), time.process_time() - start


def ours(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return stats.sparse_loadings(anypca.fit(x), len(counts), counts).components


def against_scikit_learn() -> None:
    print(f"\n{'':44}{'adjusted variance':>20}{'CPU time':>20}")
    print(f"{'':34}{'non-zeros':>10}" + 2 * f"{'anypca':>10}{'SparsePCA':>10}")
    for name, x, k, alpha in tables():
        # Coordinate descent is the faster of its two methods.
        peer, theirs = timed(SparsePCA(k, alpha=alpha, method="cd", random_state=0).fit, x)
        counts, covariance = np.count_nonzero(peer.components_, axis=1), np.cov(x.T)
        vectors, mine = timed(ours, x, counts)
        shares = (adjusted_share(covariance, each) for each in (vectors, peer.components_))
        print(
            f"{f'{name}, {len(x)} × {x.shape[1]}':34}{counts.sum():>10}"
            + "".join(f"{share:>10.2%}" for share in shares)
            + f"{duration(mine):>10}{duration(theirs):>10}{theirs / mine:>7.1f}×"
        )


def pitprops(folder: Path) -> None:
    model = anypca.from_covariance(pd.read_csv(folder / "data" / "pitprops.csv"))
    share = stats.sparse_loadings(model, 6, [7, 4, 4, 1, 1, 1]).share.sum()
    print(f"\nPitprops, with the counts of Zou, Hastie and Tibshirani: {share:.2%}, to their 75.8%")


if __name__ == "__main__":
    print_kernels()
    against_scikit_learn()
    if folder := os.environ.get("ANYPCA_REFERENCE"):
        pitprops(Path(folder))
