"""A block of rows, the unit in which every source is read."""

from collections.abc import Iterator
from typing import NamedTuple

from anypca._backend import Array, DType, Row, Rows, is_sparse
from anypca._linalg import Engine

_LONGEST_PLAIN_SUM = 1024


class Preparation(NamedTuple):
    """How to read rows: as (x − shift) / unit · √(weight / mean_weight), in `dtype`.

    `shift` and `unit` are rows, of shape (…, 1, d). None leaves that step out.
    """

    dtype: DType
    shift: Array = None
    unit: Array = None
    mean_weight: Array = None
    keeps_half: bool = False  # whether half precision stays so, for `sums`, `squares` and `gram`

    def columns(self, span: slice) -> "Preparation":
        shift, unit = (None if row is None else row[..., span] for row in (self.shift, self.unit))
        return self._replace(shift=shift, unit=unit)


class Block:
    """Some rows as a `Preparation` describes them. `values` may be the user's own memory."""

    def __init__(self, engine: Engine, values: Rows, roots: Row = None) -> None:
        """`roots` may be booleans, for a mask."""
        self.engine = engine
        self.values = values
        self._roots = roots

    @property
    def roots(self) -> Row:
        """The factor that the weights put on each row, of shape (…, 1, rows)."""
        if self._roots is None:
            return self.engine.ones((1, self.values.shape[-2]), self.values.dtype)
        is_mask = self._roots.dtype == self.engine.xp.bool
        return self.engine.cast(self._roots, self.values.dtype) if is_mask else self._roots

    def sums(self) -> Row:
        """The weighted sum of the rows."""
        engine, values = self.engine, self.values
        if engine.on_host or is_sparse(values):  # where a product is the fastest way to add rows
            return self.combine(self.roots)
        is_plain = self._roots is None or self._roots.dtype == engine.xp.bool
        return engine.products.column_sums(values if is_plain else values * self._roots.mT)

    def project(self, vectors: Array) -> Array:
        """The product of each vector with each row, of shape (…, vectors, rows)."""
        values = self.values
        # A device may add a long row's terms one after another, which `inner` prevents.
        longest = values.shape[-2] if self.engine.on_host else _LONGEST_PLAIN_SUM
        if values.shape[-1] <= longest:
            return self.engine.products.dot(vectors, values.mT)
        return self.engine.cast(self.engine.products.inner(vectors.mT, values.mT), values.dtype)

    def times(self, vectors: Array) -> Array:
        """The transpose of `project`, laid out row by row."""
        return self.engine.products.dot(self.values, vectors.mT)

    def combine(self, coefficients: Array) -> Array:
        """Linear combinations of the rows, one for each row of `coefficients`."""
        return self.engine.products.inner(coefficients.mT, self.values)

    def gram(self) -> Array:
        return self.engine.products.gram(self.values)

    def squares(self) -> Array:
        """The diagonal of `gram`, as a row."""
        return self.engine.products.column_squares(self.values)

    def moment_sums(self, cross: bool, squares: bool) -> tuple[Array, ...]:
        """`sums`, then `squares` if they are asked for, and then `gram` if `cross` is.

        The diagonal of a Gram matrix is not accurate enough to scale columns of its dtype by.
        """
        sums = [self.sums()]
        if squares:
            sums.append(self.squares())
        if cross:
            sums.append(self.gram())
        return tuple(sums)

    def peaks(self) -> Array:
        """The largest magnitude in each column, as a row."""
        return self.engine.xp.max(abs(self.values), axis=-2, keepdims=True)

    def dense(self, most: int | None = None) -> Iterator["Block"]:
        """The same rows as dense blocks. Those that have to be made get at most `most` rows."""
        yield self
