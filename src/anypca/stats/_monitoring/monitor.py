"""Process monitoring and anomaly detection with T² and the squared prediction error."""

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from anypca._backend import Array, DType, HostArray
from anypca._backend.caller import warn_caller
from anypca._inputs.arguments import check_choice, check_flag
from anypca._inputs.dispatch import aligned, like_rows, row_labels, values_of
from anypca._inputs.views import with_known_shape
from anypca._models.display import MOST_NAMED, html_paragraph, listed, model_html
from anypca._models.gaps import MissingInRows
from anypca._models.model import PCAModel
from anypca._models.store import Record
from anypca._rows.weights import WeightKind
from anypca.stats._blocks import RowStatistic, column, for_each_row, unusable_rows
from anypca.stats._checks import check_level, is_complete
from anypca.stats._host import on_host
from anypca.stats._labelled import LabelledArray
from anypca.stats._monitoring.baseline import Strays, check_sensors, screened, strays_under
from anypca.stats._monitoring.calibration import (
    distances_to_calibrate,
    held_out_distances,
    limits_for,
)
from anypca.stats._monitoring.constants import Constants, watching
from anypca.stats._monitoring.distances import METHODS, Method, distances, spe_floor, without_nulls
from anypca.stats._monitoring.incomplete import Coverage, in_shape_of
from anypca.stats._monitoring.limits import T2Method, textbook_limits
from anypca.stats._monitoring.modes import warn_of_modes
from anypca.stats._refit import Refitter
from anypca.stats._tables import Report, feature_labels, labels_of, table
from anypca.stats._weights import RowWeights

Limits = Literal["calibrated", "theoretical", "chi2", "beta"]

_T2_METHODS: dict[str, T2Method] = {"theoretical": "f_new", "chi2": "chi2", "beta": "beta"}
_SELDOM = 0.1  # of the rows. A standardised flag that is on in fewer lies over 3 deviations out


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Report):
    """What a monitor found in some rows. Each array has a value for each row.

    Attributes:
        t2: Hotelling's T²: how far a row lies from the centre, within the components' span.
        spe: The squared prediction error, or Q: how far it lies from that span.
        alarm: Whether either is above its limit, or is NaN because the row lacks a value.
        index: The index of a pandas frame, or None.
        incomplete: Whether a row was judged from only some of its cells. None unless missing
            cells were to be estimated.
    """

    t2: Array
    spe: Array
    alarm: Array
    index: Any = None
    incomplete: Array = None

    def _caption(self) -> str:
        alarms = on_host(self.alarm)
        return f"{alarms.sum():,.0f} of {alarms.size:,} rows raise an alarm"

    def _table(self) -> LabelledArray:
        rows = range(math.prod(self.alarm.shape)) if self.index is None else self.index
        return table(rows, {"t2": self.t2, "spe": self.spe} | self._flags())

    def _flags(self) -> dict[str, Array]:
        flags = {"alarm": self.alarm, "incomplete": self.incomplete}
        return {name: flag for name, flag in flags.items() if flag is not None}

    def to_pandas(self) -> Any:
        """A pandas frame with a column for each of the arrays, and the index of the rows."""
        import pandas

        columns = {"t2": on_host(self.t2), "spe": on_host(self.spe)}
        columns |= {name: on_host(flag) > 0 for name, flag in self._flags().items()}
        return pandas.DataFrame({name: a.ravel() for name, a in columns.items()}, self.index)


class Contributions(NamedTuple):
    """Each variable's part in the two statistics, in the layout of the rows. None is negative.

    Attributes:
        t2: The contributions to T².
        spe: The contributions to the squared prediction error.
    """

    t2: Any
    spe: Any


