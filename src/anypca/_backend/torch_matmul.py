"""float32 products that keep their accuracy when the user has turned on TF32."""

import os
from typing import Any

import torch

from anypca._backend.arrays import Array
from anypca._backend.library import matmul_despite_tf32, tf32_bits
from anypca._backend.torch_private import assume_constant_result, inside_function_transform


# `torch.compile` cannot trace the getter, but compiles anew when TF32 is switched.
@assume_constant_result
def precision_is_lowered(device_type: str) -> bool:
    """Whether float32 products on this type of device drop bits of their operands."""
    if device_type == "cuda" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "1":
        return True  # cuBLAS then uses TF32 whatever torch's flags say
    # Only this getter is safe: the older ones raise once the newer setter has been used.
    flags = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    return device_type != "mps" and flags.matmul.fp32_precision not in ("none", "ieee")


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """As `Library.matmul`, in a form that torch's compilers can trace."""
    if a.dtype != torch.float32 or not precision_is_lowered(a.device.type):
        return a @ b
    # On a CPU this costs less than three products. TorchScript cannot record a view of the bits.
    if a.device.type != "cuda" or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return (a.double() @ b.double()).float()
    return _split_matmul(a, b)


def _split_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    tracked = a.requires_grad or b.requires_grad or inside_function_transform()
    if not tracked or min(a.ndim, b.ndim) < 2:
        return matmul_despite_tf32(a, b, _round_to_tf32)
    return (_Matmul if torch.compiler.is_compiling() else _MatmulInForwardMode).apply(a, b)


class _Matmul(torch.autograd.Function):
    """Autograd's own backward pass would round the incoming gradient to TF32."""

    @staticmethod
    def forward(a: Array, b: Array) -> Array:
        return matmul_despite_tf32(a, b, _round_to_tf32)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Array, Array], output: Array) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, Array]:
        (a, b), (gradient,), (needs_a, needs_b) = ctx.saved_tensors, gradients, ctx.needs_input_grad
        return (
            _split_matmul(gradient, b.mT).sum_to_size(a.shape) if needs_a else None,
            _split_matmul(a.mT, gradient).sum_to_size(b.shape) if needs_b else None,
        )

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *operands: Array) -> tuple[Array, int]:
        """One product with a leading axis more, as torch 2.9 cannot map a view of the bits."""
        a, b = (
            x[None] if dim is None else x.movedim(dim, 0)
            for x, dim in zip(operands, in_dims, strict=True)
        )
        while a.ndim != b.ndim:
            a, b = (a[:, None], b) if a.ndim < b.ndim else (a, b[:, None])
        return _split_matmul(a, b), 0


class _MatmulInForwardMode(_Matmul):
    """`torch.compile` refuses a function that has a `jvp`."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Array, Array], output: Array) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> Array:
        a, b = ctx.saved_tensors
        return _split_matmul(tangents[0], b) + _split_matmul(a, tangents[1])


def _round_to_tf32(x: torch.Tensor) -> torch.Tensor:
    return tf32_bits(x.detach().view(torch.int32)).view(torch.float32)
