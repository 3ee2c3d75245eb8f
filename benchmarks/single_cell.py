"""anypca beside `scanpy.pp.pca`, and the memory of a fit of a backed file.

    python benchmarks/single_cell.py            # 100,000 cells × 2000 genes, 14% full, k = 50
    python benchmarks/single_cell.py --backed   # a million such cells, in a file of 2.2 GB

It needs anndata, and the comparison needs scanpy.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import scipy.sparse

import anypca

GENES, PROGRAMS, K = 2000, 30, 50
CELLS_AT_A_TIME = 10_000


def log_counts(n_cells: int) -> Any:
    """Poisson counts whose rates follow a few programs of genes, as log(1 + count)."""
    rng = np.random.default_rng(0)
    base = rng.normal(-2.55, 1.1, GENES).astype(np.float32)
    programs = rng.standard_normal((PROGRAMS, GENES), np.float32)
    programs *= 0.3 / np.arange(1, PROGRAMS + 1, dtype=np.float32)[:, None] ** 0.5
    parts = []
    for _ in range(n_cells // CELLS_AT_A_TIME):
        activity = rng.standard_normal((CELLS_AT_A_TIME, PROGRAMS), np.float32)
        counts = rng.poisson(np.exp(base + activity @ programs))
        parts.append(scipy.sparse.csr_matrix(counts, dtype=np.float32).log1p())
    return scipy.sparse.vstack(parts, "csr")


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def compare() -> None:
    import scanpy

    data = anndata.AnnData(log_counts(100_000))
    print(f"{data.shape}, {data.X.nnz / np.prod(data.shape):.1%} full, scanpy's solvers in turn")
    runs = [timed(lambda: (m := anypca.fit(data, K), m.transform(data))) for _ in range(2)]
    ours, (model, scores) = min(runs, key=lambda run: run[0])
    print(f"anypca           {ours:6.2f} s")
    for solver in (None, "covariance_eigh"):
        theirs, _ = timed(lambda solver=solver: scanpy.pp.pca(data, K, svd_solver=solver))
        variances = abs(model.explained_variance / data.uns["pca"]["variance"] - 1).max()
        first = abs(abs(scores) - abs(data.obsm["X_pca"]))[:, :PROGRAMS].max() / scores.max()
        print(
            f"{solver or 'default':16} {theirs:6.2f} s  {theirs / ours:4.1f}×  variances agree to "
            f"{variances:.0e}, and the first {PROGRAMS} scores to {first:.0e}"
        )


def fit_backed() -> None:
    part = log_counts(2 * CELLS_AT_A_TIME)
    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder, "x.h5"), "w") as file:
        anndata.io.write_elem(file, "X", part, dataset_kwargs={"indptr_dtype": np.int64})
        matrix = anndata.io.sparse_dataset(file["X"])
        for _ in range(1_000_000 // part.shape[0] - 1):
            matrix.append(part)
        tracemalloc.start()
        seconds, model = timed(lambda: anypca.fit(matrix, K))
        peak = tracemalloc.get_traced_memory()[1]
        print(
            f"{matrix.shape}: {seconds:.0f} s, {peak / 1e6:.0f} MB at the peak\n{model.diagnostics}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backed", action="store_true")
    fit_backed() if parser.parse_args().backed else compare()
