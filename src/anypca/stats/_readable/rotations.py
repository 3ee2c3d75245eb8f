"""The rotations that make loadings large or small, and seldom middling."""

import cmath
import itertools

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.arguments import check_flag, real_number
from anypca._models.model import PCAModel
from anypca.stats._checks import check_single, chosen_live
from anypca.stats._host import correlation_root, nonzero_variances, on_host, spectrum
from anypca.stats._readable.result import Method, ReadableComponents, signs_of

_MOST_SWEEPS = 5000  # far more than a criterion with a clear best rotation takes
# Where the criterion is flat, the sweeps creep towards its maximum. Turning each plane too far
# (successive over-relaxation) then gets there in a fraction of the sweeps.
_PLAIN_SWEEPS = 40  # which come first, and are enough if the maximum is clear
_SMALL_ANGLE = 0.01  # in radians. Overshooting a larger one might lead to another local maximum
_OVERSHOOT = 1.6  # any factor below 2 still raises the criterion at every turn
_ROUNDING = 1e-13  # of the criterion's slope in float64, relative to the sum of its terms


def varimax(model: PCAModel, *, normalize: bool = True) -> ReadableComponents:
    """Rotate all of the model's components to maximise the variance of their squared loadings.

    The scores stay uncorrelated. Truncate the model first to the components that you mean to read.

    Args:
        model: A fitted model whose components all have some variance, so that `rank` counts all.
        normalize: Give every variable the same say, whatever its communality (Kaiser's rule).
    """
    loadings, rotation = _varimax(model, normalize, "varimax")
    return _rotated(model, "varimax", loadings, rotation)


def promax(model: PCAModel, *, power: float = 4, normalize: bool = True) -> ReadableComponents:
    """Sharpen the loadings of `varimax` by letting the scores correlate, as R's `promax` does.

    Args:
        model: As for `varimax`.
        power: The loadings are brought as near as can be to this power of those of `varimax`. A
            larger one gives sharper loadings and higher `correlations`.
        normalize: As for `varimax`.
    """
    real_number(power, "power", least=1)
    loadings, rotation = _varimax(model, normalize, "promax")
    orthogonal = loadings @ rotation
    sizes = abs(orthogonal) / abs(orthogonal).max(axis=0)  # whose powers cannot all vanish
    oblique = np.linalg.lstsq(orthogonal, np.sign(orthogonal) * sizes**power)[0]
    oblique *= np.linalg.norm(np.linalg.inv(oblique), axis=1)  # for scores of variance 1
    return _rotated(model, "promax", loadings, rotation @ oblique)


def _varimax(model: PCAModel, normalize: bool, what: str) -> tuple[HostArray, HostArray]:
    """The model's loadings, and their best orthogonal rotation."""
    check_single(model, what)
    check_flag(normalize, "normalize")
    chosen_live(model, None)
    loadings = correlation_root(model).T
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    varying = lengths[:, 0] > 0
    rotation, is_best = varimax_sweeps(loadings[varying] / (lengths[varying] if normalize else 1))
    if not is_best:
        raise ValueError(
            f"{what} found no best rotation of so many components. Truncate the model."
        )
    return loadings, rotation


def varimax_sweeps(matrix: HostArray, most: int = _MOST_SWEEPS) -> tuple[HostArray, bool]:
    """The rotation after Kaiser's (1958) sweeps, and whether they have come to rest.

    Each plane gets its best angle, so a symmetric start cannot stall.
    """
    d, k = matrix.shape
    columns = np.hstack([matrix.T, np.eye(k)])  # the rotation turns along with the loadings
    resolution = _ROUNDING * np.sum(np.sum(matrix**2, axis=1) ** 2)
    for sweep in range(most):
        turned = False
        for i, j in itertools.combinations(range(k), 2):
            plane = columns[i] + 1j * columns[j]
            squares = plane[:d] ** 2
            moment = complex(squares @ squares) - complex(squares.sum()) ** 2 / d
            if abs(moment.imag) > resolution or moment.real < -resolution:
                angle = cmath.phase(moment) / 4
                is_creeping = sweep >= _PLAIN_SWEEPS and abs(angle) < _SMALL_ANGLE
                plane *= cmath.rect(1, -angle * (_OVERSHOOT if is_creeping else 1))
                columns[i], columns[j], turned = plane.real, plane.imag, True
        if not turned:
            break
    return columns[:, d:].T, not turned


def _rotated(
    model: PCAModel, method: Method, loadings: HostArray, rotation: HostArray
) -> ReadableComponents:
    rotation = rotation * signs_of(loadings @ rotation)
    mixing = np.linalg.inv(rotation).T
    # Coefficients times correlations add up to the communalities, even if the scores correlate.
    explained = np.sum((loadings @ rotation) * (loadings @ mixing), axis=0)
    order = np.argsort(-explained, kind="stable")
    rotation, mixing = rotation[:, order], mixing[:, order]
    return ReadableComponents._of(
        model,
        method,
        mixing,
        components=mixing.T / np.sqrt(spectrum(model)) @ on_host(model.components),
        loadings=loadings @ rotation,
        explained_variance=explained[order],
        total_variance=np.array(len(nonzero_variances(model))),
        rotation=rotation,
    )
