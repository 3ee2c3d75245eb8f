"""Jobs as operators of torch, which its compiler, its exporter and its transforms all accept.

Importing this takes a second, as it loads the compiler. So that waits until it is needed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from anypca._backend import jobs
from anypca._backend.eager import NOT_TRACEABLE
from anypca._backend.torch import NAMESPACE, WithDerivatives, pull_back


@torch.library.custom_op("anypca::run", mutates_args=())
def _run(job: str, arrays: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    return _copies(jobs.run_or_nan(NAMESPACE, job, arrays, like))


@torch.library.custom_op("anypca::attach", mutates_args=())
def _attach(job: str, values: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """An exported program keeps the derivative of an operator, but not that of a `Function`."""
    return _copies(values)


def _copies(arrays: Sequence[Tensor]) -> list[Tensor]:
    """The compiler is promised this layout, and that no result shares memory."""
    return [array.clone(memory_format=torch.contiguous_format) for array in arrays]


def _with_batch(size: int, arrays: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
    """The axis that `vmap` maps over becomes a batch axis."""
    return [
        x if x is None else x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]


def _mapped(operator: Any) -> Any:
    def rule(info: Any, axes: Any, job: str, *lists: Sequence[Tensor]) -> Any:
        pairs = zip(lists, axes[1:], strict=True)
        results = operator(job, *(_with_batch(info.batch_size, *pair) for pair in pairs))
        return results, [0] * len(results)

    return rule


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    job, values, tracked = inputs
    WithDerivatives.setup_context(ctx, (job, len(values), *values, *tracked), output)


def _pull_back(ctx: Any, gradients: list[Tensor]) -> Any:
    needs = ctx.needs_input_grad[2]
    return None, [None] * len(gradients), list(pull_back(ctx, gradients, run, needs)[-len(needs) :])


_run.register_fake(lambda job, arrays, like: _copies(like))
_run.register_vmap(_mapped(_run))
_attach.register_fake(lambda job, values, inputs: _copies(values))
_attach.register_vmap(_mapped(_attach))
_attach.register_autograd(_pull_back, setup_context=_save)


# `torch.func` accepts no derivative of an operator, so each is also wrapped in a `Function`.


class _Run(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(job: str, count: int, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(_run(job, list(arrays[:count]), list(arrays[count:])))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError(jobs.ONCE_ONLY)


class _Attach(WithDerivatives):
    generate_vmap_rule = True

    @staticmethod
    def forward(job: str, count: int, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(_attach(job, list(arrays[:count]), list(arrays[count:])))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return pull_back(ctx, gradients, run)


def run(job: str, arrays: list[Any], like: list[Tensor]) -> tuple[Tensor, ...]:
    return _Run.apply(job, len(arrays), *arrays, *like)


def attach(job: str, values: list[Tensor], inputs: list[Tensor]) -> tuple[Tensor, ...]:
    return _Attach.apply(job, len(values), *values, *inputs)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


call_eagerly = torch.compiler.disable(_call, reason=NOT_TRACEABLE)
# The compiler's first stage cannot follow a `Function` through `torch.func`. Its second one can.
torch.compiler.allow_in_graph([run, attach])
