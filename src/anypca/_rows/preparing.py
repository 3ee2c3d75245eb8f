"""From dense rows as they are stored to what a `Preparation` describes, with few copies."""

import numpy as np

from anypca._backend import DType, HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._rows.block import Preparation


def prepared(
    engine: Engine, stored: Rows, preparation: Preparation, exact: DType, roots: Row, is_copy: bool
) -> Rows:
    """Shift in the dtype `exact`, and weigh by `roots` unless those are None.

    A step works in place if `stored` already `is_copy`, or if an earlier step has made one.
    """
    values, shift = stored, preparation.shift
    if shift is not None and is_copy and stored.dtype == exact == shift.dtype:
        values = engine.subtract_row(stored, shift, overwrite=True)
    elif shift is not None:
        values = engine.shifted(stored, shift, exact)
    if preparation.rest is not None:
        values -= preparation.rest
    values = engine.cast(values, preparation.dtype)
    if preparation.unit is not None:
        values = values / preparation.unit
    if roots is None:
        return values
    if values is stored and not is_copy:
        return values * roots.mT
    values *= roots.mT
    return values


def cleared(engine: Engine, rows: Rows, is_kept: Row, is_copy: bool) -> Rows:
    """A copy with zeros in all but the kept rows. It may be `rows` if that already `is_copy`."""
    if not engine.on_host:
        return engine.xp.where(is_kept.mT, rows, 0.0)
    rows = rows if is_copy else rows.copy("K")
    rows[~is_kept[..., 0, :]] = 0  # `where` would decide for each value
    return rows


def take_rows(rows: HostArray, kept: HostArray) -> HostArray:
    """In the layout that the rows have, as transposing them takes several times as long."""
    if rows.strides[0] >= rows.strides[1]:
        return rows.take(kept, axis=0)
    taken = np.empty((len(kept), rows.shape[1]), rows.dtype, order="F")
    rows.T.take(kept, axis=1, out=taken.T, mode="clip")  # any other mode would copy `out`
    return taken
