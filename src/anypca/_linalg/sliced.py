"""Exact Gram matrices without a float64 product, for cards on which that is slow.

Each column is rounded to 31 bits of its largest value. Those whole numbers are cut into signed
digits of 8 bits, whose products round nowhere, not even under TF32 (Ozaki, Ogita, Oishi and Rump,
2012).
"""

from itertools import combinations_with_replacement

from anypca._backend import Library, Row, Rows, Square

DIGIT, N_DIGITS = 2**8, 4
# Each pair of slices, lowest first, with the factor of its product. The two products of different
# slices are transposes of each other, so one is counted twice, and the sum is made symmetric.
DIGIT_PAIRS = [
    (i, j, (1.0 if i == j else 2.0) * DIGIT ** (i + j))
    for i, j in combinations_with_replacement(range(N_DIGITS), 2)
]
# int32 adds up twice this many products of two digits, and no peak among so many rows exceeds 2⁸
# deviations. So a step is at most 2⁻²² of a deviation, which is about as fine as float32 is.
MOST_ROWS = 2**16
WITHOUT_FRACTIONS = 1.5 * 2.0**52  # float64 has none near this, so adding it rounds in place
# A product of two digits has 14 bits, so float32 adds up this many without rounding.
_EXACT_RUN = 2**10


def steps_of(library: Library, rows: Rows) -> Row:
    """To round each column to. Powers of two keep zeros and small whole numbers exact."""
    xp = library.xp
    peaks = xp.linalg.vector_norm(rows, axis=-2, keepdims=True, ord=xp.inf)
    highest = xp.where(peaks == 0, 1.0, peaks) / (DIGIT // 2 - 1)  # NaN has to show in the result
    return 2.0 ** xp.ceil(xp.log2(highest)) / DIGIT ** (N_DIGITS - 1)


def integer_gram(library: Library, integers: Rows) -> Square:
    """By the array API standard alone. Only the symmetric part of the result counts."""
    xp, (*batch, n, d) = library.xp, integers.shape
    if n > _EXACT_RUN and n % _EXACT_RUN:
        integers = xp.concat([integers, library.zeros((*batch, -n % _EXACT_RUN, d))], axis=-2)
    rest, slices = xp.reshape(integers, (*batch, -1, min(n, _EXACT_RUN), d)), []
    for _ in range(N_DIGITS):
        higher = xp.round(rest / DIGIT)
        slices.append(library.cast(rest - higher * DIGIT, xp.float32))
        rest = higher

    total = library.zeros((*batch, d, d))
    for i, j, factor in DIGIT_PAIRS:
        total += factor * xp.sum(slices[i].mT @ slices[j], axis=-3, dtype=library.wide)
    return total
