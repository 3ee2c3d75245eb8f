"""Parallel analysis: the components that stand out from those of independent variables."""

from dataclasses import dataclass

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import whole_number
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._solve.contract import tie_tolerance
from anypca.stats._checks import (
    check_centred,
    check_complete,
    check_level,
    check_no_estimates,
    check_single,
    sample_count,
)
from anypca.stats._host import eps_of, nonzero_variances, on_device, spectrum
from anypca.stats._inference.theory import is_of_correlations, theory
from anypca.stats._labelled import LabelledArray
from anypca.stats._tables import Report, table

_BYTES_PER_ENTRY = 3 * 8  # of a simulated factor: itself, its square and a working copy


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
    count = int(
        np.sum(np.cumprod(spectrum(model) > threshold * (1 + tie_tolerance(eps_of(model)))))
    )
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
    if (estimated := model.diagnostics.estimated_share) is None:  # older files do not record it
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
