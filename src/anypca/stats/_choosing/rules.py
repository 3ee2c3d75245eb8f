"""Rules that read the number of components to keep from the variances."""

import math
from typing import Any

import numpy as np

from anypca._backend import HostArray
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._solve.contract import count_for_share, tie_tolerance
from anypca.stats._checks import (
    check_complete,
    check_level,
    check_model,
    check_no_estimates,
    check_single,
    sample_count,
)
from anypca.stats._host import eps_of, nonzero_variances, on_host, spectrum

_MATRICES_OF_EVIDENCE = 6  # of float64, d × d, that `_angles` holds at once


def share_rule(model: PCAModel, share: float = 0.85) -> Any:
    """The fewest components that together explain `share` of the variance.

    A batch gives an array with each member's count.
    """
    check_model(model, "share_rule")
    check_level(share, "share")
    shares = on_host(model.explained_variance_ratio)
    counts = np.apply_along_axis(count_for_share, -1, shares, 1.0, share, eps_of(model))
    what = f"With {shares.sum(axis=-1).min():.1%} of the variance reached, share_rule"
    check_complete(model, what, counts > model.n_components)
    counts = np.minimum(counts, on_host(model.rank))
    return model._library.indices(counts) if model.batch_shape else int(counts)


def kaiser_rule(model: PCAModel) -> int:
    """The number of components whose variance is above that of the average variable.

    That threshold is 1 for standardised data. Constant variables are left out of the average. The
    result is 0 if all components have the same variance.
    """
    check_single(model, "kaiser_rule")
    variances = nonzero_variances(model)
    mean = variances.sum() / max(len(variances), 1) * (1 + tie_tolerance(eps_of(model)))
    count = int(np.sum(spectrum(model) > mean))
    discarded = on_host(model.noise_variance) * (model.n_features - model.n_components)
    if count == model.n_components and discarded > mean:
        check_complete(model, "With every component above the mean, kaiser_rule")
    return count


def minka_rule(model: PCAModel) -> int:
    """The number of components that probabilistic PCA makes most probable (Minka, 2000).

    It is 0 for noise that is equal in all directions, and the rank where some variables are exact
    combinations of others. Constant variables are not counted.
    """
    check_single(model, "minka_rule")
    check_no_estimates(model, "minka_rule", "cross_validate")
    check_complete(model, "minka_rule")
    n, d = sample_count(model, "minka_rule"), len(nonzero_variances(model))
    if n <= d:
        raise ValueError(
            f"minka_rule needs more rows than features, but the model has {n:g} and {d}. Use "
            "parallel_analysis."
        )
    if model.rank < max(d, 1):
        return int(model.rank)
    return int(np.argmax(_log_evidence(spectrum(model)[:d], n)))


def _log_evidence(variances: HostArray, n: float) -> HostArray:
    """Laplace's approximation for each k from 0 to d − 1, up to a constant."""
    d, values = len(variances), variances / variances[0]
    task = f"minka_rule on {d} variables"
    require_memory(HOST, _MATRICES_OF_EVIDENCE * 8 * d * d, task, "Use share_rule or kaiser_rule.")
    counts, n_left = np.arange(d), np.arange(d, 0, -1)
    noises = np.cumsum(values[::-1])[::-1] / n_left
    priors = [math.lgamma(m / 2) - m / 2 * math.log(math.pi) - math.log(2) for m in n_left.tolist()]
    among = _angles(values, n, values, counts + 1)
    # The terms that each component brings, and that every larger k keeps.
    own = priors + among + math.log(2 * math.pi / n) / 2 - n / 2 * np.log(values)
    settled = np.concat([[0], np.cumsum(own[:-1])])
    return settled + _angles(values, n, noises, np.full(d, d)) - n / 2 * n_left * np.log(noises)


def _angles(values: HostArray, n: float, others: HostArray, ends: HostArray) -> HostArray:
    """For each k, the sum of the terms of the planes (i, j) with i < k ≤ j < ends[k].

    A term is log(2π/curvature)/2, with the curvature n·(λᵢ − λⱼ)·(1/others[k] − 1/λᵢ). But an angle
    spans π at most: without that bound, tied variances have infinite evidence. The gaps grow with
    j, so the bound holds up to some j, and running sums of their logarithms give the rest.
    """
    d, tiny = len(values), np.finfo(float).tiny
    gaps = values[:, None] - values
    log_gaps = np.cumulative_sum(np.log(np.where(gaps > 0, gaps, 1)), axis=1, include_initial=True)
    k, i = np.nonzero(np.tri(d, k=-1))
    factors, ends = np.maximum(n * (1 / others[k] - 1 / values[i]), tiny), ends[k]
    first = np.searchsorted(-values, 2 / np.pi / factors - values[i], "right").clip(k, ends)
    unbounded = (
        (ends - first) * (math.log(2 * math.pi) - np.log(factors))
        - log_gaps[i, ends]
        + log_gaps[i, first]
    )
    return np.bincount(k, unbounded / 2 + (first - k) * math.log(math.pi), d)
