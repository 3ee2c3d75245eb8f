"""How many factors estimate the gaps, and from which start."""

import numpy as np

from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.iteration import Estimate, solve
from anypca._pca.missing.variational import Posterior, Problem

# Changes in the parameters, as shares of their deviations, at which the iteration stops: in the
# end, where the evidence tells the better of two starts, and where factors are only counted.
_TOLERANCE, _CHOOSING_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 1e-2, 5e-2
_FEW_FACTORS = 8  # with which a search starts. Fewer would take hardly less time
_NEGLIGIBLE = 1e-3  # of the cells: with fewer gaps, the first factors of a search are enough
_LEAST_GAIN = 0.02  # in the squared error of a cell, without which further factors are of no use
_USED_UP = 3 / 4  # the share of useful factors beyond which a search tries more
# Times the median unit. The components describe larger columns first, but the factors do not.
_DOMINANT = 3
_VALUES_PER_COMPONENT = 5  # in a column, from which on the last components are more than chance
_COPIES_OF_SUMS = 12  # the totals, the workers' parts, and the systems that are solved from them


def fit_factors(data: Incomplete, k: int) -> Estimate:
    """An estimate that serves for k components."""
    if data.shrinkage.max() > _DOMINANT:
        return _search(data, k + _FEW_FACTORS)
    if k >= min(data.spread.n_rows, len(data.varying)):
        return _search(data, k)
    return _with_count(data, min(k, _most_factors(data)))


def fill_better_than_components(data: Incomplete, found: Estimate, k: int) -> bool:
    """Components beyond the factors hold chance, unless the rows are many or hardly have gaps."""
    if found.posterior.n_factors > data.spread.n_rows / 2 and data.spread.row_weight > 1:
        return False  # rows that count several times make their noise look like factors
    has_many_values = data.problem.counts.mean() > _VALUES_PER_COMPONENT * k
    return k <= found.posterior.n_factors or not (has_many_values or _has_few_gaps(data))


def _has_few_gaps(data: Incomplete) -> bool:
    return bool(data.spread.presence[data.varying].mean() > 1 - _NEGLIGIBLE)


def _most_factors(data: Incomplete) -> int:
    """As many as leave a direction for the noise."""
    return max(min(len(data.varying), data.spread.n_rows - bool(data.options.center)) - 1, 1)


def _start(data: Incomplete, count: int) -> Posterior:
    d = len(data.varying)
    task = f"Estimating missing cells with {count} factors of {d} features"
    remedy = "Ask for fewer components. stats.cross_validate chooses their number."
    for engine in (data.source.engine, HOST):
        require_memory(engine, _COPIES_OF_SUMS * 8 * (count + 1) ** 2 * d, task, remedy)
    return data.start(count)


def _rough(data: Incomplete, count: int) -> Posterior:
    tol = max(data.options.tol or 0, _ROUGH_TOLERANCE)
    return solve(data.problem, _start(data, count), tol).posterior.graded()


def _with_count(data: Incomplete, count: int) -> Estimate:
    """Columns that share no row can settle as mirror images of what they should be.

    Spare factors let them turn, but can also split one factor between them. The evidence tells
    which start is better.
    """
    start = _start(data, count)
    if data.spread.presence[data.varying].min() <= 1 / 2:
        turned = _rough(data, min(2 * count + 1, _most_factors(data))).first(count)
        fits = (solve(data.problem, each, _CHOOSING_TOLERANCE) for each in (start, turned))
        start = min(fits, key=lambda fit: fit.free_energy).posterior
    return solve(data.problem, start, data.options.tol or _TOLERANCE)


def _search(data: Incomplete, most: int) -> Estimate:
    """Double the factors until the last are of no use, or more could change next to nothing."""
    problem, most = data.problem, min(most, _most_factors(data))
    count = min(_FEW_FACTORS, most)
    while True:
        rough = _rough(data, count)
        supported = max(_count_supported(problem, rough), 1)
        errors = np.array([_prediction_error(rough, i + 1) for i in range(supported)])
        useful = 1 + int(np.argmax(errors <= (1 + _LEAST_GAIN) * errors[-1]))
        wants_more = supported == count < most and useful > _USED_UP * count
        if not wants_more or _has_few_gaps(data) or _has_share(data, rough):
            start = rough.first(max(useful, min(supported, _FEW_FACTORS)))
            return solve(problem, start, data.options.tol or _TOLERANCE)
        count = min(2 * count, most)


def _prediction_error(rough: Posterior, count: int) -> float:
    """The mean variance of a cell given the rest of its row, under the first factors.

    Many rows support weak factors too, which predict next to nothing.
    """
    kept, dropped = np.split(rough.coefficients[1:], [count])
    noise = rough.noise + np.sum(dropped**2, axis=0)
    kept = kept / noise**0.5
    leverages = np.sum(kept * np.linalg.solve(kept @ kept.T + np.eye(count), kept), axis=0)
    return float(np.mean(noise / np.maximum(1 - leverages, np.finfo(float).eps)))


def _has_share(data: Incomplete, posterior: Posterior) -> bool:
    """Whether these factors explain a share that was asked for."""
    share = data.options.share if data.options.is_share else 1
    discarded = posterior.noise * (1 - posterior.n_factors / len(data.varying))
    return bool((discarded - (1 - share) * data.sizes**2) @ data.shrinkage**2 < 0)


def _count_supported(problem: Problem, posterior: Posterior) -> int:
    """How many factors raise the evidence, by its formula for a complete table.

    The others are hard to tell from noise, and would take most of the steps to settle.
    """
    n, d = problem.n_samples, len(problem.counts)
    gains = posterior.coefficients[1:] ** 2 @ (problem.counts / posterior.noise)
    return int(np.sum(gains > n * np.log1p(gains / n) + d * np.log1p(gains / d)))
