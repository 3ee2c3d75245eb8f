"""The cost model: rough seconds and bytes of each solver. Only ratios of seconds are ever used.

Seconds are counts of work times the device's `Rates`. Most counts are read off the algorithms.
`python benchmarks/costs.py` measures the rates and fits the other constants again, and
`python benchmarks/sweep.py` shows how often the plan that results is the best one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from anypca._backend import DType
from anypca._linalg import Engine
from anypca._linalg.memory import has_room
from anypca._sources.source import Source

# Fitted: the vectors that block Lanczos multiplies, for each of the terms of `length_terms`. The
# first row is for variances that fall as 1/i, and the second for the flat spectrum of noise.
FALLING_LENGTH = (1.7, 1 / 7, 1.4, 0.7, 0.3, 0.15)
FLAT_LENGTH = (3.0, 1.0, 15.0, 5.0, 0.0, 0.0)
# Fitted: an SVD with its QR, in operations and reads for each value and column. It also takes as
# long as this many symmetric decompositions.
SVD_EFFORT, SVD_DECOMPOSITIONS = 40, 4

_WIDTHS = (8, 16, 32, 48, 64, 128)  # of blocks. BLAS is slow on narrower ones
_CHECKS = 2.5  # all of an iteration's checks, in decompositions of its largest projected matrix
_BLOCK_WORK = 8  # orthonormalising and storing a block costs as much as projecting out this many
_MATRIX_SWEEPS = 40  # reads of float32 that adding up, scaling and copying a matrix's entry take
_LIFTING_SWEEPS = 10  # likewise, to normalise, sign and copy an entry of a component
_FLATTER_RISK = 1.12  # an iteration has to win by this much, as the spectrum may be flatter
LAST_RESORT = 1e100  # the seconds of a route that is to be taken only if no other has room

_WIDE_BYTES = 8
# Copies of a matrix that exist at once, beside the matrix itself.
EIGH_COPIES = 4  # LAPACK's input, twice that as workspace, and the eigenvectors
REFINING_COPIES = 10  # the same for an SVD, with the basis, its products and their Gram matrix
_FORMING_COPIES = 2  # the matrix as it was summed, and in the units of the solver
_BASIS_COPIES = 3  # an iteration's basis, while it moves to storage that is half as long again
_THIN_BLOCK = 64  # the least length of a block
# Likewise where each block gives a matrix, in units of its size: for a large one, and for a batch.
_SQUARE_BLOCK, _BATCH_SQUARE_BLOCK = 2, 8
_BLOCK_COPIES = 2  # as it is shifted, and as it is weighted or multiplied
_MOMENT_ROWS = 16  # rows of float64 in the moments and in what is derived from them


class Cost(NamedTuple):
    seconds: float
    bytes: float


def eigh(engine: Engine, size: float) -> float:
    square, cube = engine.rates.eigh
    return square * size**2 + cube * size**3


def matrix_bytes(size: int, batch: int) -> int:
    return _WIDE_BYTES * batch * size**2


def length_terms(k: int, width: int, residual: float) -> tuple[float, ...]:
    """Each pair takes some vectors, and each digit of the residual some steps of a whole block."""
    digits = max(-math.log10(residual + math.ulp(1.0)), 1)
    return tuple(size * each for size in (k, width, width * math.log(k)) for each in (1, digits))


def restart_length(k: int, width: int) -> int:
    """A basis so long that restarting it for `k` pairs hardly slows the convergence."""
    return 4 * k + 8 * width


@dataclass(frozen=True)
class Iteration:
    """Block Lanczos on `batch` operators of this `size`, to a relative `residual`."""

    engine: Engine
    size: int
    batch: int
    residual: float
    product: Callable[[int], float]  # the seconds that multiplying so many vectors takes

    @classmethod
    def on_matrix(
        cls, engine: Engine, size: int, batch: int, residual: float, effort: float = 1.0
    ) -> "Iteration":
        """`effort` is the cost of a product, relative to one with a stored float64 matrix."""
        rates, entries = engine.rates, effort * batch * size**2
        return cls(
            engine,
            size,
            batch,
            residual,
            lambda n: 2 * entries * (rates.read + n * rates.wide_flop),
        )

    @property
    def vector_bytes(self) -> int:
        """The memory that each vector of the basis takes at the peak."""
        return _BASIS_COPIES * _WIDE_BYTES * self.batch * self.size

    def length(self, k: int, width: int, flat: bool = False) -> float:
        """The vectors that are multiplied to find `k` pairs."""
        factors, terms = (
            FLAT_LENGTH if flat else FALLING_LENGTH,
            length_terms(k, width, self.residual),
        )
        return sum(factor * term for factor, term in zip(factors, terms, strict=True))

    def seconds(self, length: float, width: int) -> float:
        rates, length = self.engine.rates, min(length, self.size)
        # A step makes about three products with the basis, which is on average half grown, and
        # reads its float64 four times.
        entries = self.batch * self.size * (length / 2 + _BLOCK_WORK * width)
        orthogonalising = entries * (6 * width * rates.wide_flop + 8 * rates.read)
        step = self.product(width) + orthogonalising + rates.step
        return math.ceil(length / width) * step + _CHECKS * self.batch * eigh(self.engine, length)

    def best_width(self, k: int) -> int:
        """Narrow blocks need fewer vectors, and wide ones fewer passes."""
        return min(_WIDTHS, key=lambda width: self.seconds(self.length(k, width), width))

    def cost(self, k: int) -> Cost:
        width = self.best_width(k)
        longest = min(restart_length(k, width), self.size)
        if longest > self.engine.decompose.widest_eigh:
            return Cost(math.inf, math.inf)
        return Cost(self.seconds(self.length(k, width), width), longest * self.vector_bytes)


def decompositions(iteration: Iteration, k: int) -> tuple[Cost, Cost]:
    """For `k` pairs of a matrix that is at hand: the costs of `eigh`, and of Lanczos."""
    engine, size, batch = iteration.engine, iteration.size, iteration.batch
    dense = Cost(batch * eigh(engine, size), EIGH_COPIES * matrix_bytes(size, batch))
    impossible = Cost(math.inf, math.inf)
    fills_the_space = restart_length(k, min(_WIDTHS) // 2) >= size
    return (
        impossible if size > engine.decompose.widest_eigh else dense,
        impossible if fills_the_space else iteration.cost(k),
    )


@dataclass(frozen=True)
class Workload:
    """A fit of `source`, with products in `dtype`, to a relative `residual`.

    The methods that take a number of components, `k`, each price one route.
    """

    source: Source
    dtype: DType
    residual: float

    def covariance(self, k: int) -> Cost:
        return self._with_model(k, self._direct(k, self.source.n_features, self.source.gram_cost))

    def gram(self, k: int) -> Cost:
        return self._lifted(k, self._direct(k, self._rows, effort=1))

    def krylov(self, k: int) -> Cost:
        return self._with_model(k, self._iterative(k, self.source.n_features))

    def krylov_on_rows(self, k: int) -> Cost:
        return self._lifted(k, self._iterative(k, self._rows))

    def svd(self, k: int) -> Cost:
        engine, n, d = self.source.engine, self.source.n_rows, self.source.n_features
        short, rates = min(n, d), engine.rates
        if short > engine.decompose.widest_eigh:
            return Cost(math.inf, math.inf)
        seconds = self._read + SVD_EFFORT * self._values * (
            short * rates.wide_flop / 2 + rates.read
        )
        seconds += SVD_DECOMPOSITIONS * self._batch * eigh(engine, short)
        # Tall data are reduced in blocks of a few times their width.
        block = _WIDE_BYTES * self._batch * min(n, 4 * d) * d
        size = EIGH_COPIES * block + REFINING_COPIES * matrix_bytes(short, self._batch)
        return self._with_model(k, Cost(seconds, size))

    def iteration(self, size: int) -> Iteration:
        """Lanczos on the data themselves, from the side that has this `size`."""
        return Iteration(self.source.engine, size, self._batch, self.residual, self._product)

    @property
    def _batch(self) -> int:
        return math.prod(self.source.batch_shape)

    @property
    def _rows(self) -> int:
        """Those without weight are read too."""
        return max(self.source.n_rows, self.source.column_length or 0)

    @property
    def _values(self) -> int:
        return self._batch * self._rows * self.source.n_features

    @property
    def _value_bytes(self) -> int:
        return int(self.source.engine.xp.finfo(self.dtype).bits) // 8

    @property
    def _flop(self) -> float:
        rates = self.source.engine.rates
        return rates.wide_flop if self._value_bytes == _WIDE_BYTES else rates.flop

    @property
    def _read(self) -> float:
        """The seconds of a pass that does nothing."""
        source = self.source
        return self._values * self._value_bytes / 4 * source.engine.rates.read * source.read_cost

    def _product(self, vectors: int) -> float:
        """A pass that multiplies by X and by Xᵀ, each with a multiplication and an addition."""
        return self._read + 4 * vectors * self._values * self._flop * self.source.product_cost

    def _direct(self, k: int, size: int, effort: float) -> Cost:
        engine, batch = self.source.engine, self._batch
        effort *= engine.products.gram_effort(size, self.dtype)
        seconds = self._read + effort * size * self._values * self._flop
        seconds += _MATRIX_SWEEPS * batch * size**2 * engine.rates.read
        dense, iterative = decompositions(
            Iteration.on_matrix(engine, size, batch, self.residual), k
        )
        matrix = matrix_bytes(size, batch)
        forming = self._block_bytes(
            size, size * (_SQUARE_BLOCK if batch == 1 else _BATCH_SQUARE_BLOCK)
        )
        peak = _FORMING_COPIES * matrix + max(forming, min(dense.bytes, iterative.bytes))
        # Without room for `eigh`, a stalled iteration or small components would have no way out.
        is_safe = has_room(engine, _FORMING_COPIES * matrix + dense.bytes)
        return Cost(
            seconds + min(dense.seconds, iterative.seconds) if is_safe else LAST_RESORT, peak
        )

    def _iterative(self, k: int, size: int) -> Cost:
        seconds, size_in_bytes = self.iteration(size).cost(k)
        return Cost(
            self._read + _FLATTER_RISK * seconds,
            size_in_bytes + self._block_bytes(size, _THIN_BLOCK),
        )

    def _lifted(self, k: int, cost: Cost) -> Cost:
        """With a pass for the moments before, and one after that turns vectors into components."""
        entries = self._batch * k * self.source.n_features
        lifting = self._product(k) / 2 + _LIFTING_SWEEPS * entries * self.source.engine.rates.read
        return self._with_model(k, Cost(cost.seconds + self._read + lifting, cost.bytes))

    def _with_model(self, k: int, cost: Cost) -> Cost:
        """Components are held twice over while they are orthogonalised, signed or copied."""
        per_feature = 2 * k * self._value_bytes + _MOMENT_ROWS * _WIDE_BYTES
        return cost._replace(bytes=cost.bytes + self._batch * self.source.n_features * per_feature)

    def _block_bytes(self, size: int, length: int) -> int:
        """Prepared copies of a block of `length` rows, or columns, that each have this `size`."""
        return _BLOCK_COPIES * self._value_bytes * min(self._batch * size * length, self._values)