@dataclass(frozen=True, eq=False, repr=False)
class Monitor(Record, kind="monitor"):
    """A model of in-control rows, with limits. It has `save` and `to`, as a model does.

    Attributes:
        model: The PCA, without any components whose variance is only rounding error.
        t2_limit: The largest T² that is in control.
        spe_limit: The largest squared prediction error that is in control.
        level: The fraction of in-control rows that should raise no alarm.
        limits: How they were set: as passed to `monitor`, or `"given"`.
        set_aside: The gross outliers among the rows of the fit, which took no part in the model or
            the limits: their labels in a pandas index, or else their positions, counted from 0
            over all sample axes.
        set_aside_by_calibrate: The same for the rows that were passed to `calibrate`.
        constants: The variables that were constant in the fit, or None if there were none.
    """

    model: PCAModel
    t2_limit: float
    spe_limit: float
    level: float
    limits: str
    set_aside: tuple[Any, ...] = ()
    set_aside_by_calibrate: tuple[Any, ...] = ()
    constants: Constants | None = None

    def score(self, rows: Any, *, missing: MissingInRows | None = None) -> Scores:
        """The T², the SPE and the alarm of each row. `rows` is as for `model.transform`.

        With `missing="estimate"`, an incomplete row is judged from the cells that it has. Its
        statistics are scaled so that the limits give it the usual rate of false alarms. That is the
        default for a monitor that was fitted so. For others it is `"propagate"`: such a row gets
        NaN, and raises an alarm. So does a row without any value.
        """
        model, x, incomplete = self.model._treating(missing), self._values_of(rows), None
        both = distances(model, x, self._constants_for(x))
        t2, spe = column(model, both, 0), column(model, both, 1)
        if model.missing == "estimate":
            coverage = Coverage.of(model, x)
            t2_factors, spe_factors = coverage.factors(model, self.spe_limit, self.level).T
            t2, spe = t2 * in_shape_of(t2, t2_factors), spe * in_shape_of(spe, spe_factors)
            incomplete = in_shape_of(t2, coverage.n_missing) > 0
        in_control = (t2 <= self.t2_limit) & (spe <= self.spe_limit)  # never true of NaN
        return Scores(t2, spe, ~in_control, row_labels(rows, model.feature_names), incomplete)

    def contributions(
        self, rows: Any, method: Method = "additive", *, missing: MissingInRows | None = None
    ) -> Contributions:
        """Which variables make each row's T² and SPE as large as they are.

        Args:
            rows: As for `score`.
            method: `"additive"` parts add up to the statistic. They are the squared residuals,
                and the squares of the whitened scores after turning them back to the variables'
                axes. A fault in one variable spreads to those that correlate with it.
                `"reconstruction"` gives how far the statistic would fall if one variable alone
                were corrected. A large fault in a single variable ranks first by it, unless
                another variable moves the statistic in the same direction.
            missing: As for `score`. The parts are then those of the imputed row, unscaled.
        """
        check_choice(method, "method", get_args(Method))
        model = self.model._treating(missing)
        steps = (partial(self._parts, model, statistic) for statistic in METHODS[method])
        return Contributions(*(like_rows(model, step, rows) for step in steps))

    def _parts(self, model: PCAModel, statistic: RowStatistic, rows: Any) -> Array:
        x = self._values_of(rows)
        return for_each_row(model, x, watching(self._constants_for(x), statistic), model.n_features)

    def calibrate(
        self,
        rows: Any,
        level: float | None = None,
        *,
        weights: Any = None,
        weight_kind: WeightKind | None = None,
        robust: bool = True,
    ) -> "Monitor":
        """The monitor with limits set on in-control `rows` that its model has not seen.

        Rows from another period show variation that the fitted ones may lack. `weights`,
        `weight_kind` and `robust` are as for `monitor`.
        """
        level = self.level if level is None else level
        check_level(level)
        check_flag(robust, "robust")
        model, x = self.model, with_known_shape(self._values_of(rows))
        # A limit that allowed for the moves of a constant variable would hide every other fault.
        unwatched = self.constants and self.constants.unwatched()
        measured = distances_to_calibrate(model, x, unwatched)
        samples = model._layout.split(tuple(x.shape))[1]
        weights = aligned(weights, rows, "weights", model.feature_names)
        weights = RowWeights.read(weights, weight_kind, x, samples)
        unscored = ~np.isfinite(measured).all(axis=1)  # for their gaps, or for their size
        complete = weights
        if model.missing != "raise" or unscored.any():
            complete = weights.without(unusable_rows(model, x))
        if complete.n_rows < max(weights.n_rows if model.missing == "raise" else 0, 2):
            raise ValueError(
                "calibrate needs several rows, all without missing values, but "
                f"{complete.n_rows} of the {weights.n_rows} are complete."
            )
        outliers, index = np.zeros(len(measured), bool), row_labels(rows, model.feature_names)
        if robust:
            outliers = _reported(strays_under(model, x, complete), model, index)
        weights = complete.without(outliers)
        if too_large := labels_of(index, unscored & (weights.values > 0)):
            raise ValueError(
                f"The rows [{listed(too_large, MOST_NAMED)}] have values so large that their T² or "
                "SPE is no finite number. Leave them out."
            )
        t2, spe = limits_for(model, measured, weights, level)
        return replace(
            self,
            t2_limit=t2,
            spe_limit=spe,
            level=float(level),
            limits="calibrated",
            set_aside_by_calibrate=labels_of(index, outliers),
        )

    def _values_of(self, rows: Any) -> Array:
        return values_of(rows, self.model.feature_names)

    def _constants_for(self, x: Array) -> Constants | None:
        return self.constants and self.constants.allowing_for(x)

    def to(self, like: Array = None, *, device: Any = None, dtype: DType = None) -> Self:
        """The monitor in another library, on another device or in another precision."""
        moved = super().to(like, device=device, dtype=dtype)
        model = without_nulls(moved.model)
        constants = moved.constants and moved.constants.allowing_for(model.mean)
        spe_limit = max(self.spe_limit, spe_floor(model))
        return replace(moved, model=model, spe_limit=spe_limit, constants=constants)

    def __repr__(self) -> str:
        how = "given" if self.limits == "given" else f"{self.limits} at {100 * self.level:.10g}%"
        if self.set_aside:
            how += f", set aside [{listed(self.set_aside, MOST_NAMED)}]"
        if self.set_aside_by_calibrate:
            how += f", set aside by calibrate [{listed(self.set_aside_by_calibrate, MOST_NAMED)}]"
        return (
            f"Monitor({self.model.n_components} components of {self.model.n_features} features, "
            f"T² ≤ {self.t2_limit:.4g}, SPE ≤ {self.spe_limit:.4g}, {how})"
        )

    def _repr_html_(self) -> str:
        return html_paragraph(repr(self)) + model_html(self.model)


