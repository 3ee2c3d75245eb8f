"""Which solver a fit takes: the fastest that has room, by their prices. No data are read."""

import math
from bisect import bisect_left
from collections.abc import Collection
from typing import Literal, NamedTuple, NoReturn, get_args

from anypca._backend.jobs import OutOfMemory
from anypca._linalg.memory import Room, require_memory
from anypca._rows.source import Source
from anypca._solve import prices
from anypca._solve.pairs import Request

Solver = Literal["auto", "covariance", "gram", "svd", "krylov"]
SOLVERS: tuple[Solver, ...] = get_args(Solver)

_FEW_FEATURES = 128  # up to which a covariance costs less than a few passes, and than choosing
# An SVD takes as long as forming so many covariances in float64, and decomposing so many.
_SVD_COVARIANCES, _SVD_DECOMPOSITIONS = 20, 4
_LAST_RESORT = 1e100  # the seconds of a solver that is to be taken only if no other has room

# How many arrays of a kind exist at the peak.
_FORMED_COPIES = 2  # of a matrix: as it was summed, and in the units of the solver
_PARTIAL_SUMS = 2  # beside those: what workers have summed, until it is added to the total
_SVD_COPIES = 10  # of a triangle, with LAPACK's workspace
_BLOCK_COPIES = 2  # of a block: as it is shifted, and as it is weighted or multiplied
_COMPONENT_COPIES = 2  # and one in float64, while null ones are drawn or all are orthogonalised
_MOMENT_ROWS = 16  # in the moments, and in what is derived from them
# The least length of a block. Where each block gives a matrix, it is a multiple of that one's size.
_THIN_BLOCK, _SQUARE_BLOCK, _BATCH_SQUARE_BLOCK = 64, 2, 8


class Choice(NamedTuple):
    solver: Solver
    is_transposed: bool  # whether it works on X·Xᵀ
    reason: str
    affordable: float = math.inf  # the most components that it has room for
    budget: float = math.inf  # the seconds after which an iteration makes way for the next best


def choose(
    source: Source, request: Request, asked: Solver, failed: Collection[Solver] = (), least: int = 1
) -> Choice | None:
    """Among the solvers that have not `failed`, and that have room for `least` components."""
    solvers = [solver for solver in _offered(source, asked) if solver not in failed]
    fit = _Fit(source, request)
    is_small = source.n_features <= min(source.n_rows, _FEW_FEATURES) and asked == "auto"
    if is_small and not failed and fit.has_room("covariance", request.count):
        return Choice("covariance", False, _reason(source, asked, "there are few features"))

    # A share's count is unknown, so it is priced for what variances that fall as 1/i would need.
    k = math.ceil(request.count ** (request.share or 1))
    affordable = {solver: fit.affordable(solver) for solver in solvers}
    seconds = {
        solver: fit.seconds(solver, k) if count >= k else math.inf
        for solver, count in affordable.items()
        if count >= least
    }
    if not seconds:
        return None
    best, *others = sorted(seconds, key=lambda solver: (seconds[solver], -affordable[solver]))
    reason, budget = "no other solver has room on the device", math.inf
    if others and seconds[others[0]] < _LAST_RESORT:
        ratio, budget = seconds[others[0]] / seconds[best], fit.seconds(others[0], k, is_flat=True)
        reason = f"it was predicted to be {ratio:.1f}× as fast as the next best, {others[0]}"
    reason = _reason(source, asked, reason)
    return Choice(best, fit.is_transposed(best), reason, affordable[best], budget)


def refuse(source: Source, request: Request, asked: Solver, count: int | None = None) -> NoReturn:
    """Raise the error for a fit that no solver has room for. A share has proved to take `count`."""
    engine, fit, remedy = source.engine, _Fit(source, request), "Ask for fewer components"
    k = count or (request.count if request.share is None else 1)
    needed = min(fit.bytes(solver, k) for solver in _offered(source, asked))
    shape = " × ".join(map(str, source.shape))
    task = f"Finding {k} components of {shape} data with solver={asked!r}"
    if count:
        task, remedy = f"The share takes at least {count} components. {task}", "Lower the share"
    if asked != "auto":
        remedy = 'Use solver="auto"'
    if needed == math.inf:
        raise ValueError(
            f"{task} takes a wider decomposition than this device's limit of "
            f"{engine.decompose.widest_eigh}. {remedy}, or move the data to the CPU."
        )
    if source.batch_shape:
        remedy += ", or fit a part of the batch at a time"
    require_memory(engine, needed, task, f"{remedy}.")
    raise OutOfMemory(f"{task} needs all of the memory that is available. {remedy}.")


def _offered(source: Source, asked: Solver) -> list[Solver]:
    offered: list[Solver] = ["covariance"]
    lack = "needs the rows, but only their moments are kept."
    if source.has_rows:
        offered += ["krylov", "svd"] if source.column_length is None else ["gram", "krylov", "svd"]
        lack = 'reads whole columns, which this source cannot offer. Use solver="auto".'
    if asked not in ("auto", *offered):
        raise ValueError(f"solver={asked!r} {lack}")
    return offered if asked == "auto" else [asked]


