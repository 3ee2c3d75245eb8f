"""The number of components that best predicts cells which are held out.

Each fold of the rows is left out of a fit. Each of its cells is then predicted from the other cells
of its row, so neither the model nor the scores have seen it (Bro et al., 2008).
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, is_sparse
from anypca._inputs.arguments import whole_number
from anypca._models.model import PCAModel
from anypca._solve.contract import AccuracyWarning
from anypca.stats._checks import has_estimates
from anypca.stats._choosing.cell_errors import errors_with_gaps, errors_without_gaps
from anypca.stats._host import nonzero_variances, on_device, on_host, spectrum
from anypca.stats._labelled import LabelledArray
from anypca.stats._refit import Refitter, deal, fewest_rows_left, unpack_for_fit
from anypca.stats._tables import Report, table
from anypca.stats._weights import effective_number

# The search ends when so many more components have not lowered the error. Variables that are near
# copies of others lower it again at the very end, when no dimension has been saved.
_PATIENCE = 5
_MOST_FROM_NOISE = 1.25  # components that lower the error by a larger factor are kept in any case
_MANY_VARIABLES = 200  # among more, the noise of one hardly sways the prediction of another
_TRACY_WIDOM = 2.02  # the 99% quantile of that law, which the largest eigenvalue of noise follows
_LEAST_NOISE = 1e-8  # as a share of a variable's variance
_MOST_STEPS, _SETTLED = 100, 1e-3  # of the factor analysis


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Report):
    """How well each number of components predicts cells that were held out.

    Attributes:
        n_components: The fewest whose error is within a standard error of the lowest. It is fewer
            if the last of those gain little, and only because the variables differ in their noise.
            It is 0 if the variables say nothing of one another.
        errors: The root mean square error with 0, 1, 2, … components, in the fit's scaled units.
    """

    n_components: int
    errors: Array

    def _caption(self) -> str:
        return f"Cross-validation keeps {self.n_components} of the components"

    def _table(self) -> LabelledArray:
        return table(range(self.errors.shape[0]), {"error": self.errors})


def cross_validate(
    x: Any, max_components: int | None = None, *, n_folds: int = 5, **fit_options: Any
) -> CrossValidation:
    """Choose the number of components by predicting each cell from the others.

    Args:
        x: Rows, as for `anypca.fit`. They may have missing cells. Keep a time series in its order.
        max_components: The most to try. The search ends earlier, once five more components have
            not lowered the error.
        n_folds: The number of sets of rows, each of which is left out of one fit.
        **fit_options: As for `anypca.fit`, but `missing` is `"estimate"` by default.

    Example:
        >>> import anypca, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 12)) + rng.normal(size=(200, 12))
        >>> anypca.stats.cross_validate(x).n_components
        3
    """
    whole_number(n_folds, "n_folds", least=2)
    if max_components is not None:
        whole_number(max_components, "max_components", least=1)
    missing = "raise" if is_sparse(unpack_for_fit(x, fit_options).values) else "estimate"
    rows = Refitter(x, 1, "cross_validate", {"missing": missing} | fit_options)
    folds = deal(rows.weights, n_folds)
    n, d = fewest_rows_left(rows.weights, folds), len(nonzero_variances(rows.model))
    # Both the rows and the features have to leave a direction for the noise.
    if (most := min(n - 2, d - 1, max_components or d)) < 1:
        raise ValueError(
            "cross_validate needs at least 2 features that vary, and 3 rows outside each fold, but "
            f"has {d} and {n}."
        )
    errors_in = errors_with_gaps if has_estimates(rows.model) else errors_without_gaps
    by_fold = zip(*(errors_in(rows, fold, most) for fold in folds), strict=False)
    errors: list[HostArray] = []
    for shares in by_fold:
        sums, counts = np.transpose(shares)
        errors.append(sums / counts.mean())
        best = int(np.argmin(np.mean(errors, axis=1)))
        if len(errors) > best + _PATIENCE:
            break
    # As shares of the first, since the squares of errors in extreme units would not fit a float.
    excess = (np.array(errors) - errors[best]) / (np.mean(errors[0]) or 1)
    is_as_good = excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / len(folds) ** 0.5
    root_means = np.mean(errors, axis=1) ** 0.5
    count = _without_noise(rows, root_means, int(np.argmax(is_as_good)))
    return CrossValidation(count, on_device(rows.model, root_means))


def _without_noise(rows: Refitter, errors: HostArray, count: int) -> int:
    """`count`, less the components that gain only because the variables differ in their noise.

    A PCA takes the noise to be equal in all variables. Where it is not, as after standardising,
    each further component predicts a little better, but describes nothing that variables share.
    """
    fewest = max(int(np.argmax(errors <= _MOST_FROM_NOISE * errors[count])), 1)
    n, d = effective_number(rows.weights.values), len(nonzero_variances(rows.model))
    if fewest >= count or d > min(n, _MANY_VARIABLES):
        return count
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        whole = rows.fit(rows.weights, len(errors) - 1 if has_estimates(rows.model) else None)
    if has_estimates(whole):  # a correlation rests on the rows that have both of its variables
        n *= (rows.values_per_feature().sum() / (rows.weights.n_rows * d)) ** 2
    correlations = _correlations(whole)
    return next((k for k in range(fewest, count) if _factors_suffice(correlations, n, k)), count)


def _correlations(model: PCAModel) -> HostArray:
    """Those of the variables that vary, under the model as a normal distribution."""
    variances = on_host(model.feature_variance)
    axes = on_host(model.components)[:, variances > 0] / variances[variances > 0] ** 0.5
    matrix = axes.T * (spectrum(model) - on_host(model.noise_variance)) @ axes
    np.fill_diagonal(matrix, 1)
    return matrix


def _factors_suffice(correlations: HostArray, n: float, k: int) -> bool:
    """Whether a factor analysis with k factors leaves only what n rows of noise would show."""
    d = len(correlations)
    if (d - k) ** 2 <= d + k:  # so many factors have a parameter for each correlation
        return False
    edge = 1 + math.sqrt(d / n)
    most = edge**2 + _TRACY_WIDOM * edge * (n**-0.5 + d**-0.5) ** (1 / 3) / math.sqrt(n)
    noise = np.ones(d)
    for _ in range(_MOST_STEPS):
        # Maximum likelihood is a PCA in the units in which all variables have noise of variance 1.
        values, vectors = np.linalg.eigh(correlations / np.sqrt(np.outer(noise, noise)))
        rest = vectors[:, : d - k] ** 2
        found = rest @ values[: d - k] / np.maximum(rest.sum(axis=1), _LEAST_NOISE)
        before, noise = noise, np.clip(noise * found, _LEAST_NOISE, 1)
        if np.allclose(noise, before, rtol=_SETTLED, atol=0):
            break
    return bool(values[d - k - 1] <= most)
