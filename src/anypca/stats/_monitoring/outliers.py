"""Dropping the rows that are out of control by the limits for normal data, where those apply."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import check_flag, whole_number
from anypca._models.model import PCAModel
from anypca.stats._blocks import as_host_matrix
from anypca.stats._checks import check_level
from anypca.stats._host import on_host
from anypca.stats._labelled import LabelledArray
from anypca.stats._monitoring.baseline import find_strays
from anypca.stats._monitoring.distances import distances, without_nulls
from anypca.stats._monitoring.limits import textbook_limits
from anypca.stats._monitoring.modes import warn_of_modes
from anypca.stats._monitoring.symptoms import is_normal
from anypca.stats._refit import Refitter
from anypca.stats._tables import Report, labels_of, table


@dataclass(frozen=True)
class DroppedRow:
    """A row that was out of control.

    Attributes:
        row: Its position, counted from 0 over all sample axes.
        label: Its label in a pandas index, or else its position.
        round: The fit in which it stood out, counted from 1.
        t2: Its T² in that fit, whose limit was `t2_limit`.
        spe: Its squared prediction error in that fit, whose limit was `spe_limit`.
    """

    row: int
    label: Any
    round: int
    t2: float
    t2_limit: float
    spe: float
    spe_limit: float


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Report):
    """What `drop_outliers` kept and dropped.

    Attributes:
        model: The fit of the kept rows.
        kept: A mask of the rows, in the shape of the samples. Pass it as `weights`.
        dropped: The rows that were dropped, in the order of their rounds.
        settled: Whether no more rows are to be dropped. If not, `max_rounds` ended the search.
        n_incomplete: How many rows the fit left out for their missing cells. They were not judged,
            and are neither kept nor dropped.
    """

    model: PCAModel
    kept: Array
    dropped: tuple[DroppedRow, ...]
    settled: bool
    n_incomplete: int = 0

    def _caption(self) -> str:
        more = "" if self.settled else ", and more are out of control"
        if self.n_incomplete:
            more += f". Another {self.n_incomplete:,} rows are incomplete, and were left out"
        n_judged = int(on_host(self.kept).sum()) + len(self.dropped)
        return f"Dropped {len(self.dropped):,} of {n_judged:,} rows{more}"

    def _table(self) -> LabelledArray:
        names = ("round", "t2", "t2_limit", "spe", "spe_limit")
        columns = {name: np.array([getattr(row, name) for row in self.dropped]) for name in names}
        return table([row.label for row in self.dropped], columns)


def drop_outliers(
    x: Any,
    n_components: int | float | None,
    level: float = 0.99,
    *,
    bonferroni: bool = True,
    max_rounds: int = 10,
    **fit_options: Any,
) -> Screening:
    """Fit, drop the rows that are out of control, and fit again until none is.

    The first fit leaves out the rows that lie far from the central half, so that up to a quarter of
    the rows cannot hide one another, even as a tight cluster. A group that lies a moderate way out
    along the components may be a mode, so it stays in that fit, and a warning names it.

    The limits are those for fitted normal rows: Beta for T², and Jackson and Mudholkar's for SPE.
    If even the rows within them have heavier tails than normal rows, it drops only those that
    the first fit left out.

    Args:
        x: Rows, as for `anypca.fit`.
        n_components: As for `anypca.fit`. A fraction becomes a count anew in every round.
        level: The probability that data without outliers lose no row.
        bonferroni: If false, `level` holds for each row and statistic alone, as on a control
            chart, whatever the tails are. Every round then drops some good rows, which makes later
            limits too tight.
        max_rounds: The most rounds in which rows are dropped.
        **fit_options: As for `anypca.fit`.
    """
    check_level(level)
    check_flag(bonferroni, "bonferroni")
    whole_number(max_rounds, "max_rounds", least=1)
    rows = Refitter(x, n_components, "drop_outliers", fit_options)
    dropped: list[DroppedRow] = []
    outliers, modes, _ = find_strays(rows, n_components)
    suspects = (outliers | modes.rows) & ~modes.offshoots
    for number in range(1, max_rounds + 2):
        used = rows.weights.values > 0
        row_level = 1 - (1 - level) / (2 * rows.weights.n_rows) if bonferroni else level
        out = np.zeros_like(used)
        if number == 1 and suspects.any():
            others = rows.refitted(rows.weights.without(suspects), n_components)
            verdict = _Verdict.of(others, row_level)
            out = suspects & verdict.beyond_limits()
        if not out.any():
            verdict = _Verdict.of(rows, row_level)
            out = used & verdict.beyond_limits()
            # The limits are those of normal rows. Beyond them, a heavy tail is to be expected.
            if bonferroni and out.any():
                within = rows.weights.without(out | modes.rows)
                out &= is_normal(rows.fit(within, n_components), rows.x, within)
        if not out.any() or number > max_rounds:
            break
        t2, t2_limit, spe, spe_limit = verdict
        for row, label in zip(
            np.flatnonzero(out).tolist(), labels_of(rows.index, out), strict=True
        ):
            statistics = float(t2[row]), t2_limit, float(spe[row]), spe_limit
            dropped.append(DroppedRow(row, label, number, *statistics))
        rows = rows.refitted(rows.weights.without(out), n_components)
    warn_of_modes(rows.index, modes.offshoots & used)
    return Screening(rows.model, rows.mask(used), tuple(dropped), not out.any(), rows.n_incomplete)


class _Verdict(NamedTuple):
    """The statistics of all rows under one fit, and its limits."""

    t2: HostArray
    t2_limit: float
    spe: HostArray
    spe_limit: float

    @classmethod
    def of(cls, rows: Refitter, level: float) -> "_Verdict":
        model, whole = without_nulls(rows.model), rows.fit(rows.weights, None)
        t2_limit, spe_limit = textbook_limits(model, whole, level, "beta")
        t2, spe = as_host_matrix(model, distances(model, rows.x, None)).T
        return cls(t2, t2_limit, spe, spe_limit)

    def beyond_limits(self) -> HostArray:
        return (self.t2 > self.t2_limit) | (self.spe > self.spe_limit)
