"""PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from anypca._backend.arrays import Array, DType, HostArray
from anypca._backend.interrupts import interrupt_safe, temporarily
from anypca._backend.library import Backward, Library
from anypca._backend.torch_matmul import matmul, precision_is_lowered
from anypca._backend.torch_private import inside_function_transform, is_only_recorded

# `torch.vmap` has no rule for the `moveaxis` that array-api-compat uses for these two.
NAMESPACE = SimpleNamespace(**vars(array_api_compat.torch))
NAMESPACE.moveaxis, NAMESPACE.vecdot = torch.movedim, torch.linalg.vecdot


class TorchLibrary(Library):
    name = "torch"
    differentiates = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(NAMESPACE, device)

    def holds(self, x: Any) -> bool:
        return type(x) is torch.Tensor and x.layout is torch.strided and x.device == self.device

    def _widest_float(self) -> DType:
        return torch.float32 if self.device.type == "mps" else torch.float64

    def float_for(self, dtype: DType) -> DType:
        if dtype.is_floating_point:
            return self.wide if dtype == torch.float64 else torch.float32
        return super().float_for(dtype) if dtype.is_complex else self.wide

    def copy(self, x: Array, dtype: DType) -> Array:
        return x.to(dtype, memory_format=torch.contiguous_format, copy=True)

    def strides(self, x: Array) -> tuple[int, ...]:
        return tuple(x.stride())

    def move(self, x: Array, dtype: DType = None) -> Array:
        # Narrow first and widen last, as one of the two devices may lack float64.
        dtype = dtype or self.float_for(x.dtype)
        return (
            x.to(self.device).to(dtype) if dtype == torch.float64 else x.to(dtype).to(self.device)
        )

    def _upload(self, fresh: HostArray) -> Array:
        # CUDA copies pageable memory aside before it returns, so there is no need to wait.
        return torch.from_numpy(fresh).to(self.device, non_blocking=self.device.type == "cuda")

    def to_numpy(self, x: Array) -> Array:
        if x.dtype == torch.bfloat16:  # the upper half of a float32
            bits = x.detach().view(torch.uint16).numpy(force=True)
            values = np.empty_like(bits, np.float32)
            np.left_shift(bits, 16, dtype=np.uint32, out=values.view(np.uint32))
            return values
        return x.numpy(force=True)

    def precision_is_lowered(self) -> bool:
        return precision_is_lowered(self.device.type)

    def matmul(self, a: Array, b: Array) -> Array:
        return matmul(a, b)

    def full_precision(self) -> AbstractContextManager[object]:
        kind = self.device.type
        if kind != "meta" and torch.is_autocast_enabled(kind):
            return torch.autocast(kind, enabled=False)
        return nullcontext()

    def making_model(self) -> AbstractContextManager[object]:
        # Tensors made in inference mode would break a later backward pass through the model.
        return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()

    @interrupt_safe
    def fitting(self) -> Iterator[None]:
        if inside_function_transform():
            raise RuntimeError(
                "A fit cannot run inside torch.vmap or another transform of torch.func. Use "
                "batch_dims for many PCAs, and differentiable=True with backward() for gradients."
            )
        with self.making_model():  # leaving inference mode turns gradients on
            restore = partial(torch.set_grad_enabled, torch.is_grad_enabled())
            with (
                temporarily(partial(torch.set_grad_enabled, False), restore),
                self.full_precision(),
            ):
                yield

    def tracks_gradient(self, x: Array) -> bool:
        return (
            (x.requires_grad and torch.is_grad_enabled())
            or torch.compiler.is_compiling()
            or torch.jit.is_tracing()  # type: ignore[attr-defined]
            or inside_function_transform()
            or is_only_recorded(x)
            or forward_ad.unpack_dual(x).tangent is not None
        )

    def with_derivatives(
        self, values: Sequence[Array], inputs: Sequence[Array], backward: Backward
    ) -> Sequence[Array]:
        return _WithDerivatives.apply(values, backward, *inputs)


TORCH_ON_CPU = TorchLibrary(torch.device("cpu"))


class _WithDerivatives(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Sequence[Array], backward: Backward, *inputs: Array) -> Array:
        ctx.pull_back = backward
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        # `backward` may hold the values, which must then not hold the graph that holds it.
        return tuple([value.clone() for value in values])

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> Array:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "A differentiable fit has first derivatives only: do not pass create_graph=True."
            )
        return None, None, *ctx.pull_back(list(gradients), *ctx.saved_tensors)
