"""MLX has no float64 on a GPU and no syrk, so NumPy works on its arrays in place."""

from anypca._backend import Array
from anypca._backend.mlx import from_host
from anypca._linalg.numpy import NumpyEngine


class NumpyForMlx(NumpyEngine):
    def export(self, x: Array) -> Array:
        return from_host(x)
