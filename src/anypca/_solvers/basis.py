"""Orthonormal bases, built from matrix products where that is safe."""

import numpy as np

from anypca._backend import Array
from anypca._linalg import Engine
from anypca._solvers.problem import Eigenpairs, first_false


def project_out(engine: Engine, vectors: Array, basis: Array) -> Array:
    """`vectors` without their parts along the orthonormal rows of `basis`."""
    if basis.shape[-2] == 0:
        return vectors
    return vectors - engine.products.matmul(engine.products.matmul(vectors, basis.mT), basis)


def extend(
    engine: Engine, basis: Array, vectors: Array, length: Array, rng: np.random.Generator
) -> Array:
    """Orthonormal rows that span `vectors` and are orthogonal to `basis`.

    `vectors` had about this `length` before `basis` was projected out of them. Random directions
    make up for any lack of rank. This is SVQB (Stathopoulos and Wu, 2002).
    """
    xp, eps = engine.xp, engine.eps(vectors.dtype)
    for attempt in range(12):
        squares, rotation = engine.decompose.eigh(vectors @ vectors.mT)
        floor = eps * squares[..., :1, :] + float(xp.finfo(vectors.dtype).smallest_normal)
        vectors = (rotation / xp.sqrt(xp.maximum(squares, floor))) @ vectors
        if xp.all(squares > 0.02 * (length**2 + squares[..., :1, :])):  # rounding was not magnified
            return vectors
        if attempt % 4 == 2:  # by now even rounding noise would have grown to full length
            vectors = xp.where(squares > 1e-2, vectors, random_rows(engine, vectors.shape, rng))
        vectors, length = project_out(engine, vectors, basis), 1.0
    raise ArithmeticError("Could not find orthonormal directions; the data may have overflowed.")


def random_rows(engine: Engine, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rows of about unit length."""
    return engine.normal(tuple(shape), rng) / shape[-1] ** 0.5


def orthonormalize_in_order(engine: Engine, vectors: Array, basis: Array) -> Array:
    """Gram–Schmidt: each of the independent `vectors` gives way to `basis` and to earlier ones."""
    xp = engine.xp
    for _ in range(2):
        vectors = project_out(engine, vectors, basis)
        if vectors.shape[-1] < 4 * (basis.shape[-2] + vectors.shape[-2]):
            vectors = engine.decompose.qr(vectors.mT)[
                0
            ].mT  # in so few dimensions they may nearly align
            continue
        if vectors.dtype == engine.wide:
            gram = engine.products.gram(vectors.mT)
        else:  # NumPy's `gram` is faster, but its float32 sums are too long for whole components
            gram = engine.cast(engine.products.long_inner(vectors.mT, vectors.mT), engine.wide)
        vectors = engine.products.matmul(
            engine.cast(engine.decompose.inverse_cholesky(gram), vectors.dtype), vectors
        )
        if xp.max(abs(gram - engine.eye(gram.shape[-1]))) < 0.25:
            break  # so little was taken away that once is enough
    if basis.shape[-2] == 0:
        return vectors
    return vectors - engine.products.matmul(_traces(engine, vectors, basis), basis)


def polished(engine: Engine, pairs: Eigenpairs) -> Eigenpairs:
    """Without the traces of the largest components that LAPACK leaves in those that follow."""
    values, vectors = pairs.values, pairs.vectors
    count = max(first_false(engine, values > values[..., :1, :] / 100), 1)
    large = vectors[..., :count, :]
    traces = engine.xp.tril(_traces(engine, vectors, large), k=-1)
    return pairs._replace(vectors=vectors - engine.products.matmul(traces, large))


def _traces(engine: Engine, vectors: Array, basis: Array) -> Array:
    """Products to a few ε. More of a large component would show in a small one's residual."""
    return engine.cast(engine.products.long_inner(vectors.mT, basis.mT, run=64), vectors.dtype)
