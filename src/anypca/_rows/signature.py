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

    def joined(self, other: "Signature", what: str) -> "Signature":
        """The signature of both parts together. `what` names the other one in errors."""
        ours, theirs = self.engine.library, other.engine.library
        if not ours.matches(theirs):
            raise TypeError(
                f"The rows so far are arrays of {ours}, but {what} has {theirs}. Move it, "
                "or pass like= when loading an accumulator."
            )
        if other.shape != self.shape:
            raise ValueError(
                f"The rows so far have {_describe(self.shape)}, but {what} has "
                f"{_describe(other.shape)}."
            )
        if self.names and other.names and self.names != other.names:
            raise ValueError(f"The columns so far are {self.names}, but {what} has {other.names}.")
        single = all(part.single for part in (self, other) if part.n_rows)
        rounding = max((part.rounding for part in (self, other) if part.n_rows), default=0.0)
        rows, names = self.n_rows + other.n_rows, self.names or other.names
        return self._replace(single=single, names=names, n_rows=rows, rounding=rounding)


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[-1]} features" + (f" and the batch shape {shape[:-1]}" if shape[:-1] else "")
