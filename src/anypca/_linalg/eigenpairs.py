"""Eigenpairs with their errors: the terms in which solvers and their stopping rules talk."""

from typing import NamedTuple

from anypca._backend import Array, Column, HostArray, Rows, Square
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import HOST
from anypca._linalg.transfer import to_host

# In ε, and relative to the norm of the input: the error of a product or a decomposition that is
# backward stable and has no long sums of equal terms.
STABLE_ROUNDING = 10
# The error of the eigenvalues from `eigh`, which works in float64, relative to the largest.
EIGH_ROUNDING = STABLE_ROUNDING * 2.0**-52
# Up to this size a device's `eigh` is no faster than the host's, and it makes the host wait too.
HOST_EIGH_SIZE = 192


class Eigenpairs(NamedTuple):
    """Some eigenpairs of a symmetric matrix C, in descending order."""

    values: Column
    vectors: Rows
    error: Column  # an estimate of |λ̂ − λ|
    residual: Column  # an estimate of ‖C·v − λ̂·v‖

    @property
    def length(self) -> int:
        return self.values.shape[-2]

    def leading(self, count: int) -> "Eigenpairs":
        if count >= self.length:
            return self
        return Eigenpairs(*[array[..., :count, :] for array in self])


class Probes(NamedTuple):
    """What a Krylov space knows of the Gaussian rows G that it started with, beside given ones.

    If u is an eigenvector with the eigenvalue λ, its part along the Ritz vector j is
    (rⱼ·u) / (λ − θⱼ), for the residual vector rⱼ. So G·u is a sum over the Ritz pairs.
    """

    overlaps: HostArray  # of each Ritz vector with the rows of G, which have a length of about 1
    last: HostArray  # the coefficients that make each residual vector from the remainder's rows
    gram: HostArray  # of those rows


class Ritz(NamedTuple):
    """All Ritz pairs of a Krylov space, as columns on the host, and how the space has grown."""

    values: HostArray
    residuals: HostArray
    quotients: HostArray  # the mean q·C·qᵀ of the multiplied vectors q that each pair is made of
    coefficients: HostArray  # rows that combine the space's basis into the Ritz vectors
    width: int  # of a block
    is_complete: bool  # whether the space is all that there is, so that the pairs are exact
    edges: HostArray  # for each step, about where the spectrum that is still unresolved ends
    probes: Probes | None = None  # if the space did not start at random
    drift: float = 0.0  # the largest overlap that was left between rows of the basis

    @property
    def length(self) -> int:
        return self.values.shape[-2]

    @property
    def multiplied(self) -> int:
        """How many vectors it took, those that restarts have dropped included."""
        return len(self.edges) * self.width


class Verdict(NamedTuple):
    """What a stopping rule makes of some Ritz pairs."""

    wanted: int  # how many pairs
    missing: int  # how many of those have not converged, or are not there yet
    errors: HostArray | None = None  # of their values, once none is missing
    is_a_guess: bool = False  # whether `wanted` is, as for a share that is not reached yet
    needs_wider_block: bool = False  # a value may be repeated more often than a block can find it
    harmless_drift: float = 0.0  # an overlap between rows of the basis that may be left in it


class LiftedCounts(NamedTuple):
    """What a rule makes of components that were lifted. Each count starts at the first of them."""

    live: int  # are not null
    orthonormal: int  # need not be orthogonalised again
    dominant: int  # are so large that a tiny part of them, left in a later one, spoils its residual
    unaffected: int  # are too large to be spoilt so


def direct_eigenpairs(engine: Engine, matrix: Square, count: int) -> Eigenpairs:
    """The first `count` pairs, whose only error is the rounding of the decomposition."""
    values, vectors = engine.decompose.leading_eigh(matrix, count)
    rounding = engine.xp.zeros_like(values) + EIGH_ROUNDING * values[..., :1, :]
    return Eigenpairs(values, vectors, rounding, rounding)


def eigh_to_host(engine: Engine, matrix: Square, *others: Array) -> list[HostArray]:
    """The eigenvalues and vectors of `matrix`, followed by the `others`, all on the host."""
    if engine.on_host or matrix.shape[-1] > HOST_EIGH_SIZE:
        return to_host(engine, *engine.decompose.eigh(matrix), *others)
    matrix, *rest = to_host(engine, matrix, *others)
    return [*HOST.decompose.eigh(matrix), *rest]


def no_pairs(engine: Engine, batch_shape: tuple[int, ...], size: int) -> Eigenpairs:
    column = engine.zeros((*batch_shape, 0, 1))
    return Eigenpairs(column, engine.zeros((*batch_shape, 0, size)), column, column)


def joined(engine: Engine, first: Eigenpairs, second: Eigenpairs) -> Eigenpairs:
    if first.length == 0:
        return second
    return Eigenpairs(*[engine.xp.concat(two, axis=-2) for two in zip(first, second, strict=True)])


def first_false(engine: Engine, column: Column) -> int:
    """The first position in a column at which any of a batch is false, or else its length."""
    xp, length = engine.xp, column.shape[-2]
    return int(xp.min(xp.where(column, length, engine.arange(length)[:, None])))
