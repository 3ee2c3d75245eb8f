"""FastICA (Hyvärinen, 1999): the rotation of white rows z whose outputs are the least Gaussian.

Each row w of the rotation repeats a Newton step for the contrast G, with g = G′:

    w ← E[g(w·z)·z] − E[g′(w·z)]·w

The rows are then made orthonormal again, either all together or one after another.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from anypca._backend import HostArray, Rows
from anypca._ica.contrasts import Contrast
from anypca._ica.saddles import off_saddles
from anypca._ica.steps import Step, steps
from anypca._ica.sums import sum_over_rows
from anypca._linalg import HOST, Engine
from anypca._linalg.transfer import to_host
from anypca._rows.source import Sums

# A sample of the rows takes the early steps, if it is large enough to point the right way.
_SAMPLE_SHARE = 8  # one row in so many
_LEAST_SAMPLE, _LEAST_SAMPLE_PER_SOURCE = 2000, 200
_SAMPLE_STEPS = 30  # a sample that has not settled by then is not going to

_LEAST_SQUARE = 1.5e-5  # of the largest eigenvalue of W·Wᵀ: dividing by it leaves 11 of 16 digits


class Rotation(NamedTuple):
    matrix: HostArray  # with orthonormal rows
    n_iter: int
    change: float  # the largest 1 − |cos| between a row and its next step


@dataclass(frozen=True)
class FastIca:
    engine: Engine
    contrast: Contrast
    tol: float
    max_iter: int

    def rotation(
        self, white: Rows, start: HostArray, deflate: bool, rng: np.random.Generator
    ) -> Rotation:
        engine, (n, k) = self.engine, white.shape
        run = FastIca._one_by_one if deflate else FastIca._together
        sample, count = white, n // _SAMPLE_SHARE
        if count >= max(_LEAST_SAMPLE, _LEAST_SAMPLE_PER_SOURCE * k):
            chosen = engine.indices(np.sort(rng.integers(n, size=count)))
            sample = engine.xp.take(white, chosen, axis=0)
            # A sample's rotation is only about k / count from the true one in any case.
            rough = replace(self, tol=max(self.tol, k / count), max_iter=_SAMPLE_STEPS)
            start = run(rough, sample, start).matrix
        found = run(self, white, start)
        if found.change > self.tol:
            return found
        turned = off_saddles(engine, sample, found.matrix, lambda w: self._from_host(sample, w))
        if turned is None:
            return found
        again = run(self, white, turned)
        return again if again.change <= self.tol else found

    def _together(self, white: Rows, start: HostArray) -> Rotation:
        """The host does the k × k work, as a device would have it wait for each decomposition."""
        return self._settled(steps(HOST, lambda w: self._from_host(white, w), _decorrelated, start))

    def _one_by_one(self, white: Rows, start: HostArray) -> Rotation:
        """Deflation: each row is orthogonal to those that were found before it."""
        engine = self.engine
        outside = engine.eye(len(start))  # it projects out the rows found so far
        rows: list[Rotation] = []

        def normalised(row: Rows) -> Rows:
            row = row @ outside
            return row / engine.products.row_norms(row)

        for guess in start:
            is_last = 0 < len(rows) == len(start) - 1  # then only one direction is left
            newton = (lambda w: w) if is_last else partial(self._newton, white)
            rows.append(self._settled(steps(engine, newton, normalised, guess[None, :])))
            found = engine.from_numpy(rows[-1].matrix, engine.wide)
            outside -= found.mT * found
        matrices, counts, changes = zip(*rows, strict=True)
        return Rotation(np.concat(matrices), max(counts), max(changes))

    def _settled(self, walk: Iterator[Step]) -> Rotation:
        """The first step that is within `tol`, or else the last that is allowed."""
        count, change = 0, math.inf
        while change > self.tol and count < self.max_iter:
            count, (matrix, change) = count + 1, next(walk)
            if not math.isfinite(change):
                raise ValueError("The contrast gave values that are not finite, or no direction.")
        return Rotation(matrix, count, change)

    def _newton(self, white: Rows, matrix: Rows) -> Rows:
        """E[g(w·z)·z] − E[g′(w·z)]·w for each row w, times the number of rows."""
        engine, dot = self.engine, self.engine.products.dot
        narrow = engine.cast(matrix, white.dtype)

        def sums(block: Rows) -> Sums:
            g, slopes = self.contrast(engine, dot(narrow, block.mT))
            return dot(g, block), slopes

        products, slopes = sum_over_rows(engine, white, sums, matrix.shape[0])
        return engine.cast(products, engine.wide) - slopes[:, None] * matrix

    def _from_host(self, white: Rows, matrix: HostArray) -> HostArray:
        """`_newton`, for a matrix on the host."""
        engine = self.engine
        if engine.on_host:
            return self._newton(white, matrix)
        return to_host(engine, self._newton(white, engine.from_numpy(matrix, engine.wide)))[0]


def _decorrelated(matrix: HostArray) -> HostArray:
    """(W·Wᵀ)^(−1/2)·W, the nearest matrix with orthonormal rows."""
    squares, vectors, failure = lapack.dsyevd(matrix.dot(matrix.T))
    if not failure and squares[0] > _LEAST_SQUARE * squares[-1]:
        return (vectors / np.sqrt(squares)).dot(vectors.T.dot(matrix))
    if not np.isfinite(matrix).all():
        return matrix * math.nan
    # Gaussian sources have tiny rows, whose squares the product has lost.
    left, _, right = np.linalg.svd(matrix)
    return left @ right
