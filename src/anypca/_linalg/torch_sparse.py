"""torch's sparse matrices."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from anypca._backend import Array, Csr
from anypca._linalg.sparse import SparseKernels


class TorchSparse(SparseKernels):
    def csr(self, x: Any) -> Csr:
        return _csr(x)

    def matrix(self, csr: Csr) -> Any:
        data, indices, indptr, _ = csr
        with _sparse_is_stable():
            return torch.sparse_csr_tensor(indptr, indices, data, csr.shape, check_invariants=False)

    def densify(self, x: Any) -> Array:
        return x.to_dense()


class ScipyForTorch(SparseKernels):
    def csr(self, x: Any) -> Csr:
        if not torch.is_tensor(x):
            return super().csr(x)
        data, indices, indptr, width = _csr(x)
        data = data.float() if data.dtype == torch.bfloat16 else data  # which NumPy lacks
        return Csr(data.numpy(), indices.numpy(), indptr.numpy(), width)


def _csr(x: torch.Tensor) -> Csr:
    with _sparse_is_stable():
        x = x.detach()
        x = (x if x.layout == torch.sparse_csr else x.to_sparse_coo().coalesce()).to_sparse_csr()
    return Csr(x.values(), x.col_indices(), x.crow_indices(), x.shape[1])


@contextmanager
def _sparse_is_stable() -> Iterator[None]:
    """Keep torch's notice about compressed rows from users who never chose that format."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant)")
        yield
