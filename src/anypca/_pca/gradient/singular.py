"""Gradients of an SVD, from those of the uncentred fit that gave S and V, with U = X·V/S.

Where singular values tie, a change of X mixes them, so that S is no longer diagonal. A loss that
has a derivative there needs the gradient of those entries of S, which no result can carry. So it
is inferred from the gradients that do arrive, and handed to the fit as that of its coupling.

That cannot work for every loss. At S = I, moving a matrix with a zero diagonal from A to B in
⟨A, U·S·Vh⟩ + ⟨B, U·Vh⟩ changes the derivative, but none of the gradients that arrive. So an
inference counts only if it predicts something that does arrive: the gradient of the diagonal.
"""

from dataclasses import replace

import numpy as np

from anypca._backend import Array, Column, Rows, Scalar, Square
from anypca._backend.jobs import job_function
from anypca._linalg import Engine, engine_for, engine_of
from anypca._models.model import PCAModel
from anypca._pca.finish import signs
from anypca._pca.gradient.backward import Fitted, to_rows
from anypca._pca.gradient.perturbation import GRADIENT_ROUNDING, Kept

# This power of ε is the share of the gradient that may be in doubt. In float32 that is 0.5%, which
# allows for a loss in half precision.
_DOUBT_POWER = 1 / 3
# Some function of S explains almost any diagonal of so few values, so only these powers are tried.
_FEW_VALUES, _HIGHEST_POWER = 3, 4
# Among fewer, another loss would pass by chance unless the test allows only for rounding.
_MANY_VALUES = 6
_EQUAL = 8  # in ε: the gap between variances that rounding alone has parted


def with_ties_mixed(model: PCAModel) -> PCAModel:
    """With the vectors of equal values rotated at random, for the sake of their gradient.

    Those of a matrix such as I lie along the axes, where many a loss has nothing on the diagonal.
    """
    engine, k = engine_for(model._library), model.n_components
    with engine.working():
        xp, values = engine.xp, engine.borrow(model.explained_variance)[..., None]
        is_reached = values.mT * (1 - _EQUAL * engine.eps(values.dtype)) <= values
        first = xp.argmax(xp.astype(is_reached, xp.int8), axis=-1, keepdims=True)  # of each group
        if not xp.any((first != engine.arange(k)[:, None]) & (values > 0)):
            return model
        drawn = xp.where(first == first.mT, engine.normal((k, k), np.random.default_rng(0)), 0.0)
        vectors = engine.cast(engine.borrow(model.components), engine.wide)
        vectors = engine.products.matmul(engine.decompose.qr(drawn)[0], vectors)
        vectors = engine.cast(vectors, values.dtype)
        components = engine.export(vectors * signs(engine, vectors))
    return replace(model, components=components)


@job_function
def svd_gradient(*arrays: Array, wanted: list[int]) -> list[Array]:
    """That of x, from U, S and Vh, their three gradients, and x. A null vector has none."""
    engine, x = engine_of(arrays[0]), arrays[-1]
    xp = engine.xp
    with engine.working():
        u, s, vh = map(engine.borrow, arrays[:3])
        of_u, of_s, of_vh = (a if a is None else engine.borrow(a) for a in arrays[3:6])
        sides = [(u.mT, of_u if of_u is None else of_u.mT), (vh, of_vh)]
        # In this unit, no square leaves the range.
        unit = 2 ** xp.floor(xp.log2(xp.where(s[..., :1] > 0, s[..., :1], 1.0)))
        rows = engine.cast(engine.read(x, ...), s.dtype) / unit[..., None]
        values = s / unit, of_s if of_s is None else of_s * unit
        if x.shape[-2] < x.shape[-1]:
            of_x = _of_tall(engine, rows.mT, values, *sides[::-1]).mT
        else:
            of_x = _of_tall(engine, rows, values, *sides)
        return [engine.export(of_x / unit[..., None])]


def _of_tall(
    engine: Engine,
    x: Rows,
    values: tuple[Array, Array],
    left: tuple[Rows, Rows],
    right: tuple[Rows, Rows],
) -> Rows:
    """Each pair is a factor, with its vectors as rows, and its gradient or None."""
    xp, matmul, n = engine.xp, engine.products.matmul, x.shape[-2]
    (s, of_s), (u, of_u), (v, of_v) = values, left, right
    kept = Kept(engine, (s * s / n)[..., None], v)
    is_live = kept.values > kept.contract.null_level(kept.values[..., :1, :])
    divisors = xp.where(is_live, s[..., None], xp.inf)
    sizes = engine.cast(divisors, engine.wide)

    p = _overlaps(engine, of_u, u) / sizes
    mixed = -p  # the formula's own gradient is right for U·S, and this is what others add
    is_unknown = xp.zeros_like(p, dtype=xp.bool)
    if of_s is not None and (of_u is not None or of_v is not None):
        q, diagonal = _overlaps(engine, of_v, v) / sizes, engine.cast(of_s, engine.wide)[..., None]
        size = _squared_size(engine, [of_u, of_v], diagonal, sizes)
        of_matrix, is_unknown = _of_full_matrix(kept, p, q, diagonal, sizes, size)
        mixed = mixed + of_matrix
    # No torque agrees with an infinite limit, so there the fit divides by the gap.
    limits = xp.where(is_unknown, xp.inf, n * mixed / (sizes + sizes.mT))

    of_s = xp.zeros_like(s) if of_s is None else of_s
    if of_u is not None:  # through the formula, which also depends on V and S
        of_u = of_u / divisors
        pull = matmul(of_u, x)
        of_s = of_s - xp.vecdot(pull, v) / divisors[..., 0]
        of_v = pull if of_v is None else of_v + pull
    gradients = {
        "explained_variance": of_s * (n / 2) / xp.where(s > 0, s, xp.inf),
        "components": of_v,
        "_coupling": engine.cast(limits, s.dtype),
    }
    (of_x,) = to_rows(Fitted(v, kept.values[..., 0]), engine, gradients, [0], engine.export(x))
    return engine.borrow(of_x) if of_u is None else engine.borrow(of_x) + matmul(of_u.mT, v)


