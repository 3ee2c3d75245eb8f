"""Gram products of float32 accuracy on CUDA tensor cores.

A float32 value is the sum of a high and a low bfloat16 part, up to 2⁻¹⁷ of itself. With x = h + l,
xᵀx = hᵀh + hᵀl + lᵀh + lᵀl. The last term is below the rounding, and the two middle ones are
transposes of each other, so two half-precision products do. Half input needs just one.
"""

import torch

from anypca._backend import Array, DType

LEAST_SIZE = 512  # below this, splitting the operands costs more than the product saves
EFFORT = 0.4  # of a product, relative to the `Rates` of a float32 syrk

# Tensor cores round their sums toward zero, which would bias a long run.
_RUN_LENGTH = 2048
_MOST_PARTIAL_SUMS = 2**27
_HALVES = (torch.bfloat16, torch.float16)


def available(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def half_products(a: Array, b: Array) -> Array:
    """aᵀb for each of a stack of half-precision matrices, added up in float32."""
    return torch.bmm(a.mT, b, out_dtype=torch.float32)


def gram(x: Array, stored: DType) -> Array:
    """xᵀx in float64, for a float32 matrix. `stored` may be a half dtype that holds it exactly."""
    high = x.to(stored if stored in _HALVES else torch.bfloat16)
    total = _long_product(high, high)
    if stored not in _HALVES:
        cross = _long_product(high, (x - high).to(torch.bfloat16))
        total += cross
        total += cross.mT
    return total


def _long_product(a: Array, b: Array) -> Array:
    rows, size = a.shape
    total = torch.zeros((size, size), dtype=torch.float64, device=a.device)
    whole, at_once = rows - rows % _RUN_LENGTH, max(_MOST_PARTIAL_SUMS // size**2, 1)
    for start in range(0, whole, at_once * _RUN_LENGTH):
        length = min(at_once * _RUN_LENGTH, whole - start)
        runs = [part.narrow(0, start, length).unflatten(0, (-1, _RUN_LENGTH)) for part in (a, b)]
        partial_sums = half_products(*runs)
        total += partial_sums.sum(0) if at_once > 1 else partial_sums.squeeze(0)
    if whole < rows:
        rest = [part.narrow(0, whole, rows - whole).unsqueeze(0) for part in (a, b)]
        total += half_products(*rest).squeeze(0)
    return total


def is_accurate(x: Array, product: Array, rounding: float) -> bool:
    """Whether `product` acts on a few random vectors as xᵀx does in float64."""
    x, size = x.double(), x.shape[-1]
    norms = torch.linalg.vector_norm(x, dim=0)
    norms = torch.where(norms > 0, norms, torch.inf)  # each column is judged in its own unit
    generator = torch.Generator(x.device).manual_seed(0)
    probes = torch.randn((4, size), generator=generator, dtype=x.dtype, device=x.device) / norms
    exact = (probes @ x.mT) @ x / norms
    error = torch.linalg.norm(probes @ product / norms - exact)
    return bool(error <= rounding * (1 + size**0.5 / 100) * torch.linalg.norm(exact))
