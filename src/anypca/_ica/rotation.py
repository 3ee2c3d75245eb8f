"""FastICA (Hyvärinen, 1999): the rotation of white data whose outputs are the least Gaussian."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from anypca._backend import Array
from anypca._ica.contrasts import Contrast
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._sources.source import Sums, add, fold

_SAMPLE_SHARE = 8
_SAMPLE_ROWS_PER_SOURCE = 200
_SAMPLE_STEPS = 30


class Rotation(NamedTuple):
    matrix: Array  # with orthonormal rows
    n_iter: int
    change: float  # the largest 1 − |cos| between a row and its next step


@dataclass(frozen=True)
class FastIca:
    engine: Engine
    contrast: Contrast
    tol: float
    max_iter: int

    def rotation(self, white: Array, start: Array, deflate: bool, rng: Generator) -> Rotation:
        """A sample of the rows does the work that needs no precision."""
        engine, (n, k) = self.engine, white.shape
        run = FastIca._one_by_one if deflate else FastIca._together
        sample, count = white, n // _SAMPLE_SHARE
        if count >= max(_SAMPLE_ROWS_PER_SOURCE * k, 2000):
            chosen = engine.xp.asarray(np.sort(rng.integers(n, size=count)), device=engine.device)
            sample = engine.xp.take(white, chosen, axis=0)
            rough = replace(self, tol=max(self.tol, k / count), max_iter=_SAMPLE_STEPS)
            start = run(rough, sample, start).matrix
        found = run(self, white, start)
        if found.change > self.tol or (start := self._off_saddles(sample, found.matrix)) is None:
            return found
        again = run(self, white, start)
        return again if again.change <= self.tol else found

    def _together(self, white: Array, start: Array) -> Rotation:
        return self._iterate(white, self._decorrelated(start), self._decorrelated)

    def _one_by_one(self, white: Array, start: Array) -> Rotation:
        """Deflation: each row is orthogonal to those that were found before it."""
        engine, found = self.engine, start[:0, :]
        n_iter, change = 0, 0.0

        def normalised(row: Array) -> Array:
            for _ in range(2):
                row = row - (row @ found.mT) @ found
            return row / engine.products.row_norms(row)

        for i in range(start.shape[0]):
            row = self._iterate(white, normalised(start[i : i + 1, :]), normalised)
            found = engine.xp.concat([found, row.matrix])
            n_iter, change = max(n_iter, row.n_iter), max(change, row.change)
        return Rotation(found, n_iter, change)

    def _iterate(
        self, white: Array, matrix: Array, constrain: Callable[[Array], Array]
    ) -> Rotation:
        xp, before, length = self.engine.xp, None, 1.0
        for step in range(1, self.max_iter + 1):
            new = constrain(self._newton(white, matrix))
            new = xp.where(xp.vecdot(new, matrix)[:, None] < 0, -new, new)
            change = self._distance(new, matrix)
            if change <= self.tol:
                return Rotation(new, step, change)
            if not math.isfinite(change):
                raise ValueError("The contrast gave values that are not finite, or no direction.")
            if length < 1:
                new = constrain(matrix + length * (new - matrix))
            # Steps that go back and forth would do so for ever, and shorter ones settle.
            if before is not None and self._distance(new, before) < self._distance(new, matrix) / 4:
                length = max(length / 2, 1 / 8)
            else:
                length = min(length * 1.1, 1.0)
            before, matrix = matrix, new
        return Rotation(matrix, step, change)

    def _newton(self, white: Array, matrix: Array) -> Array:
        """E[g(w·z)·z] − E[g′(w·z)]·w for each row w."""
        engine, (n, k) = self.engine, white.shape
        narrow = engine.cast(matrix, white.dtype)

        def sums(span: slice) -> Sums:
            block = white[span, :]
            g, slopes = self.contrast(engine, narrow @ block.mT)
            return engine.products.dot(g, block), slopes * block.shape[0]

        blocks = spans(n, max(engine.block_size // (8 * matrix.shape[0]), 4 * k))
        products, slopes = fold(engine, engine.workers.map(sums, blocks), add)
        return (products - slopes[:, None] * matrix) / n

    def _off_saddles(self, white: Array, matrix: Array) -> Array:
        """`matrix` with pairs of rows turned by 45° where that helps, or None if it nowhere does.

        The iteration can come to rest halfway between two sources (Tichavský, Koldovský and Oja,
        2006). The magnitudes of those two outputs are then correlated.
        """
        engine, xp, n = self.engine, self.engine.xp, white.shape[0]
        sizes = abs(engine.cast(matrix, white.dtype) @ white.mT)
        sizes -= xp.mean(sizes, axis=1, keepdims=True)
        sizes /= engine.at_least(engine.products.row_norms(sizes), 1e-3)
        links = np.triu(abs(engine.to_numpy(engine.products.gram(sizes.mT))), 1)
        links += links.T
        partners = links.argmax(axis=1)
        turn = np.eye(len(links))
        for i, j in enumerate(partners):
            if i < j and partners[j] == i and links[i, j] > max(3 / n**0.5, 0.05):
                turn[np.ix_([i, j], [i, j])] = np.array([[1, 1], [1, -1]]) / 2**0.5
        if np.all(turn.diagonal() == 1):
            return None
        turned = engine.from_numpy(turn, engine.wide) @ matrix
        pairs = engine.from_numpy(abs(np.sign(turn)), engine.wide)
        # w·(E[g·z] − E[g′]·w) is 0 for a Gaussian output.
        old, new = (pairs @ xp.vecdot(self._newton(white, w), w) ** 2 for w in (matrix, turned))
        better = new > 1.2 * old
        return xp.where(better[:, None], turned, matrix) if xp.any(better) else None

    def _decorrelated(self, matrix: Array) -> Array:
        """(W·Wᵀ)^(−1/2)·W, the nearest matrix with orthonormal rows."""
        engine = self.engine
        if not engine.xp.all(engine.xp.isfinite(matrix)):
            return matrix
        squares, vectors = engine.decompose.eigh(matrix @ matrix.mT)
        if squares[-1, 0] > 1e3 * engine.eps(engine.wide) ** 0.5 * squares[0, 0]:
            return vectors.mT @ ((vectors @ matrix) / squares**0.5)
        # Gaussian sources have tiny rows, whose squares the product has lost.
        _, right = engine.decompose.svd(matrix)
        left, triangle = engine.decompose.qr(matrix @ right.mT)
        return engine.xp.where(engine.xp.linalg.diagonal(triangle) < 0, -left, left) @ right

    def _distance(self, a: Array, b: Array) -> float:
        """The largest 1 − cos between rows of length 1, in a form that does not cancel."""
        return float(self.engine.xp.max(self.engine.products.row_norms(a - b))) ** 2 / 2
