"""The orthogonal rotation that makes loadings large or small, and seldom middling."""

import cmath
import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, Rows
from anypca._inputs.arguments import check_flag
from anypca._inputs.dispatch import from_rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import for_each_row, whitened
from anypca.stats._checks import check_single, chosen_live
from anypca.stats._host import nonzero_variances, on_device, on_host
from anypca.stats._labelled import LabelledArray, with_labels
from anypca.stats._tables import Report, feature_labels, labelled
from anypca.stats._variables import loadings

_MOST_SWEEPS = 5000  # far more than a criterion with a clear best rotation takes
# Where the criterion is flat, the sweeps creep towards its maximum. Turning each plane too far
# (successive over-relaxation) then gets there in a fraction of the sweeps.
_PLAIN_SWEEPS = 40  # which come first, and are enough if the maximum is clear
_SMALL_ANGLE = 0.01  # in radians. Overshooting a larger one might lead to another local maximum
_OVERSHOOT = 1.6  # any factor below 2 still raises the criterion at every turn
_ROUNDING = 1e-13  # of the criterion's slope in float64, relative to the sum of its terms


@dataclass(frozen=True, eq=False, repr=False)
class Varimax(Report):
    """Rotated components, in descending order of their shares.

    Attributes:
        model: The model that was rotated.
        loadings: The correlations of the variables with them, features × components.
        rotation: The orthogonal k × k matrix by which the model's loadings were multiplied.
        share: The mean of each one's squared loadings: the share of a variable's variance that it
            explains on average. Constant variables are not counted.
    """

    model: PCAModel
    loadings: Array
    rotation: Array
    share: Array

    @property
    def component_names(self) -> tuple[str, ...]:
        """`("RC1", "RC2", …)`."""
        return tuple(_names(self.model))

    def transform(self, x: Any) -> Any:
        """The scores on the rotated components. They are uncorrelated and have variance 1."""
        model = self.model
        compute = partial(for_each_row, model, statistic=self._rotated, width=model.n_components)
        return from_rows(model, compute, x, _names(model))

    def _rotated(self, engine: Engine, projection: Projection, rows: Rows) -> Rows:
        scores = whitened(engine, projection, rows)
        return engine.products.dot(scores, engine.convert(self.rotation, scores.dtype))

    def _caption(self) -> str:
        shares = ", ".join(f"{share:.1%}" for share in on_host(self.share))
        return f"Varimax loadings, with shares of {shares}"

    def _table(self) -> LabelledArray:
        return with_labels(on_host(self.loadings), feature_labels(self.model), _names(self.model))


def varimax(model: PCAModel, *, normalize: bool = True) -> Varimax:
    """Rotate all of the model's components to maximise the variance of their squared loadings.

    Truncate the model first to the components that you mean to interpret.

    Args:
        model: A fitted model whose components all have some variance, so that `rank` counts all.
        normalize: Give every variable the same say, whatever its communality (Kaiser's rule).
    """
    check_single(model, "varimax")
    check_flag(normalize, "normalize")
    chosen_live(model, None)
    before = on_host(loadings(model))
    lengths = np.linalg.norm(before, axis=1, keepdims=True)
    varying = lengths[:, 0] > 0
    rotation = _rotation(before[varying] / (lengths[varying] if normalize else 1))
    after = before @ rotation
    signs = np.sign(after[np.argmax(abs(after), axis=0), range(model.n_components)])
    rotation = (rotation * signs)[:, np.argsort(-np.sum(after**2, axis=0), kind="stable")]
    share = np.sum((before @ rotation) ** 2, axis=0) / len(nonzero_variances(model))
    after, rotation, share = (on_device(model, a) for a in (before @ rotation, rotation, share))
    after = labelled(model, after, feature_labels(model), _names(model))
    return Varimax(model, after, rotation, share)


def _rotation(matrix: HostArray) -> HostArray:
    """Kaiser's (1958) sweeps. Each plane gets its best angle, so a symmetric start cannot stall."""
    d, k = matrix.shape
    columns = np.hstack([matrix.T, np.eye(k)])  # the rotation turns along with the loadings
    resolution = _ROUNDING * np.sum(np.sum(matrix**2, axis=1) ** 2)
    for sweep in range(_MOST_SWEEPS):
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
            return columns[:, d:].T
    raise ValueError("varimax found no best rotation of so many components. Truncate the model.")


def _names(model: PCAModel) -> list[str]:
    return [f"RC{i + 1}" for i in range(model.n_components)]
