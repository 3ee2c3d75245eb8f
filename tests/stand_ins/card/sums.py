"""Products of matrices, with the rounding errors that a card makes and a CPU does not.

Tensor cores follow Khattak and Mikaitis (arXiv 2512.07004). A few exact products and the running
sum are aligned to the largest exponent among them, and each is truncated. They are then added
exactly, and the sum is truncated to float32. So a long sum of positive terms comes out too small.
"""

import torch

# The products added in one step, and the bits that they keep beyond those of float32.
TENSOR_CORES = {"H100": (16, 2), "A100": (8, 1)}

_FLOAT32_BITS, _FLOAT64_BITS, _TF32_BITS = 23, 52, 10  # of the fraction
_SMALLEST_TERM = 2.0**-100  # against the largest of a row and column. Its step fits float32
_TERMS_AT_ONCE = 2**18  # these stay in a CPU's cache


def as_tf32(x):
    return (x.view(torch.int32) & -(1 << _FLOAT32_BITS - _TF32_BITS)).view(torch.float32)


def sequential_product(a, b):
    """a·b for stacks of float32 matrices, adding one term after another."""
    total = a.new_zeros((*a.shape[:2], b.shape[2]))
    for column, row in zip(a.mT.contiguous().unbind(1), b.contiguous().unbind(1), strict=True):
        total.addcmul_(column[:, :, None], row[:, None, :])
    return total


def truncating_product(a, b, chip):
    """a·b for stacks of float32 matrices whose values have no more bits than TF32."""
    plain = a @ b
    if 0 in (*a.shape, *b.shape):
        return plain
    # Powers of two bring every term into float32's range, and change no rounding.
    units = [_power_of_two(x.abs().amax(1, keepdim=True)).clamp(min=2.0**-126) for x in (a.mT, b)]
    left, right = (a.mT / units[0]).contiguous(), (b / units[1]).contiguous()
    rows = max(_TERMS_AT_ONCE // (TENSOR_CORES[chip][0] * b.shape[-1]), 1)
    sums = [
        torch.cat([_truncating_inner(part, y, chip) for part in x.split(rows, dim=1)])
        for x, y in zip(left, right, strict=True)
    ]
    product = (torch.stack(sums) * units[0].mT * units[1]).float()
    return torch.where(plain.isfinite(), product, plain)


def _truncating_inner(a, b, chip):
    """aᵀb. The float64 result holds float32 values."""
    length, extra_bits = TENSOR_CORES[chip]
    a, b = a[:, :, None], b[:, None, :]
    total = torch.zeros((a.shape[1], b.shape[2]), dtype=torch.float64)
    steps = [x.split(length) for x in (a, b, _power_of_two(a), _power_of_two(b))]
    for x, y, x_powers, y_powers in zip(*steps, strict=True):
        largest = torch.maximum((x_powers * y_powers).amax(0), _power_of_two(total.float()))
        scale = 2.0 ** (_FLOAT32_BITS + extra_bits) / largest.clamp_(min=_SMALLEST_TERM)
        terms = (x * y).mul_(scale).int().sum(0, dtype=torch.int32)
        total = ((total * scale).trunc_() + terms) / scale
        total.view(torch.int64).bitwise_and_(-(1 << _FLOAT64_BITS - _FLOAT32_BITS))
    return total


def _power_of_two(x):
    """The largest that does not exceed |x|, for float32."""
    return (x.view(torch.int32) & 0x7F800000).view(torch.float32)
