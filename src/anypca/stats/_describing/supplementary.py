"""Variables that took no part in the fit, placed among its components."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_series, is_pandas_series

from anypca._backend import Array, is_instance, library_of
from anypca._inputs.checks import as_array, first_true
from anypca._inputs.containers import frames
from anypca._inputs.dispatch import aligned, is_frame, is_labelled, unpack, values_of
from anypca._inputs.groups import factorize, split_labels
from anypca._linalg import Engine, engine_for
from anypca._linalg.long_numbers import is_long
from anypca._linalg.masked import split_gaps
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._rows.weights import WeightKind
from anypca.stats._blocks import one_per_row, scores_on, unusable_rows
from anypca.stats._checks import check_single, check_weight_kind
from anypca.stats._host import on_host
from anypca.stats._labelled import LabelledArray, with_labels
from anypca.stats._readable.result import ReadableComponents, fitted
from anypca.stats._tables import Report, label_texts, labelled, left_out, table, with_note
from anypca.stats._weights import RowWeights

_BYTES_PER_SCORE = 4 * 8  # the scores in float64, and three temporaries of their size


def supplementary_variables(
    model: PCAModel | ReadableComponents,
    x: Any,
    variables: Any,
    *,
    weights: Any = None,
    weight_kind: WeightKind | None = None,
) -> Array:
    """The correlations of further numeric variables with the components, variables × components.

    Args:
        model: A fitted model, or its rotated or sparse components.
        x: Rows, as for `model.transform`. Those whose gaps leave them no scores take no part.
        variables: The name of a column of `x`, or a list of names. Or else a frame, a matrix or one
            vector, with a value for each row. If both have a pandas index, rows are matched by it.
            Each is correlated over the rows that have a value of it. A constant variable gets
            zeros, and one without any value NaN. Dates and durations count as numbers.
        weights: For the rows of `x`, as for `anypca.fit`. A model does not keep those of its fit.
        weight_kind: As for `anypca.fit`. Correlations are the same for both kinds.
    """
    values, names, note = correlations_with(model, x, variables, weights, weight_kind)
    return with_note(labelled(fitted(model), values, names, model.component_names), note)


def correlations_with(
    model: PCAModel | ReadableComponents,
    x: Any,
    variables: Any,
    weights: Any = None,
    weight_kind: WeightKind | None = None,
) -> tuple[Array, tuple[Any, ...], str]:
    """`supplementary_variables`, with the names and the note that only NumPy's results carry."""
    check_single(pca := fitted(model), "supplementary_variables")
    engine, xp = engine_for(pca._library, native=True), pca._library.xp
    scores, weights, dropped = _scores(pca, model.components, x, weights, weight_kind)
    parts = _read_variables(pca, x, variables)
    values = xp.concat([_widened(engine, part, weights) for part, _ in parts])
    names = tuple(name for _, labels in parts for name in labels) or tuple(range(values.shape[0]))
    if xp.any(bad := xp.isinf(values)):
        row, position = first_true(engine, bad.mT)
        raise ValueError(
            f"variables holds infinity at row {row}, column {names[position]!r}. Replace it with "
            "NaN, or give that row a weight of 0."
        )
    with engine.library.full_precision():
        correlations = _correlations(engine, values, scores, weights)
    return engine.cast(correlations, model.components.dtype), names, left_out(dropped)


def _read_variables(model: PCAModel, x: Any, variables: Any) -> list[tuple[Array, tuple[Any, ...]]]:
    """Vectors or matrices in the order of the rows of `x`, each with any names that it has."""
    if names := _column_names(variables):
        columns = (one_per_row(model, x, split_labels(x, name)[0], "variables") for name in names)
        return [(_numbers(each, name), (name,)) for each, name in zip(columns, names, strict=True)]
    variables = aligned(variables, x, "variables", model.feature_names)
    if is_into_series(variables) or _may_be_dates(variables):
        name = getattr(variables, "name", None) or 0
        return [(_numbers(variables, name), (name,))]
    if is_labelled(variables) and getattr(variables, "ndim", 2) == 2:
        try:
            frame = unpack(variables)
        except TypeError:  # it may hold dates. One column at a time is too slow for all frames
            if not is_frame(variables):
                raise
            names = list(frames.feature_labels(variables))
            columns = nw.from_native(variables).lazy().collect().iter_columns()
            return [(_numbers(c.to_native(), n), (n,)) for c, n in zip(columns, names, strict=True)]
        return [(as_array(frame.values, "variables"), tuple(frame.names or ()))]
    return [(as_array(variables, "variables"), ())]


def _may_be_dates(values: Any) -> bool:
    if isinstance(values, list | tuple):
        values = np.array(values[:1])
    return getattr(getattr(values, "dtype", None), "kind", "f") in "mMO" and values.ndim == 1


