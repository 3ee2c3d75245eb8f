"""Orthonormal rows, from matrix products where those are safe, and else from reflections."""

import math
import operator
from functools import reduce

import array_api_extra as xpx
import numpy as np

from anypca._backend import Column, Row, Rows, Square, is_complex
from anypca._linalg.complex import adjoint, dtype_like, embedded, interleaved, paired
from anypca._linalg.engine import Engine
from anypca._linalg.workers import spans

# Orthonormalising rows magnifies their rounding by the inverse of their independence, which is
# defined below. From this independence on, one round leaves an error of at most about 50 ε.
_ONE_ROUND_SUFFICES = 1 / 50
# From this independence on, which is far above float64's ε, a Gram matrix resolves all directions.
_GRAM_RESOLVES = 1e-12
# Random directions are far from dependent if the space has this many dimensions for each of them.
_AMPLE_DIMENSIONS = 4
# Equal terms round the same way, so only this few are added in a row where a few ε matter.
_SHORT_RUN = 64


def random_rows(engine: Engine, shape: tuple[int, ...], rng: np.random.Generator) -> Rows:
    """Rows of about unit length."""
    rows = engine.normal(tuple(shape), rng)
    rows /= shape[-1] ** 0.5
    return rows


def project_out(engine: Engine, vectors: Rows, basis: Rows) -> Rows:
    """`vectors` without their parts along the orthonormal rows of `basis`."""
    if basis.shape[-2] == 0:
        return vectors
    matmul = engine.products.matmul
    return vectors - matmul(matmul(vectors, adjoint(basis)), basis)


def project_out_twice(engine: Engine, matrix: Square, direction: Row) -> Square:
    """P·matrix·P, where P removes a real unit vector. It may overwrite the Hermitian `matrix`.

    Rows and columns lose the very same terms, so that rounding leaves the result symmetric.
    """
    direction = engine.cast(direction, matrix.dtype)
    image = engine.products.dot(direction, matrix)
    outer = direction.mT * (image - (image @ direction.mT / 2) * direction)
    matrix -= outer
    matrix -= adjoint(outer)
    return matrix


def cholesky_qr(engine: Engine, vectors: Rows, gram: Square | None = None) -> Rows:
    """Gram–Schmidt for rows that are far from dependent. It does not wait for a device."""
    gram = engine.products.dot(vectors, adjoint(vectors)) if gram is None else gram
    return engine.decompose.solve_lower(engine.decompose.cholesky(gram), vectors)


def long_gram(engine: Engine, vectors: Rows) -> Square:
    """vectors·vectorsᴴ, with a rounding error that does not grow with their length."""
    gram = engine.products.long_inner(interleaved(vectors).mT, embedded(vectors).mT)
    return paired(gram) if is_complex(vectors.dtype) else gram


def extend(
    engine: Engine, basis: Rows, vectors: Rows, lengths: Column, rng: np.random.Generator
) -> Rows:
    """Orthonormal rows that span `vectors` and are orthogonal to `basis`.

    `vectors` had these `lengths` before `basis` was projected out of them. This is block
    Gram–Schmidt with reorthogonalisation (Barlow and Smoktunowicz, 2013). The host looks at the
    rows and saves what they do not need. A device does all of it, as a look would make it wait.
    """
    if engine.on_host:
        units = np.where(lengths > 0, lengths, 1.0)
        gram = engine.products.dot(vectors, adjoint(vectors))
        squares, axes = np.linalg.eigh(gram / units / units.mT)
        # The least squared singular value, relative to the largest and to the former lengths.
        independence = np.min(squares[..., 0] / (1 + squares[..., -1]))
        if independence > _GRAM_RESOLVES:
            # This is SVQB (Stathopoulos and Wu, 2002), which rows of any lengths cannot upset.
            block = (adjoint(axes / units) / np.sqrt(squares)[..., None]) @ vectors
            if independence > _ONE_ROUND_SUFFICES:
                return block
            return cholesky_qr(engine, project_out(engine, block, basis))
    # Noise at the level of the rounding makes up for any lack of rank, also in rows of zeros. The
    # first projection left as much along the basis, and a second one makes the noise outweigh that.
    limits = engine.xp.finfo(lengths.dtype)
    noise = float(limits.eps) * lengths + float(limits.smallest_normal) ** 0.5
    vectors = project_out(engine, vectors + noise * random_rows(engine, vectors.shape, rng), basis)
    return cholesky_qr(engine, project_out(engine, _householder_qr(engine, vectors), basis))


def _householder_qr(engine: Engine, vectors: Rows) -> Rows:
    return engine.decompose.qr(vectors.mT)[0].mT


def orthonormalize_in_order(engine: Engine, vectors: Rows, basis: Rows) -> Rows:
    """Gram–Schmidt: each of the independent `vectors` gives way to `basis` and to earlier ones."""
    products = engine.products

    def outside_basis(rows: Rows) -> Rows:
        if basis.shape[-2] == 0:
            return rows
        return rows - products.matmul(_overlaps(engine, rows, basis), basis)

    vectors = outside_basis(vectors)
    if vectors.shape[-1] < _AMPLE_DIMENSIONS * (basis.shape[-2] + vectors.shape[-2]):
        # They may nearly align, which takes reflections, and a second round for the rounding.
        return _householder_qr(engine, outside_basis(_householder_qr(engine, vectors)))
    if vectors.dtype == engine.wide:
        gram = products.gram(vectors.mT)
    else:  # NumPy's `gram` is faster, but its float32 sums are too long for whole components
        gram = engine.cast(_overlaps(engine, vectors, vectors), dtype_like(vectors, engine.wide))
    factor = engine.decompose.inverse_cholesky(gram)
    return products.matmul(engine.cast(factor, vectors.dtype), vectors)


def without_traces(engine: Engine, vectors: Rows, start: int, count: int) -> Rows:
    """Clear nearly orthonormal rows from `start` on of the first `count`, to a few ε, in place."""
    first = vectors[..., :count, :]
    traces = _overlaps(engine, vectors[..., start:, :], first)
    traces = engine.xp.tril(traces, k=start - 1)  # of earlier rows only
    if not engine.on_host:
        return xpx.at(vectors)[..., start:, :].subtract(engine.products.matmul(traces, first))

    def clear(span: slice) -> None:
        vectors[..., start:, span] -= engine.products.dot(traces, first[..., span])

    list(engine.workers.map(clear, _column_spans(engine, vectors)))
    return vectors


def _overlaps(engine: Engine, vectors: Rows, others: Rows) -> Rows:
    """vectors·othersᴴ to a few ε, also if the rows have many equal entries."""
    if is_complex(vectors.dtype):
        return paired(_overlaps(engine, interleaved(vectors), embedded(others)))

    def of_columns(span: slice) -> Rows:
        parts = vectors[..., span].mT, others[..., span].mT
        return engine.products.long_inner(*parts, run=_SHORT_RUN)

    longer = vectors if vectors.shape[-2] > others.shape[-2] else others
    parts = engine.workers.map(of_columns, _column_spans(engine, longer))
    total = reduce(operator.add, (engine.cast(part, engine.wide) for part in parts))
    return engine.cast(total, vectors.dtype)


def _column_spans(engine: Engine, rows: Rows) -> list[slice]:
    """Of `rows` as large as the data, so that workers share them and make no copy of all."""
    length, count = rows.shape[-1], math.prod(rows.shape[:-1])
    if not engine.on_host:
        return [slice(0, length)]
    return spans(length, max(engine.block_size // max(count, 1), count))
