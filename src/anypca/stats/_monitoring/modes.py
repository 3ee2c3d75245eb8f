"""Which far rows may be a second way in which the process runs.

Gross errors go in many directions, or have many sizes. The rows of a mode all go one way. Either
they lie about equally far out, as a tight cluster, or they are an offshoot of the other rows: more
of what those do, as the giants are among firms. An offshoot may be as wide as it is distant.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._backend.caller import warn_caller
from anypca._linalg import Engine
from anypca._models.display import MOST_NAMED, listed
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import RowStatistic, as_host_matrix, for_each_row
from anypca.stats._host import on_device, on_host, spectrum
from anypca.stats._monitoring.distances import without_nulls
from anypca.stats._monitoring.lopsided import Lopsided
from anypca.stats._monitoring.symptoms import deviates, sampled_deviates
from anypca.stats._tables import labels_of
from anypca.stats._weights import RowWeights

_LEAST_SHARE, _FEWEST_ROWS = 0.03, 4.5  # a mode has more of both
_LEAST_FAR = _LEAST_SHARE / 2  # the rest of a mode may be too near to have been found
_ALIKE_SHARE, _ALIKE_ROWS = 0.25, 3  # together, so many of the far rows may be alike by chance
_COSINE = 0.5  # of a row that goes in the mode's direction
_WIDEST, _WIDTHS = 0.15, 5  # 1 − cosine: that of its median row, and its outermost as a multiple
_SHORT = 1 / 3  # three in four of a cluster's rows lie within this share of their median distance
_TIGHT = 1 / 9  # and of a tight one's, within this
_NEAREST, _FARTHEST, _FARTHEST_OF_OFFSHOOT = 0.5, 2.5, 5  # of its rows, likewise
_MOST_OPPOSED = 0.25  # far rows that go the opposite way, for each row of an offshoot
_WAY_OUT = 2  # standard deviations along the components, within which nothing is an offshoot
_GROSS = 10  # standard deviations of the typical variable, beyond which nothing is an offshoot
_CORRELATED = 1.25  # the variance of z-scores along a direction. It is 1 along any single variable
_LEAST_EXCESS = 0.1  # the share of a row's squared length that is not put down to noise


class Modes(NamedTuple):
    """Masks of rows."""

    rows: HostArray
    offshoots: HostArray  # some of those

    @classmethod
    def none(cls, like: HostArray) -> "Modes":
        return cls(np.zeros_like(like), np.zeros_like(like))

    def joined(self, other: "Modes") -> "Modes":
        return Modes(self.rows | other.rows, self.offshoots | other.offshoots)


def may_hold_a_mode(far: HostArray, weights: RowWeights) -> bool:
    return weights.share_of(far) > _LEAST_FAR


def modes_among(
    model: PCAModel, x: Any, weights: RowWeights, far: HostArray, lopsided: Lopsided
) -> Modes:
    """The modes that rows in the mask `far` belong to. `model` is of other rows."""
    modes, share = Modes.none(far), weights.share_of(far)
    if not may_hold_a_mode(far, weights) or model.rank == 0:
        return modes
    model = without_nulls(model)
    statistic = deviates(model, lopsided)
    compared, points = sampled_deviates(model, x, weights.without(~far), lopsided)
    with np.errstate(all="ignore"):  # a row whose squares overflow is in no mode
        groups = list(_groups(points, _LEAST_FAR / share, model))
        if not groups:
            return modes
        along = partial(_along, statistic, on_device(model, np.array([way for _, way in groups])))
        *places, squares = as_host_matrix(model, for_each_row(model, x, along, len(groups) + 1)).T
        lengths = _excess_lengths(squares, model)
        for place, (group, way) in zip(places, groups, strict=True):
            follows = _follow_the_model(model, compared[group])
            is_in_span = np.sum(way[: model.n_components] ** 2) > 1 / 2
            modes = modes.joined(_mode_along(place, lengths, weights, far, follows, is_in_span))
    by_chance = _ALIKE_SHARE * share + _ALIKE_ROWS / weights.n_distinct
    return modes if weights.share_of(modes.rows) > by_chance else Modes.none(far)


def _mode_along(
    place: HostArray,
    lengths: HostArray,
    weights: RowWeights,
    far: HostArray,
    follows_model: bool,
    is_in_span: bool,
) -> Modes:
    """The mode in one direction, if there is one, from each row's place along it."""
    cosines = place / np.maximum(lengths, np.finfo(float).tiny)
    if not (seen := far & (cosines > _COSINE)).any():
        return Modes.none(far)
    middle, width = np.median(place[seen]), 1 - np.median(cosines[seen])
    reach = np.quantile(abs(place[seen] - middle), 0.75)
    opposed = weights.share_of(far & (cosines < -_COSINE)) / weights.share_of(seen)
    # A tight cluster that also breaks the variables' relations is foreign, wherever else it lies.
    is_offshoot = (
        follows_model and opposed <= _MOST_OPPOSED and (is_in_span or reach > _TIGHT * middle)
    )

    members = (weights.values > 0) & (cosines > 1 - np.clip(_WIDTHS * width, _WIDEST, 1 - _COSINE))
    members &= (place > _NEAREST * middle) | (far & is_offshoot)
    members &= place < (_FARTHEST_OF_OFFSHOOT if is_offshoot else _FARTHEST) * middle
    is_large = weights.share_of(members) > max(_LEAST_SHARE, _FEWEST_ROWS / weights.n_distinct)
    is_apart = weights.share_of(members & far) > weights.share_of(members & ~far)
    members &= (
        is_large and is_apart and width <= _WIDEST and (reach <= _SHORT * middle or is_offshoot)
    )
    return Modes(members, members & is_offshoot)


