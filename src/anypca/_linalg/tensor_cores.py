"""Gram products of nearly float32 accuracy on CUDA tensor cores.

A float32 value is the sum of a high and a low bfloat16 part, up to 2⁻¹⁷ of itself. With x = h + l,
xᵀx = hᵀh + hᵀl + lᵀh + lᵀl. Dropping the last term costs at most 2⁻¹⁶, which
`TENSOR_CORE_ROUNDING` includes. The two middle ones are transposes of each other, so two
half-precision products do. Half input needs just one.
"""

from collections.abc import Callable
from functools import cache

import torch

from anypca._backend import Rows, Square

LEAST_SIZE = 512  # below this, splitting float32 operands costs more than the product saves
EFFORT = 0.4  # of a product, relative to the `Rates` of a float32 syrk


def available(device: torch.device) -> bool:
    is_recent = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_recent and _has_float32_sums(device)


def can_read(dtype: torch.dtype) -> bool:
    """Whether values of this dtype go in as they are."""
    if dtype == torch.float16:  # torch refuses float32 sums to a user who has allowed float16 ones
        return not torch.backends.cuda.matmul.allow_fp16_accumulation
    return dtype == torch.bfloat16


def half_products(a: Rows, b: Rows) -> Square:
    """aᵀb for half-precision operands, added up in float32."""
    left, right = (x.reshape(-1, *x.shape[-2:]) for x in (a, b))
    products = torch.bmm(left.mT, right, out_dtype=torch.float32)
    return products.reshape(*a.shape[:-2], *products.shape[-2:])


def split(x: Rows) -> tuple[Rows, Rows]:
    """The high and the low part of float32 values."""
    high = x.to(torch.bfloat16)
    return high, torch.sub(x, high, out=torch.empty_like(high))


def gram(x: Rows, half_gram: Callable[[Rows], Square]) -> Square:
    """xᵀx for float32 rows. `half_gram` forms that of half-precision rows, in short runs."""
    high, low = split(x)
    # The cross term is 2⁹ times smaller, so the rounding of one long sum does not show in it.
    cross = half_products(high, low)
    del low
    total = half_gram(high)
    total += cross
    total += cross.mT
    return total


@cache
def _has_float32_sums(device: torch.device) -> bool:
    """Some builds of torch, as for AMD's cards, refuse such a product."""
    rows = torch.empty((8, 8), dtype=torch.bfloat16, device=device)
    try:
        half_products(rows, rows)
    except RuntimeError:
        return False
    return True
