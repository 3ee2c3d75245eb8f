"""float16 as float32, several times faster than NumPy, which converts one value at a time."""

import numpy as np

from anypca._backend import HostArray

_FEWEST_VALUES = 2**13  # that repay the calls below
_INFINITY, _SIGN = 0x7C00, 0x8000  # in the bits of a float16. NaN lies beyond infinity
_MORE_DIGITS = 13  # that a float32 has
_WITHOUT_SIGN_COPIES = ~0x7000_0000  # widening a negative integer fills these bits of the exponent
_BIAS_GAP = np.float32(2.0**112)  # float32's exponent has the bias 127, and float16's has 15
_SUBNORMAL = np.array(1, np.int32).view(np.float32)


def widened(x: HostArray) -> HostArray:
    """The same values. Their bits move to float32's places, and a product mends the exponent."""
    if x.size < _FEWEST_VALUES or not _is_finite(x) or _flushes_subnormals():
        return x.astype(np.float32)
    values = np.empty_like(x, np.float32)
    bits = values.view(np.int32)
    bits[...] = x.view(np.int16)
    bits <<= _MORE_DIGITS
    bits &= _WITHOUT_SIGN_COPIES
    values *= _BIAS_GAP
    return values


def _is_finite(x: HostArray) -> bool:
    return bool(x.view(np.int16).max() < _INFINITY and x.view(np.uint16).max() < _SIGN + _INFINITY)


def _flushes_subnormals() -> bool:
    """As a thread does after `torch.set_flush_denormal`. The smallest values would become 0."""
    return bool(_SUBNORMAL * _BIAS_GAP == 0)
