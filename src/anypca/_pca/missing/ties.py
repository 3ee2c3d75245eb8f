"""Whether rows tie the columns together. Without that, their covariances could be anything."""

from functools import partial

import numpy as np

from anypca._backend import Row, Rows
from anypca._inputs.names import some
from anypca._linalg import Engine
from anypca._linalg.transfer import to_device
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.survey import column_label
from anypca._rows.source import Sums

# Scattered gaps cut off a few scarce columns by chance, and those count as unrelated to the rest.
_MOST_CUT_OFF, _SCARCE = 0.1, 10  # as a share of the columns; in values


def check_ties(data: Incomplete) -> None:
    """Spread out from the fullest column to those that share a row with it, a pass at a time."""
    engine, presence = data.source.engine, data.spread.presence[data.varying]
    # Columns that have more than all rows between them have one in common.
    is_tied = presence + presence.max() > 1 + data.problem.resolution**0.5
    is_tied[presence.argmax()] = True
    is_scarce = presence * data.spread.n_rows < _SCARCE
    while np.mean(~is_tied) > _MOST_CUT_OFF or not (is_tied | is_scarce).all():
        (shared,) = data.sum(partial(_shared_rows, engine, *to_device(engine, is_tied[None])), 1)
        if not shared[0, ~is_tied].any():
            tied, others = (
                some([column_label(data.source, j) for j in data.varying[group]])
                for group in (is_tied, ~is_tied)
            )
            raise ValueError(
                f"No row has a value both among the columns {tied} and among {others}, so nothing "
                "ties these groups together. Fit them separately, or add rows that have both."
            )
        is_tied |= shared[0] > 0


def _shared_rows(engine: Engine, chosen: Row, values: Rows, observed: Rows, weights: Row) -> Sums:
    """For each column, how many cells of the `chosen` columns lie in the rows that have it."""
    return (engine.products.inner(engine.products.dot(observed, chosen.mT), observed),)
