"""The data for a card, drawn on the device, as the host would take minutes."""

import torch

import inputs

_HUGE_ROWS, _HUGE_FACTOR = 128, 30  # as in GPT-2, where one token in 128 has most of the variance
_SEQUENCE = 128


def harmonic(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    """Like `inputs.harmonic`: normal rows, with variances that fall as 1/i."""
    torch.manual_seed(0)
    x = torch.empty(shape, dtype=dtype, device=device)
    deviations = (torch.randperm(x.shape[-1], device=device) + 1) ** -0.5
    width = min(x.shape[-1], 1024)
    rotation = torch.linalg.qr(torch.randn(width, width, device=device)).Q
    for panel, scale in zip(x.split(width, -1), deviations.split(width), strict=True):
        panel.copy_(torch.randn(panel.shape, device=device) @ (scale[:, None] * rotation))
    return x


def with_huge_rows(x: torch.Tensor) -> torch.Tensor:
    x[_HUGE_ROWS // 2 :: _HUGE_ROWS] *= _HUGE_FACTOR
    return x


def padding_mask(rows: int, device: str) -> torch.Tensor:
    """For sequences of tokens, each of which is at least half full."""
    position = torch.arange(rows, device=device)
    lengths = torch.randint(_SEQUENCE // 2, _SEQUENCE + 1, (rows,), device=device)
    return position % _SEQUENCE < lengths[position // _SEQUENCE]


def activations(layer: str, dtype: torch.dtype, device: str) -> torch.Tensor | None:
    """distilgpt2's, or None if they are not cached and its weights cannot be had."""
    try:
        return torch.from_numpy(inputs.gpt2_activations()[layer]).to(device, dtype)
    except (ImportError, OSError):
        return None
