"""Complex rows are read as real ones of twice the width, and only their operator is complex.

So means, shifts, units, weights and the products with the data are those of real rows, and take as
much work as their complex forms would.
"""

from collections.abc import Callable

from anypca._backend import Array, DType, HostArray, Row, Rows, Square
from anypca._linalg.complex import (
    alternating,
    conjugate,
    embedded,
    folded,
    interleaved,
    pair_sums,
    paired,
)
from anypca._rows.block import Block, Preparation
from anypca._rows.boxes import Box
from anypca._rows.dense import DenseRows, SharedRows
from anypca._rows.operator import Formed, Operator
from anypca._rows.source import Source, Sums


class ComplexRows(DenseRows):
    """A dense array as its `interleaved` rows. Real values count as complex ones."""

    parts = 2

    def values(self) -> Array:
        return self._real(super().values())

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        """The results are complex too, unless there is just one for each row."""
        of_block = step if width == 1 else lambda block: paired(step(block))
        return super().map(of_block, preparation, width)

    def _index(self, box: Box, columns: slice) -> Box:
        start, stop, _ = columns.indices(self.n_features)
        return super()._index(box, slice(start // 2, stop // 2))

    def _values(self, box: Box, columns: slice = slice(None)) -> Array:
        return self._real(super()._values(box, columns))

    def _real(self, stored: Rows) -> Rows:
        return interleaved(self.engine.as_complex(stored))


class SharedComplexRows(SharedRows, ComplexRows):
    pass


def operator_for(source: Source) -> type[Operator]:
    return Operator if source.parts == 1 else ComplexOperator


class ComplexOperator(Operator):
    """The Hermitian matrix C = XᴴX, or C = X·Xᴴ. Its moments and scaling stay real."""

    parts = 2

    @property
    def diagonal(self) -> HostArray:
        return pair_sums(super().diagonal)

    @property
    def kept_mean(self) -> HostArray:
        return paired(super().kept_mean)

    def level(self, size: int, dtype: DType = None) -> float:
        return super().level(2 * size, dtype)

    def matrix(self) -> Formed:
        matrix, level, squares, subtracted = formed = super().matrix()
        if self.is_transposed:
            return formed
        return Formed(folded(matrix), level, pair_sums(squares), paired(subtracted))

    def lift(self, vectors: Rows) -> Rows:
        """The result is in the widest float, whose complex products no device rounds to TF32."""
        return folded(self.engine.cast(super().lift(self._split(vectors)), self.engine.wide))

    def triangle(self) -> Rows:
        return paired(super().triangle())

    def variance_outside(self, components: Rows) -> Row:
        return pair_sums(super().variance_outside(embedded(components)))

    def _products(self, vectors: Rows, product: bool, gram: bool) -> Sums:
        if not self.is_transposed:
            return tuple(map(folded, super()._products(embedded(vectors), product, gram)))
        sums = list(super()._products(self._split(vectors), product, gram))
        if product:
            sums[0] = conjugate(paired(sums[0].mT)).mT
        if gram:
            sums[-1] = folded(sums[-1]) / 2
        return tuple(sums)

    def _split(self, vectors: Rows) -> Rows:
        """Real coefficients, whose product with the real rows is `folded` into U·X."""
        return alternating(self.engine.xp.real(vectors), -self.engine.xp.imag(vectors))

    def _as_vectors(self, combined: Rows) -> Rows:
        return embedded(folded(combined))

    def _row_gram(self, columns: Rows) -> Square:
        """With the real and imaginary parts of each entry side by side."""
        engine = self.engine
        a, b = (engine.copy(columns[..., first::2], columns.dtype) for first in (0, 1))
        cross = engine.cast(engine.products.inner(b.mT, a.mT), engine.wide)
        symmetric = engine.cast(super()._row_gram(columns), engine.wide)
        return alternating(symmetric, cross.mT - cross).mT

    def _gram_of_rows(self, dtype: DType) -> Square:
        return paired(super()._gram_of_rows(dtype))
