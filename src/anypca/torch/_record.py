"""Gathering a layer's outputs as a network runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.utils.module_tracker import ModuleTracker

from anypca._backend.interrupts import temporarily
from anypca._inputs.arguments import check_flag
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
    exact: bool = True,
) -> Iterator[Accumulator]:
    """Feed every output of `module` to an accumulator, which is what the context gives.

    Outputs and gradients are left as they are, and the hook is removed on leaving. An output that
    activation checkpointing computes again is not counted again. Inside the context, code that
    `torch.compile` has compiled runs eagerly, as it would not call the hook.

    Args:
        module: The layer to listen to.
        accumulator: One to add to. By default a new one.
        mask: Called for each output, to give the padding mask or the weights of its rows.
        select: Gives the rows of an output. By default that is the output itself, or the first
            tensor of a tuple.
        feature_axis: As for `anypca.fit`: -1 for (batch, tokens, dim), and 1 for images.
        exact: As for `anypca.Accumulator`, for the new one.

    Example:
        >>> import anypca.torch, torch
        >>> layer = torch.nn.Linear(4, 6)
        >>> with anypca.torch.record(layer, feature_axis=-1, mask=lambda: real) as total:
        ...     for tokens, real in [(torch.randn(2, 5, 4), torch.arange(10).view(2, 5) < 8)]:
        ...         _ = layer(tokens)
        >>> total.fit(2).n_samples
        8
    """
    exact = check_flag(exact, "exact")
    total = Accumulator(exact=exact) if accumulator is None else accumulator
    if total.exact and not exact:
        raise ValueError(
            "exact=False cannot change an accumulator that exists. Pass Accumulator(exact=False)."
        )
    tracker = ModuleTracker()

    def hook(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        if not tracker.is_bw:  # a forward pass inside a backward one repeats an earlier one
            total.update(select(output), mask() if mask else None, feature_axis=feature_axis)

    with _COMPILER.paused(), module.register_forward_hook(hook):
        yield total


class _Compiler:
    """torch has one stance for the whole process, and recordings may end in any order."""

    def __init__(self) -> None:
        self._lock, self._stance = threading.Lock(), ExitStack()
        self._recordings: set[object] = set()

    def paused(self) -> AbstractContextManager[object]:
        recording = object()

        def pause() -> None:
            with self._lock:
                if not self._recordings:
                    self._stance.enter_context(torch.compiler.set_stance("force_eager"))
                self._recordings.add(recording)

        def resume() -> None:
            with self._lock:
                self._recordings.discard(recording)
                if not self._recordings:
                    self._stance.close()

        return temporarily(pause, resume)


_COMPILER = _Compiler()
