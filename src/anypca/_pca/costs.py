"""The cost model: rough seconds and bytes of each solver. Only ratios of seconds are ever used.

Seconds are counts of work times the device's `Rates`. The counts are read off the algorithms, but
for those marked as fitted. `python benchmarks/costs.py` fits these again and measures a CPU's
rates, and `python benchmarks/sweep.py` shows how often the plan that results is the best one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from anypca._backend import DType
from anypca._linalg import Engine
from anypca._linalg.memory import has_room
from anypca._linalg.rates import Rates
from anypca._rows.source import Source
from anypca._solve.contract import ROW_RESOLUTION


class LengthFit(NamedTuple):
    """How many vectors block Lanczos multiplies to find k pairs.

    Each pair takes some vectors, and the run some steps of a whole block. Both grow with the digits
    that the residual is to have, and the steps also with log k.
    """

    per_pair: float
    per_pair_and_digit: float
    steps: float
    steps_per_digit: float
    steps_per_log: float
    steps_per_log_and_digit: float

    def vectors_and_steps(self, k: int, residual: float) -> tuple[float, float]:
        digits = residual_digits(residual)
        steps = self.steps + self.steps_per_digit * digits
        steps += (self.steps_per_log + self.steps_per_log_and_digit * digits) * math.log(k)
        return (self.per_pair + self.per_pair_and_digit * digits) * k, steps


# Fitted, for variances that fall as 1/i and for the flat spectrum of noise.
FALLING = LengthFit(1.7, 0.143, 1.4, 0.7, 0.3, 0.15)
FLAT = LengthFit(3.0, 1.0, 15.0, 5.0, 0.0, 0.0)
# They are fitted at this size. The gaps at the edge of noise shrink as size^(-2/3), so its length
# grows as the cube root.
FITTED_SIZE = 4000
# Fitted: an SVD reads the data so many times, and takes as long as forming so many covariances in
# float32, and decomposing so many.
SVD_READS, SVD_COVARIANCES, SVD_DECOMPOSITIONS = 40, 40, 4

_WIDTHS = (8, 16, 32, 48, 64, 128)  # of blocks. BLAS is slow on narrower ones
_CHECKS = 2.5  # all of an iteration's checks, in decompositions of its largest projected matrix
# Orthonormalising, scaling and storing an entry of a block: in reads of a float32, and in
# operations for each of the block's rows.
_BLOCK_READS, _BLOCK_OPERATIONS = 40, 16
SHORTEST_RESTART = 256  # a shorter basis costs so little that restarting it only loses
_MATRIX_READS = 40  # adding up, scaling and copying an entry of a matrix, in reads of a float32
_COMPONENT_READS = 10  # likewise, measuring, signing and copying an entry of a lifted component
# The host's width is chosen for pairs that take so many times the fitted vectors, as those of real
# weights and word counts do. A width that suits a long run loses little on a short one.
_SLOW_PAIRS = 1.6
_FLATTER_RISK = 1.12  # an iteration has to win by this much, as the spectrum may be flatter
LAST_RESORT = 1e100  # the seconds of a method that is to be taken only if no other has room

_WIDE_BYTES = 8
# How many arrays of a kind exist at the peak.
_FORMING_COPIES = 2  # of a matrix: as it was summed, and in the units of the solver
_PARTIAL_SUMS = 2  # beside those: what workers have summed, until it is added to the total
EIGH_COPIES = 4  # or later: LAPACK's input, twice that as workspace, and the eigenvectors
_SVD_COPIES = 10  # likewise for an SVD
REFINING_COPIES = _SVD_COPIES + 8  # with the basis, its products, and forms of their Gram matrix
_BASIS_COPIES = 3  # of an iteration's basis, while it moves to storage that is half as long again
_BLOCK_COPIES = 2  # of a block: as it is shifted, and as it is weighted or multiplied
_COMPONENT_COPIES = 2  # and one in float64, while null ones are drawn or all are orthogonalised
_MOMENT_ROWS = 16  # in the moments, and in what is derived from them
# The least length of a block. Where each block gives a matrix, it is a multiple of that one's size.
_THIN_BLOCK, _SQUARE_BLOCK, _BATCH_SQUARE_BLOCK = 64, 2, 8


class Cost(NamedTuple):
    seconds: float
    bytes: float


_IMPOSSIBLE = Cost(math.inf, math.inf)


def residual_digits(residual: float) -> float:
    return max(-math.log10(residual + math.ulp(1.0)), 1)


def eigh(rates: Rates, size: float) -> float:
    square, cube = rates.eigh
    return square * size**2 + cube * size**3


def matrix_bytes(size: int, batch: int) -> int:
    return _WIDE_BYTES * batch * size**2


def restart_length(k: int, width: int) -> int:
    """A basis so long that restarting it for `k` pairs hardly slows the convergence."""
    return 4 * k + 8 * width


class Iteration(NamedTuple):
    """Block Lanczos on `batch` operators of this `size`, to a relative `residual`."""

    engine: Engine
    rates: Rates
    size: int
    batch: int
    residual: float
    product: Callable[[int], float]  # the seconds that multiplying so many vectors takes
    is_flat: bool = False  # whether the spectrum is that of noise, or else falls as 1/i

    @classmethod
    def on_matrix(
        cls, engine: Engine, size: int, batch: int, residual: float, effort: float = 1.0
    ) -> "Iteration":
        """`effort` is the cost of a product, relative to one with a stored float64 matrix."""
        rates, entries = engine.rates, effort * batch * size**2
        if engine.on_host:  # half of a step's overhead there is that of a pass over the rows
            rates = rates._replace(step=rates.step / 2)

        def product(vectors: int) -> float:
            return 2 * entries * (rates.read + vectors * rates.wide_flop)

        return cls(engine, rates, size, batch, residual, product)

    @property
    def vector_bytes(self) -> int:
        """The memory that each vector of the basis takes at the peak."""
        return _BASIS_COPIES * _WIDE_BYTES * self.batch * self.size

    def length(self, k: int, width: int) -> float:
        """How many vectors it multiplies to find `k` pairs."""
        vectors, steps = (FLAT if self.is_flat else FALLING).vectors_and_steps(k, self.residual)
        growth = (self.size / FITTED_SIZE) ** (1 / 3) if self.is_flat else 1
        return growth * (vectors + steps * width)

    def seconds(self, k: int, length: float, width: int) -> float:
        """For a run that multiplies `length` vectors."""
        rates, length = self.rates, min(length, self.size)
        held = min(length, max(restart_length(k, width), SHORTEST_RESTART))
        # A step makes two products with the basis, which is on average half grown.
        of_basis = held / 2 * (4 * width * rates.wide_flop + 4 * rates.read)
        of_block = width * (_BLOCK_OPERATIONS * width * rates.wide_flop + _BLOCK_READS * rates.read)
        step = self.product(width) + self.batch * self.size * (of_basis + of_block) + rates.step
        checks = _CHECKS * length / max(held, 1)
        # The host takes so many steps that rounding their rough count would only blur a choice.
        steps = length / width if self.engine.on_host else math.ceil(length / width)
        return steps * step + checks * self.batch * eigh(rates, held)

    def check_is_dearer(self, length: float, width: int) -> bool:
        """Whether checking a basis takes longer than adding a block to it."""
        check, step = self.batch * eigh(self.rates, length), self.product(width)
        if self.engine.on_host:  # where the many small operations of a check outweigh a step's
            return check + self.rates.step > step
        return check > step + self.rates.step

    def best(self, k: int) -> tuple[float, int]:
        """The seconds, and the best width. Narrow blocks take fewer vectors, and more passes."""
        padding = (_SLOW_PAIRS - 1) * FALLING.vectors_and_steps(k, self.residual)[0]
        padding = padding if self.engine.on_host else 0
        width = min(_WIDTHS, key=lambda w: self.seconds(k, self.length(k, w) + padding, w))
        return self.seconds(k, self.length(k, width), width), width

    def cost(self, k: int) -> Cost:
        seconds, width = self.best(k)
        longest = min(restart_length(k, width), self.size)
        if longest > self.engine.decompose.widest_eigh:
            return _IMPOSSIBLE
        checking = (_FORMING_COPIES + EIGH_COPIES) * matrix_bytes(longest, self.batch)
        joining_stages = REFINING_COPIES * matrix_bytes(k, self.batch)
        return Cost(seconds, longest * self.vector_bytes + max(checking, joining_stages))


def decompositions(iteration: Iteration, k: int) -> tuple[Cost, Cost]:
    """For `k` pairs of a matrix that is at hand: the costs of `eigh`, and of Lanczos."""
    rates, size, batch = iteration.rates, iteration.size, iteration.batch
    dense = Cost(batch * eigh(rates, size), EIGH_COPIES * matrix_bytes(size, batch))
    is_futile = (
        restart_length(k, min(_WIDTHS) // 2) >= size or dense.seconds < iteration.engine.rates.step
    )
    return (
        _IMPOSSIBLE if size > iteration.engine.decompose.widest_eigh else dense,
        _IMPOSSIBLE if is_futile else iteration.cost(k),
    )


def iterates_narrow_first(source: Source, dtype: DType) -> bool:
    """For a fit with products in `dtype`. A device would have to wait for the test that follows."""
    return source.engine.on_host and dtype != source.dtype


class Workload:
    """A fit of `source`, with products in `dtype`, to a relative `residual`.

    The methods that take a number of components, `k`, each price one method.
    """

    def __init__(
        self, source: Source, dtype: DType, residual: float, is_flat: bool = False
    ) -> None:
        self.source, self.dtype, self._is_flat = source, dtype, is_flat
        # No contract asks for a residual below the rounding of the data.
        self._residual = max(residual, ROW_RESOLUTION * source.engine.eps(source.dtype))
        self._engine, self._rates = source.engine, source.engine.rates
        self._batch, self._features = math.prod(source.batch_shape), source.n_features
        self._rows = max(source.n_rows, source.column_length or 0)  # those without weight too
        self._values = self._batch * self._rows * self._features
        self._value_bytes = int(self._engine.xp.finfo(dtype).bits) // 8
        self._flop = self._rates.wide_flop if self._value_bytes == _WIDE_BYTES else self._rates.flop
        # The seconds of a pass that does nothing but read.
        self._pass = self._values * self._value_bytes / 4 * self._rates.read * source.read_cost

    def if_flat(self) -> "Workload":
        return Workload(self.source, self.dtype, self._residual, is_flat=True)

    def covariance(self, k: int) -> Cost:
        return self._with_model(k, self._direct(k, self._features, self.source.gram_cost))

    def gram(self, k: int) -> Cost:
        return self._lifted(k, self._direct(k, self._rows, effort=1))

    def krylov(self, k: int) -> Cost:
        return self._with_model(k, self._iterative(k, self._features))

    def krylov_on_rows(self, k: int) -> Cost:
        return self._lifted(k, self._iterative(k, self._rows))

    def svd(self, k: int) -> Cost:
        rates, short = self._rates, min(self._rows, self._features)
        if short > self._engine.decompose.widest_eigh:
            return _IMPOSSIBLE
        per_value = SVD_READS * rates.read + SVD_COVARIANCES * short * rates.wide_flop / 2
        seconds = self._pass + self._values * per_value
        seconds += SVD_DECOMPOSITIONS * self._batch * eigh(rates, short)
        triangle = _WIDE_BYTES * self._batch * short * self._features
        size = _SVD_COPIES * triangle + (REFINING_COPIES - _SVD_COPIES) * matrix_bytes(
            short, self._batch
        )
        size += 2 * self._block_bytes(self._features, is_square=True)
        return self._with_model(k, Cost(seconds, size))

    def iteration(self, size: int) -> Iteration:
        """Lanczos on the data themselves, from the side that has this `size`."""
        how = self._batch, self._residual, self._product, self._is_flat
        return Iteration(self._engine, self._rates, size, *how)

    def _product(self, vectors: int) -> float:
        """A pass that multiplies by X and by Xᵀ, each with a multiplication and an addition."""
        return self._pass + 4 * vectors * self._values * self._flop * self.source.product_cost

    def _direct(self, k: int, size: int, effort: float) -> Cost:
        engine, batch = self._engine, self._batch
        effort *= engine.products.gram_effort(size, self.dtype)
        seconds = self._pass + effort * size * self._values * self._flop
        seconds += _MATRIX_READS * batch * size**2 * self._rates.read
        on_matrix = Iteration.on_matrix(engine, size, batch, self._residual)
        dense, lanczos = decompositions(on_matrix._replace(is_flat=self._is_flat), k)
        seconds += min(dense.seconds, lanczos.seconds)
        matrix = matrix_bytes(size, batch)
        held = _FORMING_COPIES * matrix
        forming = _PARTIAL_SUMS * matrix + self._block_bytes(size, is_square=True)
        if self.source.matrix_eps:  # the matrix is there already, and is only scaled
            held, forming = matrix, 0
        peak = held + max(forming, min(dense.bytes, lanczos.bytes))
        # Without room for `eigh`, a stalled iteration or small components would have no way out.
        return Cost(seconds if has_room(engine, held + dense.bytes) else LAST_RESORT, peak)

    def _iterative(self, k: int, size: int) -> Cost:
        cost, blocks = self.iteration(size).cost(k), self._block_bytes(size, is_square=False)
        if iterates_narrow_first(self.source, self.dtype):
            narrow = Workload(self.source, self.source.dtype, self._residual, self._is_flat)
            cost = cost._replace(seconds=narrow.iteration(size).cost(k).seconds + self._product(k))
        return Cost(self._pass + _FLATTER_RISK * cost.seconds, cost.bytes + blocks)

    def _lifted(self, k: int, cost: Cost) -> Cost:
        """With a pass for the moments before, and one after that turns vectors into components."""
        entries = self._batch * k * self._features
        lifting = self._product(k) / 2 + _COMPONENT_READS * entries * self._rates.read
        return self._with_model(k, Cost(cost.seconds + self._pass + lifting, cost.bytes))

    def _with_model(self, k: int, cost: Cost) -> Cost:
        per_feature = _COMPONENT_COPIES * k * self._value_bytes + (k + _MOMENT_ROWS) * _WIDE_BYTES
        return Cost(cost.seconds, cost.bytes + self._batch * self._features * per_feature)

    def _block_bytes(self, size: int, is_square: bool) -> int:
        """For blocks of rows, or of columns, that each have this `size`."""
        length = _THIN_BLOCK
        if is_square:
            length = size * (_SQUARE_BLOCK if self._batch == 1 else _BATCH_SQUARE_BLOCK)
        return _BLOCK_COPIES * self._value_bytes * min(self._batch * size * length, self._values)
