"""The number of components that best predicts cells which are held out.

Each fold of the rows is left out of a fit. Each of its cells is then predicted from the other cells
of its row, so neither the model nor the scores have seen it (Bro et al., 2008). For a normal model,
that error is the cell's residual divided by 1 minus its leverage.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anypca._accuracy.contract import AccuracyWarning
from anypca._backend import Array, HostArray, Row, Rows, is_sparse
from anypca._inputs.arguments import whole_number
from anypca._linalg.masked import split_gaps
from anypca._models.gaps import Normal
from anypca._models.model import PCAModel
from anypca.stats._checks import has_estimates, is_complete
from anypca.stats._folds import deal, fewest_rows_left
from anypca.stats._host import nonzero_variances, on_device
from anypca.stats._incomplete import measure_rows
from anypca.stats._labelled import LabelledArray
from anypca.stats._refit import Refitter, unpack_for_fit
from anypca.stats._tables import Report, table

# The search ends when so many more components have not lowered the error. Variables that are near
# copies of others lower it again at the very end, when no dimension has been saved.
_PATIENCE = 5
_FIRST_FIT = 16  # components of complete rows, whose model is cut down to each smaller number
_TOLERANCE = 1e-2  # of a fit that estimates cells. The error is flat around its optimum


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Report):
    """How well each number of components predicts cells that were held out.

    Attributes:
        n_components: The fewest whose error is within a standard error of the lowest. It is 0 if
            the variables say nothing of one another.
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
    by_fold = zip(*(_errors_in(rows, fold, most) for fold in folds), strict=False)
    errors: list[HostArray] = []
    for shares in by_fold:
        sums, counts = np.transpose(shares)
        errors.append(sums / counts.mean())
        best = int(np.argmin(np.mean(errors, axis=1)))
        if len(errors) > best + _PATIENCE:
            break
    excess = np.array(errors) - errors[best]
    is_as_good = excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / len(folds) ** 0.5
    root_means = on_device(rows.model, np.mean(errors, axis=1) ** 0.5)
    return CrossValidation(int(np.argmax(is_as_good)), root_means)


def _errors_in(rows: Refitter, fold: HostArray, most: int) -> Iterator[HostArray]:
    """The weighted sum of the fold's squared errors and of its cells, for 0, 1, 2, … components."""
    weights, has_gaps = rows.weights.values[fold], has_estimates(rows.model)
    for k, model in enumerate(_models_without(rows, fold, most), start=1):
        measure = partial(_squared_errors, rows.model.scale[None, :], has_gaps)
        sums = weights @ rows.measure_some(
            model, partial(measure_rows, measure=measure, width=3), fold
        )
        of_model, of_mean, cells = sums
        if k == 1:
            yield np.array([of_mean, cells])
        yield np.array([of_model, cells])
        if is_complete(model):  # further components would be null
            return


def _models_without(rows: Refitter, fold: HostArray, most: int) -> Iterator[PCAModel]:
    weights = rows.weights.without(fold)
    if has_estimates(rows.model):  # the best model is then no part of a larger one
        for k in range(1, most + 1):
            # A model that the values do not determine shows that in its error.
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                model = rows.fit(weights, k, tol=_TOLERANCE)
            yield model
        return
    model = rows.fit(weights, min(_FIRST_FIT, most))
    for k in range(1, most + 1):
        if k > model.n_components:
            model = rows.fit(weights, min(2 * model.n_components, most))
        yield model.truncate(k)


def _squared_errors(unit: Row, has_gaps: bool, normal: Normal, rows: Rows) -> Rows:
    """Each row's sum of them under the model and under its mean alone, and its number of cells."""
    engine, loadings, (mean, scale, *_) = normal.engine, normal.loadings, normal.gaps
    xp, dot = engine.xp, engine.products.dot
    centred, observed = split_gaps(engine, (engine.cast(rows, engine.wide) - mean) / scale)
    systems = normal.systems(observed if has_gaps else engine.ones(mean.shape))
    residuals = observed * (centred - dot(systems.solve(dot(loadings, centred.mT)).mT, loadings))
    factors = systems.inverse_factors
    leverage = sum(dot(factors[i, ...].mT, loadings) ** 2 for i in range(loadings.shape[0]))
    errors = residuals / engine.at_least(1 - leverage, engine.eps(engine.wide))
    rescaling = scale / engine.convert(unit, engine.wide)
    terms = (errors * rescaling) ** 2, (centred * rescaling) ** 2, observed
    return xp.stack([xp.sum(each, axis=-1) for each in terms], axis=-1)
