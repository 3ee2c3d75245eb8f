"""A block of rows, the unit in which every source is read."""

from collections.abc import Iterator
from typing import NamedTuple

from anypca._backend import Array, DType
from anypca._linalg import Engine


class Preparation(NamedTuple):
    """How to read rows: as (x − shift) / unit · √(weight / mean_weight), in `dtype`.

    `shift` and `unit` are rows, of shape (…, 1, d). None leaves that step out.
    """

    dtype: DType
    shift: Array = None
    unit: Array = None
    mean_weight: Array = None

    def columns(self, span: slice) -> "Preparation":
        shift, unit = (None if row is None else row[..., span] for row in (self.shift, self.unit))
        return self._replace(shift=shift, unit=unit)


class Block:
    """Some rows as a `Preparation` describes them. `values` may be the user's own memory."""

    def __init__(
        self, engine: Engine, values: Array, roots: Array = None, stored: DType = None
    ) -> None:
        self.engine = engine
        self.values = values
        self._roots = roots
        self._stored = stored

    @property
    def roots(self) -> Array:
        """The factor that the weights put on each row, of shape (…, 1, rows)."""
        if self._roots is None:
            self._roots = self.engine.ones((1, self.values.shape[-2]), self.values.dtype)
        return self._roots

    def project(self, vectors: Array) -> Array:
        """The product of each vector with each row, of shape (…, vectors, rows)."""
        values = self.values
        if values.shape[-1] <= values.shape[-2]:
            return self.engine.products.dot(vectors, values.mT)
        return self.engine.cast(self.engine.products.inner(vectors.mT, values.mT), values.dtype)

    def times(self, vectors: Array) -> Array:
        """The transpose of `project`, laid out row by row."""
        return self.engine.products.dot(self.values, vectors.mT)

    def combine(self, coefficients: Array) -> Array:
        """Linear combinations of the rows, one for each row of `coefficients`."""
        return self.engine.products.inner(coefficients.mT, self.values)

    def gram(self) -> Array:
        return self.engine.products.gram(self.values, self._stored)

    def squares(self) -> Array:
        """The diagonal of `gram`, as a row."""
        return self.engine.products.column_squares(self.values)

    def peaks(self) -> Array:
        """The largest magnitude in each column, as a row."""
        return self.engine.xp.max(abs(self.values), axis=-2, keepdims=True)

    def row_squares(self, factor: Array) -> Array:
        """The squared norms of the rows times the row `factor`, as a row. Roughly will do."""
        return self.engine.products.row_norms(self.values * factor).mT ** 2

    def dense(self, most: int | None = None) -> Iterator["Block"]:
        """The same rows as dense blocks. Those that have to be made get at most `most` rows."""
        yield self
