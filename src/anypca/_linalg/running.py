"""Products that add the Gram matrix of a block of rows to a running total.

They leave the old total as it is. A total need not be symmetric: it stands for the average of
itself and its transpose, which saves forming products that are transposes of each other.
"""

from itertools import combinations_with_replacement

from anypca._backend import Rows, Square
from anypca._linalg.engine import Engine

DIGIT = 2**8  # the base in which whole numbers are cut into slices

# A product of two digits has 14 bits, so float32 adds up this many without rounding.
_EXACT_RUN = 2**10


class RunningProducts:
    """By the array API standard alone."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def takes_half(self, rows: Rows) -> bool:
        """Whether `add_gram` takes these rows in the half precision in which they are stored."""
        return False

    def add_gram(self, total: Square | None, rows: Rows) -> Square:
        """total + rowsᵀ·rows for float32 rows, as accurately as `Products.gram`."""
        gram = self._engine.products.gram(rows)
        if total is not None:
            gram += self._engine.cast(total, gram.dtype)
        return gram

    def integer_gram(self, integers: Rows, n_digits: int) -> Square:
        """The exact Gram matrix, in float64, of whole numbers that are held in float32.

        No product runs in float64: each number is cut into signed digits of 8 bits, whose products
        round nowhere, not even under TF32 (Ozaki, Ogita, Oishi and Rump, 2012). A number's size
        may be up to 127 in its highest digit.
        """
        engine, xp = self._engine, self._engine.xp
        *batch, n, d = integers.shape
        if n > _EXACT_RUN and n % _EXACT_RUN:
            padding = engine.zeros((*batch, -n % _EXACT_RUN, d), integers.dtype)
            integers = xp.concat([integers, padding], axis=-2)
        rest, slices = xp.reshape(integers, (*batch, -1, min(n, _EXACT_RUN), d)), []
        for _ in range(n_digits - 1):
            higher = xp.round(rest / DIGIT)
            slices.append(rest - higher * DIGIT)
            rest = higher
        slices.append(rest)
        total = engine.zeros((*batch, d, d))
        for i, j, factor in digit_pairs(n_digits):
            total += factor * xp.sum(slices[i].mT @ slices[j], axis=-3, dtype=engine.wide)
        return total


def digit_pairs(n_digits: int) -> list[tuple[int, int, float]]:
    """Each pair of slices, lowest first, with the factor of its product in the Gram matrix."""
    pairs = combinations_with_replacement(range(n_digits), 2)
    return [(i, j, (1.0 if i == j else 2.0) * DIGIT ** (i + j)) for i, j in pairs]


def running_products(engine: Engine) -> RunningProducts:
    if engine.library.name == "torch" and not engine.on_host:
        from anypca._linalg.torch_running import TorchRunningProducts  # which imports torch

        return TorchRunningProducts(engine)
    return RunningProducts(engine)
