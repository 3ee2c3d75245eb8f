"""What `missing="drop"` and `missing="estimate"` do before and after a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, Row, Rows
from anypca._linalg.transfer import to_device
from anypca._models.gaps import Missing
from anypca._models.model import PCAModel
from anypca._pca.fit_source import fit_source
from anypca._pca.missing.estimate import estimate
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.survey import Survey, column_label
from anypca._pca.options import Options
from anypca._rows.block import Block, Preparation
from anypca._rows.filled import FilledRows
from anypca._rows.local import LocalRows


def fit_with_gaps(
    open_with: Callable[[Any], LocalRows],
    weights: Any,
    missing: Missing,
    options: Options,
) -> PCAModel:
    """`open_with` opens the rows with some weights."""
    source = open_with(weights)
    if source.batch_shape:
        raise ValueError(f"missing={missing!r} needs a single PCA. Fit the matrices one at a time.")
    options.most_components(source.shape)  # refuses empty data before they are read
    engine, n_rows = source.engine, source.n_rows
    with engine.working():
        survey = Survey.of(source)
        if survey.is_empty.all():
            raise ValueError("There is nothing to fit: every cell is missing.")
        options = options.checked(source.signature, survey.is_empty)
        has_gaps = (survey.cells[~survey.is_empty] < source.n_rows).any()
        if has_gaps and missing == "estimate":
            data = Incomplete.of(source, options)
            if (survey.cells[~survey.is_empty] < data.spread.n_rows).any():  # not just empty rows
                return _marked(estimate(data), missing, survey.is_empty)
        if has_gaps:
            source = open_with(_weights_of_complete_rows(source, survey))
            _check_rows_left(source, survey, options)
    if survey.is_empty.any():
        source = FilledRows(source, engine.zeros((1, source.n_features)))
    return _marked(fit_source(source, options), missing, survey.is_empty, n_rows - source.n_rows)


def _marked(model: PCAModel, missing: Missing, is_empty: HostArray, dropped: int = 0) -> PCAModel:
    """A feature without a value has no mean."""
    library, mean = model._library, model.mean
    with library.making_model():
        if is_empty.any():
            mean = mean + library.from_numpy(np.where(is_empty, np.nan, 0), mean.dtype)
        diagnostics = replace(model.diagnostics, dropped_rows=dropped)
        return replace(model, mean=mean, missing=missing, diagnostics=diagnostics)


def _weights_of_complete_rows(source: LocalRows, survey: Survey) -> Array:
    engine = source.engine
    (is_empty,) = to_device(engine, survey.is_empty[None])
    flags = source.map(partial(_is_complete, is_empty > 0), Preparation(source.dtype), 1)
    flags = engine.borrow(engine.library.xp.squeeze(flags, axis=source.feature_axis))
    if source.weights is None:
        return flags
    return engine.xp.where(
        flags, source.weights.values, engine.xp.zeros_like(source.weights.values)
    )


def _is_complete(is_empty: Row, block: Block) -> Rows:
    xp = block.engine.xp
    has_value = block.values == block.values  # false for NaN alone, and quicker than ~isnan
    return xp.all(has_value | is_empty, axis=-1, keepdims=True)


def _check_rows_left(complete: LocalRows, survey: Survey, options: Options) -> None:
    wanted = 1 if options.is_share else options.n_components or 1
    if complete.n_rows <= options.correction or complete.n_rows < wanted:
        column = int(np.argmin(np.where(survey.is_empty, np.inf, survey.cells)))
        raise ValueError(
            f'missing="drop" leaves {complete.n_rows} complete rows, which is too few. Pass '
            'missing="estimate" to use every value, or leave out the columns with the most gaps: '
            f"column {column_label(complete, column)!r} has {survey.cells[column]:.0f} values."
        )
