"""Sets of rows along any number of sample axes, as a slice of each axis."""

import math
from functools import lru_cache
from typing import TypeAlias

from anypca._linalg.workers import spans

Box: TypeAlias = tuple[slice, ...]

# Sequences and images have lengths with small prime factors. A step that shared one could hit the
# same position in each, such as every first token.
_SMALL_PRIMES = 2 * 3 * 5 * 7


def count_rows(box: Box) -> int:
    return math.prod([len(range(side.stop)[side]) for side in box])


def consecutive_boxes(shape: tuple[int, ...], most: int) -> list[Box]:
    """Cut sample axes into boxes of at most `most` rows that are consecutive in C order."""
    inner = math.prod(shape[1:])
    if inner <= most:
        rest = tuple(slice(0, length) for length in shape[1:])
        return [(span, *rest) for span in spans(shape[0], most // max(inner, 1))]
    boxes = consecutive_boxes(shape[1:], most)
    return [(slice(i, i + 1), *box) for i in range(shape[0]) for box in boxes]


@lru_cache
def spread_box(shape: tuple[int, ...], wanted: int) -> Box:
    """About `wanted` rows from all over the array, as the first rows mislead when data drift."""
    box = []
    for axes_left, length in zip(range(len(shape), 0, -1), shape, strict=True):
        count = min(length, math.ceil(wanted ** (1 / axes_left)))
        step = length // count
        while math.gcd(step, _SMALL_PRIMES * length) > 1:
            step -= 1
        start = (length - 1 - (count - 1) * step) // 2
        box.append(slice(start, start + (count - 1) * step + 1, step))
        wanted = math.ceil(wanted / count)
    return tuple(box)
