"""Rows to features, of which a kernel component's score is a linear function.

The features are a row's kernel values against some centres, or else an explicit map. Centring
removes a constant from a kernel, so one may be left out where that saves digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from anypca._backend import Array, DType, Row, Rows
from anypca._inputs.checks import as_array
from anypca._kernel.kernel import Kernel, KernelFunction
from anypca._linalg import Engine
from anypca._solve.contract import Contract

FeatureMap: TypeAlias = Callable[[Rows], Rows]

_ALL = slice(None)
_PRODUCT_ROUNDING = 2  # in ε: the error of a value that is a function of one product
_DISTANCE_ROUNDING = 4  # likewise, of one that is a function of a sum of powers of differences
_CANCELLATION_SHARE = 0.1  # of the contract's bound, which leaves the rest to the solver
_LEAST_NORM = 1e-12  # of a row whose squares keep their digits, even in float32
_NEARLY_CONSTANT = 1 / 64  # an exponent t below which exp(−t) has lost six bits of t
_MOST_SHARING = 256  # columns that count: beyond t = 1/4, exp(−t) − 1 is no longer much smaller
_MOST_FACTORS = 8  # up to which multiplying is many times as fast as pow


@dataclass(frozen=True)
class Similarity:
    """A kernel with fixed centres. It maps rows to their values against all or some of them."""

    values: Callable[[Rows, slice], Rows]
    dtype: DType
    rounding: float  # the error of a value, relative to the size of the values
    reach: float | None = None  # of a distance kernel: the largest of the centres' `exponents`

    def __call__(self, rows: Rows, centres: slice = _ALL) -> Rows:
        return self.values(rows, centres)


def similarity(
    kernel: Kernel, engine: Engine, centres: Rows, dtype: DType, reach: float | None = None
) -> Similarity:
    """`kernel` against `centres`, in `dtype` or wider. Passing a known `reach` saves a wait."""
    values: Callable[[Rows, slice], Rows]
    if callable(kernel.function):
        values = partial(_call, kernel.function, engine, centres, dtype)
        return Similarity(values, dtype, _PRODUCT_ROUNDING * engine.eps(centres.dtype))
    if kernel.distance_power is None:
        return _of_product(kernel, engine, centres, dtype)
    gamma = kernel.gamma or 0.0
    if reach is None:
        reach = float(engine.xp.max(exponents(kernel, engine, centres)))
    # The more columns share the exponent, the less of it each component has.
    sharing = min(centres.shape[1], _MOST_SHARING) ** 0.5
    decay = "expm1" if reach < _NEARLY_CONSTANT * sharing else "exp"
    if kernel.function == "rbf":
        # Expanding the square cancels terms that are as large as `reach`.
        allowed = _CANCELLATION_SHARE * Contract.of(engine.eps(dtype)).deviation
        for precision in (dtype, engine.wide):
            if reach * engine.eps(precision) <= allowed:
                rounding = (_PRODUCT_ROUNDING + reach) * engine.eps(precision)
                values = _expanded_rbf(engine, centres, gamma, precision, decay)
                return Similarity(values, precision, rounding, reach)
    values = partial(_of_distance, kernel, engine, centres, dtype, decay)
    return Similarity(values, dtype, _DISTANCE_ROUNDING * engine.eps(dtype), reach)


def exponents(kernel: Kernel, engine: Engine, rows: Rows) -> Array:
    """γ·Σ|aᵢ − mᵢ|^p of a distance kernel, for each row a and the rows' mean m."""
    xp, gaps = engine.xp, _shifted(engine, rows, _mean_row(engine, rows))
    sums = xp.vecdot(gaps, gaps) if kernel.distance_power == 2 else xp.sum(abs(gaps), axis=1)
    return (kernel.gamma or 0.0) * sums


def _mean_row(engine: Engine, rows: Rows) -> Row:
    return engine.xp.sum(rows, axis=0, keepdims=True, dtype=engine.wide) / rows.shape[0]


def _of_product(kernel: Kernel, engine: Engine, centres: Rows, dtype: DType) -> Similarity:
    if kernel.function in ("poly", "sigmoid") and kernel.coef0 < 0:
        dtype = engine.wide  # as coef0 may cancel the products, and leave only their rounding
    dot, centres = engine.products.dot, engine.cast(centres, dtype)
    if kernel.function == "cosine":
        centres = unit_rows(engine, centres)

    def values(rows: Rows, span: slice) -> Rows:
        rows = engine.cast(rows, dtype)
        if kernel.function in ("linear", "cosine"):
            rows = rows if kernel.function == "linear" else unit_rows(engine, rows)
            return dot(rows, centres[span, :].mT)
        products = dot(rows * kernel.gamma, centres[span, :].mT)
        products += kernel.coef0
        if kernel.function == "sigmoid":
            return engine.overwrite("tanh", products)
        return _power(products, kernel.degree)

    factors = max(kernel.degree, 1) if kernel.function == "poly" else 1
    return Similarity(values, dtype, factors * _PRODUCT_ROUNDING * engine.eps(dtype))


