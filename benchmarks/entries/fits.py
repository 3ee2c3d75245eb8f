"""The ways to fit."""

import copy
import os
import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
import torch
import torch.distributed
from sklearn import decomposition, kernel_approximation, pipeline, preprocessing
from statsmodels.multivariate.pca import PCA as StatsmodelsPCA

import anypca
import anypca.torch
import peers
from cases import (
    ALL,
    ARRAYS,
    IN_MEMORY,
    MODELS,
    TENSORS,
    Case,
    Entry,
    Limits,
    as_numpy,
    by_hand,
)
from measure import Judge

ANY_OPTIONS = Limits(options=("standardize", "whiten", "weights"))
NARROW = Limits(features=1000)  # for whatever holds a d × d matrix
SQUARE = NARROW._replace(broad=True)  # for whatever sees only that matrix
KERNEL = Limits(rows=2000, features=500, components=30)
ICA = Limits(rows=50_000, features=32, values=1e6, tall=True)
GAPPY = Limits(features=300, components=10, values=4e5, tall=True)

_MOST_WORK = 2e10  # multiplications, beyond which a direct solver is not worth entering
_BATCH = 1000  # rows


def scikit_learn(solver: str, c: Case) -> Any:
    """It has no weights, so it is timed without them."""
    too_dear = {"covariance_eigh": c.d**3 > _MOST_WORK / 10, "arpack": c.k > 50}
    if too_dear.get(solver):
        return NotImplemented
    x = c.x if c.interface == "sparse" else c.array
    if "standardize" in c.options:
        x = preprocessing.StandardScaler(with_mean=c.interface != "sparse").fit_transform(x)
    return peers.scikit_learn(x, c.k, solver)


def meets_contract(c: Case, answer: peers.Answer) -> bool:
    """Standardised answers pass unjudged."""
    return "standardize" in c.options or c.once(_judge)(answer) <= 1


def _judge(c: Case) -> Judge:
    return Judge(c.array)


def named_solver(solver: str, c: Case) -> Any:
    """One that warns of its accuracy is out of the race."""
    short = min(c.n, c.d)
    work = {
        "covariance": c.n * c.d**2 + 10 * c.d**3,
        "gram": c.d * c.n**2 + 10 * c.n**3,
        "svd": 20 * c.n * c.d * short,
        "krylov": 0 if c.k < short / 4 else np.inf,
    }
    if work[solver] > _MOST_WORK:
        return NotImplemented
    with warnings.catch_warnings(action="error", category=anypca.AccuracyWarning):
        try:
            return anypca.fit(c.x, c.k, solver=solver, **c.options)
        except anypca.AccuracyWarning:
            return NotImplemented


