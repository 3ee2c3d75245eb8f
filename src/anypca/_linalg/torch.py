"""torch's arithmetic. On the CPU it has no syrk, so there NumPy works on its tensors in place."""

import math
from functools import cached_property

import numpy as np
import torch

from anypca._backend import NUMPY, Array, Column, DType, Library, Row, Rows, Square
from anypca._backend.torch import TORCH_ON_CPU
from anypca._linalg import cuda, tensor_cores, torch_sliced
from anypca._linalg.decompositions import Decompositions
from anypca._linalg.engine import Engine
from anypca._linalg.memory import host_memory
from anypca._linalg.numpy import NumpyEngine
from anypca._linalg.products import Products
from anypca._linalg.rates import Rates
from anypca._linalg.torch_sparse import ScipyForTorch, TorchSparse
from anypca._linalg.workers import ThreadWorkers

# Devices whose tensors NumPy can read in place.
HOST_DEVICES = {"cpu"}

_NORM_RUN = 16  # rows
# Older releases decompose the wider matrices of a batch one at a time (pytorch#175403).
_WIDEST_BATCHED_EIGH = cuda.WIDEST_EIGH if torch.__version__ >= "2.12" else 32


def torch_engine(library: Library, native: bool) -> Engine:
    if library.device.type not in HOST_DEVICES:
        return TorchEngine(library)
    return _NATIVE_ON_CPU if native else _NUMPY_FOR_TORCH


class _NumpyForTorch(NumpyEngine):
    def __init__(self, library: Library) -> None:
        super().__init__(library, ThreadWorkers(torch.get_num_threads))
        self.sparse = ScipyForTorch(NUMPY)

    def export(self, x: Array) -> Array:
        return torch.from_numpy(np.asarray(x))


