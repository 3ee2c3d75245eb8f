"""Rows that are gone, of which only the moments are known."""

from anypca._backend import DType
from anypca._rows.block import Preparation
from anypca._rows.moments import Moments
from anypca._rows.passes import PassLog
from anypca._rows.signature import Signature
from anypca._rows.source import Combine, Source, Step, Sums, add


class KnownMoments(Source):
    """`moments` lie on the signature's engine, and have the precision `matrix_eps`."""

    def __init__(
        self, moments: Moments, signature: Signature, matrix_eps: float, passes: int = 0
    ) -> None:
        super().__init__(signature, PassLog(count=passes))
        self._moments, self.matrix_eps = moments, matrix_eps

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        return self._moments

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        raise ValueError("These rows cannot be read again.")
