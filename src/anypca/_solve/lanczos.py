"""Block Lanczos (Golub and Underwood, 1977), with thick restarts (Wu and Simon, 2000).

It grows an orthonormal basis Q of the rows of B, B·C, B·C², …, for a random block B. The eigenpairs
of the small matrix H = Q·C·Qᵀ give the Ritz pairs, which approach the leading eigenpairs of C. Each
new block is orthogonalised against the two before it, and against all of Q unless its drift is
harmless. When Q gets long, only the best Ritz vectors are kept.

The quotient of a Ritz vector is the weighted mean of q·C·qᵀ over the rows q that it is made of. It
sets the scale of that pair's rounding.

B may also hold guesses of the eigenvectors. Its random rows are then probes for what those lack.
"""

import math
from typing import Protocol

import array_api_extra as xpx
import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg.drift import DriftGauge
from anypca._linalg.eigenpairs import Eigenpairs, Probes, Ritz, Verdict, eigh_to_host
from anypca._linalg.orthonormal import cholesky_qr, extend, project_out, random_rows
from anypca._solve.operators import Operator

# A restart keeps this share of the unwanted vectors. More cost time there, and hardly save a step.
_KEPT_SHARE = 1 / 5


class Rule(Protocol):
    """When to stop."""

    @property
    def count(self) -> int:
        """How many pairs are wanted, as far as that is known at the start."""

    def judge(self, ritz: Ritz) -> Verdict: ...


class Pace(Protocol):
    """How to spend the work. It decides how long a run takes, and never what it finds."""

    def start(self, count: int, narrower: int | None = None) -> tuple[int, int]:
        """A block's width, greater than `narrower`, and the vectors to add before any check."""

    def start_from(self, guesses: int, count: int) -> tuple[int, int, int]:
        """How many of the guesses to use, the width of a block with them, and the first stride."""

    def usual_length(self, count: int, width: int) -> int:
        """The vectors that the basis should have room for from the start."""

    def longest(self, count: int, width: int) -> int:
        """The most vectors that the basis may have."""

    def stride(self, ritz: Ritz, verdict: Verdict, length: int) -> int:
        """The vectors to add to a basis of this `length` before the next check.

        It raises if the iteration has become slower than another solver would be.
        """


