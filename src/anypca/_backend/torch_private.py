"""All that anypca needs of torch and that has no public name. A test watches each."""

from collections.abc import Callable
from typing import TypeVar

import torch

F = TypeVar("F", bound=Callable[..., object])


def inside_function_transform() -> bool:
    """Whether `torch.vmap`, `torch.func.grad` or the like is running."""
    return torch._C._are_functorch_transforms_active()


def is_only_recorded(x: torch.Tensor | None = None) -> bool:
    """Whether `x` is a fake tensor, which has no values, or steps on it are faked or recorded.

    NumPy would read memory that is not there, and `make_fx` would not see what NumPy does.
    """
    keys = torch._C._TorchDispatchModeKey
    is_traced = torch._C._get_dispatch_mode(keys.FAKE) or torch._C._get_dispatch_mode(keys.PROXY)
    return bool(is_traced) or isinstance(x, torch._subclasses.FakeTensor)


def assume_constant_result(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without its import, which takes a second."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def int8_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The exact product of two int8 matrices, in int32. `@` would overflow, or refuse on CUDA."""
    return torch._int_mm(a, b)
