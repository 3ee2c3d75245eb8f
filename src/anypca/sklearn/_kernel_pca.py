"""`sklearn.decomposition.KernelPCA`, on `anypca.fit_kernel`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.validation import check_is_fitted

from anypca._backend import NUMPY, Array, Csr, convert, is_sparse, library_of
from anypca._kernel.features import similarity
from anypca._kernel.fit import fit_kernel
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import WIDE_BYTES, asymmetry, double_centre
from anypca._kernel.model import KernelModel
from anypca._linalg import HOST, Engine, engine_for, engine_of
from anypca._linalg.memory import require_memory
from anypca._models.mapping import in_strips
from anypca._rows.copies import all_rows
from anypca._rows.opening import open_rows
from anypca.sklearn._base import (
    Estimator,
    arpack_tol,
    as_matrix,
    is_same,
    moved_to,
    require_finite,
    seed_of,
)
from anypca.sklearn._onnx import convert_kernel

_ROUNDING_ASYMMETRY = 100  # in ε: what the rounding of a symmetric matrix and its products explains
# Copies of a kernel matrix that exist at once while scikit-learn computes it, and in a ridge solve.
_PAIRWISE_COPIES, _RIDGE_COPIES = 2, 4


class KernelPCA(Estimator, decomposition.KernelPCA):
    """Kernel PCA, with scikit-learn's parameters, attributes and methods.

    It also takes `kernel="laplacian"`.

    Every `eigen_solver` meets the accuracy contract. `"dense"` asks for the full precision of the
    dtype, and `"arpack"` for a relative residual of at most `tol`. `max_iter`, `iterated_power` and
    `copy_X` have no effect.

    Attributes:
        model_: The fitted `anypca.KernelModel`. Sparse input and kernel functions give one with a
            precomputed kernel.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.KernelPCA._parameter_constraints,
        "kernel": [str, callable],  # with one name more, which `fit` checks
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the rows of `X`, or their kernel matrix if `kernel="precomputed"`."""
        self._validate_params()
        Kernel(self.kernel)  # refuses an unknown name
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError(
                "Cannot fit_inverse_transform with a precomputed kernel, which has no rows to go "
                "back to."
            )
        X = self._rows(X, reset=True, least=2)
        if self.fit_inverse_transform:
            _require_room_for_inverse(X)
        self.gamma_ = 1 / X.shape[1] if self.gamma is None else self.gamma
        options: dict[str, Any] = {
            "n_components": self.n_components and min(self.n_components, X.shape[0]),
            "tol": {"dense": 0.0, "arpack": arpack_tol(self.tol)}.get(self.eigen_solver),
            "seed": seed_of(self.random_state),
        }
        if self.kernel == "precomputed":
            model = self._named(fit_kernel(_symmetric(X), kernel="precomputed", **options))
        elif callable(self.kernel) or is_sparse(X):  # sparse rows may be too wide to make dense
            require_finite(X)
            library = library_of(X)
            model = fit_kernel(self._pairwise(X), kernel="precomputed", **options)
            model = model.to(library.zeros((0,), library.float_for(X.dtype)))
        else:
            model = self._named(fit_kernel(X, kernel=self.kernel, **self._shape(), **options))
        self.model_ = model = model.truncate(model.rank) if self.remove_zero_eig else model
        self.eigenvalues_, self.eigenvectors_ = _eigenpairs(model)
        self.X_fit_ = X if model.rows is None else model.rows
        if self._uses_pairwise():
            self.X_fit_ = _on_host(X).copy()
        self._has_fitted_kernel = True
        if self.fit_inverse_transform:
            self._fit_inverse(X)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("X_fit_", "gamma_"):  # what was computed from them no longer holds
            for stale in ("_centerer", "_regression", "_has_fitted_kernel"):
                self.__dict__.pop(stale, None)
        super().__setattr__(name, value)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Array:
        """The same as `fit` and then `transform`, with the kernel computed only once."""
        scores = self.fit(X, **params).model_.scores
        return library_of(scores).copy(scores, scores.dtype)

    def transform(self, X: Any) -> Array:
        """The scores of the rows of `X`, in its library and on its device."""
        check_is_fitted(self)
        X = self._rows(X)
        require_finite(X)
        if self._was_edited():
            return self._scores_by_attributes(X)
        if self._uses_pairwise():
            X = convert(self._pairwise(X, self.X_fit_), library_of(X))
        return moved_to(X, self.model_, self.model_.eigenvalues).transform(X)

    def _was_edited(self) -> bool:
        """Whether users have assigned attributes or written into them, as to flip a sign."""
        if "_has_fitted_kernel" not in vars(self):
            return True
        pairs = zip((self.eigenvalues_, self.eigenvectors_), _eigenpairs(self.model_), strict=True)
        return not all(is_same(now, fitted) for now, fitted in pairs)

    def _scores_by_attributes(self, X: Array) -> Array:
        """scikit-learn's formula. It holds for any eigenpairs, but forms the kernel matrix."""
        values, vectors = _on_host(self.eigenvalues_), _on_host(self.eigenvectors_)
        weights = vectors / np.sqrt(np.where(values > 0, values, np.inf))
        scores = self._centerer.transform(self._pairwise(X, self.X_fit_)) @ weights
        return convert(scores.astype(NUMPY.float_for(vectors.dtype)), library_of(X))

    @cached_property
    def _centerer(self) -> KernelCenterer:
        """Only edited eigenpairs and skl2onnx need it."""
        return KernelCenterer().set_output(transform="default").fit(self._pairwise(self.X_fit_))

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx."""
        return convert_kernel

    def inverse_transform(self, X: Any) -> Array:
        """Rows for the scores `X`, by kernel ridge regression with an intercept."""
        if not (self.fit_inverse_transform and hasattr(self, "dual_coef_")):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        X = as_matrix(X, self)
        require_finite(X)
        engine, known = engine_of(X), self.X_transformed_fit_
        if X.shape[1] != known.shape[1]:
            raise ValueError(f"X has {X.shape[1]} scores, but the fit had {known.shape[1]}.")
        dtype = engine.float_for(convert(known[:1, :], engine.library).dtype)
        precise, intercept, exported = self._regression
        dual = precise if is_same(self.dual_coef_, exported) else self.dual_coef_
        with engine.working():
            rows = self._regressed(engine, X, dual) + engine.convert(intercept, engine.wide)
            return engine.export(engine.cast(rows, dtype))

    def _regressed(self, engine: Engine, scores: Array, dual: Array) -> Array:
        arrays = scores, self.X_transformed_fit_, dual
        scores, known, dual = (engine.convert(each, engine.wide) for each in arrays)
        if self.kernel == "linear":  # in this order the kernel is never formed
            return scores @ (known.mT @ dual)
        against = similarity(self._kernel(), engine, known, engine.wide)
        return in_strips(engine, lambda s: against(s) @ dual, scores, known.shape[0])

    @cached_property
    def _regression(self) -> tuple[Array, Array, Array]:
        """For assigned attributes: the intercept is what the ridge's equations leave of the mean.

        That is 0 for scikit-learn's coefficients, and so they need no `X_fit_`.
        """
        dual = _on_host(self.dual_coef_).astype(np.float64)
        intercept = np.zeros(dual.shape[1])
        if hasattr(self, "X_fit_"):
            fitted = self._regressed(HOST, self.X_transformed_fit_, dual) + self.alpha * dual
            mean = _on_host(self.X_fit_).astype(np.float64).mean(axis=0)
            intercept = np.ravel(mean) - fitted.mean(axis=0)
        return dual, intercept, dual

    def _fit_inverse(self, X: Array) -> None:
        source = open_rows(X)
        engine, xp, n = source.engine, source.engine.xp, source.n_rows
        with engine.working():
            scores = engine.borrow(self.model_.scores)
            against = similarity(self._kernel(), engine, scores, engine.wide)
            among, rows = in_strips(engine, against, scores, n), all_rows(source)
            rows = engine.cast(rows, engine.wide)
            means, mean = xp.mean(among, axis=0), xp.mean(rows, axis=0)
            among = double_centre(engine, among)
            # The constant keeps the system regular where alpha is 0, and changes nothing else.
            among += self.alpha * engine.eye(n) + xp.linalg.trace(among) / n**2
            dual = engine.decompose.solve_symmetric(among, rows - mean)
            dual -= xp.mean(dual, axis=0)
            self.dual_coef_ = engine.export(engine.copy(dual, source.dtype))
            exported = engine.export(engine.cast(dual, source.dtype))  # shows if that is edited
            self._regression = dual, mean - means @ dual, exported
        scores = self.model_.scores
        self.X_transformed_fit_ = library_of(scores).copy(scores, scores.dtype)

    def _uses_pairwise(self) -> bool:
        return self.model_.kernel.function == "precomputed" and self.kernel != "precomputed"

    def _shape(self) -> dict[str, Any]:
        gamma = getattr(self, "gamma_", self.gamma)
        gamma = 1 / self.X_fit_.shape[1] if gamma is None else gamma
        return {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}

    def _kernel(self) -> Kernel:
        return Kernel(self._pairwise if callable(self.kernel) else self.kernel, **self._shape())

    def _pairwise(self, *pair: Array) -> Array:
        """scikit-learn's kernels, which take sparse rows, and functions of two single rows."""
        n, m = pair[0].shape[0], pair[-1].shape[0]
        task = f"The {n:,} × {m:,} matrix of a kernel function or of sparse rows"
        remedy = "Pass fewer rows, or use anypca.fit_kernel with landmarks."
        require_memory(HOST, _PAIRWISE_COPIES * WIDE_BYTES * n * m, task, remedy)
        parameters = (self.kernel_params or {}) if callable(self.kernel) else self._shape()
        kernel = partial(pairwise_kernels, metric=self.kernel, filter_params=True, **parameters)
        return kernel(*[_on_host(x).astype(np.float64) for x in pair], n_jobs=self.n_jobs)


