"""Wide data seen from the other side, where the small matrix is the rows' Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from anypca._backend import DType, Row, Rows, Square
from anypca._linalg import Engine
from anypca._rows.block import Block, Preparation
from anypca._rows.centred import Centred
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums, add


@dataclass(frozen=True, eq=False)
class Transposed:
    """The transpose of a `Centred` X, so that C = X·Xᵀ. It is read in blocks of whole columns.

    Blocks are only shifted. Projecting out the direction of the weights centres them exactly.
    """

    centred: Centred
    source: LocalRows
    preparation: Preparation
    factor: Row  # that turns a prepared column into one of X
    mean_direction: Row  # the unit vector along which the rows' weights lie

    @classmethod
    def of(cls, centred: Centred, dtype: DType) -> "Transposed":
        """With products in `dtype`."""
        engine, prepared = centred.engine, centred.prepared(dtype)
        source = cast(LocalRows, prepared.source)
        factor = engine.cast(1 / centred.unit / centred.moments.n_rows**0.5, dtype)
        roots = engine.cast(
            source.read_columns(slice(0, 0), prepared.preparation).roots, engine.wide
        )
        direction = roots / engine.products.row_norms(roots)
        return cls(centred, source, prepared.preparation, factor, direction)

    def widened(self) -> "Transposed":
        return Transposed.of(self.centred, self.engine.wide)

    @property
    def engine(self) -> Engine:
        return self.source.engine

    @property
    def dtype(self) -> DType:
        return self.preparation.dtype

    @property
    def size(self) -> int:
        return self.source.column_length

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.source.batch_shape

    def total_variance(self) -> float:
        return self.centred.total_variance()

    def covariance(self) -> tuple[Square, Row]:
        """C, and the squared lengths of the rows that were multiplied to form it."""

        def gram(block: Block, factor: Row) -> Sums:
            (whole,) = block.dense(self.size)
            return (self.engine.products.gram((whole.values * factor).mT),)

        (matrix,) = self._reduce(gram, square=True)
        squares = self.engine.copy(self.engine.xp.linalg.diagonal(matrix), matrix.dtype)
        if self.centred.center:  # from both sides, and in place, as the matrix may be large
            dot, direction = self.engine.products.dot, self.mean_direction
            matrix -= dot(matrix, direction.mT) * direction
            matrix -= direction.mT * dot(direction, matrix)
        return matrix, squares[..., None, :]

    def multiply(self, vectors: Rows) -> Rows:
        """U·C."""
        side = self
        if self.centred.keeps_mean(self.source):
            side = replace(self, preparation=self.preparation._replace(shift=None))
        return side._products(vectors, gram=False)[0]

    def restrict(self, vectors: Rows) -> tuple[Rows, Square]:
        """U·C, and U·C·Uᵀ as the Gram matrix of U·X."""
        product, gram = self._products(vectors, gram=True)
        return product, gram

    def scores_gram(self, vectors: Rows) -> Square:
        """U·C·Uᵀ alone."""
        coefficients = self.engine.cast(self._centre(vectors), self.dtype)

        def gram(block: Block, factor: Row) -> Sums:
            return (self.engine.products.gram(self._combine(block, coefficients, factor).mT),)

        return self._reduce(gram)[0]

    def _products(self, vectors: Rows, gram: bool) -> Sums:
        coefficients = self.engine.cast(self._centre(vectors), self.dtype)

        def products(block: Block, factor: Row) -> Sums:
            scores = self._combine(block, coefficients, factor)
            product = block.project(scores * factor)
            return (product, self.engine.products.gram(scores.mT)) if gram else (product,)

        product, *rest = self._reduce(products)
        return self._centre(product), *rest

    def lift(self, vectors: Rows) -> Rows:
        """U·X, in the dtype of the products."""
        coefficients = self.engine.cast(self._centre(vectors), self.dtype)

        def part(span: slice) -> Rows:
            return self._combine(self._read(span), coefficients, self.factor[..., span])

        self.source.passes.begin()
        return self.engine.workers.assemble(part, self.source.column_spans(False), axis=-1)

    def _combine(self, block: Block, coefficients: Rows, factor: Row) -> Rows:
        """U·X, for the columns of one block."""
        rows = self.engine.cast(block.combine(coefficients), self.dtype)
        rows *= factor
        return rows

    def _centre(self, vectors: Rows) -> Rows:
        if not self.centred.center:
            return vectors
        along = self.engine.products.dot(vectors, self.mean_direction.mT)
        return vectors - along * self.mean_direction

    def _read(self, span: slice) -> Block:
        return self.source.read_columns(span, self.preparation)

    def _reduce(self, step: Callable[[Block, Row], Sums], square: bool = False) -> Sums:
        def on_columns(span: slice) -> Sums:
            return step(self._read(span), self.factor[..., span])

        return self.source.fold_blocks(on_columns, self.source.column_spans(square), add)
