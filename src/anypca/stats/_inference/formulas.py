"""Large-sample errors of the variances and the components, for normal data."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import check_flag
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._solve.contract import MATRIX_RESOLUTION
from anypca.stats._checks import (
    Components,
    check_centred,
    check_complete,
    check_level,
    check_no_estimates,
    check_single,
    chosen,
    sample_count,
)
from anypca.stats._host import eps_of, nonzero_variances, on_device, on_host, spectrum
from anypca.stats._inference.theory import (
    has_one_variance,
    is_of_correlations,
    largest_variance,
    theory,
)
from anypca.stats._labelled import LabelledArray, with_labels
from anypca.stats._tables import feature_labels, labelled

_BYTES_PER_ENTRY = 6 * 8  # of the correlation matrix, for the delta method's matrices of that size


def eigenvalue_intervals(
    model: PCAModel,
    level: float = 0.95,
    *,
    bonferroni: bool = False,
    correlation: bool | None = None,
) -> Array:
    """Confidence intervals for the components' variances, k × 2.

    They are λ/(1 ± z·se/λ) with the errors of `eigenvalue_standard_errors`: for covariance PCA,
    Anderson's λ/(1 ± z·√(2/n)). With too few rows, the upper bound is infinite, or for
    correlations the total variance.

    Args:
        model: A fitted model.
        level: The confidence level.
        bonferroni: Make all k intervals hold together at `level`.
        correlation: As for `eigenvalue_standard_errors`.

    Example:
        >>> import anypca
        >>> model = anypca.from_covariance([[4, 0], [0, 1]], n_samples=200)
        >>> anypca.stats.eigenvalue_intervals(model).round(2)
        array([[3.34, 4.98],
               [0.84, 1.24]])
    """
    check_level(level)
    relative = _relative_errors(model, correlation, "eigenvalue_intervals")
    n_intervals = model.n_components if check_flag(bonferroni, "bonferroni") else 1
    z = NormalDist().inv_cdf(1 - (1 - level) / 2 / n_intervals)
    variances, margin = spectrum(model), z * relative
    upper = np.divide(variances, 1 - margin, out=np.full_like(margin, np.inf), where=margin < 1)
    upper = np.minimum(upper, largest_variance(model, is_of_correlations(model, correlation)))
    bounds = np.stack([variances / (1 + margin), upper], axis=1)
    return _result(model, correlation, bounds, model.component_names, ("lower", "upper"))


def eigenvalue_standard_errors(model: PCAModel, *, correlation: bool | None = None) -> Array:
    """The standard error of each component's variance.

    It is Anderson's λ·√(2/n) for covariance PCA. Correlation PCA has smaller ones, from the delta
    method, and needs all of the components for them. Both assume normal data, distinct variances
    and many more rows than features. For other data, use `bootstrap`.

    Args:
        model: A fitted model.
        correlation: Whether this is a PCA of correlations, in which each variable was divided by
            its standard deviation in the sample. By default that is assumed if the fit had
            `standardize=True`, or if the variances agree as only those of z-scores do. A case in
            doubt raises an error.
    """
    errors = _relative_errors(model, correlation, "eigenvalue_standard_errors") * spectrum(model)
    return _result(model, correlation, errors, model.component_names)


def component_standard_errors(
    model: PCAModel, components: Components = None, *, correlation: bool | None = None
) -> Array:
    """The standard error of each entry of `model.components`, as features × components.

    They are Anderson's for covariance PCA, and the delta method's for correlation PCA, with the
    assumptions of `eigenvalue_standard_errors`. A component whose variance ties with another's
    has no direction of its own, and gets infinite errors.

    Args:
        model: A model with all of its components.
        components: Those to give errors for, counted from 0; all by default. In correlation PCA
            each takes time of the order of d³.
        correlation: As for `eigenvalue_standard_errors`.
    """
    what = "component_standard_errors"
    n = _large_sample_count(model, what)
    check_complete(model, what)
    positions, variances, axes = chosen(model, components), spectrum(model), _axes(model)
    resolution = MATRIX_RESOLUTION * eps_of(model)
    if of_correlations := is_of_correlations(model, correlation):
        variances = _correlation_spectrum(model)
    own = variances[positions, None]
    # What the model left out has variance 0, which only a null component can tie with.
    ties = abs(own - variances) <= resolution * own
    is_distinct = (ties.sum(axis=1) == 1) & ((own[:, 0] > 0) | (len(variances) == len(axes)))
    # A change dS turns axis j towards axis k by aₖᵀ·dS·aⱼ/(λⱼ − λₖ).
    inverse_gaps = 1 / np.where(ties, np.inf, own - variances)
    spreads = axes**2 @ ((own * inverse_gaps) * (variances * inverse_gaps)).T
    if of_correlations:
        squared = _correlations(model) ** 2
        for i in np.flatnonzero(is_distinct):
            spreads[:, i] += _from_scaling(positions[i], variances, inverse_gaps[i], axes, squared)
    errors = np.where(is_distinct, np.sqrt(np.maximum(spreads, 0) / n), np.inf)
    names = np.take(model.component_names, positions).tolist()
    return _result(model, correlation, errors, feature_labels(model), names)


def _result(model: PCAModel, correlation: bool | None, values: HostArray, *labels: Any) -> Array:
    """It names its theory if it has labels, or is NumPy's and the variances decided the theory."""
    result = labelled(model, on_device(model, values), *labels)
    was_inferred = correlation is None and not model.standardize and has_one_variance(model)
    if was_inferred and type(result) is np.ndarray:
        result = with_labels(result)
    if isinstance(result, LabelledArray):
        result.note = f"By the theory {theory(is_of_correlations(model, correlation))}"
    return result


