"""Gradients of an SVD, from those of the uncentred fit that gave S and V, with U = X·V/S.

Where singular values tie, a change of X mixes them, so that S is no longer diagonal. A loss that
has a derivative there needs the gradient of those entries of S, which no result can carry. So it
is inferred from the gradients that do arrive, and handed to the fit as that of its coupling.

That cannot work for every loss. At S = I, moving a matrix with a zero diagonal from A to B in
⟨A, U·S·Vh⟩ + ⟨B, U·Vh⟩ changes the derivative, but none of the gradients that arrive.
"""

from anypca._backend import Array, Column, Rows, Square
from anypca._linalg import Engine, engine_for
from anypca._models.model import PCAModel
from anypca._pca.gradient.perturbation import Kept

# Values count as neighbours up to the square root of this many ε apart, relative to their size.
# Beyond that, the fit's own quotient by their gap is the more accurate.
_NEAR = 30
# The a and b of `_of_full_matrix` where S multiplies U, Vh, both by its root, or neither.
_USUAL_LOSSES = (1.0, 0.0), (0.0, 1.0), (0.5, 0.5), (0.0, 0.0)
# This power of ε is the share of the gradient that may be in doubt. In float32 that is 0.5%, which
# allows for a loss in half precision.
_DOUBT_POWER = 1 / 3


def attach_svd_gradients(left: Array, model: PCAModel, x: Array) -> tuple[Array, ...]:
    """U, S and Vh as functions of `x`, given its differentiable fit. A null vector has none."""
    library, engine, values = model._library, engine_for(model._library), model.singular_values
    divisors = library.xp.where(model._live(), values, library.xp.inf)
    formula = model.transform(x) / divisors[..., None, :]
    results, n = (left, values.detach(), model.components.detach()), x.shape[-2]
    divisors = divisors.detach()

    def pull_back(gradients: list[Array], *_: Array) -> list[Array]:
        of_left, of_values, of_right = gradients
        with engine.working():
            sizes = engine.cast(engine.borrow(divisors), engine.wide)[..., None]
            turned = None if of_left is None else of_left.mT
            p = _overlaps(engine, turned, left.mT) / sizes
            mixed = -p  # the formula's own gradient is right for U·S, and this is what others add
            if of_values is not None and (of_left is not None or of_right is not None):
                q = _overlaps(engine, of_right, results[2]) / sizes
                diagonal, eps = engine.borrow(of_values)[..., None], library.eps(left.dtype)
                of_matrix, doubts = _of_full_matrix(engine, p, q, diagonal, sizes, eps)
                size = _squared_size(engine, [turned, of_right], diagonal, sizes)
                _refuse_doubts(engine, model, doubts, eps ** (2 * _DOUBT_POWER) * size)
                mixed = mixed + of_matrix
            of_coupling = engine.cast(n * mixed / (sizes + sizes.mT), engine.float_for(left.dtype))
            return [*gradients, engine.export(of_coupling)]

    inputs = formula, values, model.components, model._coupling
    return tuple(library.with_derivatives(results, inputs, pull_back))


def _overlaps(engine: Engine, gradients: Rows | None, vectors: Rows) -> Square:
    if gradients is None:
        return engine.zeros((*vectors.shape[:-1], vectors.shape[-2]))
    product = engine.products.matmul(engine.borrow(gradients), engine.borrow(vectors).mT)
    return engine.cast(product, engine.wide)


def _of_full_matrix(
    engine: Engine, p: Square, q: Square, diagonal: Column, sizes: Column, eps: float
) -> tuple[Square, Square]:
    """The gradient of S between near ties, and the square of what each entry may be off by.

    For a loss on U·f(S)·Vh, U·f(S)·Uᵀ or Vhᵀ·f(S)·Vh, and on any symmetric function of S, that
    gradient is a·p + b·q + c·I among tied values. Its `diagonal` is known, so least squares over
    each value's neighbours give a and b. Where they leave a choice, a ridge picks the nearest usual
    loss. In doubt are the residual, and what another choice would change.
    """
    xp = engine.xp

    def inner(a: Square, b: Square) -> Column:
        return xp.vecdot(a, b)[..., None]

    near = engine.cast(abs(sizes - sizes.mT) <= (_NEAR * eps) ** 0.5 * sizes, p.dtype)
    count = engine.at_least(xp.sum(near, axis=-1, keepdims=True), 1.0)
    size = inner(near * p, p) + inner(near * q, q)
    unit = xp.where(size > 0, size, 1.0)

    def centred(row: Array) -> Square:
        return near * (row - inner(near, row) / count)

    x, y = (centred(xp.linalg.diagonal(each)[..., None, :]) for each in (p, q))
    known = centred(engine.cast(diagonal.mT, p.dtype))
    xx, yy, xy = inner(x, x) / unit + eps, inner(y, y) / unit + eps, inner(x, y) / unit

    def solve(first: Column, second: Column) -> tuple[Column, Column]:
        b = (second - first * xy / xx) / engine.at_least(yy - xy * xy / xx, eps)
        return (first - b * xy) / xx, b

    a = b = xp.zeros_like(unit)
    least = a + xp.inf
    for usual_a, usual_b in _USUAL_LOSSES:
        rest = known - usual_a * x - usual_b * y
        misfit = inner(rest, rest) / unit
        is_better = misfit + eps < least
        a, b = xp.where(is_better, usual_a, a), xp.where(is_better, usual_b, b)
        least = xp.where(is_better, misfit, least)
    rest = known - a * x - b * y
    step_a, step_b = solve(inner(x, rest) / unit, inner(y, rest) / unit)
    rest -= step_a * x + step_b * y
    free_a, free_b = solve(eps * step_b, -eps * step_a)  # as long a step that changes no residual
    p, q = (p + p.mT) / 2, (q + q.mT) / 2
    doubts = inner(rest, rest) / count + (free_a * p + free_b * q) ** 2
    return (a + step_a) * p + (b + step_b) * q, near * doubts


def _squared_size(
    engine: Engine, of_vectors: list[Rows | None], of_values: Column, sizes: Column
) -> Column:
    """Of the gradients that arrive for each value, in the units of that of the matrix."""
    rows = (
        engine.cast(engine.borrow(each), engine.wide) for each in of_vectors if each is not None
    )
    squares = sum((engine.products.row_norms(each) / sizes) ** 2 for each in rows)
    return squares + engine.cast(of_values, engine.wide) ** 2


def _refuse_doubts(engine: Engine, model: PCAModel, doubts: Square, allowed: Column) -> None:
    """Only those at ties count. Between other values, the fit divides by their gap."""
    xp, positions = engine.xp, engine.arange(model.n_components)
    values = engine.borrow(model.explained_variance)[..., None]
    ties = Kept(engine, values, engine.borrow(model.components)).ties()
    is_tie = (abs(values - values.mT) <= ties) & (values > ties) & (positions[:, None] != positions)
    if xp.any(
        xp.sum(xp.where(is_tie, doubts, 0.0), axis=(-2, -1)) > xp.sum(allowed, axis=(-2, -1))
    ):
        raise RuntimeError(
            "Some singular values are equal, and there the gradients of U, S and Vh do not "
            "determine that of this loss. If it has several terms, such as one on (U * S) @ Vh and "
            "one on U @ Vh, call anypca.svd once for each. Otherwise part the values, by "
            "adding a little noise to the matrix."
        )
