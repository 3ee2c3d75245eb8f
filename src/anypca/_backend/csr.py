"""Sparse matrices in compressed rows, whichever library holds them."""

from typing import Any, NamedTuple


class Csr(NamedTuple):
    """Row i has the values `data[indptr[i]:indptr[i + 1]]`, in distinct, ascending `indices`."""

    data: Any
    indices: Any
    indptr: Any
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.width

    def rows(self, span: slice) -> "Csr":
        if span == slice(0, self.shape[0]):  # which saves a device two waits
            return self
        indptr = self.indptr[span.start : span.stop + 1]
        start, stop = int(indptr[0]), int(indptr[-1])
        return Csr(self.data[start:stop], self.indices[start:stop], indptr - start, self.width)


def csr_of_scipy_like(x: Any) -> Csr:
    """For SciPy's matrices and CuPy's. It shares their memory where it can, and changes nothing."""
    x = x.tocsr()
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return Csr(x.data, x.indices, x.indptr, x.shape[1])
