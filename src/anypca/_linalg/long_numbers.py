"""Values with more digits than float64 has: 64-bit integers, such as nanoseconds, and longdouble.

They stay in their own dtype until a number near them has been subtracted.
"""

from typing import Any

import numpy as np

from anypca._backend import NUMPY, Array, DType, Library

LONGEST_EXACT = 2.0**53  # float64 holds every integer up to this
_LOW_BITS = 2**11 - 1  # and every 64-bit integer that has none of these
_SAMPLE_ROWS = 16  # one would do, if it were sure to have weight


def is_long(xp: Any, dtype: DType) -> bool:
    return dtype in (xp.int64, xp.uint64) or (xp is np and dtype == np.longdouble)


def sample_of(rows: Array) -> Array:
    """Only a column that stays far from 0 loses digits that matter, and a few rows show that."""
    return rows[:: len(rows) // _SAMPLE_ROWS + 1]


def may_round(library: Library, dtype: DType, shift: Array) -> bool:
    """Whether a float may be too short for values near `shift`. A device would wait to look."""
    if library is NUMPY and dtype in (np.int64, np.uint64):
        return bool(np.any(abs(shift) >= LONGEST_EXACT / 2))
    return is_long(library.xp, dtype)


def exact_difference(library: Library, long: Array, shift: Array, dtype: DType) -> Array:
    """long − shift, which is rounded to `dtype` only afterwards."""
    xp = library.xp
    if library is NUMPY and long.dtype == np.longdouble:
        return library.cast(long - shift, dtype)
    signed = library.cast(long, xp.int64)  # it wraps around, but CUDA has no arithmetic in uint64
    low = signed & _LOW_BITS
    high = library.cast(signed - low, dtype)
    if long.dtype == xp.uint64:
        high = xp.where(high < 0, high + 2.0**64, high)
    return (high - shift) + library.cast(low, dtype)
