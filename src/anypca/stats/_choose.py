"""Rules for the number of components to keep."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import whole_number
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._solve.contract import count_for_share, tie_tolerance
from anypca.stats._checks import (
    check_centred,
    check_complete,
    check_level,
    check_model,
    check_no_estimates,
    check_single,
    sample_count,
)
from anypca.stats._correlation import is_of_correlations, theory
from anypca.stats._host import nonzero_variances, on_device, on_host, spectrum
from anypca.stats._labelled import LabelledArray
from anypca.stats._tables import Report, table

_BYTES_PER_ENTRY = 3 * 8  # of a simulated factor: itself, its square and a working copy
_MATRICES_OF_EVIDENCE = 6  # of float64, d × d, that `_angles` holds at once


def share_rule(model: PCAModel, share: float = 0.85) -> Any:
    """The fewest components that together explain `share` of the variance.

    A batch gives an array with each member's count.
    """
    check_model(model, "share_rule")
    check_level(share, "share")
    shares = on_host(model.explained_variance_ratio)
    counts = np.apply_along_axis(count_for_share, -1, shares, 1.0, share, _eps(model))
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
    mean = variances.sum() / max(len(variances), 1) * (1 + tie_tolerance(_eps(model)))
    count = int(np.sum(spectrum(model) > mean))
    discarded = on_host(model.noise_variance) * (model.n_features - model.n_components)
    if count == model.n_components and discarded > mean:
        check_complete(model, "With every component above the mean, kaiser_rule")
    return count


@dataclass(frozen=True, eq=False, repr=False)
class ParallelAnalysis(Report):
    """A model's variances beside those that chance gives.

    Attributes:
        n_components: How many leading components exceed their threshold, before one does not.
        observed: The variance of each component.
        threshold: The quantile of the same component's variance among independent variables.
        correlation: Whether the simulated data were standardised.
    """

    n_components: int
    observed: Array
    threshold: Array
    correlation: bool

    def _caption(self) -> str:
        kept = f"{self.n_components} of the components"
        return f"Parallel analysis keeps {kept}, {theory(self.correlation)}"

    def _table(self) -> LabelledArray:
        names = [f"PC{i + 1}" for i in range(self.observed.shape[0])]
        return table(names, {"observed": self.observed, "threshold": self.threshold})


def parallel_analysis(
    model: PCAModel,
    *,
    level: float = 0.95,
    n_draws: int = 200,
    seed: int = 0,
    correlation: bool | None = None,
) -> ParallelAnalysis:
    """Horn's rule: keep the components that independent normal variables would not produce.

    The simulated data have as many rows as the model's, and the same variances. Their covariance
    matrices are drawn directly, so the cost does not grow with the number of rows. If cells were
    estimated, they have as many rows as a variable has values on average, which errs on the side of
    fewer components.

    Args:
        model: A fitted model.
        level: The quantile of the simulated variances that a component has to exceed.
        n_draws: The number of simulated data sets.
        seed: Seeds the simulation.
        correlation: As for `eigenvalue_standard_errors`.
    """
    threshold = chance_variances(model, level, n_draws, seed, correlation)
    count = int(np.sum(np.cumprod(spectrum(model) > threshold * (1 + tie_tolerance(_eps(model))))))
    if count == model.n_components:
        check_complete(model, "With every component above chance, parallel_analysis")
    correlation = is_of_correlations(model, correlation)
    return ParallelAnalysis(
        count, model.explained_variance, on_device(model, threshold), correlation
    )


def chance_variances(
    model: PCAModel,
    level: float = 0.95,
    n_draws: int = 200,
    seed: int = 0,
    correlation: bool | None = None,
) -> HostArray:
    """The thresholds of `parallel_analysis`."""
    check_single(model, "parallel_analysis")
    if (estimated := model.diagnostics.estimated_share) is None:  # as in a file of an older release
        check_no_estimates(model, "parallel_analysis", "cross_validate")
    check_centred(model, "parallel_analysis")
    check_level(level)
    whole_number(n_draws, "n_draws", least=2)
    whole_number(seed, "seed", least=0)
    freedom = max(round(sample_count(model, "parallel_analysis") * (1 - (estimated or 0))) - 1, 1)
    rng, variances, k = np.random.default_rng(seed), nonzero_variances(model), model.n_components
    standardize = is_of_correlations(model, correlation)
    require_memory(
        HOST,
        _BYTES_PER_ENTRY * len(variances) * min(len(variances), freedom),
        f"Simulating {freedom + 1} rows of {len(variances)} variables",
        "Use share_rule or kaiser_rule.",
    )
    draws = np.zeros((n_draws, k))
    for draw in draws:
        values = _chance_spectrum(rng, variances, freedom, standardize)[:k]
        draw[: len(values)] = values
    return np.quantile(draws, level, axis=0)


def _chance_spectrum(
    rng: np.random.Generator, variances: HostArray, freedom: int, standardize: bool
) -> HostArray:
    """The sample eigenvalues of independent variables, by Bartlett's decomposition."""
    size = min(len(variances), freedom)
    factor = np.tril(rng.standard_normal((len(variances), size)), -1)
    np.fill_diagonal(factor, np.sqrt(rng.chisquare(freedom - np.arange(size))))
    squares = np.vecdot(factor, factor) if standardize else freedom
    factor *= np.sqrt(variances / squares)[:, None]
    return np.linalg.eigvalsh(factor.T @ factor)[::-1]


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


def _eps(model: PCAModel) -> float:
    return model._library.eps(model.components.dtype)
