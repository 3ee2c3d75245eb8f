"""One data set, fitted again and again with other weights on its rows: folds or resamples."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.dispatch import unpack
from anypca._inputs.views import with_known_shape
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_rows
from anypca._rows.source import Sums
from anypca.stats._blocks import unusable_rows
from anypca.stats._weights import RowWeights

_VALUES_IN_A_BATCH = 2**19  # at most, so that the weighted copies of the rows stay in the cache
_SMALLEST_BATCH = 8  # fewer fits save less time than it takes to set up a batch
FEWEST_FOLDS = 5
_RUNS = 50  # the rows are cut into about this many runs, which are dealt to the folds in turn
_BYTES_PER_ROW = 160  # on the host: a row's weights, its statistics and their ranking, at the peak


def unpack_for_fit(x: Any, options: dict[str, Any]) -> Unpacked:
    return unpack(x, None, options.get("feature_axis"), 0, options.get("feature_names"))


class Refitter:
    """Weights leave the rows where they are, uncopied, whatever kind of array holds them.

    Attributes:
        model: The fit with the user's own weights.
        weights: Those weights, or ones. Rows that the fit left out for their gaps have none.
        n_incomplete: How many rows those are.
        x: The rows, as an array.
        shape: That of their sample axes.
        index: That of a pandas frame, or None.
    """

    def __init__(self, x: Any, n_components: Any, what: str, options: dict[str, Any]) -> None:
        if isinstance(x, PCAModel):
            raise TypeError(f"{what} fits models of its own. Pass the rows, and not a model.")
        if options.get("batch_dims") or options.get("groups") is not None:
            raise ValueError(f"{what} needs a single PCA. Pass the members one at a time.")
        opened = unpack_for_fit(x, options)
        self._rows = opened = replace(opened, values=with_known_shape(opened.values))
        self.model = fit(opened, n_components, **options)
        self.model._require_real(what)
        self._options: dict[str, Any] = options | {"progress": False}
        if self.model.center_given:  # in the order of the features, as refits may have no labels
            self._options["center"] = self.model.mean
        if self.model.scale_given:
            self._options["standardize"] = self.model.scale
        self.x, self.index = opened.values, opened.row_labels
        self.shape = self.model._layout.split(tuple(self.x.shape))[1]
        n_rows = math.prod(self.shape)
        require_memory(
            HOST, _BYTES_PER_ROW * n_rows, f"{what} of {n_rows} rows", "Pass fewer rows."
        )
        given, kind = options.get("weights"), options.get("weight_kind")
        self.weights = RowWeights.read(given, kind, opened, self.shape)
        n_given = self.weights.n_rows
        if self.model.missing != "raise":
            self.weights = self.weights.without(unusable_rows(self.model, self.x))
        self.n_incomplete = n_given - self.weights.n_rows

    def fit(self, weights: RowWeights, n_components: Any, **changed_options: Any) -> PCAModel:
        values, options = weights.values.reshape(self.shape), self._options | changed_options
        options |= {"weights": values, "weight_kind": weights.kind}
        return fit(self._rows, n_components, **options)

    @property
    def fits_at_once(self) -> int:
        """How many fits to ask of `fit_each`. A small fit is mostly overhead, which they share."""
        if not (self.model._library.holds(self.x) and self.model.missing == "raise"):
            return 1
        count = _VALUES_IN_A_BATCH // math.prod(self.x.shape)
        return count if count >= _SMALLEST_BATCH else 1

    def fit_each(self, counts: HostArray, k: int, **changed_options: Any) -> tuple[PCAModel, Any]:
        """Fit once for each line of `counts`, which says how often each row is used.

        Returns:
            The model, which is a batch unless there is only one line, and the rows in the shape
            that it takes.
        """
        if len(counts) == 1:
            return self.fit(RowWeights(counts[0], "counts"), k, **changed_options), self.x
        xp = self.model._library.xp
        matrix = self.model._layout.flatten(xp, self.x)
        x = xp.broadcast_to(matrix, (len(counts), *matrix.shape))
        batched: dict[str, Any] = {"batch_dims": 1, "weights": counts, "weight_kind": "counts"}
        unlabelled: dict[str, Any] = dict.fromkeys(["feature_axis", "feature_names", "start"])
        return fit(x, k, **self._options | batched | unlabelled | changed_options), x

    def refitted(self, weights: RowWeights, n_components: Any, **changed_options: Any) -> Self:
        """The same rows, as if the user had passed these weights and options."""
        other = copy.copy(self)
        other._options = self._options | changed_options
        other.weights, other.model = weights, other.fit(weights, n_components)
        return other

    def source(self, weights: HostArray) -> LocalRows:
        """The rows with these weights, for sums over them."""
        return open_rows(self._rows, weights.reshape(self.shape))

    def values_per_feature(self) -> HostArray:
        """How many of the rows with weight have a value for each feature."""
        source = self.source(self.weights.values > 0)
        with source.engine.working():
            (gaps,) = to_host(source.engine, *source.reduce(_gaps, Preparation(source.dtype)))
        return self.weights.n_rows - gaps[0]

    def mask(self, flags: HostArray) -> Array:
        """A flag for each row, on the rows' device and in the shape of their samples."""
        library = self.model._library
        return library.from_numpy(flags.reshape(self.shape)) > 0


def _gaps(block: Block) -> Sums:
    engine, xp = block.engine, block.engine.xp
    return (engine.cast(xp.count_nonzero(xp.isnan(block.values), axis=0)[None, :], engine.wide),)


def deal(weights: RowWeights, n_folds: int) -> list[HostArray]:
    """A mask of the rows in each fold. Rows without weight are in none.

    A fold is made of runs of equal weight from all over the data. Runs keep the neighbours of a row
    in a time series out of its model, and dealing them keeps sorted data from losing a whole group.
    """
    values, n_rows = weights.values, weights.n_rows
    n_folds = min(n_folds, n_rows)
    n_runs = min(n_folds * math.ceil(_RUNS / n_folds), n_rows)
    places = np.cumsum(values) - values / 2
    folds = (places * (n_runs / values.sum())).astype(np.intp) % n_folds
    masks = ((folds == i) & (values > 0) for i in range(n_folds))
    return [mask for mask in masks if mask.any()]


def fewest_rows_left(weights: RowWeights, folds: list[HostArray]) -> int:
    """For the fit that goes without the largest fold."""
    return min(weights.without(fold).n_rows for fold in folds)


def held_out(
    rows: Refitter,
    weights: RowWeights,
    folds: list[HostArray],
    n_components: Any,
    measure: Callable[[PCAModel, Any], HostArray],
) -> HostArray:
    """`measure(model, x)` of each row, by a fit of `weights` without its fold. Others get zeros."""
    parts = [measure(rows.fit(weights.without(fold), n_components), rows.x)[fold] for fold in folds]
    results = np.zeros((len(weights.values), parts[0].shape[1]))
    for fold, part in zip(folds, parts, strict=True):
        results[fold] = part
    return results
