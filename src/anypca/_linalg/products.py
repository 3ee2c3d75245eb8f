"""Products as large as the data. All keep the digits of their dtype, also under TF32."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from anypca._backend import NUMPY, Array, Column, DType, Library, Row, Rows, Square
from anypca._linalg import sliced
from anypca._linalg.cuda import TENSOR_CORE_ROUNDING
from anypca._linalg.workers import spans

# A product adds up at most this many rows one after another. Equal terms all round the same way,
# and then put up to `_RUN_ROUNDING` times ε into the sum.
_RUN_LENGTH, _RUN_ROUNDING = 512, 100
_SPARE_RESULTS = 3  # within the four float64 matrices that a fit may use beyond its input's size


class Products:
    def __init__(self, library: Library) -> None:
        self._library, self._xp = library, library.xp

    def dot(self, a: Array, b: Array) -> Array:
        """a·b, on the calling thread alone."""
        return self._library.matmul(a, b)

    def matmul(self, a: Array, b: Array) -> Array:
        """a·b, shared among the workers if it is large."""
        return self.dot(a, b)

    def dot_less(
        self, a: Array, b: Array, c: Array, factor: float, overwrite: bool = False
    ) -> Array:
        """a·b − factor·c. Some libraries take one step, and reuse `c` if they may `overwrite`."""
        result = self.matmul(a, b)
        result -= factor * c
        return result

    def add_scaled(self, total: Array, x: Array, factor: float) -> Array:
        """total + factor·x, which may overwrite `total`. Some libraries do that in one step."""
        total += factor * x
        return total

    def inner(self, a: Rows, b: Rows) -> Array:
        """`long_inner`, for no more rows than a block has."""
        return self.long_inner(a, b)

    def long_inner(self, a: Rows, b: Rows, run: int = _RUN_LENGTH) -> Array:
        """aᵀb, with a rounding error that does not grow with the number of rows."""
        if self._library is NUMPY:  # BLAS breaks up the sums of a large product by itself
            run = max(run, min(a.shape[-1], b.shape[-1]))
        return self._in_runs(lambda a, b: self._library.matmul(a.mT, b), a, b, run)

    def _in_runs(self, inner: Callable[[Rows, Rows], Array], a: Rows, b: Rows, run: int) -> Array:
        """The sum of `inner` over runs of rows, which a device multiplies side by side."""
        xp, rows, (left, right) = self._xp, a.shape[-2], (a.shape[-1], b.shape[-1])
        if rows <= run:
            return inner(a, b)
        # The results that exist at once are held to half the memory of a float32 operand, and to
        # `_SPARE_RESULTS` more.
        whole, step = (
            rows - rows % run,
            run * (rows // max(2 * min(left, right), 1) + _SPARE_RESULTS),
        )

        def sum_of_runs(span: slice) -> Array:
            runs = (
                xp.reshape(x[..., span, :], (*x.shape[:-2], -1, run, x.shape[-1])) for x in (a, b)
            )
            products = inner(*runs)
            batch, count = products.shape[:-3], products.shape[-3]
            total = self._sum_rows(xp.reshape(products, (*batch, count, left * right)))
            return xp.reshape(total, (*batch, left, right))

        total = sum_of_runs(slice(0, min(step, whole)))
        for start in range(step, whole, step):
            total += sum_of_runs(slice(start, min(start + step, whole)))
        if whole < rows:
            total += inner(a[..., whole:, :], b[..., whole:, :])
        return total

    def _sum_rows(self, x: Rows) -> Row:
        """To a few ε however many rows there are, in float32 or wider."""
        xp, wide = self._xp, self._library.wide
        while wide == xp.float32 and (half := x.shape[-2] // 2) > 4:  # add in pairs
            pairs = x[..., :half, :] + x[..., half : 2 * half, :]
            x = xp.concat([pairs, x[..., -1:, :]], axis=-2) if x.shape[-2] % 2 else pairs
        return xp.sum(x, axis=-2, keepdims=True, dtype=wide)

    def reads_half(self, dtype: DType) -> bool:
        """Whether `gram`, `column_sums` and `column_squares` take this dtype as it is stored."""
        return False

    def gram(self, x: Rows) -> Square:
        """xᵀx, in `x.dtype` or wider."""
        return self.inner(x, x)

    def sliced_gram(self, x: Rows) -> tuple[Rows, Square]:
        """The float64 `x` rounded to 31 bits of each column's peak, and its exact Gram matrix.

        It overwrites `x`, of which a copy would be half of a stream's memory.
        """
        steps = sliced.steps_of(self._library, x)
        x /= steps
        x += sliced.WITHOUT_FRACTIONS
        x -= sliced.WITHOUT_FRACTIONS
        runs = (x[..., span, :] for span in spans(x.shape[-2], sliced.MOST_ROWS))
        gram = reduce(operator.iadd, map(self._integer_gram, runs))
        gram = gram + gram.mT
        gram *= steps / 2
        gram *= steps.mT
        x *= steps
        return x, gram

    def _integer_gram(self, integers: Rows) -> Square:
        return sliced.integer_gram(self._library, integers)

    def gram_effort(self, size: int, dtype: DType) -> float:
        """The cost of `gram` relative to a syrk, which does half the work of a full product."""
        return 2

    def gram_rounding(self, dtype: DType, size: float = math.inf) -> float:
        """A bound on the error in entry (i, j) of `gram`, relative to √(gᵢᵢ·gⱼⱼ).

        A few ε is usual. Data with few distinct values round the same way each time, and come
        within a small factor of this.
        """
        if dtype == self._xp.float32 and self._library.precision_is_lowered():
            return TENSOR_CORE_ROUNDING
        return _RUN_ROUNDING * self._library.eps(dtype)

    def column_sums(self, x: Rows) -> Row:
        return self._sum_rows(x)

    def column_squares(self, x: Rows) -> Row:
        """The diagonal of `gram`, to a few ε however many rows there are."""
        return self._library.cast(self._sum_rows(x * x), self._library.wide)

    def row_norms(self, x: Rows) -> Column:
        return self._xp.linalg.vector_norm(x, axis=-1, keepdims=True)

    def distances(self, a: Rows, b: Rows, power: int) -> Array:
        """Σ|aᵢ − bᵢ|^power, with a power of 1 or 2, for each row of `a` and each row of `b`."""
        gaps = (a[:, i, None] - b[:, i] for i in range(a.shape[1]))
        return sum(abs(gap) if power == 1 else gap * gap for gap in gaps)
