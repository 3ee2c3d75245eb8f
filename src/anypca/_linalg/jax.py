"""JAX compiles each operation for each shape, so NumPy works on its CPU arrays in place."""

import math
from typing import Any

import jax
from jax.sharding import Sharding

from anypca._backend import Array, Library
from anypca._backend.jax import HOST_PLATFORMS
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import NumpyEngine
from anypca._linalg.workers import ThreadWorkers


def jax_engine(library: Library, native: bool) -> Engine:
    if native or getattr(library.device, "platform", None) not in HOST_PLATFORMS:
        return _JaxEngine(library)
    return _NumpyForJax(library, ThreadWorkers())


class _JaxEngine(Engine):
    def memory(self) -> float:
        """Each device holds a copy of all but the data, so the fullest one decides."""
        devices = (
            self.device.addressable_devices if isinstance(self.device, Sharding) else [self.device]
        )
        return min(_free_bytes(device.memory_stats()) for device in devices)

    def borrow(self, x: Array) -> Array:
        # On a mesh with explicit axes, JAX refuses any slice or product along a sharded axis that
        # does not name the sharding of its result. So there, every device gets the whole block.
        return self.library.gathered(x)

    def read(self, x: Array, index: Any) -> Array:
        return self.borrow(self.library.sliced(x, index))


def _free_bytes(statistics: dict[str, int] | None) -> float:
    """A CPU keeps no statistics."""
    return statistics["bytes_limit"] - statistics["bytes_in_use"] if statistics else math.inf


class _NumpyForJax(NumpyEngine):
    def export(self, x: Array) -> Array:
        return jax.device_put(x, self.library.device)
