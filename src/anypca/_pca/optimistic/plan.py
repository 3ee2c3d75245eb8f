"""Whether the optimistic route suits a fit, and in which precision. Shapes alone decide."""

import math

from anypca._backend import DType
from anypca._linalg.memory import has_room
from anypca._pca import costs
from anypca._pca.options import Options
from anypca._rows.dense import DenseRows
from anypca._rows.scatter import Measurement
from anypca._solve.contract import ROW_RESOLUTION, Contract

# Up to this many values, the host forms a matrix in float64 faster than it checks one in float32.
_FEW_VALUES = 2**18
_TINY_PRODUCT = 1e6  # multiplications, up to which float32 saves less than its shift costs
_UNTHREADED_VALUES, _UNTHREADED_SIZE = 6000, 32  # below these BLAS keeps to one thread by itself
_LEADING_PART = 1 / 3  # of the components. Later ones are often too small for float32's products
_AMPLE_MARGIN = 1e6  # products whose ε is this far below the allowed residual have digits to spare
# Up to this size the host decomposes a matrix, or iterates on it, in less time than a device does.
_SMALL_SIZE = 72
# On a device, a product that takes no longer than this many steps of Lanczos is cheaper than any
# iteration on the rows.
_CHEAP_STEPS = 5
# On the host the route only saves fixed costs, and a failure wastes its product. These are the
# largest matrix, and the longest product in steps, that repay the risk. Few components seldom fail.
_HOST_LIMITS, _HOST_LIMITS_FOR_FEW = (128, 2), (320, 10)
_MATRICES = 4  # of float64 that exist at once
_LARGEST_COPY = 2**30  # bytes of prepared rows that exist at once, if the input is no smaller
# Wide data's components are made orthonormal in float64, which is cheap only if they are few.
_ROWS_FOR_EACH_COMPONENT = 4
_SINGLE_BYTES = 4
_LIFTING_BYTES = 24  # for each entry of a component, which exists twice in float32 and in float64


def plan(source: DenseRows, options: Options, k: int, contract: Contract) -> list[Measurement]:
    """The measurements to try in turn, which are none if the careful route is the faster."""
    engine, n, d = source.engine, source.column_length, source.n_features
    size, batch = min(n, d), math.prod(source.batch_shape)
    if options.solver != "auto" or source.read_cost > 1:
        return []
    if options.standardize and not options.center:
        return []  # that needs moments both about the mean and about 0
    count = None if options.is_share else k
    if count is not None and (k > source.n_rows - options.center or not can_lift(source, k)):
        return []
    values = batch * n * d
    dtypes = _dtypes(source, values, size, count, contract)
    if not _pays(source, dtypes[0], values, size, count, contract):
        return []
    copies = min(_SINGLE_BYTES * values, _LARGEST_COPY)
    if not has_room(engine, _MATRICES * costs.matrix_bytes(size, batch) + copies):
        return []
    moves_to_host = engine.wide == engine.xp.float32 or (size <= _SMALL_SIZE and batch == 1)
    how = bool(options.center), bool(options.standardize), options.weight_kind, moves_to_host
    ample_eps = (contract.residual + ROW_RESOLUTION * contract.eps) / _AMPLE_MARGIN
    is_tiny = values <= _UNTHREADED_VALUES and size < _UNTHREADED_SIZE
    return [
        Measurement(source, dtype, *how, engine.on_host and engine.eps(dtype) < ample_eps, is_tiny)
        for dtype in dtypes
    ]


def _dtypes(
    source: DenseRows, values: int, size: int, k: int | None, contract: Contract
) -> list[DType]:
    """Those of the products. If the rounding of one proves too coarse, the next is tried."""
    engine, narrow = source.engine, source.dtype
    if narrow == engine.wide or not engine.on_host:
        return [narrow]
    if engine.products.gram_rounding(narrow, size) >= contract.residual:
        return [engine.wide]
    if values > _FEW_VALUES and size == source.n_features:
        return [narrow]  # here a pass that checks the result costs less than another product
    is_worth_trying = _is_few(k, size) and values * size > _TINY_PRODUCT
    return [narrow, engine.wide] if is_worth_trying else [engine.wide]


def _is_few(k: int | None, size: int) -> bool:
    """None stands for a share of the variance, which may take any number of components."""
    return k is not None and k <= _LEADING_PART * size


def can_lift(source: DenseRows, k: int) -> bool:
    """Whether `k` components are few enough to be lifted. Only wide data need that."""
    n, d = source.column_length, source.n_features
    if n >= d:
        return True
    needed = _LIFTING_BYTES * math.prod(source.batch_shape) * k * d
    return _ROWS_FOR_EACH_COMPONENT * k <= n and has_room(source.engine, needed)


def _pays(
    source: DenseRows, dtype: DType, values: int, size: int, k: int | None, contract: Contract
) -> bool:
    engine, rates = source.engine, source.engine.rates
    flop = rates.wide_flop if dtype == engine.wide else rates.flop
    seconds = values * (size * flop * engine.products.gram_effort(size, dtype) + rates.read)
    if engine.on_host:
        largest, steps = _HOST_LIMITS_FOR_FEW if _is_few(k, size) else _HOST_LIMITS
        return size <= largest and seconds <= steps * rates.step
    if seconds <= _CHEAP_STEPS * rates.step:
        return True
    workload, count = costs.Workload(source, dtype, contract.residual), k or size
    direct = workload.covariance if size == source.n_features else workload.gram
    iterative = workload.krylov if size == source.n_features else workload.krylov_on_rows
    return direct(count).seconds <= iterative(count).seconds
