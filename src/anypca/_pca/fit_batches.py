"""Fitting a DataLoader, or any other iterable of arrays."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from array_api_compat import is_torch_array

from anypca._backend import Array, eager, is_array, library_of
from anypca._inputs.arguments import check_flag
from anypca._inputs.containers.arrays import first_leaf
from anypca._inputs.dispatch import FeatureAxis, is_labelled, unpack_batch
from anypca._linalg.memory import has_room, require_memory
from anypca._models.model import PCAModel
from anypca._pca.fit_source import fit_source
from anypca._pca.options import FitOptions, stream_options
from anypca._pca.stream import Stream, bytes_for_stream
from anypca._rows.batches import Batches
from anypca._rows.local import Labels, LocalRows
from anypca._rows.opening import open_rows
from anypca._rows.passes import PassLog

_ONCE = (
    "a generator can be read only once. Pass a DataLoader, a list, or an object whose __iter__ "
    "starts anew."
)


class _Batch(NamedTuple):
    rows: Any
    weights: Any
    name: str  # in errors


def rows_of(item: Any) -> Array:
    """An item itself, or the first array of a pair such as `(inputs, labels)`."""
    if isinstance(item, Mapping):
        raise TypeError(
            f"A batch is a mapping with the keys {list(item)}. Say where its rows are, as in "
            "select=lambda batch: batch[key]."
        )
    if not (isinstance(item, tuple | list) and item):
        return item
    head = item[0]
    if getattr(head, "ndim", 0) > 1 or (is_labelled(head) and not hasattr(head, "ndim")):
        if _are_alike(item) and not _is_pair(item):
            raise TypeError(
                f"A batch is a {type(item).__name__} of {len(item)} arrays with the same columns, "
                "which may all hold rows, or be inputs and their targets. Say which, as in "
                "select=np.concatenate, select=torch.cat or select=lambda batch: batch[0]."
            )
        return head
    # A list of NumPy vectors is a list of rows. A loader's list of tensors never is.
    leaf = first_leaf(item)
    if is_torch_array(leaf) or (isinstance(item, tuple) and is_array(leaf) and leaf.ndim == 1):
        raise TypeError(
            f"A batch is a {type(item).__name__} of vectors, which may be its rows, its columns, "
            "or one row and its target. Give a DataLoader a tensor or a TensorDataset, as it makes "
            "columns of lists. Or say how to get the rows, as select=torch.stack does for vectors "
            "that are rows."
        )
    return item


def _are_alike(arrays: Sequence[Any]) -> bool:
    """Whether there are several, with as many axes and columns as each other."""
    shapes = (getattr(each, "shape", ()) for each in arrays)
    return len(arrays) > 1 and len({(len(shape), *shape[-1:]) for shape in shapes}) == 1


def _is_pair(item: Sequence[Any]) -> bool:
    """A tuple of two, or the list that a DataLoader makes of such tuples."""
    if len(item) != 2 or isinstance(item, tuple):
        return len(item) == 2
    return all(map(is_torch_array, item)) and len(item[0]) == len(item[1])


def _refuse_unclaimed_mask(item: Any) -> None:
    """Zeros and ones for each token may mark the padding, or be labels."""
    if not (isinstance(item, tuple | list) and len(item) == 2 and all(map(is_array, item))):
        return
    rows, other = item
    xp, is_per_token = library_of(other).xp, other.ndim > 1 and other.shape == rows.shape[:-1]
    if is_per_token and (other.dtype == xp.bool or xp.all((other == 0) | (other == 1))):
        raise TypeError(
            "The second array of a batch may be a padding mask, or labels. For a mask, pass "
            "weights=lambda batch: batch[1]. To ignore it, pass select=lambda batch: batch[0]."
        )


@eager
def fit_batches(
    batches: Iterable[Any],
    n_components: int | float | None = None,
    *,
    select: Callable[[Any], Array] = rows_of,
    weights: Callable[[Any], Array] | None = None,
    feature_axis: FeatureAxis = None,
    feature_names: Any = None,
    batch_dims: int = 0,
    exact: bool = True,
    progress: bool = False,
    **options: Unpack[FitOptions],
) -> PCAModel:
    """The answer of `anypca.fit` on the rows of all `batches`.

    It makes one pass whenever a d × d matrix fits in memory. Otherwise, or with
    `solver="krylov"`, it makes several, and checks that each gives the same rows.

    Args:
        batches: A DataLoader, or any other iterable of arrays.
        n_components: As for `fit`.
        select: A function from an item to its rows. The default takes the item itself, or the
            first array of a pair such as `(inputs, labels)`.
        weights: A function from an item to the weights or the mask of its rows.
        feature_axis: As for `fit`, for batches of more than two axes.
        feature_names: As for `fit`.
        batch_dims: As for `fit`.
        exact: As for `Accumulator`, if one pass is made.
        progress: Show a progress bar for each pass.
        **options: As for `fit`.

    Example:
        >>> import anypca
        >>> anypca.fit_batches([[[0, 0], [3, 4]], [[6, 8]]], 1).explained_variance.round(3)
        array([25.])
    """
    settings, exact = stream_options(n_components, options), check_flag(exact, "exact")
    if settings.solver in ("gram", "svd"):
        raise ValueError('Batches are fitted with solver="auto", "covariance" or "krylov".')
    passes = PassLog(check_flag(progress, "progress"))

    def read() -> Iterator[_Batch]:
        for i, item in enumerate(passes.watch(batches)):
            if i == 0 and select is rows_of and weights is None:
                _refuse_unclaimed_mask(item)
            yield _Batch(select(item), weights(item) if weights else None, f"batch {i}")

    def opened(batch: _Batch, names: tuple[Any, ...] | None = None) -> LocalRows:
        rows = unpack_batch(batch.rows, names, feature_axis, batch_dims, feature_names)
        labels = Labels(part=batch.name)
        return open_rows(rows, batch.weights, None, batch_dims, labels, or_complex=True)

    first_pass = read()
    if (head := next(first_pass, None)) is None:
        raise ValueError("There are no batches to fit. A generator can be read only once.")
    first, first_pass = opened(head), itertools.chain([head], first_pass)
    # Fail now, and not after the whole pass.
    k = settings.most_components((*first.batch_shape, first.dimension, first.dimension))
    settings.checked(first.signature)
    needed = bytes_for_stream(first, 0 if settings.is_share else k)
    is_generator = isinstance(batches, Iterator)
    if is_generator and settings.solver == "auto":
        task = f"A fit of {first.dimension} features in one pass"
        require_memory(first.engine, needed, task, f"Several passes need less, but {_ONCE}")
    if is_generator and settings.solver == "krylov":
        raise ValueError(f'solver="krylov" reads the batches several times, but {_ONCE}')
    if (
        is_generator
        or settings.solver == "covariance"
        or (settings.solver == "auto" and has_room(first.engine, needed))
    ):
        stream = Stream(exact)
        for batch in first_pass:
            stream = stream.added(
                batch.rows, batch.weights, feature_axis, batch_dims, batch.name, feature_names
            )
        stream = stream.settled()  # which frees the buffer before the fit
        return stream.gathered().fit(settings)

    def parts(one_pass: Iterable[_Batch]) -> Iterator[LocalRows]:
        names = first.feature_names
        for batch in one_pass:
            part = opened(batch, names)
            names = part.feature_names or names
            yield part

    return fit_source(Batches(parts(first_pass), lambda: parts(read())), settings)
