"""Copies that torch makes on a card inside one operator, and that no call from Python shows."""

import torch

from stand_ins.card import products, timing
from stand_ins.card.memory import bytes_of

_REDUCING = {"sum", "mean", "cumsum", "prod", "linalg_vector_norm", "count_nonzero"}
_SORTING_PASSES = 4  # over the entries of a sparse matrix, to transpose it
_ENTRY_BYTES = 24  # a value, with its row and its column


def copies(name, args, inputs, outputs):
    """For each, the bytes that it reads and writes, and those that it needs beside the result."""
    if not (inputs and outputs):
        return
    first, result = inputs[0], outputs[0]
    if converts_sparse(name, args):
        size = _ENTRY_BYTES * sum(x._nnz() for x in inputs if x.layout is not torch.strided)
        yield from [(2 * size, 2 * size)] * _SORTING_PASSES
    elif name in products.PRODUCTS:
        if name in ("addmm", "baddbmm", "addmv"):  # cuBLAS adds in place, so the addend goes first
            yield 2 * bytes_of(result), 0
        for x in products.factors(name, args):
            if x.layout is torch.strided and x.ndim > 1 and not _suits_cublas(x):
                yield 2 * x.nbytes, x.nbytes
    elif name in _REDUCING and first.dtype != result.dtype:
        # Only half precision is widened on the way, and only to float32.
        if not (first.dtype in products.HALVES and result.dtype == torch.float32):
            size = first.numel() * result.element_size()
            yield bytes_of(first) + size, size
    elif timing.decomposition_of(name):  # cuSOLVER overwrites its input
        yield 2 * bytes_of(result), 0


def converts_sparse(name, args):
    """cuSPARSE multiplies compressed rows from the left. torch brings all else into that form."""
    if name not in products.PRODUCTS:
        return name == "_to_sparse_csc"
    left, right = (x.layout for x in products.factors(name, args))
    if left is torch.strided:
        return right not in (torch.strided, torch.sparse_csc)
    return left is not torch.sparse_csr


def _suits_cublas(x):
    (rows, columns), (down, across) = x.shape[-2:], x.stride()[-2:]
    by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
    return by_rows or ((down == 1 or rows == 1) and (across >= rows or columns == 1))
