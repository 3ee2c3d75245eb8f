"""JAX."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np

from anypca._backend.arrays import Array, DType
from anypca._backend.library import Library


class JaxLibrary(Library):
    name = "jax"

    def _widest_float(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.float64).type

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def tracks_gradient(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer)

    def matches(self, other: Library) -> bool:
        return super().matches(other) or (other.xp is self.xp and other.device is None)  # a tracer

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        # Under `jax.jit`, arithmetic on known arrays would otherwise give tracers.
        with jax.default_matmul_precision("highest"), jax.ensure_compile_time_eval():
            yield
