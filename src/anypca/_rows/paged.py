"""Rows that are loaded a page at a time: a sparse file, or the chunks of a Dask array in turn."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeAlias

from anypca._backend import Array, DType, is_sparse, library_of
from anypca._inputs.layout import Layout
from anypca._inputs.views import Pages, chunk_like, with_known_shape
from anypca._linalg import Engine
from anypca._rows.block import Block, Preparation
from anypca._rows.local import Labels, LocalRows
from anypca._rows.partitioned import Partitioned, R
from anypca._rows.passes import PassLog

OpenPage: TypeAlias = Callable[[Array, Layout, Any, Labels], LocalRows]

_READ_COST = 20  # each pass loads, and perhaps decodes or computes, every page again


class PagedRows(Partitioned, LocalRows):
    """Only one page is in memory at a time. Whole columns cannot be read."""

    read_cost: float = _READ_COST

    def __init__(
        self,
        pages: Pages,
        open_page: OpenPage,
        layout: Layout,
        weights: Any,
        labels: Labels,
        passes: PassLog | None,
    ) -> None:
        library = library_of(pages.like)
        blank = library.xp.broadcast_to(library.zeros((), pages.dtype), pages.shape)
        LocalRows.__init__(self, blank, layout, weights, labels, passes)
        self._pages, self._open_page, self._layout = pages, open_page, layout
        if is_sparse(pages.like):  # the first page stands for all in how full they are
            first = next(self._opened())
            self.product_cost, self.gram_cost = first.product_cost, first.gram_cost
            self.read_cost = _READ_COST * first.read_cost
            self.has_long_sums = self.engine.on_host  # as any later page may
        self.column_length = None  # type: ignore[assignment]

    def _opened(self) -> Iterator[LocalRows]:
        before = (slice(None),) * self._layout.batch_dims
        for start, stop in itertools.pairwise(self._pages.edges):
            span = slice(start, stop)
            weights = None if self.weights is None else self.weights.values[(*before, span, ...)]
            labels = self.labels._replace(first_row=(start,))
            yield self._open_page(self._pages.read(span), self._layout, weights, labels)

    def _one_pass(self, task: Callable[[LocalRows], R]) -> Iterator[R]:
        return iter(self.passes.watch(map(task, self._opened()), len(self._pages.edges) - 1))

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        return reduce(partial(combine, self.engine), self._one_pass(task))

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        results = self._one_pass(lambda page: page.map(step, preparation, width))
        return self.engine.library.xp.concat(list(results), axis=self._pages.axis)

    def find_non_finite(self) -> str | None:
        return next(filter(None, (page.find_non_finite() for page in self._opened())), None)

    def guess_shift(self, dtype: DType, slack: float) -> Array:
        return next(self._opened()).guess_shift(dtype, slack)

    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        raise NotImplementedError("A source without a column_length is never asked for columns.")


def pages_of_dask(x: Any, layout: Layout) -> Pages:
    """A page is a chunk along the first axis of the samples, and all of the other axes."""
    x = with_known_shape(x)
    axis = layout.batch_dims + (layout.axis(x.ndim) == layout.batch_dims)
    if x.npartitions > x.numblocks[axis]:
        x = x.rechunk({each: "auto" if each == axis else -1 for each in range(x.ndim)})

    def read(span: slice) -> Array:
        return x[(slice(None),) * axis + (span,)].compute()

    edges = sorted(set(itertools.accumulate(x.chunks[axis], initial=0)))
    return Pages(x.shape, chunk_like(x), edges if len(edges) > 1 else [0, 0], read, axis)
