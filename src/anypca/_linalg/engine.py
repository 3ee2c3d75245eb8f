"""An engine does the arithmetic for one library and device, by the array API standard alone."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from anypca._backend import Array, DType, Library, Row, Rows, Square, convert, is_complex
from anypca._backend.interrupts import interrupt_safe
from anypca._linalg.decompositions import Decompositions
from anypca._linalg.long_numbers import exact_difference, may_round
from anypca._linalg.products import Products
from anypca._linalg.rates import DATA_CENTRE_RATES, Rates
from anypca._linalg.sparse import SparseKernels
from anypca._linalg.workers import Workers

_WEAK_FLOAT64 = 8  # times as slow as float32


class Engine:
    """All that the layers above compute with. Vectors are rows, and leading axes are a batch.

    The engine's arrays need not be of the user's library: NumPy works on torch's CPU tensors in
    place. So a user's array comes in through `borrow`, and a result leaves through `export`.
    """

    block_size = 2**26  # values in one block of data
    on_host = False  # whether reading a result costs nothing, where a device makes the host wait

    def __init__(self, library: Library, own: Library | None = None) -> None:
        self.library, self._own = library, own or library
        own = self._own
        self.xp, self.device, self.wide, self.eps = own.xp, own.device, own.wide, own.eps
        self.cast, self.copy = own.cast, own.copy
        self.zeros, self.ones, self.arange = own.zeros, own.ones, own.arange
        self.indices = own.indices
        self.from_numpy, self.to_numpy = own.from_numpy, own.to_numpy

        self.workers = Workers(own)
        self.products = Products(own)
        self.decompose = Decompositions(own)
        self.sparse = SparseKernels(own)

    @property
    def rates(self) -> Rates:
        return DATA_CENTRE_RATES

    @property
    def avoids_float64(self) -> bool:
        """Whether large float64 products are slow here, or the user has shown a wish for speed."""
        is_weak = self.rates.wide_flop > _WEAK_FLOAT64 * self.rates.flop
        return not self.on_host and (is_weak or self.library.precision_is_lowered())

    def memory(self) -> float:
        """The bytes that a fit may plan with."""
        return math.inf

    @interrupt_safe
    def working(self) -> Iterator[None]:
        """The context of a fit: full precision, no gradients, and no warnings about overflow."""
        errors = np.geterr()
        try:
            with self.library.fitting(), self.workers.at_hand(), np.errstate(all="ignore"):
                yield
        except BaseException:  # Ctrl-C may have cut `errstate` short
            np.seterr(**errors)
            raise

    # Between the user's arrays and the engine's

    def borrow(self, x: Array) -> Array:
        """A user's array as one of the engine, sharing its memory where that is possible."""
        return x

    def read(self, x: Array, index: Any) -> Array:
        """`borrow`, for a part of a user's array."""
        return self.borrow(x[index])

    def export(self, x: Array) -> Array:
        """A fresh array of the engine as one of the user's library."""
        return x

    def convert(self, x: Array, dtype: DType = None) -> Array:
        """An array of any library and device as one of the engine."""
        return convert(x, self._own, dtype)

    def float_for(self, dtype: DType) -> DType:
        """The dtype of a model of a user's array of `dtype`, as the engine names it."""
        single = self.library.float_for(dtype) == self.library.xp.float32
        return self.xp.float32 if single else self.wide

    # Arrays, and what is done to each of their values

    def as_complex(self, x: Array) -> Array:
        own = self._own
        return x if is_complex(x.dtype) else self.cast(x, own.complex_for(own.float_for(x.dtype)))

    def eye(self, size: int) -> Square:
        return self.xp.eye(size, dtype=self.wide, device=self.device)

    def normal(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.from_numpy(rng.standard_normal(shape), self.wide)

    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        """`take_along_axis`, for indices that are not negative."""
        return self.xp.take_along_axis(x, indices, axis=axis)

    def at_least(self, x: Array, floor: float) -> Array:
        return self.xp.clip(x, min=floor)

    def subtract_row(self, x: Rows, row: Row, overwrite: bool = False) -> Rows:
        """x − row. `overwrite` lets it reuse the memory of `x`."""
        if not overwrite:
            return x - row
        x -= row
        return x

    def shifted(self, stored: Rows, shift: Row, dtype: DType) -> Rows:
        """stored − shift in `dtype`, with the digits that converting `stored` first would lose."""
        if stored.dtype == dtype:
            return self.subtract_row(stored, shift)
        if may_round(self._own, stored.dtype, shift):
            return exact_difference(self._own, stored, shift, dtype)
        return self.subtract_row(self.cast(stored, dtype), shift, overwrite=True)

    def overwrite(self, function: str, x: Array) -> Array:
        """The elementwise function of this name, on an array whose memory it may reuse."""
        return getattr(self.xp, function)(x)
