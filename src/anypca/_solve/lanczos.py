"""Block Lanczos (Golub and Underwood, 1977), with thick restarts (Wu and Simon, 2000).

It grows an orthonormal basis Q of the rows of B, B·C, B·C², …, for a random block B. The eigenpairs
of the small matrix H = Q·C·Qᵀ give the Ritz pairs, which approach the leading eigenpairs of C. When
Q gets long, only the best Ritz vectors are kept. No step here makes a device wait.

B may also hold guesses of the eigenvectors. Its random rows are then probes for what those lack.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from anypca._backend import Array, Column, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.complex import adjoint, squared
from anypca._linalg.orthonormal import extend, project_out, random_rows


class Space(NamedTuple):
    """Q and H, with Q·C = H·Q + R. The remainder R is zero but for the rows of the last block.

    A later space takes over the `storage` of an earlier one.
    """

    storage: Rows  # the locked rows, then those of Q, and then room for more
    locked: int
    width: int  # of a block
    projected: Square  # H
    remainder: Rows
    lengths: Column  # of R before it was reorthogonalised, which show how much of it has cancelled
    quotients: Column  # q·C·qᵀ for each row q of Q, which set the scale of the rounding
    edges: Array  # for each step, about where the spectrum that is still unresolved ends
    # The probes are `overlaps`ᵀ·Q, plus a `pending` part that lies in the next block.
    overlaps: Rows
    pending: Rows

    @property
    def length(self) -> int:
        return self.projected.shape[-1]

    @property
    def dimension(self) -> int:
        return self.storage.shape[-1] - self.locked

    @property
    def basis(self) -> Rows:
        return self.storage[..., self.locked : self.locked + self.length, :]


class Ritz(NamedTuple):
    """All Ritz pairs of a space."""

    values: Column
    residuals: Column
    quotients: Column  # the weighted mean of those of the rows that each vector is made of
    coefficients: Rows  # that combine the basis into the vectors
    edges: Array
    overlaps: Rows  # of each vector with the probes, if there are any
    remainder_gram: Square

    @property
    def length(self) -> int:
        return self.values.shape[-2]

    @property
    def last(self) -> Rows:
        """The coefficients that make each residual vector from the remainder's rows."""
        return self.coefficients[..., -self.remainder_gram.shape[-1] :]


def start(
    engine: Engine, locked: Rows, width: int, guesses: Rows, rng: np.random.Generator
) -> Space:
    """An empty space in the complement of the orthonormal rows `locked`. `guesses` may be None.

    It has the dtype of `locked`. Real random rows reach every direction of a complex space too.
    """
    *batch, count, size = locked.shape
    has_guesses, width = guesses is not None and width < size - count, min(width, size - count)
    block = engine.cast(random_rows(engine, (*batch, width, size), rng), locked.dtype)
    probes = block[..., guesses.shape[-2] if has_guesses else width :, :]
    if has_guesses:
        block = engine.xp.concat([engine.cast(guesses, locked.dtype), probes], axis=-2)
    return Space(
        storage=locked,
        locked=count,
        width=width,
        projected=engine.zeros((*batch, 0, 0), locked.dtype),
        remainder=project_out(engine, block, locked),
        lengths=engine.ones((*batch, width, 1)),
        quotients=engine.zeros((*batch, 0, 1)),
        edges=engine.zeros((0,)),
        overlaps=engine.zeros((*batch, 0, probes.shape[-2]), locked.dtype),
        pending=probes,
    )


