"""A card's own rates, in the form of the constants that they should replace."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import anypca
from anypca._linalg.rates import Rates
from cards import say
from cards.data import harmonic
from cards.stopwatch import best_time
from measure import Entrant

_CALLS = 200  # of a step too short to time alone


def report(device: str, size: int) -> bool:
    """`size` is the side of a matrix whose products keep the device busy."""
    on_card = device == "cuda"

    def seconds(run: Entrant, calls: int = 1) -> float:
        run()
        return best_time(lambda: [run() for _ in range(calls)], on_card) / calls

    def on_covariance(decompose: Callable, side: int) -> float:
        x = harmonic((2 * side, side), torch.float32, device).double()
        return seconds(partial(decompose, x.mT @ x))

    one, large = torch.zeros(1, device=device), torch.randn(size, size, device=device)
    launch = seconds(partial(one.add_, 1), _CALLS)
    bandwidth = 2 * large.nbytes / seconds(partial(torch.empty_like(large).copy_, large), 10)
    rates = {name: 2 * size**3 / seconds(run) for name, run in _products(large).items()}
    small, medium = size // 32, size // 2
    eigh = [on_covariance(torch.linalg.eigh, side) for side in (small, size // 8, medium)]
    cholesky = [on_covariance(torch.linalg.cholesky_ex, side) for side in (8, small)]
    batch = harmonic((small, small, small // 2), torch.float32, device).double()
    batch = batch.mT @ batch
    per_column = (cholesky[1] - cholesky[0]) / (small - 8)

    say("\nFor tests/stand_ins/card/timing.py")
    constants = {
        "LAUNCH": launch,
        "VIEW": seconds(lambda: one[None], _CALLS),
        "WAIT": seconds(lambda: one.add_(1).item(), _CALLS) - 2 * launch,
        "TRANSFER_RATE": large.nbytes / seconds(partial(large.to, "cpu", copy=True)),
        "EIGH_COLUMN": eigh[0] / small,
        "SVD_COLUMN": on_covariance(torch.linalg.svd, small) / small,
        "QR_COLUMN": on_covariance(torch.linalg.qr, small) / small,
        "JACOBI_EIGH": on_covariance(torch.linalg.eigh, 32),
        "CHOLESKY_COLUMN": per_column,
        "CHOLESKY_START": cholesky[0] - 8 * per_column,
        "BATCHED_EIGH_BYTE": seconds(partial(torch.linalg.eigh, batch)) / batch.nbytes,
        "MEMORY_QUERY": seconds(torch.cuda.mem_get_info, _CALLS) if on_card else 0,
    }
    for name, value in constants.items():
        say(f"  {name} = {value:.2g}")
    listed = ", ".join(f'"{name}": {rate:.2g}' for name, rate in rates.items())
    say(f"  Chip(..., bandwidth={bandwidth:.2g}, rates={{{listed}}})")

    # On so little data, a pass of the Krylov solver is all overhead.
    iterate = partial(anypca.fit, harmonic((512, 256), torch.float32, device), 8, solver="krylov")
    say("For src/anypca/_linalg/rates.py")
    fitted = Rates(
        flop=_short(1 / rates["float32"]),
        wide_flop=_short(1 / rates["float64"]),
        read=_short(4 / bandwidth),
        step=_short(seconds(iterate) / iterate().diagnostics.passes),
        eigh=tuple(map(_short, _square_and_cube((size // 8, medium), eigh[1:]))),
    )
    say(f"  {fitted}")
    return True


def _products(x: torch.Tensor) -> dict[str, Entrant]:
    half, wide, small = x.bfloat16(), x.double(), x.to(torch.int8)
    return {
        "int8": partial(torch._int_mm, small, small.mT),
        "half": partial(torch.mm, half, half.mT),
        "float32": partial(torch.mm, x, x.mT),
        "float64": partial(torch.mm, wide, wide.mT),
    }


def _square_and_cube(sizes: tuple[int, int], seconds: list[float]) -> list[float]:
    """The a and b for which each time is a·size² + b·size³."""
    return np.linalg.solve([[size**2, size**3] for size in sizes], seconds).tolist()


def _short(value: float) -> float:
    return float(f"{value:.2g}")