def solve(
    operator: Operator,
    rule: Rule,
    pace: Pace,
    rng: np.random.Generator,
    locked: Rows,
    guesses: Rows = None,
) -> tuple[Eigenpairs, HostArray]:
    """The wanted pairs in the complement of the orthonormal rows `locked`, and their quotients."""
    if guesses is None:
        width, stride = pace.start(rule.count)
    else:
        used, width, stride = pace.start_from(guesses.shape[-2], rule.count)
        guesses = guesses[..., :used, :]
    space = KrylovSpace(operator, locked, width, pace.usual_length(rule.count, width), rng, guesses)
    harmless_drift = 0.0
    while True:
        space.grow(stride, harmless_drift)
        ritz = space.rayleigh_ritz()
        verdict = rule.judge(ritz)
        k, harmless_drift = verdict.wanted, verdict.harmless_drift
        if verdict.needs_wider_block:
            width, stride = pace.start(k, narrower=width)
            space = KrylovSpace(operator, locked, width, pace.usual_length(k, width), rng)
        elif verdict.errors is not None:  # all wanted pairs have converged
            return space.eigenpairs(ritz, verdict.errors), ritz.quotients[..., :k, :]
        else:
            # A missing pair takes at least a vector, and a basis that is nearly full would need
            # another check only to be restarted.
            longest = pace.longest(k, width)
            if len(space) + width + min(verdict.missing, (longest - k) // 4) > longest:
                space.restart(ritz, k, keep=_worth_keeping(ritz, k))
            stride = pace.stride(ritz, verdict, len(space))


def _worth_keeping(ritz: Ritz, wanted: int) -> int:
    """The wanted pairs, a few more, and any that cannot yet be told from the last wanted one."""
    floor = (ritz.values - ritz.residuals)[..., wanted - 1 : wanted, :]
    rivals = int(np.count_nonzero(ritz.values >= floor, axis=-2).max())
    usual = wanted + max(int(_KEPT_SHARE * (ritz.length - wanted)), ritz.width)
    return max(usual, min(rivals, ritz.length - 2 * ritz.width))


class KrylovSpace:
    """Q and H, with Q·C = H·Q + R. The remainder R is zero but for the rows of the last block."""

    def __init__(
        self,
        operator: Operator,
        locked: Rows,
        width: int,
        room: int,
        rng: np.random.Generator,
        guesses: Rows = None,
    ) -> None:
        self._operator, self._engine, self._rng = operator, operator.engine, rng
        engine, batch = operator.engine, operator.batch_shape
        self._locked = locked.shape[-2]
        self._storage = locked  # then come the rows of Q, and then room for more
        self._room = self._locked + room
        self._dimension = operator.size - self._locked
        self._width = min(width, self._dimension)
        self._length = 0
        self._projected = engine.zeros((*batch, 0, 0))  # H
        start = random_rows(engine, (*batch, self._width, operator.size), rng)
        # The probes are `_overlaps`ᵀ·Q, plus a `_pending` part that lies in the next block.
        self._overlaps: Rows = None
        self._pending: Rows = None
        if guesses is not None and width < self._dimension:
            self._pending = start[..., guesses.shape[-2] :, :]
            self._overlaps = engine.zeros((*batch, 0, self._pending.shape[-2]))
            start = engine.xp.concat([guesses, self._pending], axis=-2)
        self._remainder = project_out(engine, start, locked)
        # The norms of R before it was reorthogonalised show how much of it has cancelled.
        self._lengths = engine.ones((*batch, self._width, 1))
        self._quotients = engine.zeros((*batch, 0, 1))  # these two are as in `Ritz`
        self._edges = engine.zeros((0,))
        self._gauge: DriftGauge | None = None
        self._drift = 0.0

    def __len__(self) -> int:
        return self._length

    def grow(self, count: int, harmless_drift: float = 0.0) -> None:
        """Add at least `count` vectors, in whole blocks, or all that are left."""
        engine, xp, before = self._engine, self._engine.xp, len(self)
        goal = min(before + math.ceil(count / self._width) * self._width, self._dimension)
        self._make_room(goal)
        if not (harmless_drift and engine.on_host):
            self._gauge = None
        elif self._gauge is None:
            self._gauge = DriftGauge(engine, self._basis(), self._rng)
        edges = [self._edges]
        while len(self) < goal:
            edges.append(self._step(harmless_drift))
        new = abs(xp.linalg.diagonal(self._projected))[..., before:, None]
        self._quotients = xp.concat([self._quotients, new], axis=-2)
        self._edges = xp.concat(edges)

    def _basis(self) -> Rows:
        """The locked rows, and Q."""
        return self._storage[..., : self._locked + len(self), :]

    def _make_room(self, length: int) -> None:
        """For a basis of this `length`. Its storage grows by half, so as to be copied seldom."""
        engine, batch, size = self._engine, self._operator.batch_shape, self._operator.size
        known, end = slice(0, len(self)), self._locked + length
        larger = engine.zeros((*batch, length, length))
        self._projected = xpx.at(larger)[..., known, known].set(self._projected)
        if end > self._storage.shape[-2]:
            rows = max(end, self._room, self._storage.shape[-2] * 3 // 2)
            larger, basis = engine.zeros((*batch, min(rows, size), size)), self._basis()
            self._storage = xpx.at(larger)[..., : basis.shape[-2], :].set(basis)

    def _step(self, harmless_drift: float) -> Rows:
        """Add a block. Return about where the spectrum that is still unresolved ends."""
        engine, xp, matmul = self._engine, self._engine.xp, self._engine.products.matmul
        width, start = min(self._width, self._dimension - len(self)), self._locked + len(self)
        remainder, lengths = self._remainder[..., :width, :], self._lengths[..., :width, :]
        block = extend(engine, self._basis(), remainder, lengths, self._rng)
        self._storage = xpx.at(self._storage)[..., start : start + width, :].set(block)
        self._length += width
        if self._overlaps is not None:
            self._follow_probes(block)
        product, basis = self._operator.multiply(block), self._basis()
        # In exact arithmetic the product would overlap only this block and the one before.
        recent = basis[..., max(start - self._width, self._locked) :, :]
        overlaps = matmul(product, recent.mT)
        product -= matmul(overlaps, recent)
        self._lengths = engine.products.row_norms(product)
        # Rounding and restarts leave parts along the rest of the basis.
        if not self._may_drift(block, product, harmless_drift):
            along_all = matmul(product, basis.mT)
            product -= matmul(along_all, basis)
            overlaps = xpx.at(along_all)[..., -recent.shape[-2] :].add(overlaps)
            overlaps = overlaps[..., self._locked :]
        self._remainder = product
        self._enter(overlaps)
        # That end is near α + 2β, where α is a diagonal entry of H and β the norm of its remainder.
        quotients = abs(xp.linalg.diagonal(overlaps[..., -width:]))[..., None]
        return xp.mean(quotients + 2 * self._lengths)[None]

    def _may_drift(self, block: Rows, remainder: Rows, harmless_drift: float) -> bool:
        if self._gauge is None:
            return False
        self._gauge.add(block)
        drift = self._gauge.tolerable(remainder, self._lengths, harmless_drift)
        self._drift = max(self._drift, drift or 0.0)
        return drift is not None

    def _follow_probes(self, block: Rows) -> None:
        engine = self._engine
        if self._pending is None:
            overlaps = engine.zeros((*block.shape[:-1], self._overlaps.shape[-1]))
        else:
            overlaps = engine.products.dot(block, self._pending.mT)
        self._overlaps, self._pending = engine.xp.concat([self._overlaps, overlaps], axis=-2), None

    def _enter(self, overlaps: Rows) -> None:
        """Write into H the last block's rows, which end at the diagonal, and their mirror image."""
        (width, count), end = overlaps.shape[-2:], len(self)
        new, earlier = slice(end - width, end), slice(end - count, end - width)
        beside, corner = overlaps[..., :-width], overlaps[..., -width:]
        matrix = xpx.at(self._projected)[..., new, earlier].set(beside)
        matrix = xpx.at(matrix)[..., earlier, new].set(beside.mT)
        self._projected = xpx.at(matrix)[..., new, new].set((corner + corner.mT) / 2)

    def rayleigh_ritz(self) -> Ritz:
        """If w·H = θ·w, the Ritz vector w·Q has the residual w·R, known without any product."""
        gram = self._engine.products.dot(self._remainder, self._remainder.mT)
        probed = [] if self._overlaps is None else [self._overlaps]
        values, coefficients, gram, quotients, edges, *probed = eigh_to_host(
            self._engine, self._projected, gram, self._quotients, self._edges, *probed
        )
        last = coefficients[..., -gram.shape[-1] :]
        residuals = np.sqrt(abs(np.vecdot(last @ gram, last)))[..., None]
        is_complete = len(self) == self._dimension
        if is_complete:
            residuals = np.zeros_like(values)
        quotients = coefficients**2 @ quotients
        probes = Probes(coefficients @ probed[0], last, gram) if probed else None
        shape = self._width, is_complete, edges
        return Ritz(values, residuals, quotients, coefficients, *shape, probes, self._drift)

    def eigenpairs(self, ritz: Ritz, errors: HostArray) -> Eigenpairs:
        """As many of the leading Ritz pairs as there are `errors`."""
        count = errors.shape[-2]
        residuals = ritz.residuals + ritz.drift * abs(ritz.values[..., :1, :])
        values, errors, residuals = (
            self._leading(a, count) for a in (ritz.values, errors, residuals)
        )
        vectors = self._vectors(ritz, count)
        if ritz.drift:
            vectors = project_out(self._engine, vectors, self._storage[..., : self._locked, :])
            vectors = cholesky_qr(self._engine, vectors)
        return Eigenpairs(values, vectors, errors, residuals)

    def restart(self, ritz: Ritz, wanted: int, keep: int) -> None:
        """Replace Q by the leading Ritz vectors. H becomes diagonal, and R carries on from them."""
        kept = slice(self._locked, self._locked + keep)
        self._storage = xpx.at(self._storage)[..., kept, :].set(self._vectors(ritz, keep))
        self._length, self._gauge = keep, None
        self._projected = self._leading(ritz.values, keep) * self._engine.eye(keep)
        self._quotients = self._leading(ritz.quotients, keep)
        if ritz.probes is not None:
            # The dropped pairs' part of the probes moves to the remainder, as the value that a
            # missed eigenvalue would have to exceed puts it there.
            values, (overlaps, last, _) = ritz.values, ritz.probes
            gaps = values[..., wanted - 1 : wanted, :] - values[..., keep:, :]
            gaps = np.maximum(gaps, math.ulp(1.0))
            moved = overlaps[..., keep:, :].mT @ (last[..., keep:, :] / gaps)
            self._pending = self._engine.from_numpy(moved, self._engine.wide) @ self._remainder
            self._overlaps = self._leading(overlaps, keep)

    def _vectors(self, ritz: Ritz, count: int) -> Rows:
        basis = self._basis()[..., self._locked :, :]
        return self._engine.products.matmul(self._leading(ritz.coefficients, count), basis)

    def _leading(self, rows: HostArray, count: int) -> Rows:
        """The first `count` of these rows, as an array of the engine."""
        return self._engine.from_numpy(rows[..., :count, :], self._engine.wide)
