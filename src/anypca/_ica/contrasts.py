"""The contrasts G by which FastICA measures how far a source is from Gaussian."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from anypca._backend import Array
from anypca._linalg import Engine

ContrastName = Literal["logcosh", "exp", "cube"]
# From sources as rows, which it may overwrite, to g = G′ at each value, and each row's mean of g′.
Contrast: TypeAlias = Callable[[Engine, Array], tuple[Array, Array]]


def logcosh(engine: Engine, y: Array, alpha: float = 1.0) -> tuple[Array, Array]:
    """G(y) = log cosh(α·y) / α."""
    y = _tanh(engine, y, alpha)
    return y, alpha * (1 - engine.xp.vecdot(y, y) / y.shape[-1])


def _tanh(engine: Engine, y: Array, alpha: float) -> Array:
    if not engine.on_host:
        return engine.xp.tanh(y if alpha == 1 else alpha * y)
    # On a CPU, 1 − 2/(exp(2αy) + 1) takes half as long. An overflow gives 1, as it should.
    y *= 2 * alpha
    y = engine.overwrite("exp", y)
    y += 1
    y = engine.overwrite("reciprocal", y)
    y *= -2
    y += 1
    return y


def exp(engine: Engine, y: Array) -> tuple[Array, Array]:
    """G(y) = −exp(−y²/2)."""
    g = y * y
    g *= -0.5
    g = engine.overwrite("exp", g)
    slopes = engine.xp.sum(g, axis=-1)
    g *= y
    return g, (slopes - engine.xp.vecdot(g, y)) / y.shape[-1]


def cube(engine: Engine, y: Array) -> tuple[Array, Array]:
    """G(y) = y⁴/4, the kurtosis."""
    g = y * y
    g *= y
    return g, 3 * engine.xp.vecdot(y, y) / y.shape[-1]


CONTRASTS: dict[str, Contrast] = {"logcosh": logcosh, "exp": exp, "cube": cube}
