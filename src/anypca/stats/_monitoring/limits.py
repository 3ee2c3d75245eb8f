"""Textbook control limits, which hold for normal data."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import check_choice, whole_number
from anypca._models.model import PCAModel
from anypca.stats._checks import (
    Components,
    check_centred,
    check_complete,
    check_level,
    check_single,
    chosen,
    chosen_live,
    sample_count,
)
from anypca.stats._host import spectrum
from anypca.stats._monitoring.distances import spe_floor

T2Method = Literal["f_new", "f", "beta", "chi2"]
SPEMethod = Literal["jackson_mudholkar", "box"]

# Up to this relative error, the SPE's limit is the one that textbooks and other programs give.
_TEXTBOOK_ERROR = 0.1
# A tilt of t multiplies the largest variance by eᵗ. No midpoint is 0, where the formula is 0/0.
_TILTS, _BISECTIONS = (-20.0, 10.0), 22


def t2_limit(
    model: PCAModel,
    level: float = 0.99,
    *,
    method: T2Method = "f_new",
    components: Components = None,
) -> float:
    """The value that `hotelling_t2` stays below with probability `level`.

    Args:
        model: A fitted model.
        level: The probability.
        method: For k components that are not null, and n rows. `"f_new"` is for new rows:
            k(n² − 1)/(n(n − k))·F(k, n − k). `"f"` is the same without the factor (n + 1)/n for
            the estimated mean. `"beta"` is for the fitted rows: (n − 1)²/n·Beta(k/2, (n − k −
            1)/2). `"chi2"` is χ²(k), for a known mean and covariance.
        components: As for `hotelling_t2`.
    """
    from scipy.special import betaincinv, chdtri, fdtri

    check_single(model, "t2_limit")
    check_level(level)
    check_choice(method, "method", get_args(T2Method))
    k = sum(i < int(model.rank) for i in chosen(model, components))
    if k == 0:
        return 0.0
    if method == "chi2":
        return float(chdtri(k, 1 - level))
    what = f"The {method!r} limit of T²"
    check_centred(model, what)
    n = sample_count(model, what)
    if n <= (k + 1 if method == "beta" else k):
        raise ValueError(f"{what} on {k} components needs more than {n:g} rows. Keep fewer.")
    divisor = n - model.correction  # that of the variances, which T² is proportional to
    if method == "beta":
        return float(divisor * (n - 1) / n * betaincinv(k / 2, (n - k - 1) / 2, level))
    limit = float(k * divisor / (n - k) * fdtri(k, n - k, level))
    return limit * (n + 1) / n if method == "f_new" else limit


def spe_limit(
    model: PCAModel,
    n_components: int,
    level: float = 0.99,
    *,
    method: SPEMethod = "jackson_mudholkar",
) -> float:
    """The value that the squared prediction error (SPE, or Q) stays below with probability `level`.

    The SPE is `model.truncate(n_components).reconstruction_error(x)`. The limits take the
    discarded variances as known, so new rows exceed them more often than they should unless the
    fit had many more rows than features.

    Args:
        model: A model with all of its components, as the limit depends on the discarded ones.
        n_components: How many are kept.
        level: The probability.
        method: `"jackson_mudholkar"` finds a power of the SPE that is nearly normal. Where that
            formula is more than 10% off, as with very unequal discarded variances, the limit comes
            from the SPE's own distribution. `"box"` uses a χ² with the same mean and variance.
    """
    from scipy.special import chdtri, ndtri

    check_single(model, "spe_limit")
    check_complete(model, "spe_limit")
    check_level(level)
    check_choice(method, "method", get_args(SPEMethod))
    if not 0 <= whole_number(n_components, "n_components") <= model.n_components:
        raise ValueError(
            f"n_components must be from 0 to the model's {model.n_components}, but is "
            f"{n_components}."
        )
    discarded = spectrum(model)[n_components:]
    unit = float(np.max(discarded, initial=0))
    if unit == 0:
        return 0.0
    first, second, third = (float(np.sum((discarded / unit) ** power)) for power in (1, 2, 3))
    if method == "box":
        return unit * second / first * float(chdtri(first**2 / second, 1 - level))
    z, h0 = float(ndtri(level)), 1 - 2 * first * third / (3 * second**2)
    step = z * math.sqrt(2 * second) / first + second * (h0 - 1) / first**2
    textbook = first * math.exp(math.log1p(h0 * step) / h0) if h0 > 0 and h0 * step > -1 else 0.0
    quantile = _quantile_of_squares(discarded / unit, z)
    return unit * (textbook if abs(textbook / quantile - 1) <= _TEXTBOOK_ERROR else quantile)


def _quantile_of_squares(variances: HostArray, z: float) -> float:
    """That of Σλ·χ²(1) which matches the normal quantile `z`. The largest λ is 1.

    It is Barndorff-Nielsen's saddlepoint approximation, whose error stays small far into the tails.
    """
    low, high = _TILTS
    for _ in range(_BISECTIONS):
        tilt = (low + high) / 2
        twice_point = -math.expm1(-tilt)  # a saddlepoint lies below ½
        terms = variances / (1 - twice_point * variances)
        ratios = twice_point * terms
        root = math.copysign(math.sqrt(np.sum(ratios - np.log1p(ratios))), tilt)
        deviate = root + math.log(math.sqrt(ratios @ ratios / 2) / abs(root)) / root
        low, high = (tilt, high) if deviate < z else (low, tilt)
    return float(terms.sum())


def textbook_limits(
    model: PCAModel, whole: PCAModel, level: float, method: T2Method
) -> tuple[float, float]:
    """The limits of T² and the SPE under `model`, which has the first components of `whole`."""
    k, n = model.n_components, sample_count(model, "A textbook limit")
    if n - 1 <= k < model.n_features:
        raise ValueError(
            f"{k} components fit {n:g} rows exactly, which leaves no residuals to set "
            "a limit by. Keep fewer."
        )
    spe = max(spe_limit(whole, k, level), spe_floor(model))
    return t2_limit(model, level, method=method), spe


@dataclass(frozen=True)
class ControlEllipse:
    """The region in the plane of two scores, not whitened, where T² is within its limit.

    Attributes:
        components: The two components, counted from 0.
        t2_limit: The value of T² on the outline.
        semi_axes: The half-widths along the two components.
    """

    components: tuple[int, ...]
    t2_limit: float
    semi_axes: tuple[float, ...]

    def outline(self, n_points: int = 200) -> Array:
        """Points around the ellipse, as a NumPy array of n_points × 2."""
        angles = np.linspace(0, 2 * np.pi, whole_number(n_points, "n_points", least=1))
        return np.stack([np.cos(angles), np.sin(angles)], axis=1) * self.semi_axes


def control_ellipse(
    model: PCAModel,
    level: float = 0.95,
    *,
    components: tuple[int, int] = (0, 1),
    method: T2Method = "chi2",
) -> ControlEllipse:
    """The ellipse in the plane of two components that holds the fraction `level` of normal rows.

    `components` are counted from 0, and `method` is as for `t2_limit`.
    """
    check_single(model, "control_ellipse")
    positions = chosen_live(model, components)
    if len(positions) != 2:
        raise ValueError(f"An ellipse needs two components, but got {components!r}.")
    limit = t2_limit(model, level, method=method, components=positions)
    semi_axes = np.sqrt(limit * spectrum(model)[positions])
    return ControlEllipse(tuple(positions), limit, tuple(semi_axes.tolist()))
