"""Whether a model is of correlations, which vary from sample to sample less than covariances do."""

import math
from typing import get_args

from anypca._inputs.arguments import check_flag
from anypca._models.model import PCAModel
from anypca._solve.choice import Solver
from anypca._solve.contract import tie_tolerance
from anypca.stats._host import eps_of, nonzero_variances, on_host

# Bounds on the chance that sample variances agree as well as they do, if nobody made them equal.
# Below the first they are those of z-scores, and between the two it is in doubt.
_CERTAIN, _DOUBTFUL = 1e-4, 2e-3
# Variables may come in families of near copies, so no more than this many count as independent.
_MOST_INDEPENDENT = 4
_MOST_RATIO = 1.05  # of two variances, which z-scores with one decimal stay within


def is_of_correlations(model: PCAModel, stated: bool | None) -> bool:
    """What the user `stated`, or else whether the variables were brought to one variance.

    That is so under `standardize`, and for a correlation matrix or z-scores in any unit.
    """
    if stated is None:
        return model.standardize or _were_made_equal(model)
    if check_flag(stated, "correlation") and not (model.standardize or has_one_variance(model)):
        variances = nonzero_variances(model)
        raise ValueError(
            "correlation=True needs variables of one variance, but theirs range from "
            f"{variances.min():.3g} to {variances.max():.3g}. Fit with standardize=True."
        )
    return bool(stated)


def has_one_variance(model: PCAModel) -> bool:
    """Whether the variables could be z-scores."""
    variances = nonzero_variances(model)
    return bool(variances.max(initial=0) <= _MOST_RATIO * variances.min(initial=math.inf))


def largest_variance(model: PCAModel, of_correlations: bool) -> float:
    """What no component's true variance can exceed. Only that of correlations has a known sum."""
    return float(on_host(model.total_variance)) if of_correlations else math.inf


def theory(of_correlations: bool) -> str:
    """What a result says of itself."""
    return f"for a PCA of {'correlations' if of_correlations else 'covariances'}"


def _were_made_equal(model: PCAModel) -> bool:
    variances, n = nonzero_variances(model), model.n_samples and float(model.n_samples)
    rounding = tie_tolerance(eps_of(model))
    unshared = 1 - float(on_host(model.explained_variance_ratio)[0])
    if not model.center or len(variances) < 2 or unshared <= rounding:
        return False  # copies of one variable have equal variances by nature
    # The variances of closely related variables rise and fall together, so chance parts them less.
    error, count = math.sqrt(2 * unshared / n), min(len(variances), _MOST_INDEPENDENT)

    def chance(distance: float, n_coincidences: int) -> float:
        return min(max(distance - rounding, 0) / error, 1) ** n_coincidences

    # z-scores have variance 1 with the divisor n or n − 1, which need not be the model's.
    units = ((n - taken) / (n - model.correction) for taken in (0, 1, model.correction))
    likelihood = chance(min(abs(variances / unit - 1).max() for unit in units), count)
    # A given matrix with one number other than 1 all along its diagonal states covariances. Only
    # such a fit has a solver that read no rows. A model without a solver has lost its origin.
    spread, origin = 1 - variances.min() / variances.max(), model.diagnostics
    if spread > 0 or origin.passes > 0:
        likelihood = min(likelihood, chance(spread, count - 1))
    elif origin.solver not in get_args(Solver):
        likelihood = min(likelihood, _DOUBTFUL)
    if _CERTAIN < likelihood <= _DOUBTFUL and has_one_variance(model):
        raise ValueError(
            f"The variables' variances all lie between {variances.min():.5g} and "
            f"{variances.max():.5g}, which may be chance. Pass correlation=True if they are "
            "rounded z-scores or were otherwise scaled to one variance, and else correlation=False."
        )
    return bool(likelihood <= _CERTAIN)
