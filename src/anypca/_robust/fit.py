"""The robust fit: its arguments and its result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, eager, is_array, is_dask, is_sparse, library_of
from anypca._inputs.arguments import check_flag, whole_number
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.dispatch import FeatureAxis, row_labels, unpack
from anypca._inputs.layout import Layout
from anypca._linalg.long_numbers import LONGEST_EXACT, is_long
from anypca._linalg.memory import require_memory
from anypca._models.display import MOST_NAMED, listed
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._robust.breakdown import Tally, warn_near_breakdown
from anypca._robust.cleaning import Cleaning
from anypca._robust.table import Table
from anypca._rows.dense import DenseRows
from anypca._rows.opening import open_unbatched

_COPIES = 5  # of the rows, at the peak


@dataclass(frozen=True, eq=False, repr=False)
class RobustFit:
    """What `fit_robust` found. Labelled rows give labelled results.

    Attributes:
        model: The ordinary PCA of those rows of `cleaned` that are not outlying.
        outlying_rows: A mask of the rows that took no part in the model.
        outlying_cells: A mask of the cells that were replaced. Missing cells are not among them.
        cleaned: The features, with the model's estimate in each outlying or missing cell. All other
            cells are as they were. Outlying rows are still there, and still outlying. A row without
            any value stays empty.
    """

    model: PCAModel
    outlying_rows: Any
    outlying_cells: Any
    cleaned: Any

    def __repr__(self) -> str:
        rows, index = mask_on_host(self.outlying_rows), row_labels(self.cleaned)
        labels = (np.flatnonzero(rows) if index is None else index[rows]).tolist()
        named = f" [{listed(labels, MOST_NAMED)}]" if len(labels) else ""
        cells = mask_on_host(self.outlying_cells)
        return (
            f"RobustFit(outlying: {len(labels):,} of {rows.size:,} rows{named}, "
            f"{np.count_nonzero(cells):,} of {cells.size:,} cells)\n{self.model!r}"
        )


@eager
def fit_robust(
    x: Any,
    n_components: int,
    *,
    standardize: bool = False,
    feature_axis: FeatureAxis = None,
    feature_names: Any = None,
) -> RobustFit:
    """A PCA of the bulk of the data, with the rows and the cells that do not belong to it.

    A cell is outlying if it lies 3.5 deviations from what the rest of its row predicts. A row is if
    it lies far within the subspace or far from it, or has too many such cells to repair. The same
    data always give the same result. There are no weights, as each row is judged on its own.

    Args:
        x: Dense rows that fit in memory, in any container that `anypca.fit` takes. NaN marks a
            missing cell, and an infinite one is outlying.
        n_components: How many components to find.
        standardize: Fit the correlations, as features in different units need.
        feature_axis: As for `anypca.fit`.
        feature_names: As for `anypca.fit`.

    Warns:
        UserWarning: So much is outlying that the method is near its breakdown.

    Example:
        >>> import anypca, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(50, 1)) + 0.1 * rng.normal(size=(50, 8))
        >>> x[7], x[20, 3] = rng.normal(size=8), 99
        >>> found = anypca.fit_robust(x, 1)
        >>> np.flatnonzero(found.outlying_rows), np.flatnonzero(found.outlying_cells[20])
        (array([7]), array([3]))
    """
    k = whole_number(n_components, "n_components", least=1)
    check_flag(standardize, "standardize")
    opened = unpack(x, feature_axis=feature_axis, feature_names=feature_names)
    source = _opened_dense(opened, k)
    engine, xp, d = source.engine, source.engine.xp, source.n_features
    with engine.working():
        given = engine.cast(source.values(), source.dtype)
        rounding = max(engine.library.rounding_of(source.stored_dtype), engine.eps(source.dtype))
        table = Table.of(engine, given, k, standardize, rounding, opened.names)
        if is_long(xp, source.stored_dtype) and xp.any(abs(table.centre) >= LONGEST_EXACT):
            raise ValueError(
                "fit_robust works in floats, which would round numbers this large. Subtract each "
                "feature's median first."
            )
        # All components say no more of the rows' distribution than all but the last.
        cleaning = Cleaning(table, min(k, d - 1))
        course = cleaning.run()
        (estimates, ordinary), kept = cleaning.cells, cleaning.ordinary
        estimates *= table.unit
        estimates += table.centre
        cleaned = xp.where(ordinary | (table.n_observed == 0), given, estimates)
        has_value = ~xp.isnan(given)
        cells, rows = has_value & ~ordinary, (table.n_observed > 0) & ~kept
        tally = Tally.of(engine, rows, kept, cells, has_value)
        warn_near_breakdown(tally, course, opened.names)

        layout = Layout.of(tuple(opened.values.shape), opened.feature_axis, 0)
        cleaned, cells = (
            engine.export(layout.unflatten(xp, each, source.samples)) for each in (cleaned, cells)
        )
        rows, kept = (engine.export(xp.reshape(each, source.samples)) for each in (rows, kept))
    model = fit(replace(opened, values=cleaned), k, standardize=standardize, weights=kept)
    cells, cleaned = (opened.with_features(each, opened.names) for each in (cells, cleaned))
    return RobustFit(model, _with_row_labels(opened, rows), cells, cleaned)


def _opened_dense(opened: Unpacked, k: int) -> DenseRows:
    is_lazy = is_sparse(opened.values) or is_dask(opened.values)
    if is_lazy or not isinstance(source := open_unbatched(opened), DenseRows):
        raise TypeError(
            "fit_robust returns a cleaned copy of every cell, so it needs dense rows in memory. "
            "Load them first, as with toarray() or compute(), or see stats.drop_outliers."
        )
    n, d = source.n_rows, source.n_features
    if d < max(k, 2):
        raise ValueError(
            f"A robust fit with n_components={k} needs at least {max(k, 2)} features, but got {d}."
        )
    size = n * d * source.engine.xp.finfo(source.dtype).bits // 8
    task = f"A robust fit of {n} rows of {d} features"
    require_memory(source.engine, _COPIES * size, task, "Fit a sample of the rows.")
    return source


def _with_row_labels(opened: Unpacked, mask: Array) -> Any:
    labelled = opened.with_one_value(mask)
    if opened.row_labels is not None and isinstance(labelled, np.ndarray):
        import pandas

        return pandas.Series(labelled, opened.row_labels)
    return labelled


def mask_on_host(mask: Any) -> HostArray:
    return np.asarray(library_of(mask).to_numpy(mask) if is_array(mask) else mask, bool)
