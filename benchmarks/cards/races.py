"""Large fits on a card, against every peer that is installed."""

import math
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch

import anypca
import peers
from cards import say
from cards.data import harmonic
from cards.judge import judge_of
from cards.stopwatch import measure
from measure import Entrant, Result, heading, table_row


class Case(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    k: int
    goal: float  # on an H100, against the fastest peer that meets the contract

    def __str__(self) -> str:
        return f"{' × '.join(map(str, self.shape))}, {self.dtype}, k={self.k}"

    def miniature(self) -> "Case":
        *batch, n, d = self.shape
        return self._replace(shape=(*[3] * len(batch), *((600, 48) if n > d else (48, 600))), k=4)


CASES = [
    Case((1_000_000, 1024), torch.float32, 64, 3),
    Case((1_000_000, 4096), torch.bfloat16, 64, 6),
    Case((100_000, 16_384), torch.float32, 64, 3),
    Case((4096, 262_144), torch.float32, 64, 3),
    Case((384, 4096, 128), torch.float32, 16, 2),
]


def entrants_for(x: torch.Tensor, k: int) -> dict[str, Entrant]:
    """Ours first, and last those that keep memory of their own or switch torch's flags."""

    def ours(x: object) -> peers.Answer:
        return peers.of_model(anypca.fit(x, k, batch_dims=batch_dims))

    def ours_on_cupy() -> peers.Answer:
        import cupy

        return ours(cupy.from_dlpack(x))

    def peer(fit: Callable[..., peers.Answer], batched: bool = False, **options: object) -> Entrant:
        """No peer takes half precision, so the cast is part of its time."""
        if batched or not batch_dims:
            return lambda: fit(x.float(), k, **options)
        return lambda: tuple(zip(*[fit(m.float(), k, **options) for m in x], strict=True))

    batch_dims, has_covariance = x.ndim - 2, x.shape[-1] <= 2**15
    entrants = {
        "anypca": partial(ours, x),
        "by hand": peer(partial(peers.by_hand, torch), batched=True),
        "torch.pca_lowrank": peer(peers.torch_lowrank, batched=True),
        "torch.pca_lowrank, q=2k, niter=10": peer(peers.torch_lowrank, True, spare=k, niter=10),
    }
    if find_spec("sklearn") and has_covariance:
        entrants["scikit-learn covariance_eigh"] = peer(
            peers.scikit_learn, solver="covariance_eigh"
        )
    if find_spec("sklearn") and not batch_dims:  # a loop of these would take most of the race
        entrants["scikit-learn randomized"] = peer(peers.scikit_learn, solver="randomized")
    if x.is_cuda and find_spec("cupy") and x.dtype == torch.float32:
        entrants["anypca, CuPy"] = ours_on_cupy
    if x.is_cuda and find_spec("flashlib"):
        entrants["flashlib"] = peer(peers.flashlib_pca)
        entrants["flashlib, tol=1e-4"] = peer(peers.flashlib_pca, tol=1e-4)
    if x.is_cuda and find_spec("cuml") and has_covariance:
        entrants["cuML"] = peer(peers.cuml_pca)
    return entrants


def race(case: Case, device: str) -> bool:
    """Whether anypca met the contract. Without a card, a peer's error is a failure too."""
    say(heading(str(case)))
    if find_spec("sklearn"):
        import sklearn

        sklearn.set_config(array_api_dispatch=True)
    x = harmonic(case.shape, case.dtype, device)
    judge, passed = judge_of(x), True
    ours, rivals = Result("anypca", math.nan), []
    for name, run in entrants_for(x, case.k).items():
        is_ours = name.startswith("anypca")
        try:
            result = measure(name, run, judge, x.is_cuda)
        except Exception as error:
            matters = is_ours or not x.is_cuda
            say(f"  {name} failed: {traceback.format_exc() if matters else repr(error)[:200]}")
            passed &= not matters
            continue
        if name == "anypca":
            ours, route = result, anypca.fit(x, case.k, batch_dims=x.ndim - 2).diagnostics
            ours.name += f" ({route.solver}, passes: {route.passes})"
        say(table_row(result, ours))
        if is_ours:
            passed &= result.accurate
        elif result.accurate:
            rivals.append(result)
    if not rivals:
        say("  No peer meets the contract.")
    elif ours.accurate and math.isfinite(ours.seconds):
        rival = min(rivals, key=lambda result: result.seconds)
        goal = f" (goal {case.goal}×)" if x.is_cuda else ""
        say(f"  {rival.seconds / ours.seconds:.2f}× as fast as {rival.name}{goal}")
    return passed