def monitor(
    x: Any,
    n_components: int | float | None,
    level: float = 0.99,
    limits: Limits | tuple[float, float] = "calibrated",
    *,
    robust: bool = True,
    **fit_options: Any,
) -> Monitor:
    """Fit a model of in-control rows, and set the limits beyond which a new row raises an alarm.

    Args:
        x: Rows from normal operation, as for `anypca.fit`. Keep a time series in its order.
        n_components: As for `anypca.fit`.
        level: The fraction of new in-control rows that should raise no alarm.
        limits: `"calibrated"` scores each row with a model that was fitted without it, and sets
            the two limits so that together they hold at `level`. That takes 5 to 50 more fits,
            and assumes no distribution. `"theoretical"` gives each statistic its own limit at
            `level` for new normal rows: F for T², and Jackson and Mudholkar's for SPE. `"chi2"`
            and `"beta"` replace the F as in `t2_limit`. A pair of numbers is used as it is.
        robust: Set gross outliers aside, up to a quarter of the rows, and name them in `set_aside`.
            More than 3% of the rows that form a tight cluster, or a loose one along the components,
            may be a mode of the process, so they are kept and named in a warning. If false, every
            row counts as in control.
        **fit_options: As for `anypca.fit`. Variables in different units need `standardize=True`.

    Example:
        >>> import anypca, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 3))
        >>> anypca.stats.monitor(x, 1).score([[1, 1, 1], [1, 1, -1], [9, 9, 9]]).alarm
        array([False,  True,  True])
    """
    check_level(level)
    _check_limits(limits)
    if check_flag(robust, "robust"):
        rows, strays = screened(x, n_components, fit_options)
        outliers = _reported(strays, rows.model, rows.index)
    else:
        rows = Refitter(x, n_components, "monitor", fit_options)
        check_sensors(rows)
        outliers = np.zeros_like(rows.weights.values, bool)
    model, weights = without_nulls(rows.model), rows.weights
    if not isinstance(limits, str):
        t2, spe = float(limits[0]), max(float(limits[1]), spe_floor(model))
    elif limits == "calibrated":
        held_out = held_out_distances(rows, model)
        t2, spe = limits_for(model, held_out, weights, level)
    else:
        whole = model if is_complete(model) else rows.fit(weights, None)
        t2, spe = textbook_limits(model, whole, level, _T2_METHODS[limits])
    set_aside, constants = labels_of(rows.index, outliers), _constants(rows)
    how = limits if isinstance(limits, str) else "given"
    return Monitor(model, t2, spe, float(level), how, set_aside, constants=constants)


def _reported(strays: Strays, model: PCAModel, index: Any) -> HostArray:
    """The outliers, after a warning of any unusual rows that are kept, and widen the limits."""
    warn_of_modes(index, strays.modes.rows)
    if model.standardize and 0 < strays.lopsided.moving <= _SELDOM:
        names = [feature_labels(model)[i] for i in np.flatnonzero(strays.lopsided.is_flag)]
        warn_caller(
            f"The variables [{listed(names, MOST_NAMED)}] move in only about "
            f"{strays.lopsided.moving:.1%} of the rows. Those count as in control, and widen the "
            "limits. To see smaller faults in the other variables, leave these out."
        )
    return strays.outliers


def _constants(rows: Refitter) -> Constants | None:
    """Only a fit that centres and standardises tells constant variables from all others."""
    model = rows.model
    deviations = on_host(model.feature_variance) ** 0.5 * on_host(model.scale)
    rounding = model._library.eps(model.mean.dtype) * abs(on_host(model.mean))
    if model.center and (deviations > rounding).all():
        return None
    if not (model.center and model.standardize):
        model = rows.fit(rows.weights, 1, center=True, standardize=True)
    return Constants.of(model)


def _check_limits(limits: Any) -> None:
    if isinstance(limits, tuple | list):
        valid = len(limits) == 2 and all(
            isinstance(v, numbers.Real) and float(v) >= 0 for v in limits
        )
    else:
        valid = isinstance(limits, str) and limits in get_args(Limits)
    if not valid:
        raise ValueError(
            f"limits must be one of {get_args(Limits)}, or a pair of numbers for T² and SPE that "
            f"are not negative, but is {limits!r}."
        )
