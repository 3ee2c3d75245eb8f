"""Block Lanczos (Golub and Underwood, 1977), with thick restarts (Wu and Simon, 2000).

It grows an orthonormal basis Q of the rows of B, B·C, B·C², …, for a random block B. The eigenpairs
of the small matrix H = Q·C·Qᵀ give the Ritz pairs, which approach the leading eigenpairs of C. Each
new block is orthogonalised against all of Q. When Q gets long, only the best Ritz vectors are kept.

The quotient of a Ritz vector is the weighted mean of q·C·qᵀ over the rows q that it is made of. It
sets the scale of that pair's rounding.

B may also hold guesses of the eigenvectors. Its random rows are then probes for what those lack.
"""

import math
from typing import Protocol

import array_api_extra as xpx
import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg.eigenpairs import Eigenpairs, Probes, Ritz, Verdict, eigh_to_host
from anypca._linalg.orthonormal import extend, project_out, random_rows
from anypca._solvers.operators import Operator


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
    space = KrylovSpace(operator, locked, width, rng, guesses)
    while True:
        space.grow(stride)
        ritz = space.rayleigh_ritz()
        verdict = rule.judge(ritz)
        k = verdict.wanted
        if verdict.needs_wider_block:
            width, stride = pace.start(k, narrower=width)
            space = KrylovSpace(operator, locked, width, rng)
        elif verdict.errors is not None:  # all wanted pairs have converged
            return space.eigenpairs(ritz, verdict.errors), ritz.quotients[..., :k, :]
        else:
            if len(space) + width > pace.longest(k, width):
                # Keep the wanted vectors and half of the others, less room for one block.
                space.restart(ritz, k, keep=(len(space) + k) // 2 - width)
            stride = pace.stride(ritz, verdict, len(space))


class KrylovSpace:
    """Q and H, with Q·C = H·Q + R. The remainder R is zero but for the rows of the last block."""

    def __init__(
        self,
        operator: Operator,
        locked: Rows,
        width: int,
        rng: np.random.Generator,
        guesses: Rows = None,
    ) -> None:
        self._operator, self._engine, self._rng = operator, operator.engine, rng
        engine, batch = operator.engine, operator.batch_shape
        self._locked = locked.shape[-2]
        self._storage = locked  # then come the rows of Q, and then room for more
        self._dimension = operator.size - self._locked
        self._width = min(width, self._dimension)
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

    def __len__(self) -> int:
        return self._projected.shape[-1]

    def grow(self, count: int) -> None:
        """Add at least `count` vectors, or all that are left."""
        goal = min(len(self) + count, self._dimension)
        while len(self) < goal:
            self._step()

    def _step(self) -> None:
        engine, matmul = self._engine, self._engine.products.matmul
        width, start = min(self._width, self._dimension - len(self)), self._locked + len(self)
        remainder, lengths = self._remainder[..., :width, :], self._lengths[..., :width, :]
        block = extend(engine, self._storage[..., :start, :], remainder, lengths, self._rng)
        basis = self._store(start, block)
        if self._overlaps is not None:
            self._follow_probes(block)
        product = self._operator.multiply(block)
        # In exact arithmetic the product would overlap only this block and the one before.
        recent = basis[..., max(start - self._width, self._locked) :, :]
        along_recent = matmul(product, recent.mT)
        product -= matmul(along_recent, recent)
        # Rounding and restarts leave parts along the rest of the basis.
        self._lengths = engine.products.row_norms(product)
        overlaps = matmul(product, basis.mT)
        self._remainder = product - matmul(overlaps, basis)
        overlaps = xpx.at(overlaps)[..., -recent.shape[-2] :].add(along_recent)
        self._append(overlaps[..., self._locked : -width], overlaps[..., -width:])

    def _follow_probes(self, block: Rows) -> None:
        engine = self._engine
        if self._pending is None:
            overlaps = engine.zeros((*block.shape[:-1], self._overlaps.shape[-1]))
        else:
            overlaps = engine.products.dot(block, self._pending.mT)
        self._overlaps, self._pending = engine.xp.concat([self._overlaps, overlaps], axis=-2), None

    def _append(self, beside: Rows, corner: Rows) -> None:
        """Add to H the rows of a new block: those `beside` the earlier blocks, and its own."""
        xp = self._engine.xp
        above = xp.concat([self._projected, beside.mT], axis=-1)
        below = xp.concat([beside, (corner + corner.mT) / 2], axis=-1)
        self._projected = xp.concat([above, below], axis=-2)
        quotients = abs(xp.linalg.diagonal(corner))[..., None]
        self._quotients = xp.concat([self._quotients, quotients], axis=-2)
        # The spectrum that is still unresolved ends near α + 2β, where α is a diagonal entry of H
        # and β the norm of its remainder. The pace tells from this whether the spectrum is flat.
        edge = xp.mean(quotients + 2 * self._engine.products.row_norms(self._remainder))
        self._edges = xp.concat([self._edges, edge[None]])

    def _store(self, start: int, rows: Rows) -> Rows:
        """Write `rows` at `start`, and return the storage up to their end."""
        end = start + rows.shape[-2]
        if end > self._storage.shape[-2]:  # grow by half, or by a few blocks, to copy it seldom
            length = min(end + max(end // 2, 4 * self._width), self._operator.size)
            larger = self._engine.zeros((*rows.shape[:-2], length, rows.shape[-1]))
            self._storage = xpx.at(larger)[..., :start, :].set(self._storage[..., :start, :])
        self._storage = xpx.at(self._storage)[..., start:end, :].set(rows)
        return self._storage[..., :end, :]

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
        return Ritz(
            values, residuals, quotients, coefficients, self._width, is_complete, edges, probes
        )

    def eigenpairs(self, ritz: Ritz, errors: HostArray) -> Eigenpairs:
        """As many of the leading Ritz pairs as there are `errors`."""
        count = errors.shape[-2]
        values, errors, residuals = (
            self._leading(a, count) for a in (ritz.values, errors, ritz.residuals)
        )
        return Eigenpairs(values, self._vectors(ritz, count), errors, residuals)

    def restart(self, ritz: Ritz, wanted: int, keep: int) -> None:
        """Replace Q by the leading Ritz vectors. H becomes diagonal, and R carries on from them."""
        self._store(self._locked, self._vectors(ritz, keep))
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
        basis = self._storage[..., self._locked : self._locked + len(self), :]
        return self._engine.products.matmul(self._leading(ritz.coefficients, count), basis)

    def _leading(self, rows: HostArray, count: int) -> Rows:
        """The first `count` of these rows, as an array of the engine."""
        return self._engine.from_numpy(rows[..., :count, :], self._engine.wide)
