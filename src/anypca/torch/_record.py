"""Gathering the outputs or the inputs of layers as a network runs."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle
from torch.utils.module_tracker import ModuleTracker

from anypca._backend.interrupts import temporarily
from anypca._inputs.arguments import check_flag
from anypca._pca.accumulator import Accumulator
from anypca._pca.fit_batches import rows_of
from anypca.torch._activations import arguments_of, rows_and_weights

_ONLY = object()  # the name of a layer that was passed by itself


def _first_tensor(value: Any) -> Any:
    """That of a tuple of any length, such as the query, key and value of attention."""
    return rows_of(value[:1] if isinstance(value, tuple) else value)


@contextmanager
def record(
    module: torch.nn.Module | Mapping[Any, torch.nn.Module] | Sequence[torch.nn.Module],
    accumulator: Accumulator | Mapping[Any, Accumulator] | None = None,
    *,
    inputs: bool = False,
    mask: Callable[[], Any] | None = None,
    select: Callable[[Any], torch.Tensor] = _first_tensor,
    feature_axis: int | None = None,
    exact: bool = True,
) -> Iterator[Any]:
    """A context in which every output of `module` is added to an accumulator.

    `with record(layer) as total:` gives that accumulator, and `total.fit(k)` then gives the PCA.

    The network's outputs and gradients do not change, and the hooks are removed on leaving. An
    output that activation checkpointing computes again is not counted again. Inside the context,
    code that `torch.compile` has compiled runs eagerly, as it would not call the hooks.

    Args:
        module: The layer to record. A dict of layers gives a dict of accumulators with the same
            keys. A list of layers gives a dict with the keys 0, 1, ….
        accumulator: An accumulator to add to, or a dict of them with the layers' keys. By default
            new ones are made.
        inputs: Record the layer's first argument in place of its output. `select` then gets the
            tuple of all its arguments.
        mask: A function with no arguments that returns the current batch's padding mask or
            weights. It is called each time a layer runs. If the layer sees a single token, as in a
            step of `generate`, the mask has that one column, or is padded on the left.
        select: A function from the layer's output to the tensor to record. The default takes the
            output itself, or the first tensor of a tuple.
        feature_axis: As for `anypca.fit`: -1 for (batch, tokens, dim), and 1 for images.
        exact: Passed to each `anypca.Accumulator` that is made here.

    Example:
        >>> import anypca.torch, torch
        >>> layer = torch.nn.Linear(4, 6)
        >>> with anypca.torch.record(layer, feature_axis=-1, mask=lambda: real) as total:
        ...     for tokens, real in [(torch.randn(2, 5, 4), torch.arange(10).view(2, 5) < 8)]:
        ...         _ = layer(tokens)
        >>> total.fit(2).n_samples
        8
    """
    exact, inputs = check_flag(exact, "exact"), check_flag(inputs, "inputs")
    if not (mask is None or callable(mask)):
        raise TypeError("mask has to be a function that returns it, such as mask=lambda: mask.")
    layers = _named_layers(module)
    totals = _accumulators(layers, accumulator, exact)
    tracker = ModuleTracker()

    def add(name: Any, value: Any) -> None:
        if tracker.is_bw:  # a forward pass inside a backward one repeats an earlier one
            return
        try:
            axis = totals[name].feature_axis if feature_axis is None else feature_axis
            rows, weights = rows_and_weights(select(value), mask() if mask else None, axis)
            totals[name].update(rows, weights, feature_axis=feature_axis)
        except Exception as error:
            if name is not _ONLY:
                error.add_note(f"This happened while recording the layer {name!r}.")
            raise

    def listen(name: Any, layer: torch.nn.Module) -> RemovableHandle:
        if not inputs:
            return layer.register_forward_hook(lambda _layer, _args, output: add(name, output))
        # Before the call, as a layer may overwrite its input.
        return layer.register_forward_pre_hook(
            lambda _layer, args, kwargs: add(name, arguments_of(layer, args, kwargs)),
            with_kwargs=True,
        )

    with _COMPILER.paused(), ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(listen(name, layer))
        yield totals.get(_ONLY, totals)


def _named_layers(given: Any) -> dict[Any, torch.nn.Module]:
    """A `ModuleList` or a `ModuleDict` is never called, so it stands for the layers in it."""
    layers = {_ONLY: given}
    if isinstance(given, Mapping | torch.nn.ModuleDict):
        layers = dict(given.items())
    elif isinstance(given, list | tuple | torch.nn.ModuleList):
        layers = dict(enumerate(given))
    for name, layer in layers.items():
        if not isinstance(layer, torch.nn.Module):
            where = "" if name is _ONLY else f" under the key {name!r}"
            raise TypeError(
                f"record takes a module, or a dict or a list of them, but got a "
                f"{type(layer).__name__}{where}."
            )
    return layers


def _accumulators(layers: dict[Any, Any], given: Any, exact: bool) -> dict[Any, Accumulator]:
    if given is None:
        return {name: Accumulator(exact=exact) for name in layers}
    totals = dict(given) if isinstance(given, Mapping) else {_ONLY: given}
    are_accumulators = all(isinstance(total, Accumulator) for total in totals.values())
    if totals.keys() != layers.keys() or not are_accumulators:
        wanted = (
            "an Accumulator"
            if _ONLY in layers
            else f"a dict with an Accumulator for each of {list(layers)}"
        )
        raise TypeError(f"accumulator must be None or {wanted}, but is {given!r}.")
    if not exact and any(total.exact for total in totals.values()):
        raise ValueError(
            "exact=False cannot change an accumulator that exists. Pass Accumulator(exact=False)."
        )
    return totals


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
