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

from anypca._backend import jobs
from anypca._backend.arrays import Array, DType, HostArray
from anypca._backend.eager import NOT_TRACEABLE
from anypca._backend.interrupts import interrupt_safe, temporarily
from anypca._backend.library import Library
from anypca._backend.torch_matmul import matmul, precision_is_lowered
from anypca._backend.torch_private import inside_function_transform, is_only_recorded

# `torch.vmap` has no rule for the `moveaxis` that array-api-compat uses for these two.
NAMESPACE = SimpleNamespace(**vars(array_api_compat.torch))
NAMESPACE.moveaxis, NAMESPACE.vecdot = torch.movedim, torch.linalg.vecdot
NAMESPACE.clip = torch.clip  # the compiler of torch 2.9 cannot follow its version of this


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

    def interleaved(self, x: Array) -> Array:
        return torch.view_as_real(x.resolve_conj()).flatten(-2)

    def paired(self, x: Array) -> Array:
        return torch.complex(x[..., ::2], x[..., 1::2])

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
        if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
            return nullcontext()
        return torch.inference_mode(False)

    @interrupt_safe
    def fitting(self) -> Iterator[None]:
        self.require_values(None)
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
            or self.is_traced(x)
            or forward_ad.unpack_dual(x).tangent is not None
        )

    def is_traced(self, x: Array) -> bool:
        return (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()  # type: ignore[attr-defined]
            or inside_function_transform()
            or is_only_recorded(x)
        )

    def require_values(self, x: Array) -> None:
        if inside_function_transform() or is_only_recorded(x):
            raise RuntimeError(NOT_TRACEABLE)

    def constant(self, x: Array, on_purpose: bool = True) -> Array:
        return x.detach()

    def run(self, job: jobs.Job, arrays: Sequence[Array], like: Sequence[Array]) -> Sequence[Array]:
        from anypca._backend import torch_operators

        return torch_operators.run(job, list(arrays), list(like))

    def with_derivatives(
        self, backward: jobs.Job, values: Sequence[Array], inputs: Sequence[Array]
    ) -> Sequence[Array]:
        if not self.is_traced(inputs[0]):
            return WithDerivatives.apply(backward, len(values), *values, *inputs)
        from anypca._backend import torch_operators

        return torch_operators.attach(backward, list(values), list(inputs))


TORCH_ON_CPU = TorchLibrary(torch.device("cpu"))


class WithDerivatives(torch.autograd.Function):
    """Its arguments are a backward job, the number of values, the values and the inputs."""

    @staticmethod
    def forward(backward: jobs.Job, count: int, *arrays: Array) -> Array:
        return tuple([value.clone() for value in arrays[:count]])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.job, _, *arrays = inputs
        ctx.save_for_backward(*arrays)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> Array:
        if TORCH_ON_CPU.is_traced(gradients[0]):
            return pull_back(ctx, gradients, TORCH_ON_CPU.run)
        if torch.is_grad_enabled():
            raise RuntimeError(f"{jobs.ONCE_ONLY} Do not pass create_graph=True.")
        return pull_back(ctx, gradients, lambda job, arrays, like: jobs.run(job, arrays))


def pull_back(
    ctx: Any, gradients: Sequence[Array], run: jobs.Runner, needs: Any = None
) -> tuple[Array, ...]:
    """For each argument of `WithDerivatives`. `needs` says which of its inputs need a gradient."""
    count, saved = len(gradients), ctx.saved_tensors
    values, inputs = saved[:count], saved[count:]
    needs = needs or ctx.needs_input_grad[2 + count :]
    wanted = [i for i, is_needed in enumerate(needs) if is_needed]
    return *[None] * (2 + count), *jobs.pull_back(run, ctx.job, values, gradients, inputs, wanted)
