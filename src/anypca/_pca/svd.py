"""The truncated SVD: an uncentred fit gives S and one factor, and one more pass gives the other."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import (
    Array,
    HostArray,
    convert,
    eager,
    is_complex,
    is_dask,
    is_sparse,
    library_of,
)
from anypca._backend.jobs import job, job_function
from anypca._inputs.arguments import check_flag, whole_number
from anypca._inputs.dispatch import values_of
from anypca._inputs.layout import Layout
from anypca._inputs.views import is_file
from anypca._linalg.complex import dtype_like, embedded, real
from anypca._linalg.memory import require_memory
from anypca._linalg.orthonormal import cholesky_qr, orthonormalize_in_order, random_rows
from anypca._models.model import PCAModel
from anypca._pca.finish import OutOfRange, signs
from anypca._pca.fit_source import fit_source
from anypca._pca.gradient.attach import require_differentiable, require_room_for_gradients
from anypca._pca.gradient.singular import svd_gradient
from anypca._pca.options import Options
from anypca._pca.refresh import refresh
from anypca._pca.start import checked_vh
from anypca._pca.traced import is_traced
from anypca._rows.block import Preparation
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_local

# Of the longer factor at the peak: as it was multiplied, and while it is made orthonormal.
_FACTOR_COPIES = 6
# With this many columns for each vector, one step in float64 costs little beside the fit. It makes
# vectors that are not null orthonormal, and needs no look at the result.
_FEW_VECTORS = 4


class SVD(NamedTuple):
    """`(U * S[..., None, :]) @ Vh` is the nearest matrix of rank k."""

    U: Array
    S: Array
    Vh: Array


def svd(
    x: Any,
    k: int | float,
    *,
    tol: float | None = None,
    seed: int = 0,
    differentiable: bool = False,
    start: Array = None,
    steps: int | None = None,
) -> SVD:
    """The `k` largest singular values of `x`, with their vectors. Nothing is centred.

    Args:
        x: An n × d matrix of any library, which may be sparse, in a file, or complex. Leading
            axes are a batch of matrices.
        k: How many singular values to find, from 1 to min(n, d). A number between 0 and 1 asks for
            the fewest whose squares add up to that share of the squared norm of `x`.
        tol: As for `fit`.
        seed: As for `fit`.
        differentiable: Let gradients flow from all three results to `x`, as for `fit`.
        start: The `Vh` of an earlier call, from which an iteration starts.
        steps: Take this many steps of subspace iteration, from `start` or else from random
            vectors, and check nothing. The cost is then fixed, and the accuracy contract does not
            apply. `x` has to be a dense array in memory, `k` a whole number, and there is no `tol`
            and no gradient. `U.T @ x` is `S[:, None] * Vh`, and `S` errs on the low side. Any
            finite matrix gives orthonormal factors, also one of zeros, and NaN in `start` counts
            as a random value. `start` may have more or fewer than `k` rows. Compiling changes the
            random vectors in their last digits, and so the rough result.

    Returns:
        The named tuple `(U, S, Vh)`, in the shapes (…, n, k), (…, k) and (…, k, d). `S` descends,
        the columns of `U` and the rows of `Vh` are orthonormal, and the largest entry of each row
        of `Vh` is real and positive.

    Example:
        >>> import anypca
        >>> u, s, vh = anypca.svd([[3, 4], [-6, -8], [6, 8]], 1)
        >>> u.T.round(3), s.round(3), vh.round(3)
        (array([[ 0.333, -0.667,  0.667]]), array([15.]), array([[0.6, 0.8]]))
    """
    differentiable = check_flag(differentiable, "differentiable")
    if _is_share(k) or not is_traced(x, start):
        return _of_values(x, start, k, steps, tol, seed, differentiable)
    x, library = _as_matrices(x, k, steps), library_of(x)
    start = checked_vh(start, x)
    if steps is not None:
        return SVD(*refresh(x, start, int(k), steps, tol, seed, differentiable))
    (*batch, n, d), dtype = x.shape, library.float_for(x.dtype)
    like = [library.zeros((*batch, *shape), dtype) for shape in ((n, k), (k,), (k, d))]
    start = None if start is None else convert(start, library, dtype)
    Options(k, tol=tol, seed=seed)  # checks them here, as an error in the job would only give NaN
    tol = None if tol is None else float(tol)
    decomposing = job(factors, k=int(k), tol=tol, seed=int(seed), for_gradients=differentiable)
    found = SVD(*library.run(decomposing, [library.constant(x, differentiable), start], like))
    return _attached(found, x) if differentiable else found


@eager
def _of_values(
    x: Any,
    start: Any,
    k: float,
    steps: int | None,
    tol: float | None,
    seed: int,
    differentiable: bool,
) -> SVD:
    x = _as_matrices(x, k, steps)
    start = checked_vh(start, x)
    if steps is not None:
        return SVD(*refresh(x, start, int(k), steps, tol, seed, differentiable))
    if differentiable:
        require_differentiable(x)
    if not (differentiable and library_of(x).tracks_gradient(x)):
        return factors(x, start, k, tol, seed, for_gradients=False)
    return _attached(factors(x, start, k, tol, seed, for_gradients=True), x)


def _attached(found: SVD, x: Array) -> SVD:
    require_room_for_gradients(x, found.Vh)
    return SVD(*library_of(x).with_derivatives(job(svd_gradient), found, [x]))


@job_function
def factors(
    x: Array, start: Array, k: float, tol: float | None, seed: int, for_gradients: bool
) -> SVD:
    try:
        return _decompose(x, start, k, tol, seed, for_gradients)
    except OutOfRange as error:  # of the squares of the singular values
        if is_file(x):
            raise
        factor = _exact_inverse(error.deviation, x)
    u, s, vh = _decompose(x * factor, start, k, tol, seed, for_gradients)
    return SVD(u, s / (factor if x.ndim == 2 else factor[..., 0]), vh)


def _exact_inverse(sizes: HostArray, x: Array) -> Array:
    """For each matrix of `x`, the power of two that brings its size nearest to 1."""
    library = library_of(x)
    dtype = library.float_for(library.part_of(x.dtype))
    most = -math.log2(library.xp.finfo(dtype).smallest_normal)
    powers = 2 ** np.clip(-np.round(np.log2(sizes)), -most, most)
    return powers.item() if x.ndim == 2 else library.from_numpy(powers, dtype)


def _decompose(
    x: Array, start: Array, k: float, tol: float | None, seed: int, for_gradients: bool
) -> SVD:
    layout = Layout(x.ndim - 2)
    # From the shorter side, the fit needs no pass of its own to turn vectors into components.
    is_turned = x.shape[-2] < x.shape[-1] and start is None and not (is_sparse(x) or is_file(x))
    is_turned = is_turned and not is_complex(x.dtype)  # whose real view would be a copy
    source = open_local(x.mT if is_turned else x, layout, or_complex=True)
    _require_room(source, math.ceil(k))
    options = Options(k, center=False, correction=0, tol=tol, seed=seed, guesses=start)
    try:
        model = fit_source(source, options.for_gradients(x) if for_gradients else options)
    except ValueError:
        if is_turned and (fault := open_local(x, layout).find_non_finite()):
            raise ValueError(fault) from None  # with the rows and columns that the caller knows
        raise
    if options.is_share:
        _require_room(source, model.n_components)
    library = library_of(model.components)
    with library.making_model():
        values, right = model.singular_values, model.components
    left = _left_vectors(source, model, values, seed)
    if not is_turned:
        return SVD(left, values, right)
    engine = source.engine
    with library.making_model():
        sign = engine.export(signs(engine, engine.borrow(left).mT))
        return SVD((right * sign).mT, values, left.mT * sign)


def _is_share(k: Any) -> bool:
    return isinstance(k, numbers.Real) and 0 < float(k) < 1


def _as_matrices(x: Any, k: float, steps: int | None = None) -> Array:
    x = values_of(x)
    if is_dask(x):
        raise TypeError(
            "svd needs an array in memory or in a file, as U has a row for each of its rows. For "
            "Dask, model = anypca.fit(x, k, center=False) gives Vh as its components and S as its "
            "singular_values, and model.transform(x) is U * S."
        )
    shape = tuple(x.shape)
    if len(shape) < 2:
        raise ValueError(f"svd needs a matrix or a batch of matrices, but got the shape {shape}.")
    if _is_share(k):
        if steps is not None or len(shape) > 2:
            cause = "a batch has one k for all" if steps is None else "steps needs it beforehand"
            raise ValueError(
                f"k cannot be the share {k}, as {cause}. Pass a whole number. For one matrix and "
                f"without steps, len(anypca.svd(x, {k}).S) tells how many that share takes."
            )
    elif whole_number(k, "k", least=1) > min(shape[-2:]):
        raise ValueError(f"k is {k}, but the shape {shape} allows at most {min(shape[-2:])}.")
    return x


def _require_room(source: LocalRows, k: int) -> None:
    shape = (*source.batch_shape, source.n_rows, k)
    copies = _FACTOR_COPIES * source.parts**2  # complex ones are larger, and are widened
    needed = copies * math.prod(shape) * source.engine.xp.finfo(source.dtype).bits / 8
    task = f"A factor of {' × '.join(map(str, shape))} values"
    require_memory(source.engine, needed, task, "Lower k.")


def _left_vectors(source: LocalRows, model: PCAModel, values: Array, seed: int) -> Array:
    """U = X·V/S. That magnifies rounding where S is small, so U is made orthonormal again."""
    engine, xp, (k, d) = source.engine, source.engine.xp, model.components.shape[-2:]
    with engine.working():
        right, sizes = embedded(engine.borrow(model.components)), engine.borrow(values)[..., None]
        preparation, width = Preparation(source.dtype), right.shape[-2]
        rough = engine.borrow(source.map(lambda block: block.project(right).mT, preparation, width))
        dtype, rough = rough.dtype, rough.mT
        if is_complex(dtype):  # whose products are not guarded against TF32
            rough = engine.cast(rough, dtype_like(rough, engine.wide))
        rank = int(xp.min(engine.borrow(model.rank))) if source.batch_shape else model.rank
        if rank == k and _FEW_VECTORS * k <= d and engine.wide != xp.float32:
            rough = rough / engine.cast(sizes, engine.wide)
            return engine.export(engine.cast(cholesky_qr(engine, rough), dtype).mT)
        rough = rough / xp.where(sizes > 0, sizes, 1.0)
        if rank < k:  # any direction will do for a singular value of 0
            drawn = random_rows(engine, rough.shape, np.random.default_rng(seed))
            rough = xp.where(sizes > 0, rough, engine.cast(drawn, rough.dtype))
        vectors = orthonormalize_in_order(engine, rough, rough[..., :0, :])
        overlaps = real(xp.vecdot(vectors, rough))[..., None]  # reflections may have flipped one
        vectors *= xp.copysign(xp.ones_like(overlaps), overlaps)
        return engine.export(engine.cast(vectors, dtype).mT)
