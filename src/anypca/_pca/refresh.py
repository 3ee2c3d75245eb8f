"""A rough SVD at a fixed cost: steps of subspace iteration.

No step reads a value, so compilers can trace them. Each is made orthonormal by Householder's
reflections, which need no float64 and take rows of any rank, also zeros, without a special case.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from anypca._backend import Array, DType, HostArray, Rows, Square, is_sparse, library_of
from anypca._inputs.arguments import whole_number
from anypca._inputs.views import is_file
from anypca._linalg import Engine, engine_for
from anypca._linalg.workers import spans
from anypca._pca.finish import signs
from anypca._pca.traced import is_traced

Factors = tuple[Array, Array, Array]

_ALL = slice(None)
# So many spare vectors let one step do what takes three without them, on a network's gradients.
# Beyond the ample width they add less than 1% to the squared norm that is found.
_SPARE, _AMPLE = 24, 128
# Angles up to this scatter well, and their sines are still quick to compute in float32.
_WIDEST_ANGLE = 2.0**16
# No small multiple of this is near one of π, so the sines of its multiples stay apart.
_STRIDE = 81
# Seeds lie a prime apart, among numbers that float32 counts exactly.
_SEED_STRIDE, _SEEDS = 40_499, 2**20
_PANEL = 32  # columns that LAPACK reflects at once


def refresh(
    x: Array, start: Array, k: int, steps: int, tol: float | None, seed: int, differentiable: bool
) -> Factors:
    """`svd` with `steps`, for a checked `x` and `start`."""
    if differentiable:
        raise ValueError(
            "With steps, the factors are rough and have no gradient. Leave out steps to use "
            "differentiable=True, or treat x as a constant."
        )
    if tol is not None:
        raise ValueError("With steps no error is checked, so there is no tol. Pass one of the two.")
    if is_sparse(x) or is_file(x):
        raise TypeError("steps needs a dense array in memory. Convert x, or leave out steps.")
    if 0 in x.shape:
        raise ValueError(f"There is nothing to decompose: x has the shape {tuple(x.shape)}.")
    steps, seed = whole_number(steps, "steps", least=1), whole_number(seed, "seed", least=0)
    library = library_of(x)
    if is_traced(x, start):
        x = library.constant(x, on_purpose=False)
        with library.full_precision():
            return _iterate(engine_for(library, native=True), x, start, k, steps, seed)
    engine = engine_for(library)
    with engine.working():
        u, s, vh = map(engine.export, _iterate(engine, x, start, k, steps, seed))
    return u, s, vh


def _iterate(engine: Engine, x: Array, start: Array, k: int, steps: int, seed: int) -> Factors:
    """If `x` has NaN or infinities, so have the results."""
    xp, matmul, dtype = engine.xp, engine.products.matmul, engine.float_for(x.dtype)
    width, product = min(k + _SPARE, max(k, _AMPLE), *x.shape[-2:]), _products_with(engine, x)
    block = _scattered(engine, width, x.shape[-1], seed, dtype)
    images = product(block if start is None else _starting_at(engine, start, block), -2)
    # A device's QR may square its values, which could leave the range.
    unit = xp.linalg.vector_norm(images, axis=(-2, -1), keepdims=True, ord=math.inf)
    unit = unit + float(xp.finfo(dtype).smallest_normal)
    for step in range(1, steps + 1):
        left, _ = _orthonormal(engine, images / unit)
        right, triangle = _orthonormal(engine, product(left, -1) / unit)
        if step < steps:
            images = product(right, -2)

    # Now x ≈ unit·leftᵀ·triangleᵀ·right. Most libraries refuse the SVD of NaN. The zeros also make
    # the triangle float64, as a card's float32 SVD stops short of orthonormal vectors.
    triangle = xp.where(abs(triangle) < math.inf, triangle, engine.zeros((1, 1)))
    small = xp.linalg.svd(triangle, full_matrices=False)
    of_right, values, of_left = (engine.cast(part, dtype) for part in small)
    vh = matmul(of_right[..., :k].mT, right)
    sign = signs(engine, vh)
    u = matmul(left.mT, (of_left[..., :k, :] * sign).mT)
    return u, values[..., :k] * unit[..., 0], vh * sign


def _starting_at(engine: Engine, start: Array, random: Rows) -> Rows:
    """The `random` rows, with those of `start` in place of the first but for a trace.

    The trace costs ε of the squared norm. Without it, a start that lies on columns of zeros, as the
    factors of a zero matrix may, could stay there for ever.
    """
    xp, (width, d), count = engine.xp, random.shape, min(start.shape[-2], random.shape[0])
    rows, replaced = engine.convert(start[..., :count, :], random.dtype), random[:count, :]
    rows = xp.where(rows == rows, rows, replaced)  # NaN from one overflow must not last either
    rows = engine.products.add_scaled(rows, replaced, (engine.eps(random.dtype) / d) ** 0.5)
    if count == width:
        return rows
    rest = xp.broadcast_to(random[count:, :], (*rows.shape[:-2], width - count, d))
    return xp.concat([rows, rest], axis=-2)


def _scattered(engine: Engine, k: int, d: int, seed: int, dtype: DType) -> Rows:
    """k × d values that look random. torch can neither compile nor map a seeded generator."""
    xp, first = engine.xp, 1 + seed * _SEED_STRIDE % _SEEDS
    last = first + (k + d) * _STRIDE
    draws = xp.sin(xp.arange(first, last, _STRIDE, dtype=dtype, device=engine.device))
    return xp.sin(_WIDEST_ANGLE * draws[:k, None] * draws[None, k:])


def _products_with(engine: Engine, x: Array) -> Callable[[Rows, int], Rows]:
    """From vectors to vectors·xᵀ or vectors·x, whichever keeps the given axis of `x`."""
    dtype, size = engine.float_for(x.dtype), math.prod(x.shape)

    def times(vectors: Rows, kept: int, part: Array) -> Rows:
        return engine.products.matmul(vectors, part.mT if kept == -2 else part)

    def in_blocks(vectors: Rows, kept: int) -> Rows:
        def of_span(span: slice) -> Rows:
            part = engine.read(x, (..., span, _ALL) if kept == -2 else (..., span))
            return times(vectors, kept, engine.cast(part, dtype))

        most = max(engine.block_size * x.shape[kept] // size, 1)
        return engine.workers.assemble(of_span, spans(x.shape[kept], most), -1)

    if x.dtype != engine.library.float_for(x.dtype) and size > engine.block_size:
        return in_blocks  # so that the cast does not copy all of it
    return partial(times, part=engine.cast(engine.borrow(x), dtype))


def _orthonormal(engine: Engine, vectors: Rows) -> tuple[Rows, Square]:
    """Orthonormal rows Q, and the triangle R with vectors = Rᵀ·Q."""
    qr: Any = engine.decompose.qr
    if engine.on_host:
        qr = _recursive_qr if vectors.ndim == 2 else _recursive_qr_of_each
    elif engine.library.name == "jax":  # whose engine would take float32 to the host
        qr = engine.xp.linalg.qr
    basis, triangle = qr(vectors.mT)
    return basis.mT, triangle


def _recursive_qr(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """NumPy's QR widens float32 and reflects one column at a time, which takes 5 times as long."""
    (n, k), (geqrt, gemqrt) = matrix.shape, get_lapack_funcs(("geqrt", "gemqrt"), (matrix,))
    reflectors, panels, _ = geqrt(min(k, _PANEL), matrix, overwrite_a=True)
    identity = np.eye(n, k, dtype=matrix.dtype, order="F")
    return gemqrt(reflectors, panels, identity, overwrite_c=True)[0], np.triu(reflectors[:k])


_recursive_qr_of_each = np.vectorize(_recursive_qr, signature="(n,k)->(n,k),(k,k)")
