"""JAX compiles each operation for each shape, so NumPy works on its CPU arrays in place."""

import jax

from anypca._backend import Array, Library
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import NumpyEngine
from anypca._linalg.workers import ThreadWorkers

# Platforms whose arrays NumPy can read in place.
HOST_PLATFORMS = {"cpu"}


def jax_engine(library: Library, native: bool) -> Engine:
    if native or getattr(library.device, "platform", None) not in HOST_PLATFORMS:
        return Engine(library)
    return _NumpyForJax(library, ThreadWorkers())


class _NumpyForJax(NumpyEngine):
    def export(self, x: Array) -> Array:
        return jax.device_put(x, self.library.device)
