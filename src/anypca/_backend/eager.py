"""Keeping what cannot be traced away from `torch.compile`, which would follow it into NumPy."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

NOT_TRACEABLE = (
    "This cannot run under a compiler or a transform, such as torch.compile(fullgraph=True), vmap "
    "or jax.jit, as it has to read values. What can is anypca.fit, svd or from_covariance of a "
    "dense array, with a whole number of components, which has to be given if there are weights. "
    "For a share, fit outside once to find that number. For missing cells, give incomplete rows a "
    "weight of 0. For groups, an Accumulator, a kernel PCA or an ICA, return the rows from the "
    "traced function and fit them outside."
)


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, without importing torch or its compiler, which takes seconds.

    Asking whether the compiler is running would not do. It skips a frame that holds no tensor,
    such as this wrapper's, and still compiles those that the frame calls.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "torch._dynamo" not in sys.modules:  # so nothing has been compiled
            return function(*args, **kwargs)
        from anypca._backend.torch_operators import call_eagerly

        return call_eagerly(function, args, kwargs)

    return call
