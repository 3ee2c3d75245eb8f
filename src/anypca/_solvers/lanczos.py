"""Block Lanczos with full reorthogonalisation and thick restarts.

Golub and Underwood (1977); restarts as in Wu and Simon (2000).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from anypca._backend import Array
from anypca._linalg import Engine
from anypca._solvers import costs
from anypca._solvers.basis import extend, project_out, random_rows
from anypca._solvers.problem import TINY, Eigenpairs, Request


class GaveUp(Exception):
    """The iteration would cost more than its budget."""


@dataclass(frozen=True)
class Operator:
    """A symmetric matrix C, known by its products V·C with rows V in the widest float."""

    engine: Engine
    multiply: Callable[[Array], Array]
    size: int
    batch_shape: tuple[int, ...]
    cost: Callable[[int], float]  # modelled seconds of a product with this many rows
    eps: float  # the precision of the products


class Ritz(NamedTuple):
    """All Ritz pairs of a Krylov space, with the vectors as coefficients of its basis."""

    values: Array
    coefficients: Array
    residuals: Array


class KrylovSpace:
    """An orthonormal basis Q with H = Q·C·Qᵀ, and what the last block's product left outside."""

    def __init__(
        self, operator: Operator, width: int, locked: Array, rng: np.random.Generator
    ) -> None:
        self._operator, self._rng, engine = operator, rng, operator.engine
        self._skip = locked.shape[-2]
        self._storage = locked  # these come first, and take no part in H
        self.room = operator.size - self._skip
        self.width = min(width, self.room)
        self.projected = engine.zeros((*operator.batch_shape, 0, 0))
        start = random_rows(engine, (*operator.batch_shape, self.width, operator.size), rng)
        self._outside, self._length_before = project_out(engine, start, locked), 1.0
        self._quotients = engine.zeros((*operator.batch_shape, 0, 1))  # q·C·qᵀ, through restarts
        self.edges: list[Array] = []  # where the unresolved part of the spectrum ends, step by step

    def __len__(self) -> int:
        return self.projected.shape[-1]

    def _store(self, start: int, rows: Array) -> Array:
        """Write `rows` at `start`, and return the basis up to their end."""
        engine, end = self._operator.engine, start + rows.shape[-2]
        if end > self._storage.shape[-2]:
            length = min(end + max(end // 2, 4 * self.width), self._operator.size)
            larger = engine.zeros((*rows.shape[:-2], length, rows.shape[-1]))
            self._storage = xpx.at(larger)[..., :start, :].set(self._storage[..., :start, :])
        self._storage = xpx.at(self._storage)[..., start:end, :].set(rows)
        return self._storage[..., :end, :]

    def grow(self) -> None:
        engine, xp = self._operator.engine, self._operator.engine.xp
        width, known = min(self.width, self.room - len(self)), self._skip + len(self)
        basis, outside = self._storage[..., :known, :], self._outside[..., :width, :]
        block = extend(engine, basis, outside, self._length_before, self._rng)
        basis = self._store(known, block)
        product = self._operator.multiply(block)
        # The recurrence removes the last two blocks, and reorthogonalisation what is left.
        recent = basis[..., max(known - self.width, self._skip) :, :]
        near = engine.products.matmul(product, recent.mT)
        product -= engine.products.matmul(near, recent)
        self._length_before = xp.max(engine.products.row_norms(product), axis=-2, keepdims=True)
        overlaps = engine.products.matmul(product, basis.mT)
        self._outside = product - engine.products.matmul(overlaps, basis)
        overlaps = xpx.at(overlaps)[..., -near.shape[-1] :].add(near)
        old, new = overlaps[..., self._skip : -width], overlaps[..., -width:]
        self.projected = xp.concat(
            [
                xp.concat([self.projected, old.mT], axis=-1),
                xp.concat([old, (new + new.mT) / 2], axis=-1),
            ],
            axis=-2,
        )
        quotients = abs(xp.linalg.diagonal(new))[..., None]
        self._quotients = xp.concat([self._quotients, quotients], axis=-2)
        self.edges.append(
            xp.mean(quotients) + 2 * xp.mean(engine.products.row_norms(self._outside))
        )

    def ritz(self) -> Ritz:
        engine = self._operator.engine
        values, coefficients = engine.decompose.eigh(self.projected)
        last = coefficients[..., -self._outside.shape[-2] :]
        if len(self) == self.room:
            return Ritz(values, coefficients, values * 0)
        squares = engine.xp.vecdot(last @ (self._outside @ self._outside.mT), last)
        return Ritz(values, coefficients, abs(squares[..., None]) ** 0.5)

    def vectors(self, coefficients: Array) -> Array:
        basis = self._storage[..., self._skip : self._skip + len(self), :]
        return self._operator.engine.products.matmul(coefficients, basis)

    def quotients(self, coefficients: Array) -> Array:
        """The mean q·C·qᵀ of the multiplied vectors that each combination is made of."""
        return coefficients**2 @ self._quotients

    def restart(self, ritz: Ritz, keep: int) -> None:
        self._quotients = self.quotients(ritz.coefficients[..., :keep, :])
        self._store(self._skip, self.vectors(ritz.coefficients[..., :keep, :]))
        self.projected = ritz.values[..., :keep, :] * self._operator.engine.eye(keep)


def lanczos(
    operator: Operator, request: Request, locked: Eigenpairs | None = None, margin: float = 0.5
) -> tuple[Eigenpairs, Array]:
    """The wanted pairs that follow the `locked` ones, and a column of their `quotients`.

    It stops when their errors are within `margin` times the contract's bounds, or within rounding.
    That grows with the quotients. A caller that passes `locked`, even an empty one, can run another
    stage, so pairs that rounding would spoil are left to that.
    """
    engine, xp, contract = operator.engine, operator.engine.xp, request.contract
    staged, locked = locked is not None, locked or no_pairs(operator)
    done = locked.values.shape[-2]
    rng = np.random.default_rng([request.seed, done])
    k = request.count - done if request.variance is None else min(32, request.count - done)
    _, width = costs.lanczos(
        engine, operator.size, k, contract.residual, operator.cost, math.prod(operator.batch_shape)
    )
    space = KrylovSpace(operator, width, locked.vectors, rng)
    # Before a long run, take an early look at whether the spectrum suits it.
    goal = min(k + 2 * space.width, 5 * space.width if request.budget < math.inf else math.inf)
    while True:
        while len(space) < min(goal, space.room):
            space.grow()
        ritz = space.ritz()
        known = xp.concat([locked.values, ritz.values], axis=-2)
        k = min(max(request.wanted(engine, known) + request.spare - done, 1), space.room)
        missing = k + space.width - len(space)
        if missing <= 0 or len(space) == space.room:
            values, coefficients, residuals = (array[..., :k, :] for array in ritz)
            errors = _value_errors(operator, space, ritz, k)
            quotients = space.quotients(coefficients)
            top = engine.at_least(abs(known[..., :1, :]), TINY)
            noise = operator.eps * quotients + engine.eps(engine.wide) * abs(values[..., :1, :])
            bound = contract.variance_bound(values, top)
            good = errors <= margin * bound
            good &= residuals <= margin * contract.residual_bound(values, top)
            good |= residuals <= noise + contract.null_level(top) / 64
            if staged:
                good |= (20 * noise > bound) & (values < values[..., :1, :] / 16)
            missing = int(xp.max(xp.count_nonzero(~good, axis=-2)))
            if missing == 0:
                if not _may_hide_copies(engine, space, values, residuals + 10 * noise, bound):
                    errors = xp.minimum(errors, residuals)
                    return Eigenpairs(
                        values, space.vectors(coefficients), errors, residuals
                    ), quotients
                space = KrylovSpace(operator, min(4 * space.width, 2 * k), locked.vectors, rng)
                goal = k + space.width
                continue
        _check_budget(operator, space, ritz, request, k, missing)
        # Each further pair takes at least one more vector, and mostly about two.
        stride = max(1.6 * missing - space.width, len(space) / 16, 1)
        if len(space) + space.width > max(4 * k + 8 * space.width, 256):
            space.restart(ritz, (len(space) + k) // 2 - space.width)
        goal = len(space) + int(stride)


def no_pairs(operator: Operator) -> Eigenpairs:
    none = operator.engine.zeros((*operator.batch_shape, 0, 1))
    return Eigenpairs(none, operator.engine.zeros((*none.shape[:-1], operator.size)), none, none)


def _value_errors(operator: Operator, space: KrylovSpace, ritz: Ritz, k: int) -> Array:
    xp, values, residuals = operator.engine.xp, ritz.values[..., :k, :], ritz.residuals[..., :k, :]
    # A block resolves a cluster that is narrower than itself, so the gap that counts lies beyond
    # that. Without such a gap, a residual may be the small trace of a far larger eigenvalue.
    beyond = xp.clip(operator.engine.arange(k) + _reach(space), max=len(space) - 1)
    gaps = values - xp.take(ritz.values, beyond, axis=-2)
    return residuals * xp.where(10 * residuals < gaps, residuals / gaps, operator.size**0.5)


def _reach(space: KrylovSpace) -> int:
    return max(3 * space.width // 4, 1)


def _may_hide_copies(
    engine: Engine, space: KrylovSpace, values: Array, blur: Array, bound: Array
) -> bool:
    """Whether values that `blur` into one nearly fill a block, which can find no more than that."""
    reach = _reach(space)
    if values.shape[-2] <= reach or len(space) == space.room:
        return False
    first, last = (..., slice(0, -reach), slice(None)), (..., slice(reach - 1, -1), slice(None))
    repeated = values[first] - values[last] <= 4 * (blur[first] + blur[last])
    matters = values[first] - values[..., -1:, :] > bound[..., -1:, :] + blur[..., -1:, :]
    return bool(engine.xp.any(repeated & matters))


def _check_budget(
    operator: Operator, space: KrylovSpace, ritz: Ritz, request: Request, k: int, missing: int
) -> None:
    """Give up when the rest of the work would exceed the budget, or when that is long spent."""
    engine, steps, width = operator.engine, len(space.edges), space.width
    if request.budget == math.inf:
        if steps * width > 50 * operator.size + 10_000:
            raise ArithmeticError("The iteration does not converge. Pass a larger tol.")
        return
    # On a flat spectrum the unresolved part stops shrinking while it still covers wanted values.
    edge, last_wanted = space.edges[-1], engine.xp.min(ritz.values[..., min(k, len(space)) - 1, :])
    flat = steps > 2 and bool(space.edges[steps // 2] < 1.15 * edge and last_wanted < 1.05 * edge)
    length = max(
        costs.lanczos_length(k, width, request.contract.residual, flat),
        steps * width + 1.5 * missing,
    )
    spent, total = (
        costs.lanczos_run(
            engine, operator.size, n, width, operator.cost(width), math.prod(operator.batch_shape)
        )
        for n in (steps * width, length)
    )
    if spent > 1.5 * request.budget or total - spent > request.budget:
        raise GaveUp
