"""JAX. A model of rows that are spread over several devices has a copy on each of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from anypca._backend.arrays import Array, DType
from anypca._backend.library import Library


class JaxLibrary(Library):
    name = "jax"
    shards = True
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

    def sliced(self, x: Array, index: Any) -> Array:
        if any(_explicit_cuts(x)):
            return x.at[index].get(out_sharding=_sharding(x, []))
        return x[index]

    def gathered(self, x: Array, but_along: int | None = None) -> Array:
        cuts = _explicit_cuts(x)
        kept = [cut if axis == but_along else None for axis, cut in enumerate(cuts)]
        return x if kept == cuts else _cut(x, kept)

    def sharded_like(self, result: Array, x: Array, but_along: int | None) -> Array:
        cuts = _explicit_cuts(x)
        return _cut(result, [None if axis == but_along else cut for axis, cut in enumerate(cuts)])

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        # Under `jax.jit`, arithmetic on known arrays would otherwise give tracers.
        with (
            self._on_its_mesh(),
            jax.default_matmul_precision("highest"),
            jax.ensure_compile_time_eval(),
        ):
            yield

    def _on_its_mesh(self) -> AbstractContextManager[object]:
        """On explicit axes, JAX cannot place some results, such as empty ones, without the mesh."""
        mesh = getattr(self.device, "mesh", None)
        if mesh is None or not mesh.explicit_axes:
            return nullcontext()
        try:
            return jax.set_mesh(mesh)
        except ValueError:  # a function is being traced, and only its caller can set a mesh
            return nullcontext()


def _explicit_cuts(x: Array) -> list[Any]:
    """For each axis of `x`, the explicit axes of the mesh that it is sharded over, or None."""
    return list(jax.typeof(x).sharding.spec)


def _cut(x: Array, cuts: list[Any]) -> Array:
    return jax.sharding.reshard(x, _sharding(x, cuts))


def _sharding(x: Array, cuts: list[Any]) -> NamedSharding:
    """On the mesh of `x`."""
    mesh = (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding.mesh
    return NamedSharding(mesh, PartitionSpec(*cuts))