def classes(c: Case) -> np.ndarray:
    """Up to ten, each with enough rows."""
    return np.arange(c.n) % min(max(c.n // (c.k + 1), 1), 10)


def covariance(c: Case) -> Any:
    return c.hold(np.cov(c.array, rowvar=False).astype(c.drawn.rows.dtype))


def top_eigenpairs(matrix: Any, k: int) -> Any:
    return scipy.linalg.eigh(matrix, subset_by_index=(len(matrix) - k, len(matrix) - 1))


def svds(solver: str, c: Case) -> Any:
    try:
        x = c.x if c.interface == "sparse" else c.array
        return scipy.sparse.linalg.svds(x, c.k, solver=solver, rng=0)
    except np.linalg.LinAlgError:  # PROPACK gives up on some spectra
        return NotImplemented


def members(c: Case) -> Any:
    """The rows as a batch of matrices."""
    count = max(min(c.n // (3 * c.k), 32), 1)
    return c.x[: c.n // count * count].reshape(count, -1, c.d)


def share(c: Case) -> float:
    return float(c.model.explained_variance_ratio.sum()) * 0.999


def fit(c: Case) -> anypca.PCAModel:
    return anypca.fit(c.x, c.k, **c.options)


_ESTIMATORS = {
    f"scikit-learn {name}": partial(scikit_learn, name)
    for name in ("auto", "covariance_eigh", "arpack")
}
FITS = [
    Entry("fit", fit, _ESTIMATORS, ALL, ANY_OPTIONS, cases=3, is_right=meets_contract),
    Entry(
        "fit, all components",
        lambda c: anypca.fit(c.x),
        {"scikit-learn": lambda c: peers.scikit_learn(c.array, None, "auto")},
        limits=Limits(values=3e6),
        is_right=meets_contract,
    ),
    Entry(
        "fit, a share",
        lambda c: anypca.fit(c.x, c.once(share)),
        {"scikit-learn": lambda c: peers.scikit_learn(c.array, c.once(share), "auto")},
        limits=Limits(values=3e6),
        is_right=meets_contract,
    ),
    by_hand(
        "fit, a batch",
        lambda c: anypca.fit(c.once(members), c.k, batch_dims=1),
        lambda c: peers.by_hand(torch if c.interface in TENSORS else np, c.once(members), c.k),
        ARRAYS,
        Limits(features=256),
    ),
    by_hand(
        "fit, groups",
        lambda c: anypca.fit(c.x, c.k, groups=c.once(classes)),
        lambda c: [anypca.fit(c.x[c.once(classes) == i], c.k) for i in np.unique(c.once(classes))],
        ARRAYS,
    ),
    by_hand(
        "fit, a given scale",
        lambda c: anypca.fit(c.x, c.k, standardize=np.linspace(1, 2, c.d)),
        lambda c: peers.by_hand(np, c.array / np.linspace(1, 2, c.d, dtype=c.array.dtype), c.k),
    ),
    Entry(
        "svd, a refresh",
        lambda c: anypca.svd(c.x, c.k, steps=1),
        {"torch": lambda c: torch.svd_lowrank(torch.from_numpy(c.array), c.k)},
        ARRAYS,
    ),
    Entry(
        "from_covariance",
        lambda c: anypca.from_covariance(c.once(covariance), c.k),
        {
            "SciPy": lambda c: top_eigenpairs(np.asarray(c.once(covariance)), c.k),
            "NumPy": lambda c: np.linalg.eigh(c.once(covariance)),
        },
        (*ARRAYS, "pandas"),
        SQUARE,
    ),
    Entry(
        "svd",
        lambda c: anypca.svd(c.x, c.k),
        {name: partial(svds, name) for name in ("arpack", "propack")},
        (*ARRAYS, "memmap", "sparse"),
        Limits(components=50),
    ),
]
SOLVERS = [
    Entry(
        'fit, solver="auto"',
        fit,
        {name: partial(named_solver, name) for name in ("covariance", "gram", "krylov", "svd")},
        ("array",),
        ANY_OPTIONS,
        cases=12,
    )
]


def batches(c: Case) -> list[Any]:
    return [c.hold(c.drawn.rows[start : start + _BATCH]) for start in range(0, c.n, _BATCH)]


def accumulate(c: Case) -> anypca.Accumulator:
    total = anypca.Accumulator()
    for batch in c.once(batches):
        total.update(batch)
    return total


def sums(c: Case) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows and of their products, in float64 as an accumulator's are."""
    first, second = np.zeros(c.d), np.zeros((c.d, c.d))
    for batch in c.once(batches):
        rows = as_numpy(batch).astype(np.float64)
        first += rows.sum(axis=0)
        second += rows.T @ rows
    return first, second


def fit_sums(c: Case, first: np.ndarray, second: np.ndarray) -> Any:
    return top_eigenpairs((second - np.outer(first, first) / c.n) / (c.n - 1), c.k)


_BATCHES = (*IN_MEMORY, "sparse")
STREAMS = [
    by_hand(
        "fit_batches",
        lambda c: anypca.fit_batches(c.once(batches), c.k),
        lambda c: fit_sums(c, *sums(c)),
        _BATCHES,
        NARROW,
    ),
    by_hand("Accumulator.update", accumulate, sums, MODELS, NARROW),
    by_hand(
        "Accumulator.fit",
        lambda c: c.once(accumulate).fit(c.k),
        lambda c: fit_sums(c, *c.once(sums)),
        limits=SQUARE,
    ),
    by_hand(
        "Accumulator.merge",
        lambda c: anypca.Accumulator().merge(c.once(accumulate)).merge(c.once(accumulate)),
        lambda c: [copy.copy(each) + each for each in c.once(sums)],
        limits=SQUARE,
    ),
]


def sources(c: Case) -> Any:
    """The rows' shape and dtype, with sources that are not normal, as ICA needs them."""
    rng, rows = np.random.default_rng(0), c.drawn.rows
    return c.hold((rng.laplace(size=rows.shape) @ rng.normal(size=(c.d, c.d))).astype(rows.dtype))


def gamma(c: Case) -> float:
    return 0.5 / float(c.drawn.rows.var(axis=0).sum())


def kernel_model(c: Case, **options: Any) -> anypca.KernelModel:
    return anypca.fit_kernel(c.x, c.k, gamma=c.once(gamma), **options)


def kernel_estimator(c: Case, **options: Any) -> Any:
    return decomposition.KernelPCA(c.k, kernel="rbf", gamma=c.once(gamma), **options).fit(c.array)


def feature_map(kind: type, c: Case) -> Any:
    features = kind(gamma=c.once(gamma), n_components=min(c.n, 200), random_state=0)
    return pipeline.make_pipeline(features, decomposition.PCA(c.k)).fit(c.array)


def ica_model(c: Case) -> anypca.ICAModel:
    return anypca.fit_ica(c.once(sources))


def ica_estimator(c: Case) -> Any:
    estimator = decomposition.FastICA(tol=1e-6, max_iter=1000, random_state=0)
    return estimator.fit(as_numpy(c.once(sources)))


_MAPPED = KERNEL._replace(rows=20_000)
NONLINEAR = [
    Entry(
        "fit_kernel",
        kernel_model,
        {
            "scikit-learn": kernel_estimator,
            "scikit-learn arpack": partial(kernel_estimator, eigen_solver="arpack"),
        },
        IN_MEMORY,
        KERNEL,
    ),
    Entry(
        "fit_kernel, landmarks",
        lambda c: kernel_model(c, landmarks=min(c.n, 200)),
        {"scikit-learn": partial(feature_map, kernel_approximation.Nystroem)},
        IN_MEMORY,
        _MAPPED,
    ),
    Entry(
        "fit_kernel, Fourier features",
        lambda c: kernel_model(c, fourier_features=min(c.n, 200) // 2 * 2),
        {"scikit-learn": partial(feature_map, kernel_approximation.RBFSampler)},
        IN_MEMORY,
        _MAPPED,
    ),
    Entry("fit_ica", ica_model, {"scikit-learn": ica_estimator}, IN_MEMORY, ICA),
]


def few_gaps(c: Case) -> Any:
    rows = c.drawn.rows.copy()
    rows[::10, 0] = np.nan
    return c.hold(rows)


def drop_and_fit(c: Case) -> Any:
    rows = as_numpy(c.once(few_gaps))
    return peers.scikit_learn(rows[~np.isnan(rows).any(axis=1)], c.k, "auto")


def fill_em(c: Case) -> Any:
    options = {"standardize": False, "missing": "fill-em", "method": "eig"}
    try:
        return StatsmodelsPCA(as_numpy(c.gappy), c.k, **options)
    except ValueError:  # it refuses a row with fewer than k values
        return NotImplemented


MISSING = [
    Entry(
        'fit, missing="drop"',
        lambda c: anypca.fit(c.once(few_gaps), c.k, missing="drop"),
        {"scikit-learn": drop_and_fit},
        (*IN_MEMORY, "dask"),
    ),
    Entry(
        'fit, missing="estimate"',
        lambda c: anypca.fit(c.gappy, c.k, missing="estimate"),
        {"statsmodels": fill_em},
        IN_MEMORY,
        GAPPY,
    ),
]


def record(c: Case) -> Any:
    with anypca.torch.record(layer := torch.nn.Identity()) as total:
        for batch in c.once(batches):
            layer(batch)
    return total


def hook(c: Case) -> Any:
    layer, (first, second) = torch.nn.Identity(), torch.zeros(c.d + 1, c.d).double().split([1, c.d])

    def add(module: Any, inputs: Any, output: torch.Tensor) -> None:
        first.add_((rows := output.double()).sum(0))
        second.addmm_(rows.T, rows)

    with layer.register_forward_hook(add):
        for batch in c.once(batches):
            layer(batch)
    return first, second


def join_job_of_one_rank() -> None:
    if not torch.distributed.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # so that it listens on no network
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)


def fit_distributed(c: Case) -> anypca.PCAModel:
    join_job_of_one_rank()
    return anypca.torch.fit_distributed(c.x, c.k)


def all_reduce(c: Case) -> Any:
    join_job_of_one_rank()
    torch.distributed.all_reduce(total := c.x.sum(0))
    rows = c.x - total / c.n
    torch.distributed.all_reduce(scatter := rows.T @ rows)
    return torch.linalg.eigh(scatter)


def gradient(variances: Any, c: Case) -> Any:
    x = c.x.detach().requires_grad_()
    return torch.autograd.grad(variances(x, c.k).sum(), x)


TORCH = [
    by_hand("torch.record", record, hook, TENSORS, NARROW),
    by_hand("torch.fit_distributed", fit_distributed, all_reduce, TENSORS, NARROW),
    by_hand(
        "fit, differentiable",
        partial(gradient, lambda x, k: anypca.fit(x, k, differentiable=True).explained_variance),
        partial(gradient, lambda x, k: peers.by_hand(torch, x, k)[0]),
        TENSORS,
    ),
]
