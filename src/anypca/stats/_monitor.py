"""Process monitoring and anomaly detection with T² and the squared prediction error."""

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from anypca._backend import Array, DType
from anypca._inputs.frames import from_rows, row_labels
from anypca._models.model import PCAModel
from anypca._models.store import Record
from anypca.stats._blocks import for_each_row
from anypca.stats._calibration import calibrated_limits, held_out_distances
from anypca.stats._checks import check_choice, check_level, is_complete, sample_count
from anypca.stats._contributions import METHODS, Method
from anypca.stats._distances import distances, spe_floor, without_nulls
from anypca.stats._host import on_host
from anypca.stats._limits import T2Method, spe_limit, t2_limit
from anypca.stats._refit import Refitter
from anypca.stats._tables import LabelledArray, Report, table

Limits = Literal["calibrated", "theoretical", "chi2", "beta"]

_T2_METHODS: dict[str, T2Method] = {"theoretical": "f_new", "chi2": "chi2", "beta": "beta"}


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Report):
    """A monitor's verdict on some rows. The arrays have the shape of the samples.

    Attributes:
        t2: Hotelling's T²: how far a row lies from the centre, within the components' span.
        spe: The squared prediction error, or Q: how far it lies from that span.
        alarm: Whether either is above its limit, or is NaN because the row lacks a value.
        index: The index of a pandas frame, or None.
    """

    t2: Array
    spe: Array
    alarm: Array
    index: Any = None

    def _caption(self) -> str:
        alarms = on_host(self.alarm)
        return f"{alarms.sum():,.0f} of {alarms.size:,} rows raise an alarm"

    def _table(self) -> LabelledArray:
        rows = range(math.prod(self.alarm.shape)) if self.index is None else self.index
        return table(rows, {"t2": self.t2, "spe": self.spe, "alarm": self.alarm})

    def to_pandas(self) -> Any:
        """A pandas frame with the columns t2, spe and alarm, and the index of the rows."""
        import pandas

        frame = pandas.DataFrame(np.asarray(self._table()), self.index, ["t2", "spe", "alarm"])
        return frame.astype({"alarm": bool})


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
        model: The PCA, without null components.
        t2_limit: The largest T² that is in control.
        spe_limit: The largest squared prediction error that is in control.
        level: The level that the limits were set for.
        limits: How they were set: as passed to `monitor`, or `"given"`.
    """

    model: PCAModel
    t2_limit: float
    spe_limit: float
    level: float
    limits: str

    def score(self, rows: Any) -> Scores:
        """Judge rows, which may be anything that `model.transform` takes."""
        t2, spe = distances(self.model, rows)
        in_control = (t2 <= self.t2_limit) & (spe <= self.spe_limit)  # never true of NaN
        return Scores(t2, spe, ~in_control, row_labels(rows))

    def contributions(self, rows: Any, method: Method = "additive") -> Contributions:
        """Which variables make each row's T² and SPE as large as they are.

        Args:
            rows: As for `score`.
            method: `"additive"` parts add up to the statistic. They are the squared residuals,
                and the squares of the whitened scores after turning them back to the variables'
                axes. A fault in one variable spreads to those that correlate with it.
                `"reconstruction"` gives how far the statistic would fall if one variable alone
                were corrected. A large fault in a single variable ranks first by it, unless
                another variable moves the statistic in the same direction.
        """
        check_choice(method, get_args(Method), "method")
        model = self.model
        each = partial(for_each_row, model, width=model.n_features)
        names = model.feature_names or range(model.n_features)
        steps = (partial(each, function=parts) for parts in METHODS[method])
        return Contributions(*(from_rows(model, step, rows, names) for step in steps))

    def calibrate(self, rows: Any, level: float | None = None) -> "Monitor":
        """The monitor with limits set on in-control `rows` that its model has not seen.

        Rows from another period show variation that the fitted ones may lack.
        """
        level = self.level if level is None else level
        check_level(level)
        engine, xp = self.model._library, self.model._library.xp
        t2, spe = (xp.reshape(values, (-1,)) for values in distances(self.model, rows))
        complete = xp.isfinite(t2 + spe)
        if t2.shape[0] < 2 or not xp.all(complete):
            raise ValueError(
                "calibrate needs several rows, all without missing values, but "
                f"{int(xp.count_nonzero(complete))} of the {t2.shape[0]} are complete."
            )
        limits = calibrated_limits(t2, spe, engine.ones(t2.shape), level, spe_floor(self.model))
        return Monitor(self.model, *limits, float(level), "calibrated")

    def to(self, like: Array = None, *, device: Any = None, dtype: DType = None) -> Self:
        """The monitor in another library, on another device or in another precision."""
        moved = super().to(like, device=device, dtype=dtype)
        model = without_nulls(moved.model)
        return replace(moved, model=model, spe_limit=max(self.spe_limit, spe_floor(model)))

    def __repr__(self) -> str:
        how = "given" if self.limits == "given" else f"{self.limits} at {100 * self.level:.10g}%"
        return (
            f"Monitor({self.model.n_components} components of {self.model.n_features} features, "
            f"T² ≤ {self.t2_limit:.4g}, SPE ≤ {self.spe_limit:.4g}, {how})"
        )


def monitor(
    x: Any,
    n_components: int | float | None,
    level: float = 0.99,
    limits: Limits | tuple[float, float] = "calibrated",
    **fit_options: Any,
) -> Monitor:
    """Fit a model of in-control rows, and set the limits beyond which a new row raises an alarm.

    Args:
        x: In-control rows, as for `anypca.fit`. Keep a time series in its order.
        n_components: As for `anypca.fit`.
        level: The share of new in-control rows that should raise no alarm.
        limits: `"calibrated"` scores each row with a model that was fitted without it, and sets
            the two limits so that together they hold at `level`. That takes 5 to 50 more fits,
            and assumes no distribution. `"theoretical"` gives each statistic its own limit at
            `level` for new normal rows: F for T², and Jackson and Mudholkar's for SPE. `"chi2"`
            and `"beta"` replace the F as in `t2_limit`. A pair of numbers is used as it is.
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
    rows = Refitter(x, n_components, "monitor", fit_options)
    model = without_nulls(rows.model)
    if not isinstance(limits, str):
        t2, spe = map(float, limits)
        return Monitor(model, t2, max(spe, spe_floor(model)), float(level), "given")
    if limits == "calibrated":
        held_out = held_out_distances(rows, model.n_components)
        t2, spe = calibrated_limits(*held_out, rows.weights, level, spe_floor(model))
    else:
        whole = model if is_complete(model) else rows.fit(rows.weights, None)
        t2, spe = textbook_limits(model, whole, level, _T2_METHODS[limits])
    return Monitor(model, t2, spe, float(level), limits)


def textbook_limits(
    model: PCAModel, whole: PCAModel, level: float, method: T2Method
) -> tuple[float, float]:
    """The limits of `model`, which is the start of `whole`."""
    k, n = model.n_components, sample_count(model, "A textbook limit")
    if n - 1 <= k < model.n_features:
        raise ValueError(
            f"{k} components fit {n} rows exactly, which leaves no residuals to set "
            "a limit by. Keep fewer."
        )
    spe = max(spe_limit(whole, k, level), spe_floor(model))
    return t2_limit(model, level, method=method), spe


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
