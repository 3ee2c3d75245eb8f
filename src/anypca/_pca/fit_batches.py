"""Fitting a DataLoader, or any other iterable of arrays."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from anypca._backend import Array, eager, is_array
from anypca._inputs.frames import is_frame
from anypca._models.model import PCAModel
from anypca._pca.accumulator import Accumulator, covariance_fits
from anypca._pca.fit import fit_source
from anypca._pca.options import FitOptions, Options
from anypca._sources.batches import Batches
from anypca._sources.local import Labels, LocalRows
from anypca._sources.opening import open_rows
from anypca._sources.passes import PassLog


def rows_of(item: Any) -> Array:
    """An item itself, or the first array of a pair such as `(inputs, labels)`."""
    if isinstance(item, Mapping):
        raise TypeError(
            f"A batch is a mapping with the keys {list(item)}. Say where its rows are, as in "
            "select=lambda batch: batch[key]."
        )
    if isinstance(item, tuple | list) and item:
        head = item[0]
        if is_frame(head) or (is_array(head) and head.ndim > 1):
            return head
    return item


@eager
def fit_batches(
    batches: Iterable[Any],
    n_components: int | float | None = None,
    *,
    select: Callable[[Any], Array] = rows_of,
    weights: Callable[[Any], Array] | None = None,
    feature_axis: int | None = None,
    batch_dims: int = 0,
    progress: bool = False,
    **options: Unpack[FitOptions],
) -> PCAModel:
    """The answer of `anypca.fit` on the rows of all `batches`.

    It makes one pass whenever a d × d matrix fits in memory. Otherwise, or with
    `solver="krylov"`, it makes several, and checks that each gives the same rows.

    Args:
        batches: A DataLoader, or any other iterable of arrays.
        n_components: As for `fit`.
        select: Gives the rows of an item. By default that is the item itself, or the first
            array of a pair such as `(inputs, labels)`.
        weights: Gives the weights or the mask of an item's rows.
        feature_axis: As for `fit`, for batches of more than two axes.
        batch_dims: As for `fit`.
        progress: Show a progress bar for each pass.
        **options: As for `fit`.

    Example:
        >>> import anypca
        >>> anypca.fit_batches([[[0, 0], [3, 4]], [[6, 8]]], 1).explained_variance.round(3)
        array([25.])
    """
    settings = Options(n_components, **options)
    if settings.solver in ("gram", "svd"):
        raise ValueError('Batches are fitted with solver="auto", "covariance" or "krylov".')
    passes, names = PassLog(progress), None

    def parts() -> Iterator[LocalRows]:
        nonlocal names
        for i, item in enumerate(passes.watch(batches)):
            rows, mask = select(item), weights(item) if weights else None
            part = open_rows(rows, mask, feature_axis, batch_dims, Labels(names, part=f"batch {i}"))
            names = part.feature_names or names
            yield part

    stream = parts()
    if (first := next(stream, None)) is None:
        raise ValueError("There are no batches to fit. A generator can be read only once.")
    settings.most_components(first, first.n_features)  # fail now, and not after the whole pass
    if settings.solver == "covariance" or (settings.solver == "auto" and covariance_fits(first)):
        total = Accumulator(feature_axis=feature_axis, batch_dims=batch_dims)
        for part in itertools.chain([first], stream):
            total._add(part)
        return total.fit(n_components, **options)
    if isinstance(batches, Iterator):
        raise ValueError(
            f"This fit of {first.n_features} features has to read the batches several times, but "
            "a generator can be read only once. Pass a DataLoader, a list, or an object whose "
            "__iter__ starts anew."
        )
    return fit_source(Batches(itertools.chain([first], stream), parts), settings)
