"""torch's sparse matrices."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from anypca._backend import Array, Csr
from anypca._linalg.sparse import SparseKernels


class TorchSparse(SparseKernels):
    @cached_property
    def _transposes(self) -> WeakIdKeyDictionary:
        """It is made late, as torch's compiler cannot follow that, and makes engines too."""
        return WeakIdKeyDictionary()

    def csr(self, x: Any) -> Csr:
        return _csr(x)

    def matrix(self, csr: Csr) -> Any:
        return _Matrix(self, csr)

    def densify(self, x: Any) -> Array:
        return x.tensor.to_dense()

    def transposed(self, csr: Csr) -> Csr:
        """Where each entry goes is worked out once, for all matrices that share these indices."""
        if csr.indices not in self._transposes:
            places = torch.arange(len(csr.data), device=csr.data.device)
            with _sparse_is_stable():
                flipped = _tensor(csr._replace(data=places)).to_sparse_csc()
            pattern = flipped.values(), flipped.row_indices(), flipped.ccol_indices()
            self._transposes[csr.indices] = Csr(*pattern, csr.shape[0])
        places = self._transposes[csr.indices]
        return places._replace(data=csr.data[places.data])


class _Matrix:
    """On a card, torch would transpose all of a sparse matrix for each product from its left."""

    layout = torch.sparse_csr

    def __init__(self, kernels: TorchSparse, csr: Csr) -> None:
        self._kernels, self._csr, self.tensor = kernels, csr, _tensor(csr)
        self.shape, self.dtype = csr.shape, csr.data.dtype

    def __matmul__(self, dense: Array) -> Array:
        return self.tensor @ dense

    def __rmatmul__(self, dense: Array) -> Array:
        return (_tensor(self._kernels.transposed(self._csr)) @ dense.mT).mT

    def __add__(self, other: "_Matrix") -> "_Matrix":
        return _Matrix(self._kernels, _csr(self.tensor + other.tensor))


class ScipyForTorch(SparseKernels):
    def csr(self, x: Any) -> Csr:
        if not torch.is_tensor(x):
            return super().csr(x)
        data, indices, indptr, width = _csr(x)
        data = data.float() if data.dtype == torch.bfloat16 else data  # which NumPy lacks
        return Csr(data.numpy(), indices.numpy(), indptr.numpy(), width)


def _tensor(csr: Csr) -> torch.Tensor:
    data, indices, indptr, _ = csr
    with _sparse_is_stable():
        return torch.sparse_csr_tensor(indptr, indices, data, csr.shape, check_invariants=False)


def _csr(x: torch.Tensor | _Matrix) -> Csr:
    with _sparse_is_stable():
        x = x.tensor if isinstance(x, _Matrix) else x.detach()
        if x.layout != torch.sparse_csr:
            x = _with_single_entries(x.to_sparse_coo().coalesce()).to_sparse_csr()
    return Csr(x.values(), x.col_indices(), x.crow_indices(), x.shape[1])


def _with_single_entries(x: torch.Tensor) -> torch.Tensor:
    """The gradient of an embedding has a whole dense row for each of its entries."""
    if not x.dense_dim():
        return x
    inner = x.values().to_sparse()
    indices = torch.cat([x.indices()[:, inner.indices()[0]], inner.indices()[1:]])
    return torch.sparse_coo_tensor(indices, inner.values(), x.shape, check_invariants=False)


@contextmanager
def _sparse_is_stable() -> Iterator[None]:
    """Keep torch's notice about compressed rows from users who never chose that format."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CS[RC] tensor support|invariant)")
        yield
