"""Wide data seen from the other side, where the small matrix is the rows' Gram matrix."""

from collections.abc import Callable
from typing import cast

from anypca._backend import Array, DType
from anypca._sources.block import Block
from anypca._sources.centred import Centred
from anypca._sources.local import LocalRows
from anypca._sources.source import Sums, add


class Transposed:
    """`Data` for Xᵀ, so that C = X·Xᵀ. It is read in blocks of whole columns.

    Blocks are only shifted. Projecting out the direction of the weights centres them exactly.
    """

    def __init__(self, data: Centred, dtype: DType = None) -> None:
        self._data = data
        self.engine, self.batch_shape = data.engine, data.batch_shape
        self.dtype = data.dtype if dtype is None else dtype
        self.size = cast(int, data.source.column_length)
        self.diagonal: Array = None  # the first pass measures it
        source, self._preparation, _ = data.source.for_many_passes(
            *data.moments.preparation(self.engine, self.dtype, data.center)
        )
        self._source = cast(LocalRows, source)
        self._factor = self.engine.cast(1 / data.unit / data.moments.n_rows**0.5, self.dtype)
        roots = self._source.read_columns(slice(0, 1), self._preparation).roots
        roots = self.engine.cast(roots, self.engine.wide)
        self._mean_direction = roots / self.engine.products.row_norms(roots)

    def widened(self) -> "Transposed":
        return Transposed(self._data, self.engine.wide)

    def covariance(self) -> Array:
        def gram(block: Block, factor: Array) -> Sums:
            (whole,) = block.dense(self.size)
            return (self.engine.products.gram((whole.values * factor).mT),)

        (matrix,) = self._reduce(gram, square=True)
        self.diagonal = self.engine.xp.linalg.diagonal(matrix)[..., None, :] + 0.0
        return self._centre(self._centre(matrix).mT)

    def multiply(self, vectors: Array) -> Array:
        return self._products(vectors, gram=False)[0]

    def restrict(self, vectors: Array) -> tuple[Array, Array]:
        product, gram = self._products(vectors, gram=True)
        return product, gram

    def _products(self, vectors: Array, gram: bool) -> Sums:
        coefficients = self.engine.cast(self._centre(vectors), self.dtype)

        def products(block: Block, factor: Array) -> Sums:
            scores = self.engine.cast(block.combine(coefficients), self.dtype)
            scores *= factor
            product = block.project(scores * factor)
            sums = (product, self.engine.products.gram(scores.mT)) if gram else (product,)
            return (*sums, block.row_squares(factor)) if self.diagonal is None else sums

        product, *rest = self._reduce(products)
        if self.diagonal is None:
            self.diagonal = rest.pop()
        return self._centre(product), *rest

    def lift(self, vectors: Array) -> Array:
        """U·X, in the dtype of the products."""
        coefficients = self.engine.cast(self._centre(vectors), self.dtype)

        def part(span: slice) -> Array:
            rows = self._source.read_columns(span, self._preparation).combine(coefficients)
            rows = self.engine.cast(rows, self.dtype)
            rows *= self._factor[..., span]
            return rows

        self._source.passes.begin()
        return self.engine.workers.assemble(part, self._source.column_spans(False), axis=-1)

    def _centre(self, vectors: Array) -> Array:
        if not self._data.center:
            return vectors
        return vectors - (vectors @ self._mean_direction.mT) * self._mean_direction

    def _reduce(self, step: Callable[[Block, Array], Sums], square: bool = False) -> Sums:
        def on_columns(span: slice) -> Sums:
            return step(self._source.read_columns(span, self._preparation), self._factor[..., span])

        return self._source.fold_blocks(on_columns, self._source.column_spans(square), add)
