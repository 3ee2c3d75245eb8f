"""Test anypca on one CUDA card, and time it against its peers, in under eight minutes.

python benchmarks/gpu.py              the card's rates, everyday work, large races, and the tests
python benchmarks/gpu.py --cpu        the same steps in miniature, without a card
python benchmarks/gpu.py --stand-in   the everyday work on the stand-in card, with MODELLED speeds

It runs the checkout's own code and needs no network. It skips what needs an absent package,
and distilgpt2 unless that is cached or HF_HUB_OFFLINE=0.
"""

import os
import sys
from pathlib import Path

# These are read on import. JAX, which the tests load, would claim most of the card's memory.
os.environ.update(SCIPY_ARRAY_API="1", JAX_PLATFORMS="cpu")
os.environ.setdefault("HF_HUB_OFFLINE", "1")  # or it would retry for a minute without a network
sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "src"))
sys.path.insert(2, str(Path(__file__).resolve().parents[1] / "tests"))

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch

from cards import everyday, log, races, rates, say, tables
from cards.processes import ROOT, files_with_backends, isolated, run_tests
from measure import RESULTS

# Seconds for each part, 455 in all. What a part leaves unused goes to the next.
_RATES_SECONDS, _EVERYDAY_SECONDS, _RACE_SECONDS = 20, 55, 40
_TEST_SECONDS = {"torch-cuda": 75, "cupy": 105}  # CuPy compiles each kernel on first use


class Part(NamedTuple):
    kind: str
    title: str
    run: Callable[[float], bool]  # takes the seconds that it has, and says whether it passed
    seconds: float


def parts_for(device: str, work: list[everyday.Fit | everyday.Stream]) -> list[Part]:
    if device == "cuda":
        size, cases, files = 8192, races.CASES, files_with_backends()
        backends = [name for name in _TEST_SECONDS if find_spec(name.partition("-")[0])]
        workers = min(os.cpu_count() or 1, 8)
    else:
        size, cases = 512, list(dict.fromkeys(case.miniature() for case in races.CASES))
        backends, files, workers = ["torch-card"], [ROOT / "tests/models/test_store.py"], 1

    def alone(kind: str, title: str, seconds: float, *call: object) -> Part:
        return Part(kind, title, partial(isolated, partial(*call)), seconds)

    def tests(name: str) -> Part:
        run = partial(run_tests, name, files, workers)
        return Part("tests", f"tests on {name}", run, _TEST_SECONDS.get(name, 60))

    return [
        alone("rates", "rates", _RATES_SECONDS, rates.report, device, size),
        alone("everyday", "everyday work", _EVERYDAY_SECONDS, tables.measured, work, device),
        *(alone("races", str(case), _RACE_SECONDS, races.race, case, device) for case in cases),
        *map(tests, backends),
    ]


def describe(device: str) -> bool:
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU, in miniature"
    say(f"{name}; torch {torch.__version__}")
    return True


def run(parts: list[Part]) -> bool:
    start = deadline = time.monotonic()
    failed = []
    for part in parts:
        deadline += part.seconds
        if not part.run(deadline - time.monotonic()):
            failed.append(part.title)
    verdict = f"Failed: {'; '.join(failed)}" if failed else "All parts passed"
    say(f"\n{verdict}. It took {time.monotonic() - start:.0f} s.")
    return not failed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cpu", action="store_true", help="a quick check of this script itself")
    parser.add_argument("--stand-in", action="store_true", help="count the work, and model times")
    parser.add_argument("--sums", choices=["H100", "A100"], help="the stand-in's, which are slow")
    parser.add_argument("--only", nargs="+", choices=["rates", "everyday", "races", "tests"])
    parser.add_argument("--rows", default="", help="only everyday work with this in its name")
    parser.add_argument("--output", type=Path, default=RESULTS / "gpu.txt", help="%(default)s")
    return parser.parse_args()


def main() -> bool:
    arguments = parse_arguments()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    log.setLevel(logging.INFO)
    log.propagate = False  # in case a peer sets up the root logger
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.addHandler(logging.FileHandler(arguments.output, "w", "utf-8"))

    work = [piece for piece in everyday.WORK if arguments.rows in str(piece)]
    if arguments.cpu:
        work = list({str(piece.miniature()): piece.miniature() for piece in work}.values())
    if arguments.stand_in:
        return tables.modelled(work, arguments.sums)
    device = "cpu" if arguments.cpu else "cuda"
    if not isolated(partial(describe, device), 30):
        say("torch finds no CUDA card. Pass --cpu or --stand-in to run without one.")
        return False
    parts = parts_for(device, work)
    return run([part for part in parts if not arguments.only or part.kind in arguments.only])


if __name__ == "__main__":
    sys.exit(not main())
