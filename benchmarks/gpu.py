"""Test anypca on one CUDA card and race it against its peers, in under eight minutes.

python benchmarks/gpu.py          the tests on torch CUDA and on CuPy, then the races
python benchmarks/gpu.py --cpu    the same steps in miniature, without a card
"""

import os

# Both are read on import. JAX, which the tests load, would claim most of the card's memory.
os.environ.update(SCIPY_ARRAY_API="1", JAX_PLATFORMS="cpu")

import argparse
import logging
import math
import multiprocessing
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sklearn
import torch

import anypca
import peers
from measure import RESULTS, Entrant, Judge, Result, heading, table_row, time_once

ROOT = Path(__file__).resolve().parents[1]

log = logging.getLogger("gpu")  # writes each line at once, to the screen and to the file
say = log.info

# Seconds for each part, 450 in all. What a part leaves unused goes to the next.
_TEST_SECONDS = {"torch-cuda": 90, "cupy": 135}  # CuPy compiles each kernel on first use
_RACE_SECONDS = 45
_GRACE = 8  # of a part's seconds, for an interrupted pytest to say what failed

_ROUNDS, _PATIENCE = 5, 1.5  # the most timed runs of an entrant, and seconds after which they end
_BLOCK = 2**27  # values that the judge widens at a time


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


def harmonic(case: Case, device: str) -> torch.Tensor:
    """Like `inputs.harmonic`, but drawn on the device, as the host would take minutes."""
    torch.manual_seed(0)
    x = torch.empty(case.shape, dtype=case.dtype, device=device)
    deviations = (torch.randperm(x.shape[-1], device=device) + 1) ** -0.5
    width = min(x.shape[-1], 1024)
    rotation = torch.linalg.qr(torch.randn(width, width, device=device)).Q
    for panel, scale in zip(x.split(width, -1), deviations.split(width), strict=True):
        panel.copy_(torch.randn(panel.shape, device=device) @ (scale[:, None] * rotation))
    return x


