"""FastICA (Hyvärinen, 1999): the rotation of white rows z whose outputs are the least Gaussian.

Each row w of the rotation repeats a Newton step for the contrast G, with g = G′:

    w ← E[g(w·z)·z] − E[g′(w·z)]·w

The rows are then made orthonormal again, either all together or one after another.

Steps that go back and forth would do so for ever. So w moves only a `length` of the way to where
its step leads, and that length falls whenever w returns to where it was.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._ica.contrasts import Contrast
from anypca._ica.saddles import off_saddles
from anypca._linalg import HOST, Engine
from anypca._linalg.transfer import to_host
from anypca._linalg.workers import spans
from anypca._rows.source import Sums, add, fold

# A sample of the rows takes the early steps, if it is large enough to point the right way.
_SAMPLE_SHARE = 8  # one row in so many
_LEAST_SAMPLE, _LEAST_SAMPLE_PER_SOURCE = 2000, 200
_SAMPLE_STEPS = 30  # a sample that has not settled by then is not going to

# w has returned if two steps took it less than this share of the last one: half as far, in angle.
_RETURN = 1 / 4
# A length falls fast and recovers slowly, or the swings would start again. The least one still
# makes progress that a test of convergence can see.
_SHORTEN, _RECOVER, _LEAST_LENGTH = 1 / 2, 1.1, 1 / 8
_STEPS_AHEAD = 4  # on a device. That is about what a source needs, so few are wasted

_TEMPORARIES = 8  # a block's outputs are this much smaller than the cache, which holds its rows too

_NOT_FINITE = "The contrast gave values that are not finite, or no direction."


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
        turned = off_saddles(engine, sample, found.matrix, partial(self._from_host, sample))
        if turned is None:
            return found
        again = run(self, white, turned)
        return again if again.change <= self.tol else found

    def _together(self, white: Rows, start: HostArray) -> Rotation:
        """The host does the k × k work, as a device would have it wait for each decomposition."""
        return self._iterate(HOST, partial(self._from_host, white), _decorrelated, start)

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
            rows.append(self._iterate(engine, newton, normalised, guess[None, :]))
            found = engine.from_numpy(rows[-1].matrix, engine.wide)
            outside -= found.mT * found
        matrices, counts, changes = zip(*rows, strict=True)
        return Rotation(np.concat(matrices), max(counts), max(changes))

    def _iterate(
        self,
        engine: Engine,
        newton: Callable[[Rows], Rows],
        constrain: Callable[[Rows], Rows],
        start: HostArray,
    ) -> Rotation:
        """Until a step is within `tol`, or `max_iter`. The functions work on arrays of `engine`.

        A device takes a few steps for each wait, on the guess that w keeps on returning or not
        returning. Those after a wrong guess are thrown away, so the path is that of the host.
        """
        xp, ahead = engine.xp, 1 if engine.on_host else _STEPS_AHEAD
        position = constrain(engine.from_numpy(start, engine.wide))
        ones = engine.ones(position.shape[:1])
        count, before, length, returned = 0, None, 1.0, False
        while True:
            guesses, path = [length], [position]  # it goes on with each step's target and end
            while len(guesses) < ahead:
                guesses.append(_next_length(guesses[-1], returned))
            for guess in guesses:
                target = constrain(newton(position))
                target *= xp.copysign(ones, xp.vecdot(target, position))[:, None]
                is_full = guess == 1
                position = target if is_full else constrain(position + guess * (target - position))
                path += [target, position]
            w, *path = to_host(engine, *path)
            for guess, target, end in zip(guesses, path[::2], path[1::2], strict=True):
                if guess != length:
                    break
                count, change = count + 1, _distance(target, w)
                if not math.isfinite(change):
                    raise ValueError(_NOT_FINITE)
                if change <= self.tol or count == self.max_iter:
                    return Rotation(target, count, change)
                if before is not None:
                    returned = _distance(end, before) < _RETURN * _distance(end, w)
                before, w, length = w, end, _next_length(length, returned)
            position = engine.from_numpy(w, engine.wide)

    def _newton(self, white: Rows, matrix: Rows) -> Rows:
        """E[g(w·z)·z] − E[g′(w·z)]·w for each row w, times the number of rows."""
        engine, dot = self.engine, self.engine.products.dot
        narrow = engine.cast(matrix, white.dtype)

        def sums(block: Rows) -> Sums:
            g, slopes = self.contrast(engine, dot(narrow, block.mT))
            return dot(g, block), slopes

        (n, k), n_outputs = white.shape, matrix.shape[0]
        length = max(engine.block_size // (_TEMPORARIES * n_outputs), k)
        blocks = [white[span, :] for span in spans(n, length)]
        products, slopes = fold(engine, engine.workers.map(sums, blocks), add)
        return engine.cast(products, engine.wide) - slopes[:, None] * matrix

    def _from_host(self, white: Rows, matrix: HostArray) -> HostArray:
        """`_newton`, for a matrix on the host."""
        engine = self.engine
        return to_host(engine, self._newton(white, engine.from_numpy(matrix, engine.wide)))[0]


def _decorrelated(matrix: HostArray) -> HostArray:
    """(W·Wᵀ)^(−1/2)·W, the nearest matrix with orthonormal rows."""
    if not np.isfinite(matrix).all():
        raise ValueError(_NOT_FINITE)
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _next_length(length: float, returned: bool) -> float:
    return max(length * _SHORTEN, _LEAST_LENGTH) if returned else min(length * _RECOVER, 1.0)


def _distance(a: HostArray, b: HostArray) -> float:
    """The largest 1 − cos between rows of length 1, in a form that does not cancel."""
    gap = a - b
    return float(np.vecdot(gap, gap).max()) / 2
