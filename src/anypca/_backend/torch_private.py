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
