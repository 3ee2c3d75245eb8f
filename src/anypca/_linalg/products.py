"""Products as large as the data. All keep the accuracy of their dtype, also under TF32."""

from anypca._backend import Array, Column, DType, Library, Row, Rows, Square

# A float32 product adds up at most this many rows before the sum moves to wider arithmetic.
_RUN_LENGTH = 512


class Products:
    def __init__(self, library: Library) -> None:
        self._library, self._xp = library, library.xp

    def dot(self, a: Array, b: Array) -> Array:
        """a·b, as one of several workers does it."""
        return self._library.matmul(a, b)

    def matmul(self, a: Array, b: Array) -> Array:
        """a·b, shared among the workers if it is large."""
        return self.dot(a, b)

    def inner(self, a: Rows, b: Rows) -> Array:
        """`long_inner`, for no more rows than a block has."""
        return self.long_inner(a, b)

    def long_inner(self, a: Rows, b: Rows, run: int = _RUN_LENGTH) -> Array:
        """aᵀb, with a rounding error that does not grow with the number of rows."""
        xp, rows, matmul = self._xp, a.shape[-2], self._library.matmul
        length = max(run, min(a.shape[-1], b.shape[-1]))
        if rows <= length:
            return matmul(a.mT, b)
        # Short runs also give a device many products to do side by side.
        whole = rows - rows % length
        left, right = (
            xp.reshape(x[..., :whole, :], (*x.shape[:-2], -1, length, x.shape[-1])) for x in (a, b)
        )
        products = matmul(left.mT, right)
        flat = xp.reshape(products, (*products.shape[:-2], -1))
        total = xp.reshape(self._sum_rows(flat), (*products.shape[:-3], *products.shape[-2:]))
        return total if whole == rows else total + matmul(a[..., whole:, :].mT, b[..., whole:, :])

    def _sum_rows(self, x: Rows) -> Row:
        xp, wide = self._xp, self._library.wide
        while wide == xp.float32 and (half := x.shape[-2] // 2) > 4:  # add in pairs
            pairs = x[..., :half, :] + x[..., half : 2 * half, :]
            x = xp.concat([pairs, x[..., -1:, :]], axis=-2) if x.shape[-2] % 2 else pairs
        return xp.sum(x, axis=-2, keepdims=True, dtype=wide)

    def gram(self, x: Rows, stored: DType = None) -> Square:
        """xᵀx, in `x.dtype` or wider. `stored` is a narrower dtype that holds `x` exactly."""
        return self.inner(x, x)

    def gram_effort(self, size: int, dtype: DType) -> float:
        """The cost of `gram` relative to a syrk, which does half the work of a full product."""
        return 2

    def gram_rounding(self, dtype: DType) -> float:
        """A bound on the error in entry (i, j) of `gram`, relative to √(gᵢᵢ·gⱼⱼ).

        A few ε is usual. Data with few distinct values round the same way each time, and come
        within a small factor of this.
        """
        return 100 * self._library.eps(dtype)

    def column_squares(self, x: Rows) -> Row:
        """The diagonal of `gram`, to a few ε however many rows there are."""
        return self._sum_rows(x * x)

    def row_norms(self, x: Rows) -> Column:
        return self._xp.linalg.vector_norm(x, axis=-1, keepdims=True)

    def distances(self, a: Rows, b: Rows, power: int) -> Array:
        """Σ|aᵢ − bᵢ|^power, with a power of 1 or 2, for each row of `a` and each row of `b`."""
        gaps = (a[:, i, None] - b[:, i] for i in range(a.shape[1]))
        return sum(abs(gap) if power == 1 else gap * gap for gap in gaps)
