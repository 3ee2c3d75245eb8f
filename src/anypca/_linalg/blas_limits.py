"""The thread limit of each BLAS library in the process.

threadpoolctl finds the libraries, but their own functions set the limits. Its setters depend on
its version: the newer ones give OpenBLAS to the first thread that calls them, and then silently
ignore all others, the user's included.

`lower` and `restore` may be repeated, so a call that Ctrl-C cut short is mended by `restore`.
"""

import itertools
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class Limit:
    """A number of threads that the whole process shares."""

    per_thread = False
    tells_allowance = True  # whether `allowed` says how many threads the user allows

    def __init__(self, read: Callable[[], int], write: Callable[[int], int]) -> None:
        self._read, self._write = read, write
        self.allowed = 1  # while the limit is lowered, what it was before

    def lower(self) -> None:
        if (current := self._read()) > 1:
            self.allowed = current
            self._write(1)

    def restore(self) -> None:
        # A shared limit that is not 1 any more was set by the user in the meantime, and stays.
        if self.allowed > 1 and (self.per_thread or self._read() == 1):
            self._write(self.allowed)
        self.allowed = 1


class _OpenMpLimit(Limit, threading.local):
    per_thread = True


class _OpenMpOverride(Limit):
    """From 0.3.34, OpenBLAS ignores OpenMP for good once its own setter has been called.

    An older threadpoolctl calls that setter, so this limit goes through threadpoolctl. A newer one
    sets OpenMP's limit, and then there is nothing left to lower here.
    """

    tells_allowance = False


class _MklLimit(Limit, threading.local):
    """A thread that has no limit of its own follows that of the process, and has to go on so."""

    per_thread = True

    def __init__(self, read: Callable[[], int], write: Callable[[int], int]) -> None:
        super().__init__(read, write)
        self._replaced: list[int] = []

    def lower(self) -> None:
        if (current := self._read()) > 1:
            self.allowed = current
            # Only the setter tells the thread's own limit, or 0 for none. `extend` calls it and
            # stores the answer in one step, which an assignment would not.
            self._replaced.extend(map(self._write, [1]))

    def restore(self) -> None:
        if self._replaced:
            self._write(self._replaced[0])
        self.allowed, self._replaced = 1, []


@cache
def blas_limits() -> list[Limit]:
    """In the order in which to lower them. They are restored in the opposite one."""
    return [limit for library in _libraries() for limit in _limits_of(library)]


@cache
def has_avx512_kernels() -> bool:
    """Whether BLAS is OpenBLAS, and reports that it uses those."""
    names = {getattr(library, "architecture", None) for library in _libraries()}
    return bool(names) and names <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limits_of(library: Any) -> list[Limit]:
    functions, kind = library.dynlib, library.internal_api
    if kind == "flexiblas":
        return []  # it only passes calls on to another library, which is listed too
    if kind == "mkl":
        return [_MklLimit(functions.MKL_Get_Max_Threads, functions.MKL_Set_Num_Threads_Local)]
    if kind == "openblas":
        if library.threading_layer == "openmp" and hasattr(functions, "omp_set_num_threads"):
            return [
                _OpenMpLimit(functions.omp_get_max_threads, functions.omp_set_num_threads),
                _OpenMpOverride(library.get_num_threads, library.set_num_threads),
            ]
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            read, write = (f"{prefix}openblas_{v}_num_threads{suffix}" for v in ("get", "set"))
            if hasattr(functions, write):
                return [Limit(functions[read], functions[write])]
    return [Limit(library.get_num_threads, library.set_num_threads)]
