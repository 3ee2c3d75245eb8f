"""What `compare.py` times: the rows of `race.py`, and the other public entry points.

Only public names are used, so that any revision can run them. A workload makes its data, and
returns the call to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import torch

import anypca
import anypca.sklearn
import anypca.torch
import inputs
from anypca import stats
from measure import RESULTS, Entrant
from race import FITS

# `compare.py` names a folder in which both revisions find each array, so that it is made once.
DATA = RESULTS

Workload = Callable[[], Entrant]


def rows(n: int, d: int, dtype: str = "float32") -> np.ndarray:
    file = DATA / f"{n}-{d}-{dtype}.npy"
    if not file.exists():
        np.save(file, inputs.harmonic(n, d, dtype))
    return np.load(file)


def tensor(n: int, d: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.from_numpy(rows(n, d)).to(dtype)


def call(function: Any, data: Callable[[], Any], *args: Any, **options: Any) -> Workload:
    return lambda: partial(function, data(), *args, **options)


def activations(layer: str) -> np.ndarray:
    return inputs.gpt2_activations()[layer]


def transform(data: Callable[[], Any], count: int, method: str = "transform") -> Entrant:
    x = data()
    model = anypca.fit(x[:5000], 50)
    given = x[:count] if method == "transform" else model.transform(x[:count])
    return partial(getattr(model, method), given)


def stream(x: np.ndarray, size: int) -> object:
    return anypca.fit_batches((x[i : i + size] for i in range(0, len(x), size)), 50)


def backward(x: torch.Tensor) -> None:
    anypca.fit(x.requires_grad_(), 8, differentiable=True).explained_variance.sum().backward()


def layer() -> Entrant:
    x = tensor(8192, 768)
    return partial(anypca.torch.PCAModule.from_model(anypca.fit(x, 32)), x[:256])


def kernel_transform() -> Entrant:
    x = rows(3000, 32)
    return partial(anypca.fit_kernel(x, 10).transform, x)


def mixtures() -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.laplace(size=(50_000, 16)) @ rng.standard_normal((16, 16))


def score(count: int) -> Entrant:
    x = rows(100_000, 52, "float64")
    return partial(stats.monitor(x[:5000], 8).score, x[:count])


def estimator(name: str, x: np.ndarray, **options: Any) -> object:
    return getattr(anypca.sklearn, name)(10, **options).fit_transform(x)


def races() -> dict[str, Workload]:
    fit, tall = anypca.fit, partial(rows, 100_000, 768)
    table = {
        f"fit {n} × {d}, k={k or 'all'}": call(fit, partial(rows, n, d), k) for n, d, k, _ in FITS
    }
    if any(RESULTS.glob("distilgpt2-*")):  # race.py has downloaded the network and run it
        for name in ("residual", "mlp"):
            table[f"distilgpt2 {name}, k=50"] = call(fit, partial(activations, name), 50)
    return table | {
        "small fit 150 × 4, k=2, float64": call(fit, partial(rows, 150, 4, "float64"), 2),
        "transform 1 row, 768 to 50": partial(transform, tall, 1),
        "transform 100000 rows, 768 to 50": partial(transform, tall, 100_000),
        "heads: 144 PCAs of 2048 × 64, k=16": call(
            fit, lambda: tensor(144 * 2048, 64).reshape(144, -1, 64), 16, batch_dims=1
        ),
        "stream 100000 × 768 in batches of 1000": call(stream, tall, 1000),
        "stream 20000 × 768 in batches of 32": call(stream, lambda: tall()[:20_000], 32),
        "dask 100000 × 768 in ten chunks, k=50": call(
            fit, lambda: dask.array.from_array(tall(), (10_000, -1), name=False), 50
        ),
        "sparse 100000 × 20000, 8M entries, k=50": call(
            fit, partial(inputs.word_counts, 100_000, 20_000, 8_500_000), 50
        ),
    }


def other_entry_points() -> dict[str, Workload]:
    fit, tokens = anypca.fit, partial(tensor, 8192, 768)
    digits, process = partial(rows, 1797, 64, "float64"), partial(rows, 5000, 52, "float64")
    weights = np.random.default_rng(0).integers(4, size=50_000)
    return {
        "small fit 1797 × 64, k=10, float64": call(fit, digits, 10),
        "small fit 5000 × 200, k=10": call(fit, partial(rows, 5000, 200), 10),
        "small fit of a frame, standardised": call(
            fit, lambda: pd.DataFrame(digits()).add_prefix("x"), 0.9, standardize=True
        ),
        "fit 50000 × 256 with weights, k=16": call(
            fit, partial(rows, 50_000, 256), 16, weights=weights
        ),
        "fit 20000 × 200, k=all, float64": call(fit, partial(rows, 20_000, 200, "float64")),
        "tensor 1369 × 384, k=3": call(fit, partial(tensor, 1369, 384), 3),
        "tensor 8192 × 768, k=32": call(fit, tokens, 32),
        "tensor 8192 × 768, k=32, bfloat16": call(fit, partial(tokens, torch.bfloat16), 32),
        "tensor 4096 × 128 with gradients": call(backward, partial(tensor, 4096, 128)),
        "tensor transform 1 row": partial(transform, tokens, 1),
        "tensor through PCAModule, 256 rows": layer,
        "inverse_transform 8192 rows, 50 to 768": partial(
            transform, partial(rows, 8192, 768), 8192, "inverse_transform"
        ),
        "from_covariance 768, k=32": call(
            anypca.from_covariance, lambda: np.cov(rows(8192, 768).T), 32
        ),
        "kernel exact 3000 × 32, k=10": call(anypca.fit_kernel, partial(rows, 3000, 32), 10),
        "kernel 20000 × 32, 500 landmarks": call(
            anypca.fit_kernel, partial(rows, 20_000, 32), 10, landmarks=500
        ),
        "kernel 20000 × 32, 500 Fourier features": call(
            anypca.fit_kernel, partial(rows, 20_000, 32), 10, fourier_features=500
        ),
        "kernel transform 3000 rows": kernel_transform,
        "ica 50000 × 16": call(anypca.fit_ica, mixtures),
        "monitor 5000 × 52, k=8": call(stats.monitor, process, 8),
        "monitor scores 1 row": partial(score, 1),
        "monitor scores 100000 rows": partial(score, 100_000),
        "estimator PCA 1797 × 64": call(partial(estimator, "PCA"), digits),
        "estimator IncrementalPCA 1797 × 64": call(partial(estimator, "IncrementalPCA"), digits),
        "estimator KernelPCA 1797 × 64": call(
            partial(estimator, "KernelPCA", kernel="rbf"), digits
        ),
        "estimator FastICA 50000 × 16": call(
            partial(estimator, "FastICA", random_state=0), mixtures
        ),
    }


def table() -> dict[str, Workload]:
    return races() | other_entry_points()
