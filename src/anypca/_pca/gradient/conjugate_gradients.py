"""Conjugate gradients (Hestenes and Stiefel, 1952), for a separate linear system in each row."""

from collections.abc import Callable

from anypca._backend import Column, Rows
from anypca._linalg import Engine


def solve(
    engine: Engine, multiply: Callable[[Rows], Rows], targets: Rows, tolerance: float, steps: int
) -> Rows | None:
    """The rows that `multiply` turns into `targets`, or None if that takes more than `steps`.

    `multiply` applies a positive definite matrix to each row. Each residual has to fall to
    `tolerance` times its target.
    """
    xp = engine.xp

    def inner(a: Rows, b: Rows) -> Column:
        return xp.vecdot(a, b)[..., None]

    solution, residual, direction = xp.zeros_like(targets), targets, targets
    square = inner(residual, residual)
    goal = tolerance**2 * square
    for _ in range(steps):
        is_done = square <= goal
        if xp.all(is_done):
            return solution
        product = multiply(direction)
        step = xp.where(is_done, 0.0, square / inner(direction, product))
        solution, residual = solution + step * direction, residual - step * product
        square, before = inner(residual, residual), square
        direction = residual + xp.where(is_done, 0.0, square / before) * direction
    return solution if xp.all(square <= goal) else None
