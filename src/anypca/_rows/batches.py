"""The batches of a loader, read once for each pass of a solver."""

from collections.abc import Callable, Iterable

import numpy as np

from anypca._backend import DType
from anypca._linalg import Engine
from anypca._rows.local import LocalRows
from anypca._rows.moments import Moments, merge
from anypca._rows.partitioned import Partitioned, R
from anypca._rows.passes import PassLog
from anypca._rows.signature import Signature

_READ_COST = 100  # a loader may decode files or run a network
_PASSES_COMPARED = 2  # each has its own rounding, as shuffling changes the order of the sums


class Batches(Partitioned):
    """`first` is a pass that has begun, and `again` starts another."""

    read_cost = _READ_COST

    def __init__(
        self, first: Iterable[LocalRows], again: Callable[[], Iterable[LocalRows]]
    ) -> None:
        self._again = again
        signature, self._moments = self._measure(first, lambda _: None)
        super().__init__(signature, PassLog(count=1))

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        if cross:
            return super().moments(dtype, cross=cross, each_column=each_column)
        return self._moments

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        self.passes.begin()
        results: list[R] = []

        def visit(part: LocalRows) -> None:
            result = task(part)
            results[:] = [combine(part.engine, results[0], result) if results else result]

        self._check_same(*self._measure(self._again(), visit))
        return results[0]

    @staticmethod
    def _measure(
        parts: Iterable[LocalRows], visit: Callable[[LocalRows], None]
    ) -> tuple[Signature, Moments]:
        signature = moments = None
        for part in parts:
            own = part.signature
            signature = own if signature is None else signature.joined(own, part.labels.part)
            with part.engine.working():
                latest = part.moments(part.dtype, cross=False, each_column=True)
                moments = latest if moments is None else merge(part.engine, moments, latest)
                visit(part)
        if signature is None or moments is None:
            raise _changed("no batches")
        return signature, moments

    def _check_same(self, signature: Signature, moments: Moments) -> None:
        first = self._moments
        if (signature.shape, signature.n_rows) != (self.signature.shape, self.n_rows):
            raise _changed(f"{signature.n_rows} rows, where the first had {self.n_rows}")
        slack = _PASSES_COMPARED * self.engine.products.gram_rounding(self.dtype)
        moved = abs((moments.shift - first.shift) + (moments.offset - first.offset))
        moved = np.maximum(moved, abs(moments.deviation - first.deviation))
        weight, earlier = moments.weights.total, first.weights.total
        if (moved > slack * first.deviation).any() or (
            abs(weight - earlier) > slack * earlier
        ).any():
            raise _changed("other means, variances or weights than the first")


def _changed(what: str) -> ValueError:
    return ValueError(
        f"This fit reads the batches several times, and one pass gave {what}. Every pass has to "
        "give the same rows, in any order: turn off augmentation, dropout and drop_last."
    )
