"""Dense products as cuBLAS does them: what it refuses, and how it rounds."""

import os
from contextlib import contextmanager

import torch

from stand_ins.card import sums
from stand_ins.card.timing import precision_of
from stand_ins.card.trace import Product

_ADDING = {"addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_"}
PRODUCTS = {"mm", "bmm", "mv", "dot", "_int_mm", *_ADDING}
HALVES = (torch.float16, torch.bfloat16)


def describe(name, args):
    left, right = factors(name, args)
    batch, rows, inner = _as_stack(left, row=True).shape
    columns = _as_stack(right, row=False).shape[-1]
    real_products = 4 if left.is_complex() else 1
    return Product(precision_of(left.dtype), real_products * batch, rows, inner, columns)


def multiply(operator, name, args, kwargs, summation):
    """The result of a product's operator. `summation` is the `sums` of the card."""
    left, right = factors(name, args)
    out_dtype = next((arg for arg in args if isinstance(arg, torch.dtype)), None)
    addend = args[0] if name in _ADDING else None
    if name == "_int_mm":
        _check_int8(left, right)
        # float64 gives the same whole numbers, and most CPUs are far slower in int8.
        return (left.double() @ right.double()).long().int()
    _check_floats(left, right, addend, out_dtype, kwargs.get("out"))
    # Products with a vector do not run on tensor cores.
    is_tf32 = left.dtype == torch.float32 and right.ndim > 1 and _tf32_is_on()
    on_tensor_cores = is_tf32 or left.dtype in HALVES
    is_sequential = left.dtype == torch.float32 and summation == "sequential"
    if not (on_tensor_cores or is_sequential or out_dtype):
        return operator(*args, **kwargs)

    wide = torch.promote_types(left.dtype, torch.float32)
    a, b = _as_stack(left, row=True).to(wide), _as_stack(right, row=False).to(wide)
    if is_tf32:
        a, b = sums.as_tf32(a), sums.as_tf32(b)
    if on_tensor_cores and summation in sums.TENSOR_CORES:
        product = sums.truncating_product(a, b, summation)
    else:
        product = sums.sequential_product(a, b) if is_sequential else a @ b
    product = product.reshape(left.shape[:-1] + (right.shape[-1:] if right.ndim > 1 else ()))
    if addend is not None:
        product *= kwargs.get("alpha", 1)
        if beta := kwargs.get("beta", 1):  # at 0, NaN in the addend is ignored
            product += beta * addend.to(wide)
    out = addend if name.endswith("_") else kwargs.get("out")
    if out is None:
        return product.to(out_dtype or left.dtype)
    return out.resize_(product.shape).copy_(product) if out.numel() == 0 else out.copy_(product)


@contextmanager
def tf32(on=True):
    """Switch TF32 as a training script does, for a real card or the stand-in."""
    flags = torch.backends.cuda.matmul
    before, flags.fp32_precision = flags.fp32_precision, "tf32" if on else "ieee"
    try:
        yield
    finally:
        flags.fp32_precision = before


def _tf32_is_on():
    forced = os.environ.get("NVIDIA_TF32_OVERRIDE")
    return forced == "1" or (forced != "0" and torch.backends.cuda.matmul.fp32_precision == "tf32")


def factors(name, args):
    return args[1:3] if name in _ADDING else args[:2]


def _as_stack(x, row):
    if x.ndim == 1:
        x = x[None, :] if row else x[:, None]
    return x if x.ndim == 3 else x[None]


def _require(condition, message):
    if not condition:
        raise RuntimeError(message)


def _check_floats(left, right, addend, out_dtype, out):
    dtype = left.dtype
    _require(dtype == right.dtype, f"expected the same dtype, but got {dtype} and {right.dtype}")
    _require(dtype.is_floating_point or dtype.is_complex, f"addmm_cuda not implemented for {dtype}")
    _require(left.shape[:-2] == right.shape[:-2], "the batches of a product must be equal")
    _require(
        out_dtype in (None, dtype) or (dtype in HALVES and out_dtype == torch.float32),
        "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs",
    )
    # Later releases than torch 2.9 take an addend of `out_dtype` too (pytorch#167931).
    _require(addend is None or addend.dtype == dtype, "self and mat2 must have the same dtype")
    _require(out is None or out.dtype == (out_dtype or dtype), "out has the wrong dtype")
    if dtype == torch.float16 and out_dtype == torch.float32:
        _require(
            not torch.backends.cuda.matmul.allow_fp16_accumulation,
            "a float32 output is not supported with allow_fp16_accumulation",
        )


def _check_int8(left, right):
    _require(left.dtype == right.dtype == torch.int8, "_int_mm needs int8 operands")
    _require(left.shape[0] > 16, f"self.size(0) needs to be greater than 16: {left.shape}")
    _require(
        all(length > 0 and length % 8 == 0 for length in right.shape),
        f"both sizes of mat2 need to be greater than 0 and multiples of 8: {right.shape}",
    )
    # cuBLASLt promises int8 products only for aligned operands, the left one stored by rows.
    is_aligned = all(max(x.stride()) % 4 == x.storage_offset() % 4 == 0 for x in (left, right))
    _require(
        is_aligned and left.stride(1) == 1,
        "CUBLAS_STATUS_NOT_SUPPORTED: _int_mm needs a row-major left operand, and 4-byte alignment",
    )
