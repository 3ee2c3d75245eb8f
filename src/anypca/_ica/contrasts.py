"""The contrasts G by which FastICA measures how far a source is from Gaussian."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from anypca._backend import Array
from anypca._linalg import Engine

ContrastName = Literal["logcosh", "exp", "cube"]
# From sources as rows, which it may overwrite, to g = G′ at each value, and each row's sum of g′.
Contrast: TypeAlias = Callable[[Engine, Array], tuple[Array, Array]]


def logcosh(engine: Engine, y: Array, alpha: float = 1.0) -> tuple[Array, Array]:
    """G(y) = log cosh(α·y) / α."""
    if alpha != 1:
        g, slopes = logcosh(engine, alpha * y)
        return g, alpha * slopes
    g = engine.overwrite("tanh", y)
    return g, y.shape[-1] - engine.xp.vecdot(g, g)


def exp(engine: Engine, y: Array) -> tuple[Array, Array]:
    """G(y) = −exp(−y²/2)."""
    g = y * y
    g *= -0.5
    g = engine.overwrite("exp", g)
    slopes = engine.xp.sum(g, axis=-1)
    g *= y
    return g, slopes - engine.xp.vecdot(g, y)


def cube(engine: Engine, y: Array) -> tuple[Array, Array]:
    """G(y) = y⁴/4, the kurtosis."""
    g = y * y
    g *= y
    return g, 3 * engine.xp.vecdot(y, y)


CONTRASTS: dict[str, Contrast] = {"logcosh": logcosh, "exp": exp, "cube": cube}