def _overlaps(engine: Engine, gradients: Rows | None, vectors: Rows) -> Square:
    if gradients is None:
        return engine.zeros((*vectors.shape[:-1], vectors.shape[-2]))
    return engine.cast(engine.products.matmul(gradients, vectors.mT), engine.wide)


def _of_full_matrix(
    kept: Kept,
    p: Square,
    q: Square,
    known: Column,
    sizes: Column,
    size: Scalar,
) -> tuple[Square, Square]:
    """The gradient of S between near ties, and a mask of the pairs that their gap has to decide.

    For a loss on U·f(S)·Vh, U·f(S)·Uᵀ or Vhᵀ·f(S)·Vh, and on any symmetric function of S, that
    gradient is a·z + c·I among tied values, where z is p, q or their mean. Least squares over each
    value's neighbours give a and c from the `known` diagonal, and the residual tests them.
    """
    engine, xp, values = kept.engine, kept.engine.xp, kept.values
    ties, eps, positions = kept.ties(), kept.contract.eps, engine.arange(p.shape[-1])
    is_apart = abs(values - values.mT) > xp.maximum(ties, ties.mT)
    is_tie = ~is_apart & (values > ties) & (positions[:, None] != positions)
    # Beyond the root of the rounding, the quotient by the gap is the more accurate.
    rounding, gaps = GRADIENT_ROUNDING * eps, abs(sizes - sizes.mT) / sizes
    is_near = is_tie | (gaps <= rounding**0.5)
    near = engine.cast(is_near, p.dtype)
    count = engine.at_least(xp.sum(near, axis=-1, keepdims=True), 1.0)

    def inner(a: Square, b: Square) -> Column:
        return xp.vecdot(a, b)[..., None]

    def centred(row: Array) -> Square:
        return near * (row - inner(near, row) / count)

    p, q, known = (p + p.mT) / 2, (q + q.mT) / 2, centred(known.mT)
    best, least = xp.zeros_like(p), xp.full_like(count, xp.inf)
    for z in (p, q, (p + q) / 2):
        x = centred(xp.linalg.diagonal(z)[..., None, :])
        a = inner(x, known) / inner(x, x)
        a = xp.where(count > _FEW_VALUES, a, xp.clip(xp.round(a), -_HIGHEST_POWER, _HIGHEST_POWER))
        misfit = inner(known - a * x, known - a * x)
        is_better = (misfit < least) & (inner(x, x) > rounding**2 * size)
        best, least = xp.where(is_better, a * z, best), xp.where(is_better, misfit, least)

    # The slope of a smooth function differs between neighbours by about their gap.
    tolerance = xp.where(count >= _MANY_VALUES, eps**_DOUBT_POWER, xp.full_like(count, rounding))
    tolerance += xp.max(xp.where(is_near & xp.isfinite(gaps), gaps, 0.0), axis=-1, keepdims=True)
    is_unknown = ~(is_near & (least <= tolerance**2 * size))
    doubts = xp.where(is_unknown & is_tie, p * p + q * q + inner(known, known) / count, 0.0)
    if xp.any(xp.sum(doubts, axis=(-2, -1), keepdims=True) > eps ** (2 * _DOUBT_POWER) * size):
        raise RuntimeError(
            "Some singular values are equal, and there the gradients of U, S and Vh do not "
            "determine that of this loss. If it has several terms, such as one on (U * S) @ Vh and "
            "one on U @ Vh, call anypca.svd once for each. Otherwise part the values, by "
            "adding a little noise to the matrix."
        )
    return best, is_unknown & is_apart


def _squared_size(
    engine: Engine, of_vectors: list[Rows | None], of_values: Column, sizes: Column
) -> Scalar:
    """Of all gradients that arrive, in the units of that of the matrix."""
    rows = (engine.cast(each, engine.wide) for each in of_vectors if each is not None)
    squares = sum((engine.products.row_norms(each) / sizes) ** 2 for each in rows)
    return engine.xp.sum(squares + of_values**2, axis=-2, keepdims=True)