def _column_names(variables: Any) -> list[Any]:
    """The names that `variables` lists. There are none if it holds values."""
    if isinstance(variables, str | numbers.Integral):
        return [variables]
    is_list = isinstance(variables, list | tuple) or is_instance(variables, "pandas", "Index")
    return list(variables) if is_list and all(isinstance(name, str) for name in variables) else []


def _numbers(column: Any, name: Any) -> Array:
    """The values of a column. Dates and durations become numbers, in whatever unit."""
    if is_pandas_series(column) or not is_into_series(column):
        column = _as_pandas_series(column)
    series = nw.from_native(column, series_only=True)
    if series.dtype in (nw.Date, nw.Datetime):
        series = series.dt.timestamp("us")
    elif series.dtype == nw.Duration:
        series = series.dt.total_microseconds()
    elif series.dtype in (nw.String, nw.Categorical, nw.Enum):
        raise TypeError(f"{name!r} holds labels. Pass it to supplementary_categories.")
    return unpack(series.rename(str(name)).to_frame().to_native()).values


def _as_pandas_series(column: Any) -> Any:
    """With timestamps in place of periods and of Python's dates."""
    import pandas

    series = column if is_pandas_series(column) else pandas.Series(np.ravel(column))
    kind = pandas.api.types.infer_dtype(series)
    if kind == "period":
        return pandas.PeriodIndex(series).to_timestamp().to_series()
    is_plain_date = series.dtype == object and kind in ("date", "datetime")
    return pandas.to_datetime(series, utc=True) if is_plain_date else series.infer_objects()


