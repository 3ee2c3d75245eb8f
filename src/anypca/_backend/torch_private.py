"""All that anypca needs of torch and that has no public name. A test watches each."""

from collections.abc import Callable
from typing import TypeVar

import torch

F = TypeVar("F", bound=Callable[..., object])


def inside_function_transform() -> bool:
    """Whether `torch.vmap`, `torch.func.grad` or the like is running."""
    return torch._C._are_functorch_transforms_active()


def assume_constant_result(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without its import, which takes a second."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def int8_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The exact product of two int8 matrices, in int32. `@` would overflow, or refuse on CUDA."""
    return torch._int_mm(a, b)
