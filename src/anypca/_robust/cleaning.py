"""Fit the ordinary rows, replace far cells by their fit, set far rows aside, and repeat.

MacroPCA (Hubert, Rousseeuw and Van den Bossche, 2019) alternates likewise. The host reads a few
numbers in each step, and all else stays on the device.
"""

import numpy as np

from anypca._backend import Column, HostArray, Rows
from anypca._linalg.transfer import to_host
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._robust.breakdown import Course
from anypca._robust.cells import Cells, Predictor, replace_far_cells
from anypca._robust.central import by_outlyingness, half_of
from anypca._robust.rows import LEVEL, ordinary_rows
from anypca._robust.table import Table

# In deviations of their own column: the cells that the first model is fitted to, and those that
# are first judged by it. A row that had lost all of its cells could never get them back.
_CORE, _REACH = 1.5, 3
# Mean squared changes of the cells in one step, in deviations of their residuals.
_CALM, _SETTLED = 0.05, 2e-3
_MOST_STEPS = 25  # in each of the three stages
_FEATURES_PER_COMPONENT = 3  # with fewer, the cells that a strict limit leaves fit almost exactly
_LOOSE = 1e-2  # the `tol` of the fits along the way


class Cleaning:
    """The current verdict on each cell and row.

    Attributes:
        cells: Which cells are ordinary, and the table with estimates for the others.
        kept: The rows that the next model is fitted to.
        ordinary: The rows that were within the limits of the last model.
    """

    cells: Cells
    kept: Column
    ordinary: Column

    def __init__(self, table: Table, k: int) -> None:
        self._table, self._engine, self._k = table, table.engine, k
        self._model: PCAModel | None = None
        self._keep_central_half(table.clipped_sample(_REACH), np.arange(len(table.positions)))
        self.cells = Cells.within(table, _CORE)
        self._refit()
        self.cells = Cells.within(table, _REACH)

    def run(self) -> Course:
        """Go on until the verdicts have settled.

        Until the cells are calm their scales are too wide, and would let outlying rows in. Bad
        cells also blur a cluster of bad rows, so the central half is sought again without them.
        """
        table = self._table
        self._calm_cells(strict=True)
        strict_scales = self._predictor.scales
        candidates = np.flatnonzero(self._engine.to_numpy(table.sampled(self.ordinary)))
        self._keep_central_half(table.sampled(self.cells.cleaned), candidates)
        self._refit()
        self._calm_cells(strict=False)
        counts: list[float] = []
        for _ in range(_MOST_STEPS):
            self.kept = self.ordinary
            self._refit()
            change, count = self._judge(strict=False)
            # Any earlier count will do, and ever more change, as a row or a cell at its limit can
            # go in and out for ever.
            is_known = any(abs(count - other) <= (1 - LEVEL) * count for other in counts)
            if is_known and change < _SETTLED * len(counts):
                break
            counts.append(count)
        growth = self._engine.to_numpy(self._predictor.scales / strict_scales)
        is_telling = table.values.shape[1] >= _FEATURES_PER_COMPONENT * self._k
        typical = float(np.median(growth)) if is_telling else 1.0
        return Course(change < _CALM, typical, self._sampled_scores())

    def _sampled_scores(self) -> HostArray:
        engine, table = self._engine, self._table
        scores = self._predictor.scores(engine, table.sampled(self.cells.cleaned))
        return engine.to_numpy(scores)[engine.to_numpy(table.sampled(self.kept))[:, 0]]

    def _calm_cells(self, strict: bool) -> None:
        for _ in range(_MOST_STEPS):
            if self._judge(strict)[0] < _CALM:
                return
            self._refit()

    def _keep_central_half(self, sample: Rows, candidates: HostArray) -> None:
        """Half of the sample, from among these positions in it."""
        engine, table = self._engine, self._table
        rows = engine.cast(engine.xp.take(sample, engine.indices(candidates), axis=0), engine.wide)
        central = by_outlyingness(engine, rows, self._k)[: half_of(sample.shape[0], self._k)]
        kept = np.zeros((table.values.shape[0], 1), np.float32)
        kept[table.positions[candidates[central]]] = 1
        self.kept = engine.from_numpy(kept) > 0

    def _refit(self) -> None:
        rows, weights = self.cells.cleaned, self.kept[:, 0]
        self._model = fit(rows, self._k, weights=weights, tol=_LOOSE, start=self._model)
        self._predictor = Predictor.of(self._table, self._model, self.cells, self.kept)

    def _judge(self, strict: bool) -> tuple[float, float]:
        """Judge all cells and rows. Gives the change of the cells, and how many rows passed."""
        engine, xp, table, predictor = self._engine, self._engine.xp, self._table, self._predictor
        before, was_kept = table.sampled(self.cells.cleaned), table.sampled(self.kept)
        self.cells, distances = replace_far_cells(table, predictor, self.cells, self.kept, strict)
        self.ordinary = ordinary_rows(table, predictor, distances, self.kept)
        moves = (table.sampled(self.cells.cleaned) - before) / predictor.scales
        moved = xp.sum(xp.where(was_kept, xp.vecdot(moves, moves)[:, None], 0.0))
        counts = (xp.sum(engine.cast(mask, engine.wide)) for mask in (was_kept, self.ordinary))
        sums = to_host(engine, moved, *counts)
        moved, n_sampled, count = map(float, sums)
        return moved / (n_sampled * before.shape[1]), count