def _widened(engine: Engine, variables: Array, weights: Array) -> Array:
    """A line for each variable, in the widest float, with 0 for rows that have no weight."""
    xp, own = engine.xp, engine_for(library_of(variables), native=True)
    own.library.float_for(variables.dtype)  # which refuses anything but real numbers
    values = engine.convert(variables, engine.wide)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[0] != weights.shape[1]:
        raise ValueError(
            f"variables needs a line for each of the {weights.shape[1]} rows of x, but has the "
            f"shape {tuple(variables.shape)}."
        )
    if is_long(own.xp, variables.dtype):
        # Correlations ignore a shift, and any value that counts is near enough to keep the digits.
        heaviest = xp.argmax(xp.where(xp.isfinite(values), weights.mT, -1.0), axis=0, keepdims=True)
        origin = own.convert(engine.take_along(values, heaviest, axis=0), own.wide)
        stored = own.xp.reshape(variables[...], tuple(values.shape))
        values = engine.convert(own.shifted(stored, origin, own.wide), engine.wide)
    return xp.where(weights > 0, engine.copy(values.mT, engine.wide), 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class Categories(Report):
    """Where the categories of a variable lie.

    Attributes:
        levels: The categories.
        counts: The number of rows in each, or the number that their weights stand for.
        coordinates: The mean scores of each category, levels × components.
        v_test: How many standard errors each mean lies from that of all rows, if the category's
            rows had been drawn at random from them. Beyond ±2 is unusual.
        component_names: The labels of the components, such as `PC1`.
        dropped_rows: How many rows were left out, as their gaps leave them no scores.
    """

    levels: tuple[Any, ...]
    counts: tuple[float, ...]
    coordinates: Array
    v_test: Array
    component_names: tuple[str, ...]
    dropped_rows: int = 0

    def _caption(self) -> str:
        return "Mean scores and v-tests of the categories"

    def _table(self) -> LabelledArray:
        columns = {"rows": np.array(self.counts)}
        for i, name in enumerate(self.component_names):
            columns |= {name: self.coordinates[:, i], f"v{i + 1}": self.v_test[:, i]}
        return table(self.levels, columns)

    def _printed(self) -> LabelledArray:
        whole = self._table()
        printed = with_labels(whole, label_texts(self.levels), whole.labels[1])
        return with_note(printed, left_out(self.dropped_rows))


def supplementary_categories(
    model: PCAModel | ReadableComponents,
    x: Any,
    categories: Any,
    *,
    weights: Any = None,
    weight_kind: WeightKind | None = None,
) -> Categories:
    """The mean scores of each category of rows, and whether they stand out.

    Args:
        model: As for `supplementary_variables`. Its scores are not whitened here.
        x: Rows, as for `model.transform`. Those whose gaps leave them no scores take no part.
        categories: A label for each row, or the name of the column of `x` that holds them. Absent
            labels make a category of their own, "missing", or "(missing)" if a real one has that
            name.
        weights: As for `supplementary_variables`.
        weight_kind: As for `anypca.fit`. Counts and v-tests take relative weights as if they added
            up to their effective number.
    """
    check_single(pca := fitted(model), "supplementary_categories")
    engine, xp = engine_for(pca._library, native=True), pca._library.xp
    categories = one_per_row(pca, x, split_labels(x, categories)[0], "categories")
    scores, weights, dropped = _scores(pca, model.components, x, weights, weight_kind)
    levels, codes = factorize(categories, scores.shape[1], "categories")
    counts = np.bincount(codes, on_host(weights)[0])
    (present,), n = np.nonzero(counts), float(counts.sum())
    check_weight_kind(weight_kind is None and n > int(xp.count_nonzero(weights)) + 0.5, "A v-test")
    levels, counts = tuple(levels[i] for i in present), counts[present]
    # Sorting makes each category a slice, and short integers are sorted in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    weighted = xp.take(scores * weights, engine.indices(order), axis=1)
    starts = [0, *np.cumsum(np.bincount(codes)).tolist()]
    sums = xp.stack([xp.sum(weighted[:, starts[i] : starts[i + 1]], axis=1) for i in present])
    means, centre = sums / engine.from_numpy(counts)[:, None], xp.sum(sums, axis=0) / n
    variance = xp.sum(weights * (scores - centre[:, None]) ** 2, axis=1) / n
    shrinkage = engine.from_numpy((n - counts) / (counts * max(n - 1, 1)))[:, None]
    error = xp.sqrt(variance * shrinkage)
    v_test = (means - centre) / xp.where(error > 0, error, xp.inf)
    coordinates, v_test = (
        labelled(pca, engine.cast(array, model.components.dtype), levels, model.component_names)
        for array in (means, v_test)
    )
    names = model.component_names
    return Categories(levels, tuple(counts.tolist()), coordinates, v_test, names, dropped)


def _scores(
    model: PCAModel, axes: Array, x: Any, weights: Any, weight_kind: WeightKind | None
) -> tuple[Array, Array, int]:
    """The scores and the weights, in the widest float, and how many rows have no scores.

    Both have the rows of `x` along their last axis, where sums over them are fastest. What does not
    count scores 0.
    """
    engine, xp = engine_for(model._library, native=True), model._library.xp
    scores = model._library.gathered(model._layout.flatten(xp, scores_on(model, axes, x)))
    if scores.shape[0] == 0:
        raise ValueError("x has no rows.")
    needed, task = _BYTES_PER_SCORE * math.prod(scores.shape), f"Weighing {scores.shape[0]} rows"
    require_memory(engine, needed, task, "Truncate the model, or pass fewer rows.")
    if weights is not None:
        weights = as_array(one_per_row(model, x, weights, "weights"), "weights")
        weights = library_of(weights).xp.reshape(weights, (-1,))
    weights, dropped = RowWeights.read(weights, weight_kind, x, (scores.shape[0],)), 0
    if not xp.all(xp.isfinite(scores)):  # rows that have no scores for their gaps take no part
        has_scores = ~unusable_rows(model, values_of(x, model.feature_names))
        if not (weights.values * has_scores).any():
            raise ValueError("Every row of x has missing cells. Pass model.impute(x).")
        dropped = int(np.count_nonzero(weights.values[~has_scores]))
        weights = RowWeights.read(weights.values * has_scores, weights.kind, None, has_scores.shape)
    weights = engine.from_numpy(weights.values)[None, :]
    is_live = model._live()[: axes.shape[0], None]  # as all rotated and sparse components are
    scores = xp.where(is_live & (weights > 0), engine.copy(scores.mT, engine.wide), 0.0)
    if xp.any(bad := ~xp.isfinite(scores)):
        raise ValueError(
            f"Row {first_true(engine, bad.mT)[0]} of x holds infinity. Give it a weight of 0."
        )
    return scores, weights, dropped


def _correlations(engine: Engine, values: Array, scores: Array, weights: Array) -> Array:
    """Of each line of `values` with each of `scores`, where the former has no NaN."""
    xp, (values, observed) = engine.xp, split_gaps(engine, values)
    weights, scores = weights * observed, _centred(engine, scores, weights)
    values, totals = _centred(engine, values, weights), xp.sum(weights, axis=1, keepdims=True)
    inner, weighted = engine.products.inner, values * weights
    sums, squares = (inner(weights.mT, each.mT) for each in (scores, scores * scores))
    of_scores = squares - sums * sums / xp.where(totals > 0, totals, 1.0)
    product = xp.sum(weighted * values, axis=1, keepdims=True) * of_scores
    lengths = xp.sqrt(xp.where(product > 0, product, xp.inf))
    return xp.where(totals > 0, xp.clip(inner(weighted.mT, scores.mT) / lengths, -1.0, 1.0), xp.nan)


def _centred(engine: Engine, values: Array, weights: Array) -> Array:
    """Each line of `values` less its weighted mean, and of a size whose squares fit a float."""
    xp, weights = engine.xp, engine.xp.broadcast_to(weights, values.shape)
    heaviest = engine.take_along(values, xp.argmax(weights, axis=1, keepdims=True), axis=1)
    values = xp.where(weights > 0, values - heaviest, 0.0)  # makes a constant line exactly 0
    sizes = xp.max(abs(values), axis=1, keepdims=True)
    values /= xp.where(sizes > 0, sizes, 1.0)
    totals = xp.sum(weights, axis=1, keepdims=True)
    means = xp.sum(weights * values, axis=1, keepdims=True) / xp.where(totals > 0, totals, 1.0)
    return values - means
