"""The moments of JAX's rows on a GPU, from one compiled function, for a fit on the host.

JAX would compile each of a fit's operations by itself, and a traced fit runs on the host in any
case. So the GPU does the one large step, and sends a d × d matrix in place of the rows. As in a
stream, the sums are in float64, since the rows cannot be read again.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from anypca._backend import Array, HostArray, Rows
from anypca._backend.jobs import job_function
from anypca._linalg import HOST
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._pca.traced import arrays_of
from anypca._rows.dense import DenseRows
from anypca._rows.known import KnownMoments
from anypca._rows.moments import Moments
from anypca._rows.signature import Signature
from anypca._rows.weights import Weights, WeightTotals

_BLOCK_VALUES = 2**24  # that are widened at a time, unless their matrix has more


def moments_on_host(source: DenseRows) -> KnownMoments | None:
    """For an eager fit. None if they are many for the host, or an error has to name a bad row."""
    size = math.prod(source.signature.shape) * source.dimension
    if not source.engine.library.is_sooner_fitted_on_host(size):
        return None
    rows = source.values()
    weights = source.weights and source.weights.values.reshape(rows.shape[:-1])
    packed = np.asarray(packed_moments(rows, weights))
    return _unpacked(packed, source.weight_totals(), source.signature)


@job_function
def fit_moments(
    packed: HostArray,
    counts: Array,
    point: Array,
    scale: Array,
    n_rows: int,
    rounding: float,
    **settings: Any,
) -> list[Array]:
    """The host's part of a traced fit."""
    batch, d = packed.shape[:-3], packed.shape[-2]
    totals = WeightTotals.of_equal_rows(batch, n_rows)
    if counts is not None:
        totals = Weights.read(counts, HOST, batch, (n_rows,)).totals
        # As in `fit_rows`, too few rows with weight give null components.
        totals = totals._replace(n_rows=max(totals.n_rows, settings["n_components"]))
    signature = Signature(HOST, True, (*batch, d), -1, None, totals.n_rows, rounding)
    if not (source := _unpacked(packed, totals, signature)):
        raise ValueError("The rows are not finite.")
    options = Options(weight_kind="counts", point=point, scale=scale, **settings)
    return arrays_of(fit_source(source, options))


@custom_vmap
def packed_moments(rows: Rows, weights: Array) -> Array:
    """A shift, the mean's offset from it, and the covariance, as the d + 2 rows of one matrix.

    `weights` have the shape (…, n), or are None. The result holds each float64 as two integers,
    which a caller's JAX does not narrow.
    """
    with jax.enable_x64(True):
        return _packed_moments(rows, weights)


@packed_moments.def_vmap
def _as_a_batch(size: int, is_mapped: list[bool | None], *arrays: Array) -> tuple[Array, bool]:
    """JAX's own rule would trace the function again, without float64."""
    batched = [
        x if x is None or mapped else jnp.broadcast_to(x, (size, *x.shape))
        for x, mapped in zip(arrays, is_mapped, strict=True)
    ]
    return packed_moments(*batched), True


@jax.jit
def _packed_moments(rows: Rows, weights: Array) -> Array:
    *batch, n, d = rows.shape
    shares = (jnp.ones((*batch, n)) if weights is None else weights.astype(float))[..., None]
    shares /= shares.sum(axis=-2, keepdims=True)
    # A row that counts is the shift, so that constant columns come out as exact zeros.
    first = jax.lax.argmax(shares > 0, rows.ndim - 2, jnp.int32)[..., None]
    shift = jnp.take_along_axis(rows, first, axis=-2).astype(float)
    # Rows without weight may hold NaN, so multiplying them by 0 would not do.
    offset = jnp.where(shares > 0, shares * (rows - shift), 0).sum(axis=-2, keepdims=True)
    n_blocks = -(-n // max(_BLOCK_VALUES * n // rows.size, d))
    length = -(-n // n_blocks)

    def add_block(index: Any, total: Array) -> Array:
        start = jnp.minimum(index * length, n - length)  # the last block overlaps the one before
        block, share = (jax.lax.dynamic_slice_in_dim(x, start, length, -2) for x in (rows, shares))
        counts = (share > 0) & (start + jnp.arange(length) >= index * length)[:, None]
        centred = jnp.where(counts, (block - shift - offset) * jnp.sqrt(share), 0)
        return total + centred.mT @ centred

    covariance = jax.lax.fori_loop(0, n_blocks, add_block, jnp.zeros((*batch, d, d)))
    moments = jnp.concat([shift, offset, covariance], axis=-2)
    return jax.lax.bitcast_convert_type(moments, jnp.uint32)


def _unpacked(packed: HostArray, totals: WeightTotals, signature: Signature) -> KnownMoments | None:
    """As a source on the host, or None if a row that has weight is not finite."""
    values = np.ascontiguousarray(packed).view(np.float64)[..., 0]
    if not np.isfinite(values).all():
        return None
    shift, offset, covariance = np.split(values, [1, 2], axis=-2)
    variance = np.linalg.diagonal(covariance)[..., None, :]
    moments = Moments(totals, shift, offset, np.ones(shift.shape), variance, covariance)
    return KnownMoments(moments, signature._replace(engine=HOST), HOST.eps(HOST.wide), passes=2)
