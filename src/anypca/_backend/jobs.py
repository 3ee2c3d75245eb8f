"""Functions that a compiler or a transform calls as one operation, without looking inside.

A fit reads values to choose its steps, and a trace has none. So a trace holds only a job: the name
of a function and its settings, as text. The function runs later, when the arrays have values.
"""

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from anypca._backend.arrays import Array

Job: TypeAlias = str
# It takes arrays or None, and then its settings by name. All arrays start with the same batch axes.
JobFunction: TypeAlias = Callable[..., Sequence[Array]]
# Of a job, its arrays, and arrays that have the shapes and dtypes of its results.
Runner: TypeAlias = Callable[[Job, list[Array], list[Array]], Sequence[Array]]
F = TypeVar("F", bound=JobFunction)

ONCE_ONLY = "A differentiable fit has first derivatives only."

_FUNCTIONS: dict[str, JobFunction] = {}


class OutOfMemory(ValueError):
    """The data may be sound, so a trace must not turn this into NaN."""


def job_function(function: F) -> F:
    """Exported programs refer to it by its name, which must therefore stay."""
    _FUNCTIONS[function.__name__] = function
    return function


def job(function: JobFunction, **settings: Any) -> Job:
    """The `settings` have to be Python literals."""
    return f"{function.__name__}\n" + _as_text(settings)


def pull_back(
    run: Runner,
    backward: Job,
    values: Sequence[Array],
    gradients: Sequence[Array],
    inputs: Sequence[Array],
    wanted: list[int],
) -> list[Array]:
    """The gradients of the `wanted` inputs from those of `values`, and None for the others."""
    arrays, like = [*values, *gradients, *inputs], [inputs[i] for i in wanted]
    results = run(backward + _as_text({"wanted": wanted}), arrays, like)
    found = dict(zip(wanted, results, strict=True))
    return [found.get(i) for i in range(len(inputs))]


def _as_text(settings: dict[str, Any]) -> str:
    return "".join([f"{name!r}: {_literal(value)}, " for name, value in settings.items()])


def _literal(value: Any) -> str:
    """The compiler of torch 2.16 refuses `repr` of a number that varies between calls."""
    return f"{value}" if isinstance(value, (int, float)) else repr(value)


def run(job: Job, arrays: Sequence[Array]) -> Sequence[Array]:
    name, _, settings = job.partition("\n")
    return _FUNCTIONS[name](*arrays, **ast.literal_eval(f"{{{settings}}}"))


def run_or_nan(xp: Any, job: Job, arrays: Sequence[Array], like: Sequence[Array]) -> list[Array]:
    """With the shapes and dtypes of `like`, whose first is a matrix for each member of the batch.

    A member whose data are bad gets NaN, and does not affect the others.
    """
    try:
        results = zip(run(job, arrays), like, strict=True)
        return [xp.astype(result, template.dtype, copy=False) for result, template in results]
    except OutOfMemory:
        raise
    except (ValueError, xp.linalg.LinAlgError):
        if like[0].ndim == 2 or 0 in like[0].shape:
            return [xp.full_like(template, math.nan) for template in like]
    members = [
        run_or_nan(xp, job, [a if a is None else a[i] for a in arrays], [a[i] for a in like])
        for i in range(like[0].shape[0])
    ]
    return [xp.stack(parts) for parts in zip(*members, strict=True)]