def grown(
    engine: Engine,
    space: Space,
    multiply: Callable[[Rows], Rows],
    count: int,
    rng: np.random.Generator,
) -> Space:
    """With at least `count` more vectors, in whole blocks, or with all that are left."""
    xp, matmul, before, locked = engine.xp, engine.products.matmul, space.length, space.locked
    goal = min(before + math.ceil(count / space.width) * space.width, space.dimension)
    storage, projected = _with_room(engine, space, goal)
    remainder, lengths, edges = space.remainder, space.lengths, [space.edges]

    for first in range(before, goal, space.width):
        stop = min(first + space.width, goal)
        remainder, lengths = (array[..., : stop - first, :] for array in (remainder, lengths))
        block = extend(engine, storage[..., : locked + first, :], remainder, lengths, rng)
        storage = xpx.at(storage)[..., locked + first : locked + stop, :].set(block)
        remainder, basis = multiply(block), storage[..., : locked + stop, :]

        # In exact arithmetic the product would overlap only this block and the one before.
        since = max(first - space.width, 0)
        recent = basis[..., locked + since :, :]
        overlaps = matmul(remainder, adjoint(recent))
        remainder -= matmul(overlaps, recent)
        lengths = engine.products.row_norms(remainder)
        # Rounding and restarts leave parts along the rest of the basis.
        along_all = matmul(remainder, adjoint(basis))
        remainder -= matmul(along_all, basis)
        overlaps = xpx.at(along_all)[..., locked + since :].add(overlaps)
        projected = xpx.at(projected)[..., first:stop, :stop].set(overlaps[..., locked:])

        # The spectrum ends near α + 2β, for a diagonal entry α of H and its remainder's norm β.
        diagonal = xp.linalg.diagonal(overlaps[..., locked + first :])
        edges.append(xp.mean(abs(diagonal) + 2 * lengths[..., 0])[None])

    projected = xp.tril(projected) + adjoint(xp.tril(projected, k=-1))
    quotients = abs(xp.linalg.diagonal(projected))[..., before:, None]
    new = engine.products.dot(
        storage[..., locked + before : locked + goal, :], adjoint(space.pending)
    )
    return space._replace(
        storage=storage,
        projected=projected,
        remainder=remainder,
        lengths=lengths,
        quotients=xp.concat([space.quotients, quotients], axis=-2),
        edges=xp.concat(edges),
        overlaps=xp.concat([space.overlaps, new], axis=-2),
    )


def _with_room(engine: Engine, space: Space, length: int) -> tuple[Rows, Square]:
    """The storage and H, for a basis of this `length`. The storage is copied seldom."""
    (*batch, room, size), used, known = (
        space.storage.shape,
        space.locked + space.length,
        slice(space.length),
    )
    projected = engine.zeros((*batch, length, length), space.storage.dtype)
    projected = xpx.at(projected)[..., known, known].set(space.projected)
    if space.locked + length <= room:
        return space.storage, projected
    room = min(max(space.locked + length, room * 3 // 2), size)
    larger = engine.zeros((*batch, room, size), space.storage.dtype)
    return xpx.at(larger)[..., :used, :].set(space.storage[..., :used, :]), projected


def ritz_inputs(engine: Engine, space: Space) -> tuple[Array, ...]:
    """The small arrays that `ritz_pairs` needs, which may run on another engine."""
    gram = engine.products.dot(space.remainder, adjoint(space.remainder))
    return space.projected, gram, space.quotients, space.edges, space.overlaps


def ritz_pairs(
    engine: Engine, projected: Square, gram: Square, quotients: Column, edges: Array, overlaps: Rows
) -> Ritz:
    """If w·H = θ·w, the Ritz vector w·Q has the residual w·R, which needs no product."""
    values, coefficients = engine.decompose.eigh(projected)
    last = coefficients[..., -gram.shape[-1] :]
    residuals = abs(engine.xp.vecdot(last @ gram, last))[..., None] ** 0.5
    quotients, overlaps = squared(coefficients) @ quotients, coefficients @ overlaps
    return Ritz(values, residuals, quotients, coefficients, edges, overlaps, gram)


def restarted(engine: Engine, space: Space, ritz: Ritz, wanted: int, keep: int) -> Space:
    """With the leading Ritz vectors as its basis. H is then diagonal, and R carries on from it."""
    vectors = engine.products.matmul(ritz.coefficients[..., :keep, :], space.basis)
    # The dropped pairs' part of the probes moves to the remainder, as the value that a missed
    # eigenvalue would have to exceed puts it there.
    gaps = ritz.values[..., wanted - 1 : wanted, :] - ritz.values[..., keep:, :]
    dropped = ritz.last[..., keep:, :] / engine.at_least(gaps, math.ulp(1.0))
    return space._replace(
        storage=xpx.at(space.storage)[..., space.locked : space.locked + keep, :].set(vectors),
        projected=engine.cast(ritz.values[..., :keep, :] * engine.eye(keep), vectors.dtype),
        quotients=ritz.quotients[..., :keep, :],
        overlaps=ritz.overlaps[..., :keep, :],
        pending=adjoint(ritz.overlaps[..., keep:, :]) @ dropped @ space.remainder,
    )