class TorchEngine(Engine):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.products = _TorchProducts(library)
        self.decompose = _TorchDecompositions(library)
        self.sparse = TorchSparse(library)

    @cached_property
    def rates(self) -> Rates:
        if self.device.type != "cuda":
            return super().rates
        return cuda.rates_of(torch.cuda.get_device_capability(self.device))

    def memory(self) -> float:
        device = self.device
        if device.type != "cuda":
            return host_memory() if device.type in ("cpu", "mps") else math.inf
        free: float
        free, total = torch.cuda.mem_get_info(device)
        if torch.cuda.get_device_properties(device).is_integrated:
            free = host_memory()  # the driver counts the system's cache of files as used
        try:
            pool = torch.cuda.memory_stats_as_nested_dict(device)  # `memory_allocated` is slower
        except RuntimeError:  # another allocator, such as RMM's, which does not say what it holds
            return math.inf
        # What torch has set aside and does not use is free to it, though not to the driver.
        held, used = (pool[f"{kind}_bytes"]["all"]["current"] for kind in ("reserved", "allocated"))
        return min(free + held, torch.cuda.get_per_process_memory_fraction(device) * total) - used

    def borrow(self, x: Array) -> Array:
        return x.detach() if x.requires_grad else x

    def shifted(self, stored: Rows, shift: Row, dtype: DType) -> Rows:
        if (
            stored.dtype.is_floating_point
            and torch.promote_types(stored.dtype, shift.dtype) == dtype
        ):
            return stored - shift  # which widens on the way, and saves a pass
        return super().shifted(stored, shift, dtype)

    def eye(self, size: int) -> Square:
        return torch.eye(size, dtype=self.wide, device=self.device)  # in one call

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        return x.gather(axis, indices)

    def normal(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        return torch.randn(shape, generator=generator, dtype=self.wide, device=self.device)


class _TorchProducts(Products):
    @cached_property
    def _has_tensor_cores(self) -> bool:
        return tensor_cores.available(self._library.device)

    def _sum_rows(self, x: Rows) -> Row:
        # torch adds in a tree, and would first make a whole copy to add in float64.
        return x.sum(-2, keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))

    def dot_less(
        self, a: Array, b: Array, c: Array, factor: float, overwrite: bool = False
    ) -> Array:
        if a.dtype != torch.float64 or a.ndim > 3:
            return super().dot_less(a, b, c, factor)
        if overwrite:  # or else torch first copies it
            return (c.addmm_ if a.ndim == 2 else c.baddbmm_)(a, b, beta=-factor)
        return (torch.addmm if a.ndim == 2 else torch.baddbmm)(c, a, b, beta=-factor)

    def add_scaled(self, total: Array, x: Array, factor: float) -> Array:
        return total.add_(x, alpha=factor)

    def column_squares(self, x: Rows) -> Row:
        """Norms make no copy, but may add their terms one by one. So they are taken of runs."""
        rows, dtype = x.shape[-2], torch.promote_types(x.dtype, torch.float32)
        if rows % _NORM_RUN and x.dtype == dtype:
            return super().column_squares(x)
        runs = x.unflatten(-2, (-1, rows if rows % _NORM_RUN else _NORM_RUN))
        return self._sum_rows(torch.linalg.vector_norm(runs, dim=-2, dtype=dtype).square_())

    def _integer_gram(self, integers: Rows) -> Square:
        *batch, n, d = integers.shape
        is_brief = batch and n * d * d < torch_sliced.WORTH_A_LAUNCH
        if is_brief or not self._has_tensor_cores:
            return super()._integer_gram(integers)
        return torch_sliced.integer_gram(integers)

    def reads_half(self, dtype: DType) -> bool:
        return tensor_cores.can_read(dtype) and self._has_tensor_cores

    def _uses_tensor_cores(self, size: float, dtype: DType) -> bool:
        if dtype != torch.float32:
            return self.reads_half(dtype)
        pays = size >= tensor_cores.LEAST_SIZE or self._library.precision_is_lowered()
        return pays and self._has_tensor_cores

    def gram_effort(self, size: int, dtype: DType) -> float:
        fast = self._uses_tensor_cores(size, dtype)
        return tensor_cores.EFFORT if fast else super().gram_effort(size, dtype)

    def gram_rounding(self, dtype: DType, size: float = math.inf) -> float:
        fast = self._uses_tensor_cores(size, dtype)
        return cuda.TENSOR_CORE_ROUNDING if fast else super().gram_rounding(dtype)

    def gram(self, x: Rows) -> Square:
        if not self._uses_tensor_cores(x.shape[-1], x.dtype):
            return super().gram(x)
        if x.dtype == torch.float32:
            return tensor_cores.gram(x, self.gram)
        run = cuda.tensor_core_run(torch.cuda.get_device_capability(x.device))
        return self._in_runs(tensor_cores.half_products, x, x, run)


class _TorchDecompositions(Decompositions):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._is_cuda = library.device.type == "cuda"
        if self._is_cuda:
            self.widest_eigh, self.widest_batched_eigh = cuda.WIDEST_EIGH, _WIDEST_BATCHED_EIGH

    def svd(self, matrix: Rows) -> tuple[Column, Rows]:
        if not self._is_cuda:
            return super().svd(matrix)
        # The default driver, Jacobi's, stops short of full precision.
        _, values, vectors = torch.linalg.svd(matrix, full_matrices=False, driver="gesvd")
        return values[..., None], vectors

    def triangle(self, matrix: Array) -> Array:
        if self._needs_host:
            return super().triangle(matrix)
        return torch.linalg.qr(matrix, mode="r").R

    def cholesky(self, matrix: Square) -> Square:
        if self._needs_host:
            return super().cholesky(matrix)
        return torch.linalg.cholesky_ex(matrix).L

    def solve_lower(self, triangle: Square, rows: Rows) -> Rows:
        if self._needs_host:
            return super().solve_lower(triangle, rows)
        return torch.linalg.solve_triangular(triangle, rows, upper=False)


_NUMPY_FOR_TORCH, _NATIVE_ON_CPU = _NumpyForTorch(TORCH_ON_CPU), TorchEngine(TORCH_ON_CPU)
