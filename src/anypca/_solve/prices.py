"""Rough seconds and bytes of each step of a fit, from shapes alone. Only ratios of seconds count.

Seconds are counts of work times the device's `Rates`. No timing ever enters, so that the same call
always takes the same steps.
"""

import math
from typing import NamedTuple

from anypca._backend import DType
from anypca._linalg import HOST, Engine
from anypca._linalg.memory import has_room
from anypca._rows.source import Source
from anypca._solve.contract import ROW_RESOLUTION, Contract

# To find k pairs where variances fall as 1/i, Lanczos multiplies so many vectors for each pair, and
# so many more blocks than the residual is to have digits. Noise takes several times as many.
_VECTORS_PER_PAIR, _EXTRA_STEPS, FLAT_SLOWDOWN = 3, 2, 3
_NARROWEST, _WIDEST = 8, 128  # blocks. BLAS is fastest on multiples of the first
_FEWEST_BLOCKS = 6  # that have to fit into the space, and into the largest `eigh`
_CHECKS = 2.5  # all of an iteration's checks, in decompositions of its largest projected matrix
_CHECK_GROWTH = 2.5  # their seconds grow as this power of that matrix's size
_HANDLING_READS = 40  # adding up, scaling and copying a float64 entry, in reads of a float32
_COLUMN_SECONDS = 1e-5  # the latency of a card's `eigh` for each column, from published timings

# How many float64 arrays of a kind exist at the peak.
EIGH_COPIES = 4  # of a matrix: LAPACK's input, twice that as workspace, and the eigenvectors
REFINING_COPIES = 18  # with an SVD's workspace, the basis, its products, and their Gram matrix
_BASIS_COPIES = 3  # of an iteration's basis, while it moves to storage that is half as long again


class Price(NamedTuple):
    """The seconds of multiplying a block of vectors."""

    fixed: float
    per_vector: float

    def of(self, vectors: float) -> float:
        return self.fixed + vectors * self.per_vector


def of_pass(source: Source, dtype: DType) -> Price:
    """By X and then by Xᵀ, each with a multiplication and an addition for every value."""
    rates, (values, flop, read) = source.engine.rates, _work(source, dtype)
    return Price(rates.step + values * read, 4 * values * flop * source.product_cost)


def of_stored(engine: Engine, size: int, batch: int = 1, effort: float = 1.0) -> Price:
    """By a float64 matrix. The host's fixed costs are those of a pass, which has two products."""
    rates, entries = engine.rates, 2 * effort * batch * size**2
    fixed = rates.step + entries * rates.read
    return Price(fixed / 2 if engine.on_host else fixed, entries * rates.wide_flop)


def forming(source: Source, dtype: DType, is_transposed: bool) -> float:
    """The seconds of XᵀX, or of X·Xᵀ."""
    engine, (values, flop, read) = source.engine, _work(source, dtype)
    size, effort = (
        (n_stored(source), 1.0) if is_transposed else (source.n_features, source.gram_cost)
    )
    effort *= engine.products.gram_effort(size, dtype)
    handling = _HANDLING_READS * math.prod(source.batch_shape) * size**2 * engine.rates.read
    return values * (read + effort * size * flop) + handling


def n_stored(source: Source) -> int:
    """The rows that a pass reads, with or without weight."""
    return max(source.n_rows, source.column_length or 0)


def _work(source: Source, dtype: DType) -> tuple[int, float, float]:
    """The number of values, and the seconds of an operation on one and of reading it."""
    engine, rates = source.engine, source.engine.rates
    values = math.prod(source.batch_shape) * n_stored(source) * source.n_features
    if dtype == engine.xp.float32:
        return values, rates.flop, rates.read * source.read_cost
    return values, rates.wide_flop, 2 * rates.read * source.read_cost


