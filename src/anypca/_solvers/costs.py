"""The cost model: rough seconds for the steps that solvers are made of."""

import math
from collections.abc import Callable

from anypca._linalg import Engine

_WIDTHS = (8, 16, 32, 48, 64, 128)


def lanczos_length(k: int, width: int, residual: float, flat: bool = False) -> float:
    """Vectors that block Lanczos multiplies, on a spectrum that falls as 1/i or on a flat one."""
    digits = max(-math.log10(residual + 1e-16), 1)
    if flat:
        return (3 + digits) * k + (15 + 5 * digits) * width
    return (1.7 + digits / 7) * k + width * (0.4 + digits / 5) * (3.5 + 0.75 * math.log(k))


def eigh(engine: Engine, size: float) -> float:
    square, cube = engine.rates.eigh
    return square * size**2 + cube * size**3


def basis_step(engine: Engine, size: int, length: float, width: int) -> float:
    """Orthogonalising one block against `length` vectors of this `size`, in float64."""
    rates = engine.rates
    return size * (length + 8 * width) * (12 * width * rates.flop + 8 * rates.read)


def matrix_step(engine: Engine, size: int, width: int) -> float:
    """Multiplying a block by a float64 matrix."""
    return size**2 * (2 * engine.rates.read + 4 * width * engine.rates.flop)


def lanczos_run(
    engine: Engine, size: int, length: float, width: int, product: float, batch: int
) -> float:
    """Multiplying `length` vectors in blocks that take `product` seconds each."""
    length = min(length, size)
    step = product + engine.rates.step + batch * basis_step(engine, size, length / 2, width)
    return math.ceil(length / width) * step + 2.5 * batch * eigh(engine, length)


def lanczos(
    engine: Engine,
    size: int,
    k: int,
    residual: float,
    product: Callable[[int], float],
    batch: int = 1,
) -> tuple[float, int]:
    """A whole run, and the best width of its blocks, if multiplying one takes `product(width)`.

    Narrow blocks need fewer vectors, and wide ones fewer passes.
    """

    def seconds(width: int) -> float:
        length = lanczos_length(k, width, residual)
        return lanczos_run(engine, size, length, width, product(width), batch)

    return min((seconds(width), width) for width in _WIDTHS)


def leading_eigenpairs(
    engine: Engine, size: int, k: int, residual: float = 1e-3, batch: int = 1
) -> tuple[float, float]:
    """For a matrix at hand: the cost of a full decomposition, and that of block Lanczos."""
    full = batch * eigh(engine, size)
    if size <= 4 * k + 32:
        return full, math.inf

    def product(width: int) -> float:
        return batch * matrix_step(engine, size, width)

    return full, lanczos(engine, size, k, residual, product, batch)[0]
