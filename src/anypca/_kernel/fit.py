"""Fitting a kernel PCA: check, solve, finish."""

import math
import numbers
from dataclasses import replace
from typing import Any

from anypca._backend import eager
from anypca._backend.caller import warn_caller
from anypca._inputs.arguments import check_flag, real_number, whole_number
from anypca._inputs.dispatch import FeatureAxis, unpack
from anypca._kernel import approximate, exact, linear
from anypca._kernel.kernel import Kernel, KernelFunction, KernelName
from anypca._kernel.model import KernelModel, calling
from anypca._kernel.rows import KernelRows
from anypca._kernel.solution import finish
from anypca._pca.options import Options
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_unbatched
from anypca._solve.contract import AccuracyWarning, Contract
from anypca._solve.pairs import Request


@eager
def fit_kernel(
    x: Any,
    n_components: int | None,
    *,
    kernel: KernelName | KernelFunction = "rbf",
    gamma: float | None = None,
    degree: float = 3,
    coef0: float = 1,
    standardize: bool = False,
    landmarks: Any = None,
    fourier_features: int | None = None,
    feature_axis: FeatureAxis = None,
    feature_names: Any = None,
    memory: float | None = None,
    tol: float | None = None,
    seed: int = 0,
) -> KernelModel:
    """Find the principal components of the rows of `x` in a kernel's feature space.

    The fit is exact unless `landmarks` or `fourier_features` asks for an approximation.

    Args:
        x: Rows, in any form that `fit` takes, or the n × n matrix of a precomputed kernel.
        n_components: How many components to find. None asks for all whose eigenvalue is positive
            and more than rounding error.
        kernel: `"rbf"` is exp(−γ‖x − y‖²), `"laplacian"` exp(−γ‖x − y‖₁), `"poly"`
            (γ·x·y + coef0)^degree and `"sigmoid"` tanh(γ·x·y + coef0). There are also `"linear"`,
            `"cosine"` and `"precomputed"`. A function takes two arrays of rows, of the library of
            `x`, and returns the matrix of their kernel values.
        gamma: γ. The default follows the units of the data, and is 1/d for standardised columns.
        degree: Of the polynomial kernel.
        coef0: Of the polynomial and sigmoid kernels.
        standardize: Centre each column and divide it by its standard deviation before the kernel
            is applied. Columns in different units need that. The rows that you pass in and get
            back stay in the units of the data.
        landmarks: Use Nyström's approximation, with this many random rows or with these rows.
        fourier_features: Approximate an RBF or a Laplacian kernel by this many random features.
        feature_axis: As for `fit`.
        feature_names: As for `fit`.
        memory: The bytes in which an exact fit may store the kernel matrix. It recomputes the
            rest in each step. The default is half of the memory that is available.
        tol: As for `fit`.
        seed: Seeds the landmarks, the Fourier features and the start of the iteration.

    Example:
        >>> import anypca
        >>> square = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> anypca.fit_kernel(square, None, gamma=1).eigenvalues.round(3)
        array([0.865, 0.865, 0.4  ])
    """
    chosen = Kernel(kernel, gamma, degree, coef0)
    if n_components is not None:
        whole_number(n_components, "n_components", least=1)
    if check_flag(standardize, "standardize") and chosen.function == "precomputed":
        raise ValueError(
            "standardize needs the rows. Standardise them before the kernel is formed."
        )
    options = Options(n_components, standardize=standardize, tol=tol, seed=seed)
    if not (memory is None or (isinstance(memory, float) and memory == math.inf)):
        real_number(memory, "memory, in bytes,")
    opened = unpack(x, feature_axis=feature_axis, feature_names=feature_names)
    source = open_unbatched(opened)
    most = _most_components(source, chosen, n_components, landmarks, fourier_features)
    options = replace(options, n_components=most)
    engine, eps = source.engine, source.engine.eps(source.dtype)
    request = Request(most, Contract.of(eps, options.tol, eps), int(seed))
    with engine.working(), calling(chosen):
        if chosen.function == "precomputed":
            solution = exact.of_matrix(source, opened.values, request, memory)
        elif chosen.function == "linear":
            solution = linear.of_rows(source, options)
        elif chosen.function == "cosine":
            solution = linear.of_directions(source, options)
        else:
            rows = KernelRows.of(source, chosen, standardize)
            if fourier_features is not None:
                solution = approximate.by_fourier_features(rows, int(fourier_features), request)
            elif landmarks is not None:
                solution = approximate.by_landmarks(rows, landmarks, request)
            else:
                solution = exact.of_rows(rows, request, memory)
        model = finish(source, solution, n_components)
    if not (excess := model.diagnostics.error_estimate) <= 1:
        warn_caller(
            f"The rounding of the kernel's values may be {excess:.2g} times what the accuracy "
            "contract allows, because they vary so little beside their size, or because the "
            "large eigenvalues are negative. Centre or rescale the data, compute the kernel in "
            "float64, or pass a larger tol.",
            AccuracyWarning,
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
        if kernel.distance_power is None:
            raise ValueError('Fourier features need kernel="rbf" or "laplacian". Use landmarks.')
        limits["fourier_features"] = whole_number(waves, "fourier_features", least=2)
    if landmarks is not None:
        if kernel.function == "precomputed":
            raise ValueError("landmarks need the rows. Pass those, with the kernel as a function.")
        if isinstance(landmarks, numbers.Number):
            limits["landmarks"] = whole_number(landmarks, "landmarks", least=2)
    for name, limit in limits.items():
        if k is not None and k > limit:
            raise ValueError(f"n_components={k} is more than the {limit} {name}. Ask for fewer.")
    return min(limits.values()) if k is None else int(k)
