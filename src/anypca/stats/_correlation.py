"""Whether a model is of correlations, which vary from sample to sample less than covariances do."""

import math

from anypca._inputs.arguments import check_flag
from anypca._models.model import PCAModel
from anypca._solve.contract import tie_tolerance
from anypca.stats._host import nonzero_variances, on_host

# Sample variances that agree to this fraction of their standard error were made equal. Two would
# do so by chance once in some 20,000 samples of variables that have equal true variances. Three or
# more agree more seldom, which leaves room for z-scores that were rounded.
_AGREEMENT_OF_TWO, _AGREEMENT_OF_MORE = 1e-4, 1e-2
_MOST_RATIO_IF_STATED = 1.05  # of two variances, which z-scores with one decimal stay within


def is_of_correlations(model: PCAModel, stated: bool | None) -> bool:
    """What the user `stated`, or else whether the variables were brought to one variance.

    That is so under `standardize`, and for a correlation matrix or z-scores in any unit.
    """
    if stated is None:
        return model.standardize or _has_equal_variances(model)
    if check_flag(stated, "correlation") and not model.standardize:
        variances = nonzero_variances(model)
        if len(variances) and variances.max() > _MOST_RATIO_IF_STATED * variances.min():
            raise ValueError(
                "correlation=True needs variables of one variance, but theirs range from "
                f"{variances.min():.3g} to {variances.max():.3g}. Fit with standardize=True."
            )
    return bool(stated)


def _has_equal_variances(model: PCAModel) -> bool:
    variances = nonzero_variances(model)
    rounding = tie_tolerance(model._library.eps(model.components.dtype))
    unshared = 1 - float(on_host(model.explained_variance_ratio)[0])
    if not model.center or len(variances) < 2 or unshared <= rounding:
        return False  # copies of one variable have equal variances by nature
    # The variances of closely related variables rise and fall together, so chance parts them less.
    standard_error = math.sqrt(2 * unshared / model.n_samples)
    agreement = _AGREEMENT_OF_TWO if len(variances) == 2 else _AGREEMENT_OF_MORE
    return bool(1 - variances.min() / variances.max() <= max(agreement * standard_error, rounding))
