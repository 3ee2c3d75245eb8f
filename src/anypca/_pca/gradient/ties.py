"""What a loss needs between components whose singular values S are equal.

A change of the rows mixes such components, so that S is no longer diagonal. A loss that has a
derivative there needs the gradient of those entries of S. The model's own whitening sends it back
through the coupling. For a loss that the user builds from vectors and values, it is inferred from
the gradients that do arrive.

That cannot work for every loss. At S = I, moving a matrix with a zero diagonal from A to B in
⟨A, U·S·Vh⟩ + ⟨B, U·Vh⟩ changes the derivative, but none of the gradients that arrive. So an
inference counts only if it predicts something that does arrive: the gradient of the diagonal.
"""

from dataclasses import replace

import numpy as np

from anypca._backend import Array, Column, Rows, Scalar, Square
from anypca._linalg import engine_for
from anypca._models.model import PCAModel
from anypca._pca.finish import signs
from anypca._pca.gradient.perturbation import GRADIENT_ROUNDING, Kept

# This power of ε is the share of the gradient that may be in doubt. In float32 that is 0.5%, which
# allows for a loss in half precision.
_DOUBT_POWER = 1 / 3
# Any slope and intercept explain almost any diagonal of so few values, so one of them is fixed.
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


def completed_coupling(
    kept: Kept, of_values: Column, of_vectors: Rows, of_coupling: Square | None
) -> Square | None:
    """The gradient of a fit's coupling, with what a loss that was built by hand adds to it."""
    engine, xp = kept.engine, kept.engine.xp
    sizes = xp.sqrt(engine.cast(kept.values, engine.wide))
    ties = Ties(kept, xp.where(sizes > 0, sizes, xp.inf))
    if not xp.any(ties.count > 1):
        return of_coupling
    q, known = ties.overlaps(of_vectors, kept.vectors), 2 * sizes * of_values
    given = xp.zeros_like(q) if of_coupling is None else engine.cast(of_coupling, engine.wide)
    size = ties.squared_size([of_vectors], known)
    # The model's whitening passes even if the backward pass multiplies in TF32.
    by_hand = known - 2 * sizes * xp.linalg.diagonal(given)[..., None]
    is_own = xp.any(given != 0, axis=-1, keepdims=True)
    is_settled = ties.is_small(ties.spread(by_hand.mT), size, is_own)
    inferred, is_unknown = ties.inferred(xp.zeros_like(q), q, known, size)
    if ties.is_in_doubt(is_unknown & ~is_settled, q * q, known, size):
        raise RuntimeError(
            "Some variances are equal, and there the gradients of components and "
            "explained_variance do not determine that of this loss. Whiten with model.whitened "
            "and not by hand, or call anypca.fit once for each term of the loss. Otherwise part "
            "the variances, by adding a little noise to the rows."
        )
    limits = xp.where(is_unknown & ties.is_apart, xp.inf, inferred / (sizes + sizes.mT))
    return engine.cast(xp.where(ties.is_near & ~is_settled, limits, given), of_values.dtype)


