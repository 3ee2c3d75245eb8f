"""Race kernel PCA, ICA and the scikit-learn estimators against scikit-learn itself.

python benchmarks/nonlinear.py [WORD ...]     only the races whose titles hold one of the words

The titles hold "small", "exact", "landmarks", "fourier", "sources" or "estimator".
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import decomposition
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import anypca
import anypca.sklearn
import inputs
from measure import Entrant, duration, print_kernels, race, report, time_once

Field = tuple[dict[str, Entrant], Callable[[Any], float] | None]

FLOATS = ("float32", "float64")
_SMALL_SECONDS, _FEWEST_REPEATS = 0.03, 3  # for which each small call is repeated


def exact_kernel(n: int, d: int, k: int, dtype: str, flat: bool = False) -> Field:
    """The error is that of the eigenvalues, against ARPACK in float64."""
    x = inputs.gaussian(n, d, np.ones(d), dtype) if flat else inputs.harmonic(n, d, dtype)
    gamma = 1 / float(x.var(axis=0).sum())

    def theirs(rows: np.ndarray, solver: str) -> np.ndarray:
        pca = decomposition.KernelPCA(k, kernel="rbf", gamma=gamma, eigen_solver=solver)
        return pca.fit(rows).eigenvalues_

    exact, bound = theirs(x.astype(np.float64), "arpack"), 1e-4 if dtype == "float32" else 2e-9
    return {
        "anypca": lambda: anypca.fit_kernel(x, k, gamma=gamma).eigenvalues,
        "scikit-learn arpack": partial(theirs, x, "arpack"),
        "scikit-learn randomized": partial(theirs, x, "randomized"),
        "anypca, nothing stored": lambda: anypca.fit_kernel(x, k, memory=0).eigenvalues,
    }, lambda values: np.max(abs(values / exact - 1)) / bound


def approximate_kernel(n: int, option: str) -> Field:
    x = inputs.harmonic(n, 32)
    gamma = 1 / float(x.var(axis=0).sum())
    sampler = {"landmarks": Nystroem, "fourier_features": RBFSampler}[option]
    theirs = make_pipeline(sampler(gamma=gamma, n_components=1000), decomposition.PCA(10))
    return {
        "anypca": lambda: anypca.fit_kernel(x, 10, gamma=gamma, **{option: 1000}),
        f"scikit-learn {sampler.__name__}, PCA": lambda: theirs.fit(x),
    }, None


def mixtures(n: int, d: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Laplace, uniform and exponential sources of variance 1, and their mixing matrix."""
    rng = np.random.default_rng(0)
    draws = [rng.laplace, rng.uniform, rng.exponential]
    sources = np.stack([draws[i % 3](size=n) for i in range(d)], axis=1)
    mixing = rng.standard_normal((d, d))
    return (sources / sources.std(axis=0) @ mixing.T).astype(dtype), mixing


def ica(n: int, d: int, dtype: str) -> Field:
    """It prints Amari's index for each entrant, which is 0 for a perfect separation."""
    x, mixing = mixtures(n, d, dtype)

    def theirs(fun: str, solver: str) -> np.ndarray:
        # Unit variance would take a further pass.
        options = {"whiten": "arbitrary-variance", "whiten_solver": solver, "random_state": 0}
        return decomposition.FastICA(fun=fun, **options).fit(x).components_

    entrants = {"anypca": lambda: anypca.fit_ica(x).unmixing}
    for fun, solver in [("logcosh", "eigh"), ("exp", "eigh"), ("cube", "eigh"), ("logcosh", "svd")]:
        entrants[f"scikit-learn {fun}, {solver}"] = partial(theirs, fun, solver)
    names = iter(entrants)

    def print_index(unmixing: np.ndarray) -> float:
        gains = abs(unmixing @ mixing)
        leaks = sum(np.sum(gains.sum(axis) / gains.max(axis) - 1) for axis in (0, 1))
        print(f"Amari's index, {next(names)}: {leaks / (2 * d * (d - 1)):.6f}")
        return 0.0

    return entrants, print_index


def fit_transform(make: Any, x: np.ndarray) -> Entrant:
    return lambda: make().fit_transform(x)


def transform_a_row(make: Any, x: np.ndarray) -> Entrant:
    return partial(make().fit(x).transform, x[:1])


def partial_fit(make: Any, x: np.ndarray, read: bool = False) -> Entrant:
    def run() -> np.ndarray:
        estimator = make()
        for batch in np.split(x, len(x) // 500):
            estimator.partial_fit(batch)
            if read:
                estimator.transform(batch)
        return estimator.components_

    return run


def read_each_batch(make: Any, x: np.ndarray) -> Entrant:
    return partial_fit(make, x, read=True)


def inverse_transform(make: Any, x: np.ndarray) -> Entrant:
    estimator = make()
    return partial(estimator.inverse_transform, estimator.fit_transform(x))


def transform(make: Any, x: np.ndarray) -> Entrant:
    return partial(make().fit(x).transform, x)


class Call(NamedTuple):
    """One use of an estimator that both libraries have."""

    name: str
    shape: tuple[int, int]
    parameters: dict[str, Any]
    use: Callable[[Any, np.ndarray], Entrant] = fit_transform

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.parameters.items())
        return f"{self.name}({arguments}), {self.use.__name__}, {self.shape[0]} × {self.shape[1]}"

    def field(self, dtype: str) -> Field:
        shape, is_ica = self.shape, self.name == "FastICA"
        x = mixtures(*shape, dtype)[0] if is_ica else inputs.harmonic(*shape, dtype)
        if self.parameters.get("kernel") == "precomputed":
            x = rbf_kernel(x)
        libraries = {"anypca.sklearn": anypca.sklearn, "scikit-learn": decomposition}
        makers = {label: getattr(library, self.name) for label, library in libraries.items()}
        return {
            label: self.use(partial(make, **self.parameters), x) for label, make in makers.items()
        }, None