def _eigenpairs(model: KernelModel) -> tuple[Array, Array]:
    """As new arrays, in scikit-learn's form."""
    library, values = library_of(model.scores), model.eigenvalues
    vectors = model.scores / library.xp.where(values > 0, values, 1) ** 0.5
    return library.copy(values, values.dtype), vectors


def _require_room_for_inverse(X: Array) -> None:
    n, d = X.shape
    needed = _RIDGE_COPIES * WIDE_BYTES * n * (n + d)
    task, remedy = f"fit_inverse_transform on {n:,} rows", "Use anypca.fit_kernel's inverse."
    require_memory(engine_of(X), needed, task, remedy)


def _on_host(x: Array) -> Array:
    """As a NumPy or a SciPy array."""
    library = library_of(x)
    if not is_sparse(x):
        return library.to_numpy(x)
    engine = engine_for(library)
    matrix = engine.sparse.csr(x)
    data, indices, indptr = map(engine.to_numpy, matrix[:3])
    return HOST.sparse.matrix(Csr(data, indices, indptr, matrix.width))


def _symmetric(matrix: Array) -> Array:
    """The symmetric part of a square matrix, which is all that a quadratic form sees."""
    if matrix.shape[0] != matrix.shape[1] or is_sparse(matrix):
        return matrix
    library, engine = library_of(matrix), engine_of(matrix)
    dtype = library.float_for(matrix.dtype)
    with engine.working():
        measured = asymmetry(engine, engine.borrow(matrix), engine.float_for(matrix.dtype))
        if not measured > _ROUNDING_ASYMMETRY * library.eps(dtype):
            return matrix  # reading it against its grain would take longer than the fit
        needed = _PAIRWISE_COPIES * matrix.shape[0] ** 2 * library.xp.finfo(dtype).bits / 8
        require_memory(engine, needed, "Making the kernel symmetric", "Pass a symmetric one.")
        matrix = library.cast(matrix, dtype)
        return (matrix + matrix.T) / 2
