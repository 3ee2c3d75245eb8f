"""Gathering a layer's outputs as a network runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from anypca._pca.accumulator import Accumulator
from anypca._pca.fit_batches import rows_of


@contextmanager
def record(
    module: torch.nn.Module,
    accumulator: Accumulator | None = None,
    *,
    mask: Callable[[], Any] | None = None,
    select: Callable[[Any], torch.Tensor] = rows_of,
    feature_axis: int | None = None,
) -> Iterator[Accumulator]:
    """Feed every output of `module` to an accumulator, which is what the context gives.

    Outputs and gradients are left as they are, and the hook is removed on leaving.

    Args:
        module: The layer to listen to.
        accumulator: One to add to. By default a new one.
        mask: Called for each output, to give the padding mask or the weights of its rows.
        select: Gives the rows of an output. By default that is the output itself, or the first
            tensor of a tuple.
        feature_axis: As for `anypca.fit`: -1 for (batch, tokens, dim), and 1 for images.

    Example:
        >>> import anypca.torch, torch
        >>> layer = torch.nn.Linear(4, 6)
        >>> with anypca.torch.record(layer, feature_axis=-1, mask=lambda: real) as total:
        ...     for tokens, real in [(torch.randn(2, 5, 4), torch.arange(10).view(2, 5) < 8)]:
        ...         _ = layer(tokens)
        >>> total.fit(2).n_samples
        8
    """
    total = Accumulator() if accumulator is None else accumulator

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def hook(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        total.update(select(output), mask() if mask else None, feature_axis=feature_axis)

    with module.register_forward_hook(hook):
        yield total
