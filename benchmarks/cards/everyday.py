"""Work of everyday size, each piece beside the few lines of torch that a user would write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

import anypca
import peers
from cards import data
from cards.judge import DeviceJudge, judge_of
from measure import Entrant
from stand_ins.card import tf32

MOST_LAUNCHES, MOST_WAITS, MOST_WAITS_IN_UPDATE = 130, 4, 1
_LEAST_COPIED, _MOST_COPIED = 4 * 2**20, 10**9  # bytes
_BATCHES = 16  # in a stream


class Contest(NamedTuple):
    """Work whose data are on a device."""

    ours: Entrant
    by_hand: Entrant
    judge: Callable[[Any], float]  # gives the error of what `ours` returned, against its bound
    budget: float | None = None  # MB of extra memory


class Fit(NamedTuple):
    source: tuple[int, ...] | str  # a shape, perhaps of a batch, or a layer of distilgpt2
    k: int
    dtype: torch.dtype
    goals: dict[str, float]  # the speed against the hand-written fit, by chip
    variant: str = ""  # or "masked", "TF32" or "huge rows"

    calls = 1
    most_launches, most_waits = MOST_LAUNCHES, MOST_WAITS

    def __str__(self) -> str:
        is_layer = isinstance(self.source, str)
        source = f"distilgpt2 {self.source}" if is_layer else " × ".join(map(str, self.source))
        return ", ".join(filter(None, [source, f"k={self.k}", _name(self.dtype), self.variant]))

    def miniature(self) -> "Fit":
        *batch, rows, width = (1, 0) if isinstance(self.source, str) else self.source
        shape = (48, 600) if rows < width else (600, 48)
        return self._replace(source=(3,) * len(batch) + shape, k=4)

    @contextmanager
    def contest(self, device: str) -> Iterator[Contest | None]:
        """None if the data cannot be had."""
        if isinstance(self.source, str):
            x = data.activations(self.source, self.dtype, device)
        else:
            x = data.harmonic(self.source, self.dtype, device)
        if x is None:
            yield None
            return
        x = data.with_huge_rows(x) if self.variant == "huge rows" else x
        mask = data.padding_mask(len(x), device) if self.variant == "masked" else None

        def kept() -> torch.Tensor:
            return x if mask is None else x[mask]

        with tf32(self.variant == "TF32"):
            yield Contest(
                ours=lambda: peers.of_model(
                    anypca.fit(x, self.k, weights=mask, batch_dims=x.ndim - 2)
                ),
                by_hand=lambda: peers.by_hand(torch, kept().float(), self.k),
                judge=judge_of(kept()),
                budget=_budget(x),
            )


class Stream(NamedTuple):
    shape: tuple[int, int]  # of a batch
    exact: bool
    goals: dict[str, float]  # the speed against a float32 `addmm_`, by chip

    calls = _BATCHES
    most_launches, most_waits = None, MOST_WAITS_IN_UPDATE

    def __str__(self) -> str:
        return "update, {} × {}, bfloat16, exact={}".format(*self.shape, self.exact)

    def miniature(self) -> "Stream":
        return self._replace(shape=(64, 48))

    @contextmanager
    def contest(self, device: str) -> Iterator[Contest]:
        rows, width = self.shape
        x = data.harmonic((_BATCHES * rows, width), torch.bfloat16, device)
        batches, judge = x.split(rows), DeviceJudge(x)

        def ours() -> anypca.Accumulator:
            total = anypca.Accumulator(exact=self.exact)
            for batch in batches:
                total.update(batch)
            return total

        def by_hand() -> None:
            total = torch.zeros(width, width, device=device)
            for batch in batches:
                widened = batch.float()
                total.addmm_(widened.mT, widened)

        # The contract is for a fit that sees all the rows: the leading components should meet it.
        yield Contest(ours, by_hand, lambda total: judge(peers.of_model(total.fit(32))))


def _goals(h100: float, rtx_4090: float) -> dict[str, float]:
    return {"H100": h100, "RTX 4090": rtx_4090}


_DTYPES = (torch.float32, torch.bfloat16)
WORK: list[Fit | Stream] = [
    *(
        Fit(shape, k, dtype, _goals(goal, 2), variant)
        for shape, k, goal in [((1369, 384), 3, 3), ((8192, 768), 32, 3.5)]
        for dtype in _DTYPES
        for variant in ("", "masked", "TF32", "huge rows")
    ),
    *(
        Fit(source, k, dtype, _goals(3, 1.5))
        for source, k in [((65_536, 1024), 64), ("residual", 50), ("mlp", 50)]
        for dtype in _DTYPES
    ),
    *(Fit((512, 32_768), 16, dtype, _goals(2.5, 2)) for dtype in _DTYPES),
    *(
        Fit(shape, k, torch.float32, _goals(goal, 0.75))
        for shape, k, goal in [
            ((2000, 20), 3, 0.75),
            ((10_000, 64), 8, 0.75),
            ((100_000, 128), 16, 1),
            ((384, 4096, 128), 16, 1),
        ]
    ),
    Stream((4096, 2048), True, _goals(0.5, 0.25)),
    Stream((4096, 2048), False, _goals(2, 1)),
]


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _budget(x: torch.Tensor) -> float:
    """A copy of the data, within reason, and four float64 matrices of their shorter side."""
    matrices = 4 * 8 * x.shape[:-2].numel() * min(x.shape[-2:]) ** 2
    return (max(min(x.nbytes, _MOST_COPIED), _LEAST_COPIED) + matrices) / 2**20
