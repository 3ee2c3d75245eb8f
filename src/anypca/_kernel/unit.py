"""The size of a kernel's values, which may be anything, whereas solvers expect about 1."""

from typing import NamedTuple

from anypca._backend import Array, DType
from anypca._linalg import Engine


class OutOfRange(ValueError):
    """The kernel's values are not numbers that their dtype can hold."""


def usable_range(engine: Engine, dtype: DType) -> tuple[float, float]:
    """Sizes that leave room below for a value's last digit, and above for a sum of 1/ε values."""
    limits = engine.xp.finfo(dtype)
    return float(limits.smallest_normal) / float(limits.eps), float(limits.max) * float(limits.eps)


def check_range(engine: Engine, size: float, dtype: DType) -> None:
    least, most = usable_range(engine, dtype)
    if not (size == 0 or least < size < most):
        raise OutOfRange(
            f"The kernel has values of size {size:.2g}, which float{engine.xp.finfo(dtype).bits} "
            "cannot work with. Rescale the data or change gamma. A fractional degree needs "
            "gamma·x·y + coef0 ≥ 0."
        )


class Unit(NamedTuple):
    """The largest magnitude among some values, known without waiting for a device.

    If that is out of range, `divide` gives zeros, on which no solver fails. The caller fetches
    `size` with the solver's results, and `checked` then raises.
    """

    engine: Engine
    dtype: DType
    size: Array
    is_usable: Array

    @classmethod
    def of(cls, engine: Engine, values: Array, dtype: DType) -> "Unit":
        size, (least, most) = engine.xp.max(abs(values)), usable_range(engine, dtype)
        if engine.on_host:  # where looking costs nothing, and saves the solver's work
            check_range(engine, float(size), dtype)
        return cls(engine, dtype, size, (size > least) & (size < most))

    def divide(self, values: Array) -> Array:
        if self.engine.on_host:  # which has checked the size
            return values / (self.size or 1.0)
        return self.engine.xp.where(self.is_usable, values / self.size, 0.0)

    def checked(self, size: Array) -> float:
        """The divisor, from the host's copy of `size`."""
        check_range(self.engine, float(size), self.dtype)
        return float(size) or 1.0
