"""A block of rows, the unit in which every source is read."""

from collections.abc import Iterator
from typing import NamedTuple

from anypca._backend import Array, Column, DType, Row, Rows, Square, is_sparse
from anypca._linalg import Engine

_LONGEST_PLAIN_SUM = 1024
# float64 adds up this many float32 rows with an error far below their own, in one fast product.
_RUN_OF_WIDENED_ROWS = 2**13


class Preparation(NamedTuple):
    """How to read rows: as (x − shift − rest) / unit · √(weight / mean_weight), in `dtype`.

    `shift`, `rest` and `unit` are rows, of shape (…, 1, d). None leaves that step out.
    """

    dtype: DType
    shift: Array = None
    unit: Array = None
    mean_weight: Array = None
    rest: Array = None  # of a shift that has more digits than one float holds

    def columns(self, span: slice) -> "Preparation":
        rows = {name: getattr(self, name) for name in ("shift", "unit", "rest")}
        return self._replace(**{name: r[..., span] for name, r in rows.items() if r is not None})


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

    def less(self, row: Row) -> Rows:
        """A copy of the values, as if `row` had been subtracted before they were weighted."""
        return self.values - (row if self._roots is None else self.roots.mT * row)

    def scores(self, vectors: Rows, centres: Column) -> "Block":
        """The block of each row's products with the `vectors`, less those of a mean row."""
        scores = self.project(vectors)
        scores -= centres if self._roots is None else centres * self.roots
        return Block(self.engine, scores.mT, self._roots)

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

    def widened_sums(self) -> tuple[Row, Square]:
        """`sums` and `gram` for rows that were stored in float32 or less, and are read as float64.

        Such rows leave a device digits to spare, so it can take long sums, or round the rows.
        """
        engine, values = self.engine, self.values
        if engine.on_host:
            return self.sums(), self.gram()
        if not engine.avoids_float64:
            return self.sums(), engine.products.long_inner(values, values, _RUN_OF_WIDENED_ROWS)
        rounded, gram = engine.products.sliced_gram(values)
        return Block(engine, rounded, self._roots).sums(), gram

    def peaks(self) -> Array:
        """The largest magnitude in each column, as a row."""
        return self.engine.xp.max(abs(self.values), axis=-2, keepdims=True)

    def dense(self, most: int | None = None) -> Iterator["Block"]:
        """The same rows as dense blocks. Those that have to be made get at most `most` rows."""
        yield self


class OffsetBlock(Block):
    """Another block less a row, which comes off after each product, so that zeros stay zeros."""

    def __init__(self, block: Block, offset: Row) -> None:
        super().__init__(block.engine, None, block.roots)
        self._block, self._offset = block, offset

    def project(self, vectors: Array) -> Array:
        centres = self.engine.products.dot(vectors, self._offset.mT)
        return self._block.project(vectors) - centres * self.roots

    def combine(self, coefficients: Array) -> Array:
        totals = self.engine.products.inner(coefficients.mT, self.roots.mT)
        return self._block.combine(coefficients) - totals * self._offset

    def dense(self, most: int | None = None) -> Iterator[Block]:
        for part in self._block.dense(most):
            yield Block(self.engine, part.less(self._offset), part.roots)