def _from_scaling(
    j: int, variances: HostArray, inverse_gaps: HostArray, axes: HostArray, squared: HostArray
) -> HostArray:
    """What standardising adds to n times the variances of axis j.

    It takes (λⱼ + λₖ)/2 · Σᵢ aᵢₖ·aᵢⱼ·dSᵢᵢ off aₖᵀ·dS·aⱼ, and the dSᵢᵢ have the covariances 2r²/n.
    `squared` holds the r².
    """
    own, axis = variances[j], axes[:, j]
    # Axes of variance 0 all have the factor ½, so the identity stands in for those left out.
    factors = (own + variances) / 2 * inverse_gaps
    scaling = ((axes * (factors - 0.5)) @ axes.T + np.eye(len(axes)) / 2) * axis
    covariances = (axes * (2 * own * variances * inverse_gaps)) @ axes.T * axis
    return 2 * np.vecdot(scaling, scaling @ squared - covariances)


def _relative_errors(model: PCAModel, correlation: bool | None, what: str) -> HostArray:
    """The standard error of each variance, as a multiple of that variance."""
    n = _large_sample_count(model, what)
    factors = np.ones(model.n_components)
    if is_of_correlations(model, correlation):
        check_complete(model, f"For correlation PCA, {what}")
        squares = _axes(model) ** 2
        factors -= 2 * _correlation_spectrum(model) * np.sum(squares**2, axis=0)
        factors += np.sum(squares * (_correlations(model) ** 2 @ squares), axis=0)
    return np.where(spectrum(model) > 0, math.sqrt(2 / n) * np.sqrt(np.maximum(factors, 0)), 0)


def _axes(model: PCAModel) -> HostArray:
    return on_host(model.components).T


def _correlation_spectrum(model: PCAModel) -> HostArray:
    """The components' variances, in units of the one variance that the variables have."""
    variances = nonzero_variances(model)
    return spectrum(model) / (variances.mean() if len(variances) else 1)


def _correlations(model: PCAModel) -> HostArray:
    task = f"Inference on the correlations of {model.n_features} variables"
    require_memory(HOST, _BYTES_PER_ENTRY * model.n_features**2, task, "Use bootstrap.")
    axes = _axes(model)
    return (axes * _correlation_spectrum(model)) @ axes.T


def _large_sample_count(model: PCAModel, what: str) -> float:
    """The number of rows, if the large-sample theory applies."""
    check_single(model, what)
    check_no_estimates(model, what, 'bootstrap(x, k, missing="estimate")')
    check_centred(model, what)
    n = sample_count(model, what)
    if n <= model.n_features:
        raise ValueError(
            f"{what} holds for many more rows than features, but the model has {n:g} and "
            f"{model.n_features}. Its variances are biased upwards: collect more rows."
        )
    return n
