"""What describes a set of rows, and what the parts of one set must have in common."""

from typing import Any, NamedTuple

from anypca._linalg import Engine


class Signature(NamedTuple):
    engine: Engine
    single: bool  # whether the model is float32
    shape: tuple[int, ...]  # of the batch, and then the number of features
    feature_axis: int
    names: tuple[Any, ...] | None
    n_rows: int  # not counting rows without weight
    rounding: float = 0.0  # the ε of the coarsest dtype that rows were stored in; 0 for integers
    parts: int = 1  # real columns for each feature: 2 if it is complex. `shape` counts them all

    @property
    def dimension(self) -> int:
        """The number of features as the user counts them."""
        return self.shape[-1] // self.parts

    def joined(self, other: "Signature", what: str) -> "Signature":
        """The signature of both parts together. `what` names the other one in errors."""
        ours, theirs = self.engine.library, other.engine.library
        if not ours.matches(theirs):
            raise TypeError(
                f"The rows so far are arrays of {ours}, but {what} has {theirs}. Move it, "
                "or pass like= when loading an accumulator."
            )
        if (other.shape, other.parts) != (self.shape, self.parts):
            raise ValueError(
                f"The rows so far have {_describe(self)}, but {what} has {_describe(other)}."
            )
        if self.names and other.names and self.names != other.names:
            raise ValueError(f"The columns so far are {self.names}, but {what} has {other.names}.")
        single = all(part.single for part in (self, other) if part.n_rows)
        rounding = max((part.rounding for part in (self, other) if part.n_rows), default=0.0)
        rows, names = self.n_rows + other.n_rows, self.names or other.names
        return self._replace(single=single, names=names, n_rows=rows, rounding=rounding)


def _describe(rows: Signature) -> str:
    batch = f" and the batch shape {rows.shape[:-1]}" if rows.shape[:-1] else ""
    return f"{rows.dimension} {'complex ' * (rows.parts > 1)}features{batch}"