def warn_of_modes(index: Any, kept: HostArray) -> None:
    if labels := labels_of(index, kept):
        warn_caller(
            f"{len(labels):,} rows lie together, far from all others: "
            f"[{listed(labels, MOST_NAMED)}]. They may be a mode of the process, so they count as "
            "in control. If they are faulty, leave them out. If not, give each such mode a "
            "component more, or a model of its own."
        )


def _follow_the_model(model: PCAModel, rows: HostArray) -> bool:
    """Whether these rows lie a moderate way out along the components, in correlated variables.

    An error in one variable does not, even if that variable is a component by itself.
    """
    offsets = (rows - on_host(model.mean)) / on_host(model.scale)
    offset = np.median(np.nan_to_num(offsets), axis=0)
    axes, variances = on_host(model.components), on_host(model.feature_variance)
    # The model's mean errs along large components by more than a cluster may lie beside them.
    squares = (axes @ offset) ** 2
    if squares.sum() < np.sum(offset**2) / 2 or np.sum(squares / spectrum(model)) < _WAY_OUT**2:
        return False
    varies = variances > 0
    axes, deviations = axes[:, varies], variances[varies] ** 0.5
    loadings, z = spectrum(model)[:, None] ** 0.5 * axes / deviations, offset[varies] / deviations
    variance = np.sum((loadings @ z) ** 2) + (1 - np.sum(loadings**2, axis=0)) @ z**2
    return bool(variance > _CORRELATED * (z @ z) and np.mean(z**2) < _GROSS**2)


def _excess_lengths(squares: HostArray, model: PCAModel) -> HostArray:
    """Without the noise that every row has, which among many features would hide all likeness."""
    return np.maximum(squares - model.n_features, _LEAST_EXCESS * squares) ** 0.5


def _groups(
    points: HostArray, least_share: float, model: PCAModel
) -> Iterator[tuple[HostArray, HostArray]]:
    """Each group of more than this share of the points that go one way: a mask, and that way."""
    points = np.nan_to_num(points / _excess_lengths(np.vecdot(points, points), model)[:, None])
    are_alike = points @ points.T > _COSINE
    while (sizes := are_alike.sum(axis=1)).max() > least_share * len(points):
        group = are_alike[np.argmax(sizes)].copy()
        direction = points[group].mean(axis=0)
        yield group, direction / np.linalg.norm(direction)
        are_alike[group], are_alike[:, group] = False, False


def _along(
    statistic: RowStatistic, directions: Rows, engine: Engine, projection: Projection, rows: Rows
) -> Rows:
    """Each row's place along each direction, and then its squared length."""
    points = statistic(engine, projection, rows)
    places = engine.products.dot(points, engine.convert(directions, points.dtype).mT)
    return engine.xp.concat([places, engine.products.row_norms(points) ** 2], axis=-1)
