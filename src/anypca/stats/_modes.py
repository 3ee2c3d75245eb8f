"""Which far rows form a tight cluster, and so may be a second way in which the process runs.

Gross errors go in many directions, or have many sizes. The rows of a mode all lie about equally far
out along one direction.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import RowStatistic, as_host_matrix, for_each_row
from anypca.stats._distances import without_nulls
from anypca.stats._host import on_device
from anypca.stats._lopsided import Lopsided
from anypca.stats._sample import sample_of
from anypca.stats._symptoms import deviates
from anypca.stats._weights import RowWeights

_LEAST_SHARE, _FEWEST_ROWS = 0.03, 4.5  # a mode has more of both
_LEAST_FAR = _LEAST_SHARE / 2  # the rest of a mode may be too near to have been found
_LEAST_OF_FAR = 0.25  # in all modes together, as some of many errors are alike by chance
_COSINE = 0.5  # of a row that goes in the cluster's direction
_WIDEST, _WIDTHS = 0.15, 5  # 1 − cosine: that of its median row, and its outermost as a multiple
_SHORT = 1 / 3  # three in four of its rows lie within this share of their median distance
_NEAREST, _FARTHEST = 0.5, 2.5  # of its rows, likewise
_MOST_COMPARED = 500  # far rows, each with each
_LEAST_EXCESS = 0.1  # the share of a row's squared length that is not put down to noise


def may_hold_a_mode(far: HostArray, weights: RowWeights) -> bool:
    return weights.share_of(far) > _LEAST_FAR


def modes_among(
    model: PCAModel, x: Any, weights: RowWeights, far: HostArray, lopsided: Lopsided
) -> HostArray:
    """A mask of the tight clusters that rows in the mask `far` belong to. `model` is of others."""
    modes, share = np.zeros_like(far), weights.share_of(far)
    if not may_hold_a_mode(far, weights) or model.rank == 0:
        return modes
    model = without_nulls(model)
    statistic, width = deviates(model, lopsided), model.n_components + model.n_features
    sample = sample_of(model, x, weights.without(~far), _MOST_COMPARED)
    of_matrix = replace(model, feature_axis=-1, feature_names=None)
    points = for_each_row(of_matrix, sample.engine.export(sample.rows), statistic, width)
    with np.errstate(all="ignore"):  # a row whose squares overflow is in no cluster
        found = list(_directions(as_host_matrix(of_matrix, points), _LEAST_FAR / share, model))
        if not found:
            return modes
        along = partial(_along, statistic, on_device(model, np.array(found)))
        *places, squares = as_host_matrix(model, for_each_row(model, x, along, len(found) + 1)).T
        lengths = _excess_lengths(squares, model)
    least = max(_LEAST_SHARE, _FEWEST_ROWS / weights.n_distinct)
    for place in places:
        cosines = place / np.maximum(lengths, np.finfo(float).tiny)
        if not (seen := far & (cosines > _COSINE)).any():
            continue
        middle, width = np.median(place[seen]), 1 - np.median(cosines[seen])
        members = (weights.values > 0) & (
            cosines > 1 - np.clip(_WIDTHS * width, _WIDEST, 1 - _COSINE)
        )
        members &= (place > _NEAREST * middle) & (place < _FARTHEST * middle)
        is_large = weights.share_of(members) > least
        is_apart = weights.share_of(members & far) > weights.share_of(members & ~far)
        is_short = np.quantile(abs(place[seen] - middle), 0.75) <= _SHORT * middle
        if is_large and is_apart and is_short and width <= _WIDEST:
            modes |= members
    return modes & (weights.share_of(modes) > _LEAST_OF_FAR * share)


def _excess_lengths(squares: HostArray, model: PCAModel) -> HostArray:
    """Without the noise that every row has, which among many features would hide all likeness."""
    return np.maximum(squares - model.n_features, _LEAST_EXCESS * squares) ** 0.5


def _directions(points: HostArray, least_share: float, model: PCAModel) -> Iterator[HostArray]:
    """A unit vector for each group of more than this share of the points that go the same way."""
    points = np.nan_to_num(points / _excess_lengths(np.vecdot(points, points), model)[:, None])
    are_alike = points @ points.T > _COSINE
    while (sizes := are_alike.sum(axis=1)).max() > least_share * len(points):
        group = are_alike[np.argmax(sizes)].copy()
        direction = points[group].mean(axis=0)
        yield direction / np.linalg.norm(direction)
        are_alike[group], are_alike[:, group] = False, False


def _along(
    statistic: RowStatistic, directions: Rows, engine: Engine, projection: Projection, rows: Rows
) -> Rows:
    """Each row's place along each direction, and then its squared length."""
    points = statistic(engine, projection, rows)
    places = engine.products.dot(points, engine.convert(directions, points.dtype).mT)
    return engine.xp.concat([places, engine.products.row_norms(points) ** 2], axis=-1)
