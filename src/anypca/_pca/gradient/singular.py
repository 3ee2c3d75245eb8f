"""Gradients of an SVD, from those of the uncentred fit that gave S and V, with U = X·V/S.

Where singular values tie, a change of X mixes them, so that S is no longer diagonal. A loss that
has a derivative there needs the gradient of those entries of S, which no result can carry. So it
is inferred from the gradients that do arrive, and handed to the fit as that of its coupling.
"""

from anypca._backend import Array, Column, Rows, Square
from anypca._linalg import Engine, engine_for
from anypca._models.model import PCAModel

# Values count as neighbours up to the square root of this many ε apart, relative to their size.
# Beyond that, the fit's own quotient by their gap is the more accurate.
_NEAR = 30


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
            if of_values is not None:
                q = _overlaps(engine, of_right, results[2]) / sizes
                diagonal, eps = engine.borrow(of_values)[..., None], library.eps(left.dtype)
                mixed = _beyond_product(engine, p, q, diagonal, sizes, eps)
            of_coupling = engine.cast(n * mixed / (sizes + sizes.mT), engine.float_for(left.dtype))
            return [*gradients, engine.export(of_coupling)]

    inputs = formula, values, model.components, model._coupling
    return tuple(library.with_derivatives(results, inputs, pull_back))


def _overlaps(engine: Engine, gradients: Rows | None, vectors: Rows) -> Square:
    if gradients is None:
        return engine.zeros((*vectors.shape[:-1], vectors.shape[-2]))
    product = engine.products.matmul(engine.borrow(gradients), engine.borrow(vectors).mT)
    return engine.cast(product, engine.wide)


def _beyond_product(
    engine: Engine, p: Square, q: Square, diagonal: Column, sizes: Column, eps: float
) -> Square:
    """The gradient of S as a full matrix, less `p`. Only entries between near ties are meant.

    For a loss on U·f(S)·Vh, U·f(S)·Uᵀ or Vhᵀ·f(S)·Vh, and on any symmetric function of S, that
    gradient is a·p + b·q + c·I among tied values. Its `diagonal` is known, so least squares over
    each value's neighbours give a and b. Where they leave a choice, a ridge picks that of U·S·Vh.
    """
    xp = engine.xp
    near = engine.cast(abs(sizes - sizes.mT) <= (_NEAR * eps) ** 0.5 * sizes, p.dtype)
    count = engine.at_least(xp.sum(near, axis=-1, keepdims=True), 1.0)

    def inner(a: Square, b: Square) -> Column:
        return xp.vecdot(a, b)[..., None]

    def centred(row: Array) -> Square:
        return near * (row - inner(near, row) / count)

    x, y = (centred(xp.linalg.diagonal(each)[..., None, :]) for each in (p, q))
    rest = centred(engine.cast(diagonal.mT, p.dtype)) - x
    size = inner(near * p, p) + inner(near * q, q)
    unit = xp.where(size > 0, size, 1.0)
    xx, yy, xy = inner(x, x) / unit + eps, inner(y, y) / unit + eps, inner(x, y) / unit
    xr, yr = inner(x, rest) / unit, inner(y, rest) / unit
    b = (yr - xr * xy / xx) / engine.at_least(yy - xy * xy / xx, eps)
    return (xr - b * xy) / xx * (p + p.mT) / 2 + b * (q + q.mT) / 2
