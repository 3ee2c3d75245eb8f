"""T² and the SPE of incomplete rows, on the scale that they have for complete ones.

An imputed row lies nearer to the centre and to the components' span than the whole row would. Under
the model, each of its statistics is a sum of normal squares, which Box (1954) approximates by a
multiple of a χ². Dividing by the ratio of that one's quantile to a complete row's lets the same
limits give the same rate of false alarms.
"""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Rows, library_of
from anypca._linalg import Engine
from anypca._linalg.masked import masked_grams
from anypca._models.gaps import Normal
from anypca._models.model import PCAModel
from anypca.stats._blocks import cell_counts, measure_rows
from anypca.stats._host import nonzero_variances, on_host

# A χ² with fewer degrees of freedom is nearly always 0, so its quantile says nothing of the noise.
_LEAST_FREEDOM = 0.25
_GRID = 200  # degrees of freedom at which quantiles are computed, to interpolate between
# Where the fitted rows lie exactly in the span, an imputed one may have this power of ε times the
# variance as its SPE. The conditioning of its estimate makes that more than a complete row's.
_IMPUTING_ROUNDING_POWER = 2 / 3


class Coverage(NamedTuple):
    """What the cells that each row has leave of its statistics. Vectors over the rows.

    T² of the imputed row is Σaᵢ·χ²(1), where every aᵢ is 1 if the row is complete.
    """

    n_missing: HostArray  # not counting features that had no value in the fit
    n_observed: HostArray
    t2_sum: HostArray  # Σaᵢ
    t2_squares: HostArray  # Σaᵢ²
    spe_share: HostArray  # of a complete row's mean

    @classmethod
    def of(cls, model: PCAModel, x: Any) -> "Coverage":
        return cls(*measure_rows(model, x, _coverage, len(cls._fields)).T)

    def factors(self, model: PCAModel, spe_limit: float, level: float) -> HostArray:
        """What T² and the SPE of each row have to be multiplied by. NaN if it has no value."""
        tail, k = (1 - level) / 2, model.n_components
        most = max(len(nonzero_variances(model)) - k, 1)
        quantile = _Quantiles.up_to(max(k, most), tail)
        squares = np.maximum(self.t2_squares, np.finfo(float).tiny)
        t2_sum = np.maximum(self.t2_sum, squares**0.5)
        t2 = quantile(k) / (squares / t2_sum * quantile(t2_sum**2 / squares))
        if (mean := float(on_host(model.noise_variance)) * (model.n_features - k)) > 0:
            freedom = min(quantile.freedom_for(spe_limit / mean), most)
            spe = quantile(freedom) / quantile(freedom * self.spe_share)
        else:
            rounding = model._library.eps(model.mean.dtype) ** _IMPUTING_ROUNDING_POWER
            spe = np.full_like(t2, min(spe_limit / rounding / on_host(model.total_variance), 1))
        factors = np.where(self.n_missing[:, None] > 0, np.stack([t2, spe], axis=1), 1)
        return np.where(self.n_observed[:, None] > 0, factors, np.nan)


class _Quantiles(NamedTuple):
    """Of χ², for one tail probability and many degrees of freedom."""

    freedoms: HostArray
    values: HostArray

    @classmethod
    def up_to(cls, most: float, tail: float) -> "_Quantiles":
        from scipy.special import chdtri

        freedoms = np.geomspace(_LEAST_FREEDOM, most, _GRID)
        return cls(freedoms, chdtri(freedoms, tail))

    def __call__(self, freedom: Any) -> Any:
        return np.interp(freedom, self.freedoms, self.values)

    def freedom_for(self, ratio: float) -> float:
        """That at which the quantile is `ratio` times the mean."""
        return float(np.interp(-ratio, -self.values / self.freedoms, self.freedoms))


def in_shape_of(statistic: Array, values: HostArray) -> Array:
    """A value for each row, on the device and in the shape of the monitor's `statistic`."""
    return library_of(statistic).from_numpy(values.reshape(statistic.shape), statistic.dtype)


def _coverage(normal: Normal, rows: Rows) -> Rows:
    """With G = V·diag(missing)·Vᵀ, and B the covariance of the signal's scores given the row, the
    imputed row lacks the covariance σ²G + GBG in its scores, and σ²·missing + tr(BG) in all."""
    engine, gaps, noise = normal.engine, normal.gaps, normal.noise
    xp, dot, axes = engine.xp, engine.products.dot, gaps.components
    varies = engine.cast(gaps.feature_variance > 0, engine.wide)
    observed = engine.cast(~xp.isnan(rows), engine.wide) * varies
    missing, variances = varies - observed, gaps.variances / normal.unit
    lengths = engine.products.row_norms(normal.loadings)
    posterior = xp.moveaxis(normal.systems(observed).inverses(), -1, 0) * (
        noise * lengths * lengths.mT
    )
    overlap = xp.moveaxis(masked_grams(engine, axes, missing), -1, 0)
    spread = dot(posterior, overlap)
    lost = noise * overlap + dot(overlap, spread)
    kept = engine.eye(axes.shape[0]) - lost / xp.sqrt(variances * variances.mT)

    # The residuals of the variables differ in size, which the model's equal noise does not show.
    residuals = engine.at_least(
        gaps.feature_variance / normal.unit - dot(variances.mT, axes**2), 0.0
    )
    outside = engine.at_least(varies - xp.sum(axes**2, axis=0), 0.0)
    lost_spe = _trace(engine, spread - dot(overlap, spread)) / noise
    left = dot(observed, outside.mT)
    share = dot(observed, residuals.mT) / xp.sum(residuals) * (1 - lost_spe / left)
    squares = xp.sum(kept * kept, axis=(-2, -1))[:, None]
    return xp.concat(
        [
            cell_counts(normal, rows),
            _trace(engine, kept),
            squares,
            xp.where(share > 0, share, 0.0),
        ],
        axis=-1,
    )


def _trace(engine: Engine, matrices: Array) -> Rows:
    return engine.xp.sum(engine.xp.linalg.diagonal(matrices), axis=-1, keepdims=True)
