"""Rows to features, of which a kernel component's score is a linear function.

The features are a row's kernel values against some centres, or else an explicit map. Centring
removes a constant from a kernel, so one may be left out where that saves digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from anypca._accuracy.contract import Contract
from anypca._backend import Array, DType, convert, library_of
from anypca._inputs.checks import as_array
from anypca._kernel.kernel import Kernel, KernelFunction
from anypca._linalg import Engine, engine_of

FeatureMap: TypeAlias = Callable[[Array], Array]

_ALL = slice(None)
_NEARLY_CONSTANT = 1 / 64  # an exponent below which exp(−t) has lost digits of t


@dataclass(frozen=True)
class Similarity:
    """A kernel with fixed centres. It maps rows to their values against all or some of them."""

    values: Callable[[Array, slice], Array]
    dtype: DType
    rounding: float  # the error of a value, relative to the size of the values

    def __call__(self, rows: Array, centres: slice = _ALL) -> Array:
        return self.values(rows, centres)


def similarity(kernel: Kernel, engine: Engine, centres: Array, dtype: DType) -> Similarity:
    """`kernel` against `centres`, in `dtype` or wider. `engine` does the arithmetic."""
    rounding = 2 * engine.eps(dtype)
    if callable(kernel.function):
        return Similarity(partial(_call, kernel.function, centres, dtype), dtype, rounding)
    centres = centres if library_of(centres).xp is engine.xp else engine.borrow(centres)
    if kernel.function == "rbf":
        return _rbf(engine, centres, kernel.gamma or 0.0, dtype)
    if kernel.function == "laplacian":
        return _of_distance(engine, centres, kernel.gamma or 0.0, 1, dtype)
    centres = engine.cast(centres, dtype)
    if kernel.function == "cosine":
        centres = unit_rows(engine, centres)

    def values(rows: Array, span: slice) -> Array:
        rows = engine.cast(rows, dtype)
        if kernel.function in ("linear", "cosine"):
            rows = rows if kernel.function == "linear" else unit_rows(engine, rows)
            return rows @ centres[span, :].mT
        products = (rows * kernel.gamma) @ centres[span, :].mT
        products += kernel.coef0
        if kernel.function == "sigmoid":
            return engine.overwrite("tanh", products)
        return _power(products, kernel.degree)

    degree = max(kernel.degree, 1) if kernel.function == "poly" else 1
    return Similarity(values, dtype, degree * rounding)


def _rbf(engine: Engine, centres: Array, gamma: float, dtype: DType) -> Similarity:
    """−γ‖a − b‖² as one product, unless 2a·b − ‖a‖² − ‖b‖² would cancel too many digits."""
    xp = engine.xp
    origin, reach = _reach(engine, centres, gamma, 2)
    allowed = Contract.of(engine.eps(dtype)).deviation / 10
    if reach * engine.eps(engine.wide) > allowed:
        return _of_distance(engine, centres, gamma, 2, dtype)
    dtype = dtype if reach * engine.eps(dtype) <= allowed else engine.wide
    origin = engine.cast(origin, dtype)

    def parts(rows: Array) -> tuple[Array, Array, Array]:
        rows = engine.cast(_shifted(engine, rows, origin) * (2 * gamma) ** 0.5, dtype)
        halves = xp.vecdot(rows, rows)[:, None] / -2
        return rows, halves, xp.ones_like(halves)

    scaled, halves, ones = parts(centres)
    right = xp.concat([scaled, ones, halves], axis=1)
    decay = "expm1" if reach < _NEARLY_CONSTANT else "exp"

    def values(rows: Array, span: slice) -> Array:
        return engine.overwrite(decay, xp.concat(parts(rows), axis=1) @ right[span, :].mT)

    return Similarity(values, dtype, (2 + reach) * engine.eps(dtype))


def _of_distance(
    engine: Engine, centres: Array, gamma: float, power: int, dtype: DType
) -> Similarity:
    """exp(−γ·Σ|aᵢ − bᵢ|^power), from the differences themselves."""
    decay = "expm1" if _reach(engine, centres, gamma, power)[1] < _NEARLY_CONSTANT else "exp"

    def values(rows: Array, span: slice) -> Array:
        exact = engine.xp.result_type(rows.dtype, dtype)
        pair = engine.cast(rows, exact), engine.cast(centres[span, :], exact)
        exponents = engine.products.distances(*pair, power)
        exponents *= -gamma
        return engine.overwrite(decay, engine.cast(exponents, dtype))

    return Similarity(values, dtype, 4 * engine.eps(dtype))


def _reach(engine: Engine, centres: Array, gamma: float, power: int) -> tuple[Array, float]:
    """The mean of the centres, and the largest exponent between it and one of them."""
    xp, centres = engine.xp, engine.cast(centres, engine.wide)
    origin = xp.mean(centres, axis=0, keepdims=True)
    return origin, gamma * float(xp.max(xp.sum(abs(centres - origin) ** power, axis=1)))


def _shifted(engine: Engine, rows: Array, origin: Array) -> Array:
    """In the wider of the two dtypes, as rows may not be rounded before they are shifted."""
    exact = engine.xp.result_type(rows.dtype, origin.dtype)
    return engine.cast(rows, exact) - engine.cast(origin, exact)


def _power(base: Array, degree: float) -> Array:
    if not (degree.is_integer() and 2 <= degree <= 8):
        return base**degree
    result = base * base  # many times as fast as pow
    for _ in range(int(degree) - 2):
        result *= base
    return result


def _call(
    function: KernelFunction, centres: Array, dtype: DType, rows: Array, span: slice
) -> Array:
    """The user's function sees arrays of the user's library, whichever does the arithmetic."""
    library, engine, centres = library_of(centres), engine_of(rows), centres[span, :]
    wanted = (rows.shape[0], centres.shape[0])
    if 0 in wanted:
        return engine.zeros(wanted, dtype)
    values = as_array(function(convert(rows, library, centres.dtype), centres), "A kernel's result")
    if tuple(values.shape) != wanted:
        raise ValueError(
            "A kernel function takes two arrays of rows, and returns the value for each pair: the "
            f"shape {wanted} here. This one returned the shape {tuple(values.shape)}."
        )
    return engine.convert(values, dtype)


def unit_rows(engine: Engine, rows: Array) -> Array:
    """Rows of length 1. A row of zeros stays as it is."""
    xp = engine.xp
    peaks = xp.max(abs(rows), axis=1, keepdims=True)  # squares might overflow or vanish
    rows = rows / xp.where(peaks == 0, 1.0, peaks)
    return rows / engine.at_least(engine.products.row_norms(rows), 1.0)


def explicit(kernel: Kernel, engine: Engine, origin: Array, dtype: DType) -> FeatureMap:
    """The map whose inner products are a linear or a cosine kernel, less `origin`."""

    def features(rows: Array) -> Array:
        if kernel.function == "cosine":
            rows = unit_rows(engine, engine.cast(rows, engine.wide))
        return engine.cast(_shifted(engine, rows, origin), dtype)

    return features


def fourier(engine: Engine, origin: Array, waves: Array, dtype: DType) -> FeatureMap:
    """Cosines. Each row of `waves` is a frequency, followed by a phase."""
    waves = engine.cast(waves, dtype)

    def features(rows: Array) -> Array:
        angles = engine.cast(_shifted(engine, rows, origin), dtype) @ waves[:, :-1].mT
        angles += waves[:, -1]
        return engine.overwrite("cos", angles)

    return features
