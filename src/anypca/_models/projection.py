"""A model's arithmetic: from centred rows to scores, and from scores back to rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from anypca._backend import Array, Row, Rows

Matmul: TypeAlias = Callable[[Array, Array], Array]


class Projection(NamedTuple):
    """A model's arrays, shaped to broadcast against rows. None stands for 1."""

    mean: Row
    scale: Row
    components: Rows
    variance: Row  # of the features, after scaling
    whitening: Row  # the factor on each score
    colouring: Row  # the factor that undoes it

    def convert(self, function: Callable[[Array], Array]) -> "Projection":
        return Projection(*[None if array is None else function(array) for array in self])

    @property
    def directions(self) -> Rows:
        """The vectors whose products with centred rows are the scores, before whitening."""
        return self.components if self.scale is None else self.components / self.scale

    def whitened(self, scores: Rows) -> Rows:
        """`scores`, which it overwrites, whitened if the model asks for that."""
        if self.whitening is not None:
            scores *= self.whitening
        return scores

    def rows(self, scores: Rows, matmul: Matmul) -> Rows:
        rows = matmul(
            scores if self.colouring is None else scores * self.colouring, self.components
        )
        if self.scale is not None:
            rows *= self.scale
        rows += self.mean
        return rows
