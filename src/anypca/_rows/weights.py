"""The weights of rows, and how many rows they stand for."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import Array, Scalar
from anypca._inputs.checks import read_weights, refuse_bad_weights
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host

WeightKind: TypeAlias = Literal["counts", "relative"]

# Where one row has nearly all of the weight, n_samples − correction cancels. Below this share of
# n_samples, its rounding would show in every variance.
_LEAST_DIVISOR = 1e-7


def leaves_a_divisor(n_samples: float, correction: float) -> bool:
    return n_samples - correction > _LEAST_DIVISOR * n_samples


class WeightTotals(NamedTuple):
    """All that a fit needs to know of weights, once they have been applied."""

    n_rows: int  # that have weight; the most of any PCA in a batch
    total: Scalar  # Σw
    effective: Scalar  # (Σw)²/Σw², the number of equal rows that would be as informative
    whole: bool  # whether every weight is a whole number
    is_mask: bool = False  # whether they are known to be 0 or 1, and every PCA has `n_rows` ones

    @classmethod
    def of_equal_rows(cls, engine: Engine, batch: tuple[int, ...], n_rows: int) -> "WeightTotals":
        count = engine.xp.full((*batch, 1, 1), n_rows, dtype=engine.wide, device=engine.device)
        return cls(n_rows, count, count, True, True)

    def n_samples(self, kind: WeightKind | None) -> Scalar:
        """Whole numbers count rows, and other weights are relative, unless `kind` says which."""
        counts = self.whole if kind is None else kind == "counts"
        return self.total if counts else self.effective

    def decayed(self, decay: float) -> "WeightTotals":
        return self._replace(total=self.total * decay, whole=False, is_mask=False)

    def joined(self, engine: Engine, other: "WeightTotals") -> "WeightTotals":
        xp, total = engine.xp, self.total + other.total
        # Shares of the total are squared in place of weights, whose squares might not fit.
        squares = sum(
            (part.total / _or_one(xp, total)) ** 2 / _or_one(xp, part.effective)
            for part in (self, other)
        )
        effective = xp.where(total > 0, 1 / _or_one(xp, squares), 0.0)
        whole, is_mask = self.whole and other.whole, self.is_mask and other.is_mask
        return WeightTotals(self.n_rows + other.n_rows, total, effective, whole, is_mask)


class Weights(NamedTuple):
    values: Array  # of shape (*batch, *samples): booleans for a mask, and else the widest float
    totals: WeightTotals

    @classmethod
    def read(
        cls, given: Any, engine: Engine, batch: tuple[int, ...], samples: tuple[int, ...]
    ) -> "Weights":
        """Check a user's weights and sum them up, with one wait for the device."""
        xp = engine.xp
        values = read_weights(given, engine, batch, samples)
        broadcast = xp.broadcast_to(values, (*batch, *samples))
        if 0 in broadcast.shape:
            return cls(broadcast, WeightTotals.of_equal_rows(engine, batch, 0))
        flat = xp.reshape(broadcast, (*batch, 1, -1))
        counts = engine.cast(xp.count_nonzero(flat, axis=-1, keepdims=True), engine.wide)
        total, facts = counts, []
        if values.dtype != xp.bool:
            with np.errstate(all="ignore"):
                total = xp.sum(flat, axis=-1, keepdims=True)
            facts = [total, xp.min(values), xp.any(values != xp.floor(values))]
        known_counts, *facts = to_host(engine, counts, *facts)
        known_total, least, has_fraction = facts or (known_counts, 0, 0)
        if not (least >= 0 and np.isfinite(known_total).all()):
            refuse_bad_weights(engine, values)
            raise ValueError("The sum of the weights overflows. Divide them by a constant.")
        n_rows, whole = int(known_counts.max()), not has_fraction
        if whole and (known_total == known_counts).all():  # all are 0 or 1
            is_mask = bool((known_counts == n_rows).all())
            totals = WeightTotals(n_rows, counts, counts, True, is_mask)
            return cls(broadcast > 0 if facts else broadcast, totals)
        # A product would wake the threads of BLAS, which then spin beside the fit's own workers.
        concentration = xp.sum((flat / _or_one(xp, total)) ** 2, axis=-1, keepdims=True)
        effective = xp.where(total > 0, 1 / _or_one(xp, concentration), 0.0)
        return cls(broadcast, WeightTotals(n_rows, total, effective, whole))


def _or_one(xp: Any, divisor: Any) -> Array:
    return xp.where(divisor > 0, divisor, 1.0)