def _expanded_rbf(
    engine: Engine, centres: Rows, gamma: float, dtype: DType, decay: str
) -> Callable[[Rows, slice], Rows]:
    """−γ‖a − b‖² as one product: (a, −‖a‖²/2, 1)·(b, 1, −‖b‖²/2), for rows scaled by √(2γ)."""
    xp = engine.xp
    origin = engine.cast(_mean_row(engine, centres), dtype)

    def parts(rows: Rows) -> tuple[Rows, Array, Array]:
        rows = engine.cast(_shifted(engine, rows, origin) * (2 * gamma) ** 0.5, dtype)
        halves = xp.vecdot(rows, rows)[:, None] / -2
        return rows, halves, xp.ones_like(halves)

    scaled, halves, ones = parts(centres)
    right = xp.concat([scaled, ones, halves], axis=1)

    def values(rows: Rows, span: slice) -> Rows:
        products = engine.products.dot(xp.concat(parts(rows), axis=1), right[span, :].mT)
        return engine.overwrite(decay, products)

    return values


def _of_distance(
    kernel: Kernel, engine: Engine, centres: Rows, dtype: DType, decay: str, rows: Rows, span: slice
) -> Rows:
    """From the differences themselves, which is slower than a product and cancels nothing."""
    exact = engine.xp.result_type(rows.dtype, dtype)
    pair = engine.cast(rows, exact), engine.cast(centres[span, :], exact)
    distances = engine.products.distances(*pair, kernel.distance_power or 0)
    distances *= -(kernel.gamma or 0.0)
    return engine.overwrite(decay, engine.cast(distances, dtype))


def _shifted(engine: Engine, rows: Rows, origin: Row) -> Rows:
    """In the wider of the two dtypes, as rows may not be rounded before they are shifted."""
    exact = engine.xp.result_type(rows.dtype, origin.dtype)
    return engine.cast(rows, exact) - engine.cast(origin, exact)


def _power(base: Array, degree: float) -> Array:
    if not (degree.is_integer() and 2 <= degree <= _MOST_FACTORS):
        return base**degree
    result = base * base
    for _ in range(int(degree) - 2):
        result *= base
    return result


def _call(
    function: KernelFunction, engine: Engine, centres: Rows, dtype: DType, rows: Rows, span: slice
) -> Rows:
    """The user's function sees arrays of the user's library."""
    pair = engine.cast(rows, centres.dtype), centres[span, :]
    wanted = (pair[0].shape[0], pair[1].shape[0])
    if 0 in wanted:
        return engine.zeros(wanted, dtype)
    values = as_array(function(*map(engine.export, pair)), "A kernel's result")
    if tuple(values.shape) != wanted:
        raise ValueError(
            "A kernel function takes two arrays of rows, and returns the value for each pair: the "
            f"shape {wanted} here. This one returned the shape {tuple(values.shape)}."
        )
    return engine.convert(values, dtype)


def unit_rows(engine: Engine, rows: Rows) -> Rows:
    """Rows of length 1. A row of zeros stays as it is."""
    xp = engine.xp
    if engine.on_host:  # which can see that no square overflows or vanishes, and save three passes
        with np.errstate(all="ignore"):
            norms = engine.products.row_norms(rows)
        if np.all((norms > _LEAST_NORM) & (norms < np.inf)):
            return rows / norms
    peaks = xp.max(abs(rows), axis=1, keepdims=True)  # squares might overflow or vanish
    rows = rows / xp.where(peaks == 0, 1.0, peaks)
    return rows / engine.at_least(engine.products.row_norms(rows), 1.0)


def directions(engine: Engine, origin: Array, dtype: DType) -> FeatureMap:
    """The features of the cosine kernel. They may be much alike, so `origin` comes off first."""

    def features(rows: Rows) -> Rows:
        rows = unit_rows(engine, engine.cast(rows, engine.wide))
        return engine.cast(_shifted(engine, rows, origin), dtype)

    return features


def fourier(engine: Engine, origin: Array, waves: Array, dtype: DType) -> FeatureMap:
    """Cosines. Each row of `waves` is a frequency, followed by a phase."""
    waves = engine.cast(waves, dtype)

    def features(rows: Rows) -> Rows:
        angles = engine.products.dot(
            engine.cast(_shifted(engine, rows, origin), dtype), waves[:, :-1].mT
        )
        angles += waves[:, -1]
        return engine.overwrite("cos", angles)

    return features
