"""The leading eigenpairs of the centred kernel matrix, by the solver that suits its size."""

from typing import NamedTuple

import numpy as np

from anypca._accuracy.convergence import ITERATION_MARGIN
from anypca._accuracy.request import Request, top_of
from anypca._backend import HostArray, Rows, Square
from anypca._kernel.matrix import KernelMatrix, WholeMatrix, can_be_whole, double_centre
from anypca._kernel.unit import Unit
from anypca._linalg import HOST, Engine
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs
from anypca._pca.leading import Symmetric, can_decompose, leading_eigenpairs, will_iterate
from anypca._solvers import plain_lanczos

_REMEDY = "Ask for fewer, or approximate the kernel with landmarks=1000."
_FEW, _MANY = "few components are wanted", "it was predicted to be faster than iterating"
_STORED_PRODUCT_COST = 0.5  # only one triangle is read
_ROWS_PER_STEP = 4  # `eigh` is faster than an iteration that has fewer rows for each of its steps


class KernelPairs(NamedTuple):
    pairs: Eigenpairs
    products: Rows | None  # of the vectors with the matrix, if an iteration left residuals
    solver: str
    reason: str


def iterates(engine: Engine, n: int, request: Request) -> bool:
    """Whether `leading_pairs` will try to do without `eigh`. It raises if no solver has room."""
    if can_be_whole(engine, n, engine.wide):
        if n >= _ROWS_PER_STEP * plain_lanczos.fewest_steps(request.count):
            return True
        if can_decompose(engine, n):
            return False
    return will_iterate(engine, n, request, _REMEDY)


def centre(engine: Engine, vectors: Rows) -> Rows:
    """Each row less its own mean."""
    return vectors - engine.xp.sum(vectors, axis=1, keepdims=True) / vectors.shape[1]


def leading_pairs(matrix: KernelMatrix, unit: Unit, request: Request) -> KernelPairs:
    """The wanted pairs of H·K·H in this `unit`, where H subtracts the mean."""
    engine, n, k = matrix.engine, matrix.size, request.count

    def dense() -> Square:
        return double_centre(engine, unit.divide(matrix.dense()))

    def multiply(rows: Rows) -> Rows:
        return centre(engine, unit.divide(matrix.times(centre(engine, rows))))

    if isinstance(matrix, WholeMatrix):
        if not iterates(engine, n, request):
            values, vectors = engine.decompose.leading_eigh(dense(), k)
            errors = np.full(values.shape, EIGH_ROUNDING * values[0, 0])
            return KernelPairs(Eigenpairs(values, vectors, errors, errors), None, "dense", _MANY)
        if found := _by_one_vector(matrix, unit, request):
            pairs, residuals = found
            return KernelPairs(pairs, pairs.values * pairs.vectors + residuals, "krylov", _FEW)
    cost = _STORED_PRODUCT_COST if matrix.stored else 1.0
    centred = Symmetric(engine, n, multiply, dense, engine.eps(matrix.dtype), product_cost=cost)
    leading = leading_eigenpairs(centred, request)
    pairs = leading.pairs.leading(k)
    products = multiply(pairs.vectors) if leading.solver == "krylov" else None
    return KernelPairs(pairs, products, leading.solver, leading.reason)


def _by_one_vector(
    matrix: WholeMatrix, unit: Unit, request: Request
) -> tuple[Eigenpairs, Rows] | None:
    """Keeping the iteration orthogonal to a constant vector is all the centring that it needs."""
    n, contract, divisor = matrix.size, request.contract, unit.checked(unit.size)

    def allowed(values: HostArray) -> HostArray:
        """A residual bounds the error of its value too."""
        top = top_of(HOST, values).item()
        bounds = contract.variance_bound(values, top), contract.residual_bound(values, top)
        return ITERATION_MARGIN * np.minimum(*bounds)

    return plain_lanczos.solve(
        lambda vector: matrix.times_vector(vector, 1 / divisor),
        np.full((1, n), n**-0.5),
        request.count,
        allowed,
        np.random.default_rng(request.seed),
    )
