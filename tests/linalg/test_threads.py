"""However a fit ends, and wherever it runs, the process is left as it was found."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import anypca
from anypca._linalg import HOST, blas
from anypca._linalg.threads import lent_to_blas, serial
from contract import assert_contract
from process_state import (
    assert_workers_stop,
    blas_threads,
    interrupt_at_every_step,
    process_state,
    workers,
)

PATIENCE = 60  # seconds after which a wait is a hang


def harmonic(n, d, dtype="float32"):
    x = np.random.default_rng(0).standard_normal((n, d), dtype=dtype)
    return x * np.arange(1, d + 1, dtype=dtype) ** -0.5


class File:
    """An array that is read by slices, and calls `on_read` with the number of each read."""

    def __init__(self, x, on_read):
        self._x, self._on_read, self._reads = x, on_read, iter(range(10**6))
        self.shape, self.dtype, self.ndim, self.chunks = x.shape, x.dtype, x.ndim, None

    def __getitem__(self, index):
        self._on_read(next(self._reads))
        return self._x[index]

    def __array__(self, dtype=None, copy=None):
        return self[...]


def in_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return results[0]


def run_script(*arguments):
    script = Path(__file__).with_name("thread_scenarios.py")
    path = os.pathsep.join([str(script.parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, script, *arguments]
    subprocess.run(command, check=True, timeout=PATIENCE, env=os.environ | {"PYTHONPATH": path})


@pytest.fixture(autouse=True)
def _two_threads_before_and_after():
    with threadpool_limits(2):
        before = process_state()
        yield
        assert (process_state(), workers()) == (before, [])


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(type(HOST), "block_size", 2**12)


def threads_that_read(x):
    seen = set()

    def note(_):
        seen.add(threading.current_thread())
        time.sleep(0.001)  # so that one worker cannot take all blocks

    assert_contract(anypca.fit(File(x, note), 2, solver="covariance"), x)
    return seen


@pytest.mark.parametrize(("limit", "expected"), [(1, 1), (2, 2)])
def test_workers_respect_the_thread_limit(limit, expected, short_blocks):
    with threadpool_limits(limit):
        assert len(threads_that_read(harmonic(2000, 8))) == expected


@pytest.mark.parametrize(("variable", "expected"), [("", 3), ("2", 2), ("1", 1)])
def test_a_blas_that_cannot_be_limited_leaves_the_cores_in_use(
    variable, expected, short_blocks, monkeypatch
):
    monkeypatch.setattr(blas, "blas_limits", list)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", variable)
    assert len(threads_that_read(harmonic(2000, 8))) == expected


@pytest.mark.parametrize("kind", [OSError, KeyboardInterrupt])
def test_an_error_at_any_read_ends_the_fit(kind, short_blocks):
    x, reads, before = harmonic(1000, 8), [], process_state()
    anypca.fit(File(x, reads.append), 2, solver="covariance")
    assert len(reads) > 10
    for damaged in reads:

        def read(number, damaged=damaged):
            if number == damaged:
                raise kind("damaged")

        with pytest.raises(kind, match="damaged") as kept:
            anypca.fit(File(x, read), 2, solver="covariance")
        assert (process_state(), workers()) == (before, []), kept


def a_fit_in_brief():
    with HOST.working():
        assert sum(HOST.workers.map(abs, range(5))) == 10
        with lent_to_blas():
            pass
        with serial(), HOST.working():
            assert sum(HOST.workers.map(abs, range(2))) == 1


def a_transform_in_brief():
    HOST.workers.assemble(lambda span: np.arange(4)[span], [slice(0, 2), slice(2, 4)], axis=-1)


@pytest.mark.parametrize("action", [a_fit_in_brief, a_transform_in_brief])
def test_an_interrupt_at_any_step_leaves_nothing_behind(action):
    action()
    before, count = process_state(), 0
    for error in interrupt_at_every_step(action):
        assert process_state() == before, error.__traceback__
        assert HOST.workers.count() == 2
        assert_workers_stop()
        count += 1
    assert count > 100
    in_another_thread(action)  # which would wait for ever for a lock that was left held


def test_results_that_are_left_untaken_hold_nothing():
    before = process_state()
    with HOST.working():
        results = HOST.workers.map(abs, range(100))
        assert next(results) == 0
    assert (process_state(), workers()) == (before, [])
    with pytest.raises(RuntimeError, match="stopped"):
        list(results)


@pytest.mark.parametrize("start", ["threading.Thread.start", "_thread.start_new_thread"])
def test_the_caller_does_the_work_of_a_thread_that_cannot_start(monkeypatch, start):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(start, refuse)
    assert list(HOST.workers.map(abs, range(-9, 0))) == list(range(9, 0, -1))


def test_a_task_hands_no_work_on_wherever_it_runs():
    def task(_):
        time.sleep(0.001)
        return threading.current_thread(), HOST.workers.count()

    threads, counts = zip(*HOST.workers.map(task, range(8)), strict=True)
    assert threading.current_thread() in threads
    assert set(counts) == {1}


def test_a_worker_may_run_a_fit_of_its_own():
    x = harmonic(30_000, 40)
    with HOST.working():
        models = list(HOST.workers.map(lambda _: anypca.fit(x, 3), range(3)))
    assert_array_equal(models[0].components, anypca.fit(x, 3).components)


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_overlapping_fits_hold_blas_until_the_last_one_ends(first_to_leave):
    before, threads = blas_threads(), [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
    with threads[0], threads[1]:
        blocks = [thread.submit(HOST.working).result() for thread in threads]
        assert threads[1].submit(HOST.workers.count).result() >= 2
        for i in (first_to_leave, 1 - first_to_leave):
            assert set(threads[i].submit(blas_threads).result()) == {1}
            threads[i].submit(blocks[i].__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1):  # while those threads are still alive
            assert set(blas_threads()) == {1}


def test_a_limit_that_the_user_sets_during_a_fit_stays():
    with HOST.working():
        threadpool_limits(3)
        chosen = blas_threads()
    if not any(limit.per_thread for limit in blas.blas_limits()):
        assert blas_threads() == chosen
    threadpool_limits(2)


def test_a_large_decomposition_has_the_threads_of_blas(monkeypatch):
    seen, eigh, before = [], np.linalg.eigh, blas_threads()
    monkeypatch.setattr(np.linalg, "eigh", lambda a: seen.append(blas_threads()) or eigh(a))
    with HOST.working():
        for size in (700, 50):
            HOST.decompose.eigh(np.eye(size))
    assert seen == [before, [1] * len(before)]


@pytest.mark.parametrize(
    ("shape", "solver"), [((30_000, 100), "auto"), ((4000, 500), "krylov"), ((500, 400), "auto")]
)
def test_a_fit_gives_the_same_bits_in_any_thread(shape, solver):
    x, k = harmonic(*shape), 5 if solver == "krylov" else None
    here = anypca.fit(x, k, solver=solver)
    there = in_another_thread(lambda: anypca.fit(x, k, solver=solver))
    assert_array_equal(here.components, there.components)


def test_overlapping_fits_give_the_same_bits():
    x = harmonic(60_000, 40)
    alone = anypca.fit(x, 3, solver="krylov")
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: anypca.fit(x, 3, solver="krylov"), range(8)):
            assert_array_equal(model.components, alone.components)


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither interval timers nor fork")
@pytest.mark.parametrize(("scenario", "count"), [("signals", 1000), ("forks", 6)])
def test_in_a_process_of_its_own(scenario, count):
    run_script(scenario, str(count))