class DeviceJudge(Judge):
    """For a float32 or half matrix. It works on the device, and widens one block at a time."""

    def __init__(self, x: torch.Tensor) -> None:
        n, d = x.shape
        self._blocks, self._divisor = x.split(max(_BLOCK // d, 1)), n - 1
        self._mean = sum(rows.double().sum(0) for rows in self._blocks) / n
        if d <= n:
            factors = (rows - self._mean for rows in self._blocks)
        else:
            panels = zip(x.split(_BLOCK // n, 1), self._mean.split(_BLOCK // n), strict=True)
            factors = ((columns - mean).mT for columns, mean in panels)
        values = torch.linalg.eigvalsh(sum(a.mT @ a for a in factors)) / self._divisor
        self.exact = values.flip(0).clamp(min=0).sqrt().cpu().numpy()

    def times(self, vectors: np.ndarray) -> np.ndarray:
        v = torch.tensor(vectors, device=self._mean.device)
        centred = (rows - self._mean for rows in self._blocks)
        return (sum((v @ a.mT) @ a for a in centred) / self._divisor).cpu().numpy()


def judge_of(x: torch.Tensor) -> Callable[[peers.Answer], float]:
    if x.ndim == 2:
        return DeviceJudge(x)
    judges = [DeviceJudge(matrix) for matrix in x]
    return lambda answer: max(judge(pair) for judge, *pair in zip(judges, *answer, strict=True))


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
    if has_covariance:
        entrants["scikit-learn covariance_eigh"] = peer(
            peers.scikit_learn, solver="covariance_eigh"
        )
    if not batch_dims:  # a loop of these would take most of the time that the race has
        entrants["scikit-learn randomized"] = peer(peers.scikit_learn, solver="randomized")
    if x.is_cuda and find_spec("cupy") and x.dtype == torch.float32:
        entrants["anypca, CuPy"] = ours_on_cupy
    if x.is_cuda and find_spec("flashlib"):
        entrants["flashlib"] = peer(peers.flashlib_pca)
        entrants["flashlib, tol=1e-4"] = peer(peers.flashlib_pca, tol=1e-4)
    if x.is_cuda and find_spec("cuml") and has_covariance:
        entrants["cuML"] = peer(peers.cuml_pca)
    return entrants


def measure(name: str, run: Entrant, judge: Callable[..., float], on_card: bool) -> Result:
    """Judge a first run, which is also the warm-up, and take the best of a few more."""

    def finished_run() -> None:
        run()
        if on_card:
            torch.cuda.synchronize()  # all streams, and so CuPy's too

    if on_card:
        torch.cuda.empty_cache()  # other libraries cannot use what torch has set aside
        torch.cuda.reset_peak_memory_stats()
    answer, result = run(), Result(name)
    if on_card and not name.endswith(("CuPy", "cuML")):  # torch sees only its own memory
        result.megabytes = (
            torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        ) / 2**20
    result.excess = judge(answer)  # this waits for the device
    times: list[float] = []
    while len(times) < _ROUNDS and sum(times) < _PATIENCE:
        times.append(time_once(finished_run))
    result.seconds = min(times)
    return result


def race(case: Case, device: str) -> bool:
    """Whether anypca met the contract. Without a card, a peer's error is a failure too."""
    say(heading(str(case)))
    sklearn.set_config(array_api_dispatch=True)
    x = harmonic(case, device)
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


def describe(device: str) -> bool:
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU, in miniature"
    say(f"{name}; torch {torch.__version__}, scikit-learn {sklearn.__version__}")
    return True


def isolated(part: Callable[[], bool], seconds: float) -> bool:
    """Run a part in a process of its own, as one CUDA error spoils all later calls in a process.

    A fork saves importing everything again. It is safe because this process never starts CUDA.
    """

    def run() -> None:
        try:
            sys.exit(not part())
        except Exception:
            say(traceback.format_exc())
            sys.exit(1)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(max(seconds, 0))
    if process.is_alive():
        process.kill()
        process.join(_GRACE)  # until its memory is free
        say("  Out of time.")
        return False
    if process.exitcode not in (0, 1):
        say(f"  The process died with status {process.exitcode}.")
    return process.exitcode == 0


def run_tests(backend: str, files: list[Path], workers: int, seconds: float) -> bool:
    """Run the tests that take this backend as a parameter."""
    say(f"\nTests on {backend}")
    command = [sys.executable, "-u", "-m", "pytest", *map(str, files), "-k", backend]
    command += ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    command += ["-n", str(workers)] if workers > 1 and find_spec("xdist") else []
    command += ["-W", "ignore:Attempting to run cuBLAS"]  # torch's, in a first backward pass
    environment = os.environ | {"ANYPCA_BACKENDS": backend, "OMP_NUM_THREADS": "1"}
    del environment["SCIPY_ARRAY_API"]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # so that a signal reaches its workers too
    ) as process:
        timers = [
            threading.Timer(delay, os.killpg, (process.pid, stop))
            for delay, stop in [(seconds - _GRACE, signal.SIGINT), (seconds, signal.SIGKILL)]
        ]
        for timer in timers:
            timer.start()
        try:
            for line in process.stdout:
                say(line.rstrip())
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            for timer in timers:
                timer.cancel()
    if process.returncode in (2, -signal.SIGINT, -signal.SIGKILL):
        say("  Out of time.")
    return process.returncode == 0


def files_with_backends() -> list[Path]:
    """The others test no device, and some of them need packages that a GPU machine may lack."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [file for file in files if re.search(r"\b(torch_)?lib\b", file.read_text("utf-8"))]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cpu", action="store_true", help="a quick check of this script itself")
    parser.add_argument("--only", choices=["tests", "races"], help="leave out the other half")
    parser.add_argument("--output", type=Path, default=RESULTS / "gpu.txt", help="%(default)s")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    log.setLevel(logging.INFO)
    log.propagate = False  # in case a peer sets up the root logger
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.addHandler(logging.FileHandler(arguments.output, "w", "utf-8"))

    if arguments.cpu:
        device, cases = "cpu", list(dict.fromkeys(case.miniature() for case in CASES))
        backends, files, workers = {"torch-card": 60}, [ROOT / "tests/models/test_store.py"], 1
    else:
        device, cases = "cuda", CASES
        backends, files = _TEST_SECONDS, files_with_backends()
        workers = min(os.cpu_count() or 1, 8)

    parts: list[tuple[str, Callable[[float], bool], float]] = []
    if arguments.only != "races":
        for name, seconds in backends.items():
            parts.append((f"tests on {name}", partial(run_tests, name, files, workers), seconds))
    if arguments.only != "tests":
        for case in cases:
            parts.append((str(case), partial(isolated, partial(race, case, device)), _RACE_SECONDS))

    start = deadline = time.monotonic()
    if not isolated(partial(describe, device), 30):
        say("torch finds no CUDA card. Pass --cpu to try the script without one.")
        return 1
    failed = []
    for title, part, seconds in parts:
        deadline += seconds
        if not part(deadline - time.monotonic()):
            failed.append(title)
    verdict = f"Failed: {'; '.join(failed)}" if failed else "All parts passed"
    say(f"\n{verdict}. It took {time.monotonic() - start:.0f} s, and wrote {arguments.output}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
