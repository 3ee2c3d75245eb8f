"""What solvers know of their input. Vectors are rows, and leading axes are separate problems."""

from typing import Protocol

from anypca._backend import Row, Rows, Square
from anypca._linalg import Engine


class Operator(Protocol):
    """A symmetric matrix C, known by its products. Its largest entries are about 1."""

    @property
    def engine(self) -> Engine: ...

    @property
    def size(self) -> int: ...

    @property
    def batch_shape(self) -> tuple[int, ...]: ...

    def multiply(self, vectors: Rows) -> Rows:
        """V·C."""


class Data(Operator, Protocol):
    """A matrix X, as the operator C = XᵀX. Each method reads all of X once."""

    def covariance(self) -> tuple[Square, Row]:
        """C itself, and the diagonal that sets the scale of its rounding."""

    def restrict(self, vectors: Rows) -> tuple[Rows, Square]:
        """V·C, and V·C·Vᵀ as the Gram matrix of X·Vᵀ, which keeps small variances accurate."""

    def scores_gram(self, vectors: Rows) -> Square:
        """Only the second result of `restrict`, which saves one of its two large products."""
