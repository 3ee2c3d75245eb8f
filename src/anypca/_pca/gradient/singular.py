"""Gradients of an SVD, from those of the uncentred fit that gave S and V, with U = X·V/S."""

from anypca._backend import Array, Rows
from anypca._backend.jobs import job_function
from anypca._linalg import Engine, engine_of
from anypca._pca.gradient.backward import Fitted, to_rows
from anypca._pca.gradient.perturbation import Kept
from anypca._pca.gradient.ties import Ties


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

    ties = Ties(kept, sizes)
    p = ties.overlaps(of_u, u)
    mixed = -p  # the formula's own gradient is right for U·S, and this is what others add
    is_unknown = xp.zeros_like(p, dtype=xp.bool)
    if of_s is not None and (of_u is not None or of_v is not None):
        q, known = ties.overlaps(of_v, v), engine.cast(of_s, engine.wide)[..., None]
        size = ties.squared_size([of_u, of_v], known)
        inferred, is_unknown = ties.inferred(p, q, known, size)
        if ties.is_in_doubt(is_unknown, ((p + p.mT) ** 2 + (q + q.mT) ** 2) / 4, known, size):
            raise RuntimeError(
                "Some singular values are equal, and there the gradients of U, S and Vh do not "
                "determine that of this loss. If it has several terms, such as one on "
                "(U * S) @ Vh and one on U @ Vh, call anypca.svd once for each. Otherwise part the "
                "values, by adding a little noise to the matrix."
            )
        mixed, is_unknown = mixed + inferred, is_unknown & ties.is_apart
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
