"""Lanczos with one vector at a time, on the host (Parlett, 1998, chapter 13).

From a random q, it grows an orthonormal basis Q of q, q·C, q·C², …, in which C is a tridiagonal
matrix T. The eigenpairs of T give the Ritz pairs. That takes fewer products than a block does, and
far fewer calls, so it is the faster way for a matrix that stays in the cache.

One vector finds only one copy of a repeated eigenvalue, and no residual shows that others are
missing. So a second run, from a new random vector, probes what lies outside Q.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

import numpy as np

from anypca._backend import HostArray
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs

Multiply: TypeAlias = Callable[[HostArray], HostArray]  # v·C, for a single vector

# The first check comes after so many steps, and so many more for each pair. Few runs take less.
_FEWEST_STEPS, _STEPS_PER_PAIR = 12, 2
_PATIENCE = 10  # times those steps. Even the flat spectrum of noise takes fewer
_CHECK_INTERVAL, _SHORTEST_INTERVAL = 1 / 5, 4  # of the steps so far. A check costs several steps
# A random vector holds less than this share of its usual part of a direction about once in a
# million times.
_LEAST_PROBED = 1e-6
_EPS = math.ulp(1.0)


def fewest_steps(count: int) -> int:
    return _FEWEST_STEPS + _STEPS_PER_PAIR * count


def solve(
    multiply: Multiply,
    locked: HostArray,
    count: int,
    allowed: Callable[[HostArray], HostArray],
    rng: np.random.Generator,
) -> tuple[Eigenpairs, HostArray] | None:
    """The leading `count` pairs in the complement of the orthonormal rows `locked`.

    With them come their residual vectors v·C − λ·v, which are known without any product.
    `allowed` gives the residuals that a column of leading values may have. The result is None if
    an eigenvalue may have been missed, or if a run takes too many steps.
    """
    first, size = locked.shape
    most_steps = min((size - first - 1) // 2, _PATIENCE * fewest_steps(count))
    basis = np.empty((first + 2 * most_steps + 1, size))
    basis[:first] = locked
    run, stride = _steps(multiply, basis, first, rng), fewest_steps(count)
    entries: list[tuple[float, float]] = []
    while len(entries) + stride <= most_steps:
        entries += islice(run, stride)
        values, coefficients = _decompose(entries)
        parts = entries[-1][1] * coefficients[:, -1:]  # of the next vector in each residual
        residuals, bounds = abs(parts), allowed(values[:count])
        if (residuals[:count] <= bounds).all():
            break
        stride = max(int(_CHECK_INTERVAL * len(entries)), _SHORTEST_INTERVAL)
    else:
        return None

    # C has as many eigenvalues above the ceiling as T has, plus those of a Schur complement. That
    # is C outside Q, raised along the run's next vector by the Ritz pairs below the ceiling.
    end, ceiling = first + len(entries), (values[count - 1] + bounds[-1]).item()
    raised = (residuals[count:] ** 2 / (ceiling - values[count:])).sum()
    following = basis[end].copy()

    def complement(vector: HostArray) -> HostArray:
        return multiply(vector) + (raised * following.dot(vector)) * following

    if not _stays_below(ceiling, islice(_steps(complement, basis, end, rng), most_steps), size):
        return None
    errors = residuals[:count] + EIGH_ROUNDING * abs(values[0])
    vectors = coefficients[:count] @ basis[first:end]
    return Eigenpairs(values[:count], vectors, errors, residuals[:count]), parts[:count] * following


def _steps(
    multiply: Multiply, basis: HostArray, first: int, rng: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """Fill `basis` from the row `first` on. Each step gives T's diagonal entry and the next one."""

    def append(row: int, vector: HostArray) -> tuple[HostArray, float]:
        """Store what `vector` adds to the earlier rows. Give its overlaps, and that part's norm."""
        earlier = basis[:row]
        overlaps = earlier.dot(vector)
        vector -= overlaps.dot(earlier)
        vector -= earlier.dot(vector).dot(earlier)  # twice is enough
        length = math.sqrt(vector.dot(vector))
        if length <= _EPS * math.sqrt(overlaps.dot(overlaps)):  # it adds nothing, so start afresh
            append(row, rng.standard_normal(len(vector)))
            return overlaps, 0.0
        np.divide(vector, length, out=basis[row])
        return overlaps, length

    append(first, rng.standard_normal(basis.shape[1]))
    for row in range(first, len(basis) - 1):
        overlaps, length = append(row + 1, multiply(basis[row]))
        yield overlaps.item(row), length


def _decompose(entries: list[tuple[float, float]]) -> tuple[HostArray, HostArray]:
    """T's eigenvalues as a descending column, and its eigenvectors as rows."""
    size = len(entries)
    lower = np.zeros((size + 1, size))
    lower.flat[:: size + 1], lower.flat[size :: size + 1] = zip(*entries, strict=True)
    values, vectors = np.linalg.eigh(lower[:size])
    return values[::-1, None], vectors.T[::-1]


def _stays_below(ceiling: float, run: Iterator[tuple[float, float]], size: int) -> bool:
    """Whether a run shows that its matrix has no eigenvalue above the `ceiling`.

    The run's next vector has length 1, and is p(C)·q for p(λ) = det(λ − T) / Πβ, where β are T's
    entries beside the diagonal. So q holds at most 1/p(ceiling) of an eigenvector above the
    ceiling. The determinant is the product of the pivots of ceiling − T.
    """
    part, fill = 1.0, 0.0
    for diagonal, beside in run:
        if not (pivot := ceiling - diagonal - fill) > 0:
            return False
        part, fill = part * beside / pivot, beside**2 / pivot
        if part < _LEAST_PROBED / math.sqrt(size):
            return True
    return False
