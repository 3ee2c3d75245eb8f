"""The products of `sliced.py` in int8, on CUDA's tensor cores."""

import torch

from anypca._backend import Rows, Square
from anypca._backend.torch_private import int8_matmul
from anypca._linalg.sliced import DIGIT, DIGIT_PAIRS, N_DIGITS

# An int8 product wants sizes that are multiples of 8, and more than 16 rows in its left operand.
_ALIGNMENT, _LEAST_WIDTH = 8, 24
# It takes one matrix at a time. That repays its launches from this many multiplications.
WORTH_A_LAUNCH = 2**28


def integer_gram(integers: Rows) -> Square:
    if integers.ndim > 2:
        return torch.stack([integer_gram(member) for member in integers])
    slices, d = _int8_slices(integers), integers.shape[-1]
    total = integers.new_zeros((len(slices[0]),) * 2)
    for i, j, factor in DIGIT_PAIRS:
        total.add_(int8_matmul(slices[i], slices[j].mT), alpha=factor)
    return total[:d, :d]


def _int8_slices(integers: Rows) -> tuple[Rows, ...]:
    """The signed digits, lowest first. Each slice is features × rows, and padded with zeros."""
    n, d = integers.shape
    # The bytes of an int32 are digits from 0 to 255, but for its highest. Adding 128 to each of
    # those, and taking it off again by flipping the byte's first bit, makes them signed.
    words = integers.to(torch.int32)
    words += sum(DIGIT // 2 * DIGIT**place for place in range(N_DIGITS - 1))
    shape = (N_DIGITS, max(d + -d % _ALIGNMENT, _LEAST_WIDTH), n + -n % _ALIGNMENT)
    make = torch.empty if shape[1:] == (d, n) else torch.zeros
    slices = make(shape, dtype=torch.int8, device=integers.device)
    digits = slices[:, :d, :n]
    digits.copy_(words.unsqueeze(-1).view(torch.int8).permute(2, 1, 0))
    digits[:-1].bitwise_xor_(-DIGIT // 2)
    return slices.unbind()
