"""The fit that uses every value: estimate the gaps, and then decompose the completed table."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from anypca._backend import HostArray
from anypca._backend.caller import warn_caller
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import ESTIMATING_SOLVER, Diagnostics, PCAModel
from anypca._pca.finish import Statistics, build_model, check_range, signs
from anypca._pca.missing.completed import Completed
from anypca._pca.missing.factors import fill_better_than_components, fit_factors
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.iteration import Estimate
from anypca._pca.missing.survey import column_label
from anypca._pca.missing.ties import check_ties
from anypca._pca.missing.variational import Posterior, for_imputing
from anypca._rows.weights import leaves_a_divisor
from anypca._solve.contract import AccuracyWarning, Contract, count_for_share

_RESOLVED = 10  # times its rounding, from which on a variance has three right digits
# Means and two factors take about three values for each row and column. Many rows need fewer.
_VALUES_NEEDED, _ENOUGH_IN_A_COLUMN = 3, 10
_COPIES_OF_AXES = 10  # the basis, the loadings, and the workspace of their decompositions


def estimate(data: Incomplete) -> PCAModel:
    source, options, n = data.source, data.options, data.spread.n_samples
    if not leaves_a_divisor(n, options.correction):
        raise ValueError(
            f"The rows that have a value amount to {n:g} samples. That leaves nothing to divide by "
            f"after correction={options.correction:g}. Add rows."
        )
    if len(data.varying) == 0:
        return data.fit_filled(options)
    k = options.most_components((data.spread.n_rows, source.n_features))
    check_ties(data)
    found = fit_factors(data, k)
    table = Completed(data, found)
    if options.is_share:
        variances, axes = _pairs_for_share(data, table, k)
    else:
        variances, axes = (each[:k] for each in _leading_pairs(data, table, k))
    _check_resolution(data, table, variances)
    k = len(variances) if options.is_share else k
    factors = for_imputing(data.problem, found.posterior, found.sums)
    diagnostics = _diagnostics(data, found)
    model = _model(data, table, factors.coefficients[0], variances, axes, k, diagnostics)
    is_better = fill_better_than_components(data, found, k)
    return _with_factors(model, data, factors) if is_better else model


def _with_factors(model: PCAModel, data: Incomplete, factors: Posterior) -> PCAModel:
    """The model that fills gaps by these factors, and not by its components."""
    library, varying, d = model._library, data.varying, model.n_features
    units = (data.unit / HOST.convert(model.scale, HOST.wide))[varying]
    loadings, deviations = np.zeros((factors.n_factors, d)), np.ones(d)
    loadings[:, varying] = factors.coefficients[1:] * units
    deviations[varying] = factors.noise**0.5 * units
    with library.making_model():
        loadings, deviations = (
            library.from_numpy(each, model.scale.dtype) for each in (loadings, deviations)
        )
        return replace(model, gap_loadings=loadings, gap_deviations=deviations)


def _pairs_for_share(data: Incomplete, table: Completed, most: int) -> tuple[HostArray, HostArray]:
    """As many components as there are factors usually reach it."""
    eps = data.source.engine.eps(data.source.dtype)
    for k in (table.n_factors, most):
        variances, axes = _leading_pairs(data, table, k)
        count = count_for_share(variances, table.variances.sum(), data.options.share, eps)
        if count <= k:
            break
    return variances[:count], axes[:count]


def _leading_pairs(data: Incomplete, table: Completed, k: int) -> tuple[HostArray, HostArray]:
    """At least k variances and components, or all that the table has."""
    d, most = len(data.varying), data.spread.n_rows - bool(data.options.center)
    k, n_factors = min(k, d), table.n_factors
    task, remedy = f"Finding {k} components of {d} features with gaps", "Ask for fewer components."
    for engine in (data.source.engine, HOST):
        require_memory(engine, _COPIES_OF_AXES * 8 * min(k + n_factors, d) * d, task, remedy)
    if k + n_factors >= d and most >= d:
        return table.eigenpairs(np.eye(d))
    # Few rows have no variance outside their span, whatever their gaps hold.
    return table.eigenpairs(data.filled_axes(k)[:most], is_whole=k >= most)


def _check_resolution(data: Incomplete, table: Completed, leading: HostArray) -> None:
    """Noise that is lost in rounding means an exact fit only if no column is lost in it as well."""
    variances, total = table.variances, table.variances.sum()
    if max(total - leading.sum(), variances.min()) < _RESOLVED * data.problem.resolution * total:
        small, large = (
            column_label(data.source, data.varying[find(variances)])
            for find in (np.argmin, np.argmax)
        )
        raise ValueError(
            f"Column {large!r} varies {(variances.max() / variances.min()) ** 0.5:.1e} times as "
            f"much as column {small!r}, which is lost in its rounding once missing cells are "
            "estimated. Pass standardize=True, or give the columns similar units."
        )


def _doubts(data: Incomplete, found: Estimate) -> Iterator[str]:
    if not found.converged:
        yield (
            f"The estimate has not converged: it still changes by {found.change:.2g} a step. Ask "
            "for fewer components, as stats.cross_validate chooses them"
        )
    n, presence = data.spread.n_rows, data.spread.presence[data.spread.presence > 0]
    count, needed = round(n * np.median(presence)), _VALUES_NEEDED * (1 + n / len(presence))
    if count <= min(needed, _ENOUGH_IN_A_COLUMN) and presence.mean() < 2 / 3:
        yield (
            f"Most columns have values in no more than {count} rows. That says little of how they "
            "vary, so the variances may be far too small. Leave out such columns, or add rows"
        )


def _diagnostics(data: Incomplete, found: Estimate) -> Diagnostics:
    share = max(1 - float(data.spread.presence[data.varying].mean()), 0.0)
    reason = (
        f"{share:.1%} of the cells are missing, so the accuracy contract does not apply. "
        f"{found.posterior.n_factors} factors estimated them"
    )
    for doubt in _doubts(data, found):
        reason += f". {doubt}"
        warn_caller(f"{doubt}.", AccuracyWarning)
    passes = data.source.passes.count
    return Diagnostics(ESTIMATING_SOLVER, reason, passes, math.inf, estimated_share=share)


def _model(
    data: Incomplete,
    table: Completed,
    offsets: HostArray,
    leading: HostArray,
    axes: HostArray,
    k: int,
    diagnostics: Diagnostics,
) -> PCAModel:
    source, varying, n = data.source, data.varying, data.spread.n_samples
    engine, d, found = source.engine, source.n_features, len(leading)
    variances, features, components = np.zeros(k), np.zeros(d), np.zeros((found, d))
    variances[:found], features[varying], components[:, varying] = leading, table.variances, axes
    if found < k:  # null components, which may point anywhere else
        padded = np.concat([components, np.zeros((k - found, d))])
        components = np.concat([components, np.linalg.qr(padded.T).Q.T[found:]])
    contract = Contract.of(engine.eps(source.dtype), matrix_eps=engine.eps(engine.wide))
    is_live = variances > contract.null_level(variances[0])
    discarded = features.sum() - leading.sum()
    variances = np.where(is_live, variances, 0)
    discarded = discarded if discarded > contract.null_level(features.sum()) else 0.0

    mean, scale = (
        data.shift.copy(),
        np.ones(d) if data.options.scale is None else data.options.scale.copy(),
    )
    mean[varying] += offsets * data.unit[varying]
    # The table's unit for each column, in the data's. Only scaling makes them differ.
    units = data.unit[varying] * table.scale * (n / (n - data.options.correction)) ** 0.5
    if data.options.standardize:
        scale[varying] = units
    unit = units[0] / scale[varying[0]]
    variances, discarded, features = (
        np.atleast_2d(each * unit * unit) for each in (variances, discarded, features)
    )
    statistics = Statistics(
        variances,
        discarded,
        mean[None],
        scale[None],
        features,
        n,
        int(is_live.sum()),
        data.spread.n_rows,
    )
    check_range(source, statistics, is_live, np.array(unit))
    components = engine.from_numpy(components * signs(HOST, components), source.dtype)
    return build_model(source, data.options, components, statistics, diagnostics)
