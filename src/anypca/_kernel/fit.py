"""The front door of kernel PCA: check, solve, finish."""

import numbers
import warnings
from typing import Any

import numpy as np

from anypca._accuracy.contract import AccuracyWarning, Contract
from anypca._backend import eager
from anypca._inputs.arguments import whole_number
from anypca._kernel import approximate, exact, linear
from anypca._kernel.finish import finish
from anypca._kernel.kernel import Kernel, KernelFunction, KernelName
from anypca._kernel.model import KernelModel, calling
from anypca._pca.options import Options
from anypca._solvers.problem import Request
from anypca._sources.local import LocalRows
from anypca._sources.opening import open_unbatched


@eager
def fit_kernel(
    x: Any,
    n_components: int | None,
    *,
    kernel: KernelName | KernelFunction = "rbf",
    gamma: float | None = None,
    degree: float = 3,
    coef0: float = 1,
    landmarks: Any = None,
    fourier_features: int | None = None,
    feature_axis: int | None = None,
    memory: float | None = None,
    tol: float | None = None,
    seed: int = 0,
) -> KernelModel:
    """Find the principal components of the rows of `x` in a kernel's feature space.

    The fit is exact unless `landmarks` or `fourier_features` asks for an approximation.

    Args:
        x: Rows, in any form that `fit` takes, or the n × n matrix of a precomputed kernel.
        n_components: A count, or None for all that are not null.
        kernel: `"rbf"` is exp(−γ‖x − y‖²), `"laplacian"` exp(−γ‖x − y‖₁), `"poly"`
            (γ·x·y + coef0)^degree and `"sigmoid"` tanh(γ·x·y + coef0). There are also `"linear"`,
            `"cosine"` and `"precomputed"`. A function takes two arrays of rows, of the library of
            `x`, and returns the matrix of their kernel values.
        gamma: γ. The default follows the units of the data, and is 1/d for standardised columns.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial and sigmoid kernels.
        landmarks: Use Nyström's approximation, with this many random rows or with these rows.
        fourier_features: Approximate an RBF or a Laplacian kernel by this many random features.
        feature_axis: The axis of the features. All other axes are samples.
        memory: The bytes in which an exact fit may store the kernel matrix. It recomputes the
            rest in each step. The default is a quarter of the device's memory.
        tol: As for `fit`.
        seed: Seeds the landmarks, the Fourier features and the start of the iteration.

    Example:
        >>> import anypca
        >>> square = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> anypca.fit_kernel(square, None, gamma=1).eigenvalues.round(3)
        array([0.865, 0.865, 0.4  ])
    """
    chosen = Kernel(kernel, gamma, degree, coef0)
    if n_components is not None and whole_number(n_components, "n_components") < 1:
        raise ValueError(f"n_components must be at least 1, or None, but is {n_components}.")
    options = Options(n_components, tol=tol, seed=seed)
    if not (memory is None or (isinstance(memory, numbers.Real) and memory >= 0)):
        raise ValueError(f"memory must be None or a number of bytes, but is {memory!r}.")
    source = open_unbatched(x, feature_axis)
    most = _most_components(source, chosen, n_components, landmarks, fourier_features)
    engine, eps = source.engine, source.engine.eps(source.dtype)
    request = Request(most, Contract.of(eps, options.tol, eps), int(seed))
    rng = np.random.default_rng(request.seed)
    with engine.working(), calling(chosen):
        if chosen.function == "precomputed":
            solution = exact.of_matrix(source, x, request)
        elif chosen.function in ("linear", "cosine"):
            solution = linear.solve(source, chosen, request, tol)
        else:
            moments = source.moments(engine.wide, cross=False, each_column=False)
            chosen = chosen.scaled_to(moments)
            if fourier_features is not None:
                mean = moments.mean[0, :]
                solution = approximate.fourier(source, chosen, fourier_features, mean, request, rng)
            elif landmarks is not None:
                solution = approximate.nystrom(source, chosen, landmarks, request, rng)
            else:
                solution = exact.of_rows(source, chosen, request, memory)
        model = finish(source, chosen, solution, n_components)
    if not (excess := model.diagnostics.error_estimate) <= 1:
        warnings.warn(
            f"The kernel's values vary so little beside their size that their rounding may be "
            f"{excess:.2g} times what the accuracy contract allows. Centre or rescale the data, "
            "compute the kernel in float64, or pass a larger tol.",
            AccuracyWarning,
            stacklevel=3,
        )
    return model


def _most_components(
    source: LocalRows, kernel: Kernel, k: int | None, landmarks: Any, waves: int | None
) -> int:
    """The number of components to seek. It checks the approximation that was asked for."""
    limits = {"rows": source.n_rows}
    if landmarks is not None and waves is not None:
        raise ValueError("Pass either landmarks or fourier_features, not both.")
    if waves is not None:
        if kernel.function not in ("rbf", "laplacian"):
            raise ValueError('Fourier features need kernel="rbf" or "laplacian". Use landmarks.')
        limits["fourier_features"] = whole_number(waves, "fourier_features")
    if landmarks is not None:
        if kernel.function == "precomputed":
            raise ValueError("landmarks need the rows. Pass those, with the kernel as a function.")
        if isinstance(landmarks, numbers.Number):
            limits["landmarks"] = whole_number(landmarks, "landmarks")
    for name, limit in limits.items():
        size = min(limit, source.n_rows) if name == "landmarks" else limit
        if name != "rows" and not exact.dense_fits(source.engine, size):
            raise ValueError(f"{name}={limit} needs more memory than there is. Ask for fewer.")
        if limit < 2:
            raise ValueError(f"{name} must be at least 2, but is {limit}.")
        if k is not None and k > limit:
            raise ValueError(f"n_components={k} is more than the {limit} {name}. Ask for fewer.")
    return min(limits.values()) if k is None else int(k)
