"""How a fit's time and memory grow with the data, and what a busy core costs it.

python benchmarks/scaling.py [tenfold] [memmap] [busy]
"""

import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import anypca
import inputs
from measure import duration, print_kernels, time_once


def cost(x: np.ndarray, k: int) -> str:
    """One run does for the time and the memory, as it is long and makes few arrays."""
    tracemalloc.start()
    start = time.perf_counter()
    solver = anypca.fit(x, k).diagnostics.solver
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{x.shape}, {x.nbytes / 1e9:.1f} GB: {duration(seconds)}, {peak / 1e6:.0f} MB, {solver}"


def compare(tenth: np.ndarray, whole: np.ndarray, k: int) -> None:
    anypca.fit(tenth, k)  # a first fit starts the threads
    print(f"  k={k}", cost(tenth, k), cost(whole, k), sep="   ", flush=True)


def tenfold() -> None:
    """Ten times the length of the longer side, which repeats the tenth and so has its spectrum."""
    for n, d, k in [
        (2_000_000, 32, 10),
        (100_000, 768, 50),
        (20_000, 4096, 50),
        (2000, 50_000, 50),
    ]:
        tenth = inputs.harmonic(n, d)
        compare(tenth, np.tile(tenth, (10, 1) if n > d else (1, 10)), k)


def memmap() -> None:
    """A 2 GB float16 file in the page cache, and a tenth of it."""
    for d in (200, 768):
        block = (inputs.harmonic(20_000, d) + 1).astype(np.float16)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows")
            with path.open("wb") as file:
                for _ in range(math.ceil(2e9 / block.nbytes)):
                    block.tofile(file)
            x = np.memmap(path, np.float16, "r").reshape(-1, d)
            compare(x[: len(x) // 10], x, 50)


@contextmanager
def half_the_cores_taken() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(command) for _ in range((os.cpu_count() or 2) // 2)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def busy() -> None:
    """The slowdown beside processes that take half of the cores."""
    for n, d, k in [
        (2_000_000, 32, 10),
        (100_000, 768, 256),
        (20_000, 4096, 50),
        (500, 50_000, None),
    ]:
        fit = partial(anypca.fit, inputs.harmonic(n, d), k)
        idle = time_once(fit, repeats=3)
        with half_the_cores_taken():
            beside = time_once(fit, repeats=3)
        print(f"  {(n, d)}, k={k}   {beside / idle:.1f}×", flush=True)


if __name__ == "__main__":
    print_kernels()
    for part in (tenfold, memmap, busy):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            print(part.__doc__)
            part()