def kernel_pca(
    shape: tuple[int, int],
    k: int | None,
    kernel: str = "rbf",
    use: Any = fit_transform,
    **more: Any,
) -> Call:
    return Call("KernelPCA", shape, {"n_components": k, "kernel": kernel, **more}, use)


def fast_ica(shape: tuple[int, int], use: Any = fit_transform, **more: Any) -> Call:
    return Call("FastICA", shape, {"random_state": 0, **more}, use)


def small_calls() -> Iterator[Call]:
    for shape in [(150, 4), (300, 10), (500, 30), (1000, 10), (2000, 64)]:
        yield kernel_pca(shape, 2)
        yield kernel_pca(shape, 10, eigen_solver="arpack")
    for kernel in ("linear", "cosine", "poly", "sigmoid", "precomputed"):
        yield kernel_pca((300, 10), 2, kernel)
    yield kernel_pca((100, 500), 2, "linear")
    for solver in ("dense", "randomized"):
        yield kernel_pca((300, 10), 10, eigen_solver=solver)
    yield kernel_pca((300, 10), None)
    for use in (fit_transform, transform, inverse_transform):
        yield kernel_pca((300, 10), 2, "rbf", use, fit_inverse_transform=True)
    for shape in [(200, 2), (2000, 3), (1000, 10), (10_000, 4), (3000, 30)]:
        yield fast_ica(shape)
        yield fast_ica(shape, algorithm="deflation")
    for fun in ("exp", "cube"):
        yield fast_ica((2000, 3), fun=fun)
    for use in (transform, inverse_transform):
        yield fast_ica((2000, 3), use)


def report_small(calls: list[Call]) -> None:
    """scikit-learn gets its better time of one BLAS thread and all, as threads can stall it."""

    def seconds(run: Entrant) -> float:
        return time_once(run, repeats=max(int(_SMALL_SECONDS / time_once(run)), _FEWEST_REPEATS))

    pairs = [tuple(call.field(dtype)[0].values()) for call in calls for dtype in FLOATS]
    with threadpool_limits(1):
        alone = [seconds(theirs) for _, theirs in pairs]
    ours = [seconds(ours) for ours, _ in pairs]
    theirs = np.minimum(alone, [seconds(theirs) for _, theirs in pairs])
    cells = [
        f"{duration(a):>10}{duration(b):>10}{b / a:7.2f}×"
        for a, b in zip(ours, theirs, strict=True)
    ]
    width = max(len(str(call)) for call in calls)
    print(f"\n{'small':{width}}" + "".join(f"{dtype:>10}{'theirs':>10}{'':8}" for dtype in FLOATS))
    for call, single, double in zip(calls, cells[::2], cells[1::2], strict=True):
        print(f"{call!s:{width}}{single}{double}", flush=True)


def races() -> Iterator[tuple[str, Callable[[], Field]]]:
    yield "exact 8000 × 32, k=10, float32", partial(exact_kernel, 8000, 32, 10, "float32")
    yield "exact 8000 × 32, k=10, float64", partial(exact_kernel, 8000, 32, 10, "float64")
    yield "exact 8000 × 32, k=10, flat", partial(exact_kernel, 8000, 32, 10, "float32", True)
    yield "exact 5000 × 784, k=50, float32", partial(exact_kernel, 5000, 784, 50, "float32")
    for option in ("landmarks", "fourier_features"):
        yield f"100000 × 32, {option}=1000", partial(approximate_kernel, 100_000, option)
    for dtype in FLOATS:
        yield f"sources 200000 × 32, {dtype}", partial(ica, 200_000, 32, dtype)
    for dtype, call in [
        ("float32", Call("PCA", (400_000, 128), {"n_components": 10})),
        ("float32", Call("PCA", (20_000, 4096), {"n_components": 50})),
        ("float32", Call("PCA", (20_000, 768), {"n_components": 50, "svd_solver": "full"})),
        ("float32", Call("PCA", (20_000, 2000), {"n_components": 50, "svd_solver": "arpack"})),
        ("float32", Call("PCA", (3000, 1000), {"n_components": 5, "svd_solver": "arpack"})),
        ("float32", Call("PCA", (2000, 768), {"n_components": 50}, transform_a_row)),
        ("float64", Call("IncrementalPCA", (150, 4), {"n_components": 2})),
        ("float32", Call("IncrementalPCA", (10_000, 768), {"n_components": 50}, partial_fit)),
        ("float32", Call("IncrementalPCA", (5000, 2000), {"n_components": 10}, read_each_batch)),
        ("float64", kernel_pca((5000, 32), 5)),
        ("float64", kernel_pca((2000, 32), None)),
        ("float64", fast_ica((200_000, 32))),
    ]:
        yield f"estimator {call} {dtype}", partial(call.field, dtype)


def main() -> None:
    def is_wanted(title: str) -> bool:
        return any(word in title for word in sys.argv[1:] or [""])

    if calls := [call for call in small_calls() if is_wanted(f"small {call}")]:
        report_small(calls)
    for title, field in races():
        if is_wanted(title):
            report(title, race(*field(), rounds=3, patience=0.7))


if __name__ == "__main__":
    print_kernels()
    main()
