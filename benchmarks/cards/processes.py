"""Parts that run in processes of their own, each for a limited time."""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from cards import say

ROOT = Path(__file__).resolve().parents[2]

_GRACE = 8  # of a part's seconds, for an interrupted pytest to say what failed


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
    if not find_spec("pytest"):
        say("  Skipped, as pytest is not installed.")
        return True
    command = [sys.executable, "-u", "-m", "pytest", *map(str, files), "-k", backend]
    command += ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    command += ["-n", str(workers)] if workers > 1 and find_spec("xdist") else []
    command += ["-W", "ignore:Attempting to run cuBLAS"]  # torch's, in a first backward pass
    environment = os.environ | {"ANYPCA_BACKENDS": backend, "OMP_NUM_THREADS": "1"}
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)  # for the processes that tests start, too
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
    """The others test no device."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [file for file in files if re.search(r"\b(torch_|cupy_)?lib\b", file.read_text("utf-8"))]
