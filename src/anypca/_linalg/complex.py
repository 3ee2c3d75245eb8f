"""Complex arrays, and the real ones that stand for them in every product as large as the data.

A complex row is a real one of twice the length, in which real and imaginary parts alternate. Each
function that a real array can meet gives it back as it is, or does what real arithmetic would.
"""

from anypca._backend import Array, DType, Row, Rows, is_complex, library_of


def adjoint(x: Array) -> Array:
    return conjugate(x).mT if is_complex(x.dtype) else x.mT


def conjugate(x: Array) -> Array:
    return library_of(x).xp.conj(x) if is_complex(x.dtype) else x


def real(x: Array) -> Array:
    return library_of(x).xp.real(x) if is_complex(x.dtype) else x


def squared(x: Array) -> Array:
    """The squared modulus of each value."""
    return abs(x) ** 2 if is_complex(x.dtype) else x * x


def dtype_like(x: Array, dtype: DType) -> DType:
    """The float `dtype`, or for a complex `x` the complex dtype of that precision."""
    return library_of(x).complex_for(dtype) if is_complex(x.dtype) else dtype


def interleaved(x: Rows) -> Rows:
    """Complex rows as real ones. It may be a view."""
    return library_of(x).interleaved(x) if is_complex(x.dtype) else x


def paired(x: Rows) -> Rows:
    """Undo `interleaved`."""
    return library_of(x).paired(x)


def pair_sums(row: Row) -> Row:
    """For each complex column, the sum of the values for its two real ones."""
    return row[..., ::2] + row[..., 1::2]


def twice(row: Row) -> Row:
    """Each value of a complex column, for both of its real ones."""
    xp = library_of(row).xp
    return xp.reshape(xp.stack([row, row], axis=-1), (*row.shape[:-1], 2 * row.shape[-1]))


def alternating(even: Rows, odd: Rows) -> Rows:
    xp, (*batch, count, size) = library_of(even).xp, even.shape
    return xp.reshape(xp.stack([even, odd], axis=-2), (*batch, 2 * count, size))


def embedded(vectors: Rows) -> Rows:
    """The real matrix that acts on `interleaved` rows as the complex `vectors` do on complex ones.

    Its rows are each vector and i times that vector. Its transpose acts as their adjoint does.
    """
    if not is_complex(vectors.dtype):
        return vectors
    return alternating(interleaved(vectors), interleaved(vectors * 1j))


def folded(matrix: Rows) -> Rows:
    """AᴴB, from the real product AᵀB of their `interleaved` rows. Of `embedded` V, it is 2·V."""
    result = paired(matrix[..., 1::2, :]) * -1j
    result += paired(matrix[..., ::2, :])
    return result
