"""What a hook sees, as rows and weights that an accumulator takes."""

import inspect
from typing import Any

import torch


def arguments_of(
    layer: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """Those of a call. Keywords come in the order of `forward`, so that its input is the first."""
    if not kwargs:
        return args
    named = [name for name in inspect.signature(layer.forward).parameters if name in kwargs]
    return (*args, *(kwargs[name] for name in dict.fromkeys([*named, *kwargs])))


def rows_and_weights(rows: Any, mask: Any) -> tuple[Any, Any]:
    if not torch.is_tensor(rows):
        return rows, mask
    if rows.is_nested:  # `nn.TransformerEncoder` drops the padding in this way, in eval mode
        sequences = rows.detach().unbind()
        if mask is not None:
            mask = torch.as_tensor(mask)
            each = mask.expand(len(sequences), -1) if mask.ndim == 1 else mask
            mask = torch.cat([own[: len(x)] for own, x in zip(each, sequences, strict=True)])
        return torch.cat(sequences), mask
    # With a cache, a step of decoding has the newest token alone, but the mask of all of them.
    is_step = rows.ndim > 2 and rows.shape[-2] == 1 and getattr(mask, "ndim", 0) == 2
    if is_step and len(mask) == rows.shape[-3]:
        mask = mask[:, -1:]
    return rows, mask
