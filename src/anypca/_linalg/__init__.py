"""Arithmetic on a device: products, decompositions, workers, and what they cost."""

from anypca._backend import NUMPY, Array, Library, library_of
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import HOST
from anypca._linalg.workers import ThreadWorkers

__all__ = ["HOST", "Engine", "engine_for", "engine_of"]


def engine_of(x: Array) -> Engine:
    """The fastest engine for the library and device of `x`."""
    return engine_for(library_of(x))


def engine_for(library: Library, *, native: bool = False) -> Engine:
    """`native` asks for arithmetic in `library` itself, through which gradients can flow."""
    if library is NUMPY:
        return HOST
    # Each adapter imports its library, so it is imported only once that is known to be loaded.
    if library.name == "torch":
        from anypca._linalg.torch import torch_engine

        return torch_engine(library, native)
    if library.name == "cupy":
        from anypca._linalg.cupy import CupyEngine

        return CupyEngine(library)
    if library.name == "jax":
        from anypca._linalg.jax import jax_engine

        return jax_engine(library, native)
    if library.name == "mlx" and not native:
        from anypca._linalg.mlx import NumpyForMlx

        return NumpyForMlx(library, ThreadWorkers())
    return Engine(library)
