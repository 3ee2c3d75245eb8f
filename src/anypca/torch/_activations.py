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


def rows_and_weights(rows: Any, mask: Any, feature_axis: Any) -> tuple[Any, Any]:
    if not torch.is_tensor(rows):
        return rows, mask
    if rows.is_nested:  # `nn.TransformerEncoder` drops the padding in this way, in eval mode
        sequences = rows.detach().unbind()
        if mask is not None:
            mask = _without_padding(torch.as_tensor(mask), [len(x) for x in sequences])
        return torch.cat(sequences), mask
    has_one_token = rows.ndim > 2 and rows.shape[-2] == 1
    if has_one_token and feature_axis in (None, -1, rows.ndim - 1) and _is_longer(mask, rows):
        mask = _of_single_tokens(torch.as_tensor(mask), tuple(rows.shape))
    return rows, mask


def _without_padding(mask: torch.Tensor, lengths: list[int]) -> torch.Tensor:
    """The weights of sequences that have these lengths, and that start where `mask` does."""
    if mask.ndim > 1 and min(lengths) < mask.shape[-1]:
        starts = mask.shape[-1] - torch.tensor(lengths, device=mask.device)[:, None]
        if torch.equal(mask != 0, torch.arange(mask.shape[-1], device=mask.device) >= starts):
            raise ValueError(
                "The layer gives a nested tensor, which has no padding, but the mask is that of "
                "its sequences padded on the left. Record it without a mask."
            )
    each = mask.expand(len(lengths), -1) if mask.ndim == 1 else mask
    return torch.cat([own[:length] for own, length in zip(each, lengths, strict=True)])


def _is_longer(mask: Any, rows: torch.Tensor) -> bool:
    """Whether `mask` is one of several tokens in each of the sequences that `rows` has."""
    if not 2 <= getattr(mask, "ndim", 0) < rows.ndim or mask.shape[-1] == 1:
        return False
    return mask.ndim > 2 or len(mask) == rows.shape[-3]


def _of_single_tokens(mask: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """One token may be the last of its sequence, in a step of decoding, or all of it pooled."""
    last = mask[..., -1:]
    if (last < mask).any():
        raise ValueError(
            f"The layer gives one token for each sequence, in the shape {shape}, but the mask has "
            f"{mask.shape[-1]} and leaves out the last of some. If the layer pools the tokens, "
            "record it without a mask. For a step of decoding, pad on the left, or give the mask "
            "of that step alone, as mask[:, -1:]."
        )
    return last