def eigh(engine: Engine, size: float, batch: int = 1) -> float:
    """A device's latency counts for each matrix of a batch that it decomposes one at a time."""
    on_host = engine.on_host or engine.decompose.prefers_host(int(size), batch)
    square, cube = (HOST if on_host else engine).rates.eigh
    starts = 0 if on_host else 1 if size <= engine.decompose.widest_batched_eigh else batch
    return max(batch * (square * size**2 + cube * size**3), starts * _COLUMN_SECONDS * size)


def matrix_bytes(size: int, batch: int = 1) -> int:
    return 8 * batch * size**2


def can_decompose(engine: Engine, size: int, batch: int, copies: int = EIGH_COPIES) -> bool:
    """Whether the device can take an `eigh` of this `size`, and so many copies of its matrix."""
    needed = copies * matrix_bytes(size, batch)
    return size <= engine.decompose.widest_eigh and has_room(engine, needed)


class Lanczos(NamedTuple):
    """Block Lanczos on `batch` matrices of this `size`, whose products have this price."""

    engine: Engine
    product: Price
    size: int
    batch: int
    contract: Contract

    @property
    def digits(self) -> float:
        """Of the residual. No contract asks for one below the rounding of the data."""
        residual = max(self.contract.residual, ROW_RESOLUTION * self.contract.eps)
        return max(-math.log10(residual), 1)

    def vectors(self, k: int, width: int) -> float:
        """How many it usually multiplies to find `k` pairs."""
        return min(_VECTORS_PER_PAIR * k + (_EXTRA_STEPS + self.digits) * width, self.size)

    def width(self, k: int) -> int:
        """Narrow blocks take fewer vectors, and more passes. The best balances the two."""
        (fixed, per_vector), fewest = self.step(k), self.vectors(k, _NARROWEST)
        per_vector += _CHECK_GROWTH * _CHECKS * eigh(self.engine, fewest, self.batch) / fewest
        best = math.sqrt(
            _VECTORS_PER_PAIR * k * fixed / ((_EXTRA_STEPS + self.digits) * per_vector)
        )
        room = min(self.size, self.engine.decompose.widest_eigh) / _FEWEST_BLOCKS
        return max(int(min(best, room, _WIDEST) / _NARROWEST), 1) * _NARROWEST

    def seconds(self, vectors: float, k: int, width: int) -> float:
        held = min(vectors, self.size, restart_length(k, width))
        checks = _CHECKS * eigh(self.engine, held, self.batch)
        return vectors / width * self.step(k).of(width) + checks

    def step(self, k: int) -> Price:
        """It also makes two products with the basis, which is on average half grown."""
        rates, entries = self.engine.rates, self.batch * self.size
        basis = 2 * entries * self.vectors(k, _NARROWEST)
        handling = entries * _HANDLING_READS * rates.read
        fixed, per_vector = self.product
        return Price(fixed + basis * rates.read, per_vector + basis * rates.wide_flop + handling)

    def usual_seconds(self, k: int) -> float:
        width = self.width(k)
        return self.seconds(self.vectors(k, width), k, width)

    def bytes(self, k: int) -> float:
        width, widest = self.width(k), self.engine.decompose.widest_eigh
        if min(shortest_length(k, width), self.size) > widest:
            return math.inf
        needed = max(restart_length(k, _NARROWEST), shortest_length(k, width))
        longest = int(min(needed, self.size, widest))
        checking = (2 + EIGH_COPIES) * matrix_bytes(longest, self.batch)
        joining_stages = REFINING_COPIES * matrix_bytes(k, self.batch)
        return longest * self.vector_bytes + max(checking, joining_stages)

    @property
    def vector_bytes(self) -> int:
        """The memory that each vector of the basis takes at the peak."""
        return _BASIS_COPIES * 8 * self.batch * self.size


def restart_length(k: int, width: int) -> int:
    """A basis so long that restarting it for `k` pairs hardly slows the convergence."""
    return 4 * k + 8 * width


def shortest_length(k: int, width: int) -> int:
    """The shortest basis with which a restart still makes progress."""
    return k + 4 * width