class Ties:
    """Which of the singular values `sizes` are equal or nearly so. Null ones come as infinity.

    Attributes:
        is_apart: For each pair, whether its gap is a real one.
        is_near: Whether it is so small that a quotient by it is less accurate than an inference.
        count: How many values are near each one, which is near itself.
    """

    def __init__(self, kept: Kept, sizes: Column) -> None:
        engine, xp, values = kept.engine, kept.engine.xp, kept.values
        self._engine, self._sizes, self._eps = engine, sizes, kept.contract.eps
        ties, positions = kept.ties(), engine.arange(sizes.shape[-2])
        self.is_apart = abs(values - values.mT) > xp.maximum(ties, ties.mT)
        self._is_tie = ~self.is_apart & (values > ties) & (positions[:, None] != positions)
        self._rounding, self._gaps = GRADIENT_ROUNDING * self._eps, abs(sizes - sizes.mT) / sizes
        self.is_near = self._is_tie | (self._gaps <= self._rounding**0.5)
        self._near = engine.cast(self.is_near, sizes.dtype)
        self.count = engine.at_least(xp.sum(self._near, axis=-1, keepdims=True), 1.0)

    def overlaps(self, gradients: Rows | None, vectors: Rows) -> Square:
        """Of some vectors with their gradients, in the units of the gradient of S."""
        engine = self._engine
        if gradients is None:
            return engine.xp.zeros_like(self._near)
        return engine.cast(engine.products.matmul(gradients, vectors.mT), engine.wide) / self._sizes

    def squared_size(self, of_vectors: list[Rows | None], known: Column) -> Scalar:
        """Of all gradients that arrive, in those units."""
        engine = self._engine
        rows = (engine.cast(each, engine.wide) for each in of_vectors if each is not None)
        squares = sum((engine.products.row_norms(each) / self._sizes) ** 2 for each in rows)
        return engine.xp.sum(squares + known**2, axis=-2, keepdims=True)

    def inferred(self, p: Square, q: Square, known: Column, size: Scalar) -> tuple[Square, Square]:
        """The gradient of S between near values, and a mask of the pairs for which it is unknown.

        `p` and `q` are the overlaps of U and V. For a loss on U·f(S)·Vh, U·f(S)·Uᵀ or Vhᵀ·f(S)·Vh,
        and on any symmetric function of S, that gradient is a·z + c·I among equal values, where z
        is p, q or their mean. Least squares over each value's neighbours give a and c from the
        `known` diagonal, and the residual tests them.
        """
        xp, p, q, known = self._engine.xp, (p + p.mT) / 2, (q + q.mT) / 2, known.mT
        best, least = xp.zeros_like(p), xp.full_like(self.count, xp.inf)
        for z in (p, q, (p + q) / 2):
            diagonal = xp.linalg.diagonal(z)[..., None, :]
            is_telling = self.spread(diagonal) > self._rounding**2 * size
            slope = self._slope(self._centred(diagonal), self._centred(known))
            power = xp.clip(xp.round(slope), -_HIGHEST_POWER, _HIGHEST_POWER)
            without_c = self._slope(self._near * diagonal, known)
            for a in (xp.where(self.count > _FEW_VALUES, slope, power), without_c):
                misfit = self.spread(known - a * diagonal)
                is_better = (misfit < least) & is_telling
                best, least = xp.where(is_better, a * z, best), xp.where(is_better, misfit, least)
        return best, ~(self.is_near & self.is_small(least, size))

    def spread(self, rows: Array) -> Column:
        """The sum of squares about the mean, over each value's neighbours."""
        centred = self._centred(rows)
        return self._engine.xp.vecdot(centred, centred)[..., None]

    def is_small(self, misfit: Column, size: Scalar, is_rough: Array = False) -> Column:
        xp, gaps = self._engine.xp, self._gaps
        is_rough, rounding = (self.count >= _MANY_VALUES) | is_rough, self._rounding
        tolerance = xp.where(is_rough, self._eps**_DOUBT_POWER, xp.full_like(misfit, rounding))
        # The slope of a smooth function differs between neighbours by about their gap.
        widest = xp.max(xp.where(self.is_near & xp.isfinite(gaps), gaps, 0.0), axis=-1)
        return misfit <= (tolerance + widest[..., None]) ** 2 * size

    def is_in_doubt(self, is_unknown: Square, squares: Square, known: Column, size: Scalar) -> bool:
        """Whether the unknown pairs of equal values matter, given their overlaps' `squares`."""
        xp = self._engine.xp
        doubts = xp.where(
            is_unknown & self._is_tie, squares + self.spread(known.mT) / self.count, 0.0
        )
        total = xp.sum(doubts, axis=(-2, -1), keepdims=True)
        return bool(xp.any(total > self._eps ** (2 * _DOUBT_POWER) * size))

    def _centred(self, rows: Array) -> Square:
        mean = self._engine.xp.sum(self._near * rows, axis=-1, keepdims=True) / self.count
        return self._near * (rows - mean)

    def _slope(self, x: Square, y: Array) -> Column:
        xp = self._engine.xp
        return xp.sum(x * y, axis=-1, keepdims=True) / xp.sum(x * x, axis=-1, keepdims=True)
