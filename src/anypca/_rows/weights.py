"""The weights of rows, and how many rows they stand for."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import Array, HostArray, Library, Row, Scalar, library_of
from anypca._inputs.checks import as_array, read_weights, refuse_bad_weights
from anypca._linalg import HOST, Engine, engine_for, engine_of
from anypca._linalg.transfer import to_host

WeightKind: TypeAlias = Literal["counts", "relative"]

# Where one row has nearly all of the weight, n_samples − correction cancels. Below this share of
# n_samples, its rounding would show in every variance.
_LEAST_DIVISOR = 1e-7


def leaves_a_divisor(n_samples: float, correction: float) -> bool:
    return n_samples - correction > _LEAST_DIVISOR * n_samples


class WeightTotals(NamedTuple):
    """All that a fit needs to know of weights, once they have been applied. It is on the host."""

    n_rows: int  # that have weight; the most of any PCA in a batch
    total: HostArray  # Σw, of shape (…, 1, 1)
    effective: HostArray  # (Σw)²/Σw², the number of equal rows that would be as informative
    whole: bool  # whether every weight is a whole number
    is_mask: bool = False  # whether they are known to be 0 or 1, and every PCA has `n_rows` ones

    @classmethod
    def of_equal_rows(cls, batch: tuple[int, ...], n_rows: int) -> "WeightTotals":
        count = np.full((*batch, 1, 1), float(n_rows))
        return cls(n_rows, count, count, True, True)

    def are_counts(self, kind: WeightKind | None) -> bool:
        """Whole numbers count rows, and other weights are relative, unless `kind` says which."""
        return self.whole if kind is None else kind == "counts"

    def n_samples(self, kind: WeightKind | None) -> HostArray:
        return self.total if self.are_counts(kind) else self.effective

    def mean(self, engine: Engine) -> Scalar | None:
        """Of the rows that have weight, on the `engine`. None stands for 1."""
        return None if self.is_mask else engine.from_numpy(self.total / self.n_rows, engine.wide)

    def decayed(self, decay: float) -> "WeightTotals":
        return self._replace(total=self.total * decay, whole=False, is_mask=False)

    def joined(self, other: "WeightTotals") -> "WeightTotals":
        total = self.total + other.total
        # Shares of the total are squared in place of weights, whose squares might not fit.
        squares = sum(
            (part.total / _or_one(np, total)) ** 2 / _or_one(np, part.effective)
            for part in (self, other)
        )
        effective = np.where(total > 0, 1 / _or_one(np, squares), 0.0)
        whole, is_mask = self.whole and other.whole, self.is_mask and other.is_mask
        return WeightTotals(self.n_rows + other.n_rows, total, effective, whole, is_mask)


class Weights(NamedTuple):
    values: Array  # of shape (*batch, *samples): booleans for a mask, and else the widest float
    totals: WeightTotals

    @classmethod
    def read(
        cls, given: Any, engine: Engine, batch: tuple[int, ...], samples: tuple[int, ...]
    ) -> "Weights":
        """Check a user's weights and sum them up. Only those on a device cost a wait."""
        given = as_array(given, "weights")
        library_of(given).require_values(given)
        holder = HOST if engine_of(given).on_host and not engine.on_host else engine
        values = read_weights(given, holder, batch, samples)
        totals, is_binary = _totals(holder, values, batch, samples)
        if holder is not engine:
            values = engine.from_numpy(values, engine.wide)
        if is_binary and values.dtype != engine.xp.bool:
            values = values > 0
        return cls(engine.xp.broadcast_to(values, (*batch, *samples)), totals)


def as_counts(
    library: Library,
    weights: Any,
    batch: tuple[int, ...],
    samples: tuple[int, ...],
    kind: WeightKind | None,
) -> tuple[Row, Scalar]:
    """A mask, or weights that add up to the number of samples; and that number.

    No value is read, so that gradients and traces can pass.
    """
    engine, xp = engine_for(library, native=True), library.xp
    values = xp.broadcast_to(read_weights(weights, engine, batch, samples), (*batch, *samples))
    values = xp.reshape(values, (*batch, 1, -1))
    total, effective = total_and_effective(engine, engine.cast(values, engine.wide))
    if kind == "counts" or values.dtype == xp.bool:
        return values, total
    count = effective if kind else xp.where(xp.all(values == xp.floor(values)), total, effective)
    return values * (count / total), count


def total_and_effective(engine: Engine, weights: Row) -> tuple[Scalar, Scalar]:
    """Σw and (Σw)²/Σw²."""
    xp = engine.xp
    total = xp.sum(weights, axis=-1, keepdims=True)
    # A product would wake the threads of BLAS, which then spin beside the fit's own workers.
    concentration = xp.sum((weights / _or_one(xp, total)) ** 2, axis=-1, keepdims=True)
    return total, xp.where(total > 0, 1 / _or_one(xp, concentration), 0.0)


def _totals(
    engine: Engine, values: Array, batch: tuple[int, ...], samples: tuple[int, ...]
) -> tuple[WeightTotals, bool]:
    """With them comes whether every weight is 0 or 1."""
    xp = engine.xp
    if 0 in (*batch, *samples):
        return WeightTotals.of_equal_rows(batch, 0), False
    flat = xp.reshape(xp.broadcast_to(values, (*batch, *samples)), (*batch, 1, -1))
    facts = [engine.cast(xp.count_nonzero(flat, axis=-1, keepdims=True), engine.wide)]
    if values.dtype != xp.bool:
        with np.errstate(all="ignore"):
            facts += total_and_effective(engine, flat)
        facts += [xp.min(values), xp.any(values != xp.floor(values))]
    counts, *facts = to_host(engine, *facts)
    total, effective, least, has_fraction = facts or (counts, counts, 0, 0)
    if not (least >= 0 and np.isfinite(total).all()):
        refuse_bad_weights(engine, values)
        raise ValueError("The sum of the weights overflows. Divide them by a constant.")

    n_rows, whole = int(counts.max()), not has_fraction
    if whole and (total == counts).all():
        return WeightTotals(n_rows, counts, counts, True, bool((counts == n_rows).all())), True
    return WeightTotals(n_rows, total, effective, whole), False


def _or_one(xp: Any, divisor: Any) -> Array:
    return xp.where(divisor > 0, divisor, 1.0)