def _reason(source: Source, asked: Solver, otherwise: str) -> str:
    if not source.has_rows:
        return "only the covariance matrix is known"
    return otherwise if asked == "auto" else "it was asked for"


class _Fit:
    """The seconds and the bytes that each solver takes for `k` components."""

    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._request, self._engine = source, request, source.engine
        self._batch, self._rows = math.prod(source.batch_shape), prices.n_stored(source)
        self._room = Room(source.engine)

    def is_transposed(self, solver: Solver) -> bool:
        """Lanczos takes the shorter side, unless it has guesses of the components."""
        source = self._source
        is_wide = source.column_length is not None and source.column_length < source.n_features
        return solver == "gram" or (
            solver == "krylov" and is_wide and self._request.guesses is None
        )

    def has_room(self, solver: Solver, k: int) -> bool:
        return self._room.holds(self.bytes(solver, k))

    def affordable(self, solver: Solver) -> int:
        """The most components that it has room for, of those that may be wanted."""
        most = self._request.count
        if self.has_room(solver, most):
            return most
        if self._request.share is None:
            return 0
        return bisect_left(range(1, most), True, key=lambda k: not self.has_room(solver, k))

    def seconds(self, solver: Solver, k: int, is_flat: bool = False) -> float:
        source, engine, batch, size = self._source, self._engine, self._batch, self._size(solver)
        passes = prices.of_pass(source, source.dtype)
        # The transposed side takes a pass for the moments, and one that lifts its vectors.
        lifting = passes.fixed + passes.of(k) / 2 if self.is_transposed(solver) else 0
        if solver == "krylov":
            measuring = 0 if lifting else passes.fixed
            return measuring + self._lanczos(passes, size).usual_seconds(k) + lifting
        if solver == "svd":
            forming = prices.forming(source, engine.wide, self._rows < source.n_features)
            decomposing = _SVD_DECOMPOSITIONS * prices.eigh(engine, size, batch)
            latency = 0 if engine.on_host else 2 * passes.fixed  # as a small one stays on a device
            return _SVD_COVARIANCES * forming + decomposing + latency
        # Without room for `eigh`, a stalled iteration or small components would have no way out.
        if not prices.can_decompose(engine, size, batch, _FORMED_COPIES + prices.EIGH_COPIES):
            return _LAST_RESORT
        iterating = self._lanczos(prices.of_stored(engine, size, batch), size).usual_seconds(k)
        decomposing = min(
            prices.eigh(engine, size, batch), iterating * prices.FLAT_SLOWDOWN**is_flat
        )
        return prices.forming(source, source.dtype, solver == "gram") + decomposing + lifting

    def bytes(self, solver: Solver, k: int) -> float:
        source, engine, batch, size = self._source, self._engine, self._batch, self._size(solver)
        matrix, width = prices.matrix_bytes(size, batch), 4 if source.signature.single else 8
        model = batch * source.n_features * (_COMPONENT_COPIES * k * width + (k + _MOMENT_ROWS) * 8)
        length = size * (_SQUARE_BLOCK if batch == 1 else _BATCH_SQUARE_BLOCK)
        length = min(
            _THIN_BLOCK if solver == "krylov" else length, self._rows * source.n_features // size
        )
        blocks = _BLOCK_COPIES * width * batch * size * length
        is_too_wide = size > engine.decompose.widest_eigh

        if solver == "krylov":
            return (
                model + blocks + self._lanczos(prices.of_pass(source, source.dtype), size).bytes(k)
            )
        if solver == "svd":
            triangles = _SVD_COPIES * 8 * batch * size * source.n_features
            refining = (prices.REFINING_COPIES - _SVD_COPIES) * matrix
            return math.inf if is_too_wide else model + 2 * blocks + triangles + refining
        decomposing = math.inf if is_too_wide else prices.EIGH_COPIES * matrix
        if size > _FEW_FEATURES and prices.restart_length(k, 4) < size:
            iterating = self._lanczos(prices.of_stored(engine, size, batch), size).bytes(k)
            decomposing = min(decomposing, iterating)
        if not source.has_rows:  # the matrix is there already, and is only scaled
            return model + matrix + decomposing
        return model + _FORMED_COPIES * matrix + max(_PARTIAL_SUMS * matrix + blocks, decomposing)

    def _size(self, solver: Solver) -> int:
        if solver == "svd":
            return min(self._rows, self._source.n_features)
        return self._rows if self.is_transposed(solver) else self._source.n_features

    def _lanczos(self, product: prices.Price, size: int) -> prices.Lanczos:
        return prices.Lanczos(self._engine, product, size, self._batch, self._request.contract)
