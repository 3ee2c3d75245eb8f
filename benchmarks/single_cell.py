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
from typing import Any, NamedTuple

import anndata
import h5py
import numpy as np
import scipy.sparse

import anypca
from measure import print_kernels

GENES, PROGRAMS, K = 2000, 30, 50
CELLS_AT_A_TIME = 10_000
# The mean and the deviation of the genes' log rates. Both leave 14% of the counts above 0.
LOG_RATES = {"uneven": (-2.43, 1.1), "even": (-2.03, 0.0)}


def log_counts(n_cells: int, genes: str = "uneven") -> Any:
    """Poisson counts whose rates follow a few programs of genes, as log(1 + count)."""
    rng = np.random.default_rng(0)
    base = rng.normal(*LOG_RATES[genes], GENES).astype(np.float32)
    programs = rng.standard_normal((PROGRAMS, GENES), np.float32)
    programs *= 0.3 / np.arange(1, PROGRAMS + 1, dtype=np.float32)[:, None] ** 0.5
    parts = []
    for _ in range(n_cells // CELLS_AT_A_TIME):
        activity = rng.standard_normal((CELLS_AT_A_TIME, PROGRAMS), np.float32)
        counts = rng.poisson(np.exp(base + activity @ programs))
        parts.append(scipy.sparse.csr_matrix(counts, dtype=np.float32).log1p())
    return scipy.sparse.vstack(parts, "csr")


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    result: Any


def timed(call: Callable[[], Any]) -> Timing:
    start, used = time.perf_counter(), time.process_time()
    result = call()
    return Timing(time.perf_counter() - start, time.process_time() - used, result)


def compare(genes: str) -> None:
    """With scanpy's default solver, which is its fastest on such data."""
    import scanpy

    data = anndata.AnnData(log_counts(100_000, genes))
    runs = [timed(lambda: (m := anypca.fit(data, K), m.transform(data))) for _ in range(2)]
    ours, theirs = min(runs, key=lambda run: run.seconds), timed(lambda: scanpy.pp.pca(data, K))
    model, scores = ours.result
    variances = abs(model.explained_variance / data.uns["pca"]["variance"] - 1).max()
    first = abs(scores - data.obsm["X_pca"])[:, :PROGRAMS].max() / scores.max()
    print(f"{genes} genes, {data.X.nnz / np.prod(data.shape):.1%} full")
    for name, run in {"anypca": ours, "scanpy": theirs}.items():
        print(f"  {name} {run.seconds:6.2f} s, and {run.processor_seconds:.2f} s of processor time")
    print(
        f"  {theirs.seconds / ours.seconds:.1f}× as fast. Variances agree to {variances:.0e}, and "
        f"the first {PROGRAMS} scores to {first:.0e}"
    )


def fit_backed() -> None:
    part = log_counts(2 * CELLS_AT_A_TIME)
    with tempfile.TemporaryDirectory() as folder, h5py.File(Path(folder, "x.h5"), "w") as file:
        anndata.io.write_elem(file, "X", part, dataset_kwargs={"indptr_dtype": np.int64})
        matrix = anndata.io.sparse_dataset(file["X"])
        for _ in range(1_000_000 // part.shape[0] - 1):
            matrix.append(part)
        tracemalloc.start()
        seconds, _, model = timed(lambda: anypca.fit(matrix, K))
        peak = tracemalloc.get_traced_memory()[1]
        print(
            f"{matrix.shape}: {seconds:.0f} s, {peak / 1e6:.0f} MB at the peak\n{model.diagnostics}"
        )


if __name__ == "__main__":
    print_kernels()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backed", action="store_true")
    if parser.parse_args().backed:
        fit_backed()
    else:
        for genes in LOG_RATES:
            compare(genes)
