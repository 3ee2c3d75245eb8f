"""Each public entry point with a job beyond a limit on the address space.

`python capped_jobs.py [WORD ...]` prints how each job ended, as a line of JSON. A job makes its
input, and returns the call that has to run in `ROOM` more bytes. Each has a process of its own.
"""

import json
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from functools import partial

import numpy as np
import psutil
import scipy.sparse
import torch

import anypca
import anypca.sklearn as estimators
from anypca import fit, fit_batches, fit_ica, fit_kernel, from_covariance, stats

ROOM = 2**27
PATIENCE = 20  # seconds of processor time after which a job has neither fitted nor refused

rng = np.random.default_rng(0)


def dense(*shape, dtype="float32"):
    """Rows near a plane of three dimensions, which every solver finds in a few passes."""
    *leading, d = shape
    x = rng.random((*leading, 3), dtype) @ rng.random((3, d), dtype)
    x[..., ::7] += 1e-2 * rng.random(x[..., ::7].shape, dtype)
    return x


def gappy(*shape):
    x = dense(*shape)
    x[::3, ::5] = np.nan
    return x


def repeated(n, d):
    """`n` equal rows that take no memory. Only their number matters to a map over rows."""
    return np.broadcast_to(dense(1, d), (n, d))


def sparse(n, d):
    rows = rng.integers(n, size=100_000)
    columns = np.minimum(rng.geometric(0.3, size=100_000), d) - 1
    columns[::10] = rng.integers(d, size=10_000)
    return scipy.sparse.csr_array((rng.laplace(size=100_000), (rows, columns)), (n, d))


def backward(x, k):
    fit(x.requires_grad_(), k, differentiable=True).components.sum().backward()


def stream(x, k):
    return fit_batches((part for part in np.split(x, 4)), k)


def accumulate(x, k):
    return anypca.Accumulator().update(x).fit(k)


def model(d=400, k=200):
    return fit(rng.standard_normal((2 * d, d), "float32"), k)


def kernel_model(**options):
    return fit_kernel(rng.standard_normal((300, 8), "float32"), 100, **options)


def with_model(function, d=400, k=200, n=400_000):
    return lambda: partial(function, model(d, k), repeated(n, d))


def job(function, data, *shape, k=3, **options):
    return lambda: partial(function, data(*shape), k, **options)


def tensor(*shape):
    return torch.from_numpy(dense(*shape))


def estimator(name, data, *shape, k=3, **options):
    return lambda: partial(getattr(estimators, name)(k, **options).fit_transform, data(*shape))


