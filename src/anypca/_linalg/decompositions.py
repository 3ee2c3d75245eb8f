"""Decompositions of matrices in the widest float, with one order and layout for every library."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anypca._backend import NUMPY, Array, Column, Library, Rows, Square

# Up to this size a device's `eigh` is no faster than the host's, and it makes the host wait too.
_HOST_SIZE = 192


class Decompositions:
    widest_eigh = math.inf  # the largest matrix that `eigh` can be trusted with
    widest_batched_eigh = 0.0  # up to which a device decomposes a batch's matrices side by side

    def __init__(self, library: Library) -> None:
        self._library, self._xp = library, library.xp
        # A float32 decomposition misses the contract, and Apple's devices have none at all.
        self._needs_host = library.wide == library.xp.float32

    def prefers_host(self, size: int, batch: int = 1) -> bool:
        """Whether so many matrices of this `size` are better decomposed on the host."""
        columns = size * (batch if size <= self.widest_batched_eigh else 1)
        return self._needs_host or (self._library is not NUMPY and columns <= _HOST_SIZE)

    def _on_host(self, routine: Callable[..., Any], *arrays: Array) -> Any:
        library, dtype = self._library, arrays[0].dtype
        result = routine(_PLAIN, *(library.to_numpy(a).astype(np.float64) for a in arrays))
        if isinstance(result, tuple):
            return tuple(library.from_numpy(part, dtype) for part in result)
        return library.from_numpy(result, dtype)

    def eigh(self, matrix: Square) -> tuple[Column, Rows]:
        """Eigenvalues in descending order, and their eigenvectors."""
        if self.prefers_host(matrix.shape[-1], math.prod(matrix.shape[:-2])):
            return self._on_host(Decompositions.eigh, matrix)
        xp = self._xp
        values, vectors = xp.linalg.eigh(matrix)
        order = xp.argsort(-values, axis=-1)[..., None]  # the standard promises no order
        rows = xp.broadcast_to(order, vectors.shape)
        return (
            xp.take_along_axis(values[..., None], order, axis=-2),
            xp.take_along_axis(vectors.mT, rows, axis=-2),
        )

    def svd(self, matrix: Rows) -> tuple[Column, Rows]:
        """Singular values in descending order, and their right singular vectors."""
        if self._needs_host:
            return self._on_host(Decompositions.svd, matrix)
        _, values, vectors = self._xp.linalg.svd(matrix, full_matrices=False)
        return values[..., None], vectors

    def qr(self, matrix: Array) -> tuple[Array, Array]:
        if self._needs_host:
            return self._on_host(Decompositions.qr, matrix)
        return tuple(self._xp.linalg.qr(matrix))

    def triangle(self, matrix: Array) -> Array:
        """The R of a QR decomposition."""
        if self._needs_host:
            return self._on_host(Decompositions.triangle, matrix)
        return self.qr(matrix)[1]

    def cholesky(self, matrix: Square) -> Square:
        """L with L·Lᵀ = `matrix`. It does not wait for a device to say whether that exists.

        For a matrix that is not positive definite, L has NaN or is some other triangle.
        """
        if self._needs_host:
            return self._on_host(Decompositions.cholesky, matrix)
        try:
            return self._xp.linalg.cholesky(matrix)
        except (ValueError, RuntimeError):  # each library has its own subclass of one of these
            return matrix * math.nan

    def solve_lower(self, triangle: Square, rows: Rows) -> Rows:
        """L⁻¹·rows, for a lower `triangle` L."""
        if self._needs_host:
            return self._on_host(Decompositions.solve_lower, triangle, rows)
        return self._xp.linalg.inv(triangle) @ rows

    def solve_symmetric(self, matrix: Square, columns: Array) -> Array:
        """`matrix`⁻¹·columns. Some libraries are faster where the matrix is positive definite."""
        return self._xp.linalg.solve(matrix, columns)

    def inverse_cholesky(self, matrix: Square) -> Square:
        """L⁻¹, where L·Lᵀ is the positive definite `matrix`."""
        xp = self._xp
        identity = xp.eye(matrix.shape[-1], dtype=matrix.dtype, device=self._library.device)
        return self.solve_lower(self.cholesky(matrix), xp.broadcast_to(identity, matrix.shape))

    def is_positive_definite(self, matrix: Square) -> bool:
        return bool(self._xp.all(self._xp.isfinite(Decompositions.cholesky(self, matrix))))


_PLAIN = Decompositions(NUMPY)
