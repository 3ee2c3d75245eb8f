"""JAX. A model of rows that are spread over several devices has a copy on each of them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from anypca._backend.arrays import Array, DType
from anypca._backend.library import Library


class JaxLibrary(Library):
    name = "jax"
    keeps_subnormals = False

    def __init__(self, xp: Any, device: Any) -> None:
        # A sharded array's `device` says how to cut its own shape, which other arrays do not have.
        if isinstance(device, NamedSharding):
            device = NamedSharding(device.mesh, PartitionSpec())
        super().__init__(xp, device)

    def _widest_float(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.float64).type

    def move(self, x: Array, dtype: DType = None) -> Array:
        return jax.device_put(self.cast(x, dtype or self.float_for(x.dtype)), self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def tracks_gradient(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer)

    def matches(self, other: Library) -> bool:
        is_traced = self.device is None or other.device is None
        return super().matches(other) or (other.xp is self.xp and is_traced)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        # Under `jax.jit`, arithmetic on known arrays would otherwise give tracers.
        with jax.default_matmul_precision("highest"), jax.ensure_compile_time_eval():
            yield

    @contextmanager
    def fitting(self) -> Iterator[None]:
        # On explicit axes, JAX cannot place some results, such as empty ones, unless told the mesh.
        mesh = getattr(self.device, "mesh", None)
        is_explicit = mesh is not None and mesh.explicit_axes
        with jax.set_mesh(mesh) if is_explicit else nullcontext(), self.full_precision():
            yield