JOBS = {
    "fit, larger than the room": job(fit, dense, 20_000, 2000),
    "fit, wide": job(fit, dense, 200, 200_000),
    "fit, all components": job(fit, dense, 2500, 2500, k=None),
    "fit, all components of wide rows": job(fit, dense, 200, 200_000, k=None),
    "fit, a share": job(fit, dense, 3000, 3000, k=0.9),
    "fit, integers": job(fit, lambda: rng.integers(2, size=(600_000, 64), dtype="uint8")),
    "fit, bfloat16": job(fit, lambda: tensor(600_000, 64).bfloat16()),
    "fit, weights": lambda: partial(fit, dense(600_000, 64), 3, weights=rng.random(600_000)),
    "fit, covariance solver": job(fit, dense, 100, 6000, solver="covariance"),
    "fit, gram solver": job(fit, dense, 6000, 100, solver="gram"),
    "fit, svd solver": job(fit, dense, 3000, 3000, solver="svd"),
    "fit, krylov solver": job(fit, dense, 3000, 3000, k=1000, solver="krylov"),
    "fit, batch of small matrices": job(fit, dense, 3000, 70, 64, batch_dims=1),
    "fit, batch of wide matrices": job(fit, dense, 40, 500, 500, k=None, batch_dims=1),
    "fit, batch of long matrices": job(fit, dense, 500, 4000, 16, batch_dims=1),
    "fit, differentiable": job(backward, tensor, 600_000, 64),
    "fit, differentiable and wide": job(backward, tensor, 100, 200_000),
    "svd": job(anypca.svd, dense, 600_000, 64, k=32),
    "svd, sparse": job(anypca.svd, sparse, 2_000_000, 1000, k=30),
    "fit, sparse": job(fit, sparse, 200_000, 100_000),
    "fit, sparse and many components": job(fit, sparse, 200_000, 100_000, k=500),
    "fit, sparse and very wide": job(fit, sparse, 1000, 10_000_000),
    "fit, missing cells": job(fit, gappy, 600_000, 64, missing="estimate", tol=0.5),
    "fit, missing cells and many components": job(fit, gappy, 600, 500, k=200, missing="estimate"),
    "fit, missing cells of wide rows": job(
        fit, gappy, 200, 100_000, k=1, missing="estimate", tol=0.5
    ),
    "impute": lambda: partial(model().impute, np.broadcast_to(gappy(1, 400), (400_000, 400))),
    "fit_batches, one pass": job(stream, dense, 200, 20_000),
    "fit_batches, many passes": job(fit_batches, lambda: np.split(dense(200, 20_000), 4)),
    "fit_batches, all components": job(stream, dense, 200, 2000, k=None),
    "Accumulator": job(accumulate, dense, 200, 20_000),
    "Accumulator, a matrix that just fits": job(accumulate, dense, 200, 1500, k=None),
    "Accumulator, a long batch": job(accumulate, dense, 600_000, 64),
    "from_covariance": job(from_covariance, lambda: np.diag(0.5 ** np.arange(4000.0))),
    "from_covariance, all components": job(from_covariance, np.eye, 2500, k=None),
    "transform": with_model(anypca.PCAModel.transform),
    "transform, sparse": lambda: partial(model().transform, sparse(400_000, 400)),
    "inverse_transform": lambda: partial(model().inverse_transform, repeated(400_000, 200)),
    "reconstruction_error": with_model(anypca.PCAModel.reconstruction_error, k=3, n=100_000),
    "fit_kernel, exact": job(fit_kernel, dense, 6500, 4),
    "fit_kernel, exact and all components": job(fit_kernel, dense, 6500, 4, k=None),
    "fit_kernel, exact and sparse": job(fit_kernel, sparse, 2000, 100_000),
    "fit_kernel, precomputed": job(
        fit_kernel, lambda: np.eye(4000, dtype="float32"), k=2000, kernel="precomputed"
    ),
    "fit_kernel, landmarks": job(fit_kernel, dense, 20_000, 4, landmarks=6000),
    "fit_kernel, sparse landmarks": job(fit_kernel, sparse, 2000, 100_000, landmarks=1000),
    "fit_kernel, Fourier features": job(fit_kernel, dense, 2000, 4, fourier_features=10_000),
    "fit_kernel, sparse Fourier features": job(
        fit_kernel, sparse, 2000, 100_000, fourier_features=1000
    ),
    "kernel transform": lambda: partial(kernel_model().transform, repeated(1_000_000, 8)),
    "fit_ica": job(fit_ica, dense, 600_000, 64, k=None, max_iter=1),
    "fit_ica, wide": job(fit_ica, dense, 200, 200_000, k=150, max_iter=1),
    "fit_ica, sparse": job(fit_ica, sparse, 20_000, 20_000, max_iter=1),
    "ica transform": lambda: partial(
        fit_ica(rng.laplace(size=(2000, 8))).transform, repeated(10_000_000, 8)
    ),
    "stats.monitor": job(stats.monitor, dense, 600_000, 64),
    "stats.monitor, wide": job(stats.monitor, dense, 200, 20_000),
    "stats.monitor, scores": lambda: partial(
        stats.monitor(dense(500, 8), 2).score, repeated(20_000_000, 8)
    ),
    "stats.monitor, contributions": lambda: partial(
        stats.monitor(dense(500, 64), 2).contributions, repeated(1_000_000, 64)
    ),
    "stats.bootstrap": job(stats.bootstrap, dense, 30, 20_000),
    "stats.drop_outliers": job(stats.drop_outliers, dense, 600_000, 64),
    "stats.parallel_analysis": lambda: partial(
        stats.parallel_analysis, fit(dense(200, 100_000), 3), n_draws=20
    ),
    "stats.component_standard_errors": lambda: partial(
        stats.component_standard_errors, fit(rng.standard_normal((1000, 600)))
    ),
    "stats.hotelling_t2": with_model(stats.hotelling_t2, 100, 50, 1_000_000),
    "stats.row_cos2": with_model(stats.row_cos2),
    "stats.row_contributions": with_model(stats.row_contributions),
    "stats.supplementary_variables": with_model(
        lambda model, x: stats.supplementary_variables(model, x, np.arange(len(x))[:, None])
    ),
    "stats.supplementary_categories": with_model(
        lambda model, x: stats.supplementary_categories(model, x, np.arange(len(x)) % 3)
    ),
    "stats.path_analysis": lambda: partial(stats.path_analysis, model(64, 3), dense(600_000, 64)),
    "PCA": estimator("PCA", dense, 2500, 2500, k=None),
    "PCA, scores": estimator("PCA", dense, 600_000, 64, k=None),
    "PCA, covariance": lambda: estimators.PCA(3).fit(dense(50, 20_000)).get_covariance,
    "PCA, precision": lambda: estimators.PCA(3).fit(dense(50, 20_000)).get_precision,
    "IncrementalPCA": estimator("IncrementalPCA", dense, 200, 20_000),
    "KernelPCA": estimator("KernelPCA", dense, 6500, 4, k=None, kernel="rbf"),
    "KernelPCA, inverse": estimator(
        "KernelPCA", dense, 5000, 4, kernel="rbf", fit_inverse_transform=True
    ),
    "FastICA": estimator("FastICA", dense, 600_000, 64, k=None, max_iter=1),
}

# Refusing these would be wrong: they need only a few blocks, however large their input is.
WITHIN_REACH = (
    *("fit, larger than the room", "fit, wide", "fit, a share", "fit, integers", "fit, bfloat16"),
    *("fit, weights", "fit_batches, many passes", "Accumulator, a long batch", "fit_ica, sparse"),
    *("reconstruction_error", "fit_kernel, exact"),
)


def outcome(make):
    call = make()
    limit = psutil.Process().memory_info().vms + ROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        call()
    except Exception as error:
        places = [f for f in traceback.extract_tb(error.__traceback__) if "anypca" in f.filename]
        where = f"{places[-1].filename.rpartition('anypca')[2]}:{places[-1].lineno}"
        return f"{type(error).__name__}: {error} ({where})"
    return "result"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, make in JOBS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            if (child := os.fork()) == 0:
                print(json.dumps([name, outcome(make), round(time.process_time(), 1)]), flush=True)
                os._exit(0)
            if status := os.waitpid(child, 0)[1]:
                print(json.dumps([name, f"ended with status {status}", None]), flush=True)
