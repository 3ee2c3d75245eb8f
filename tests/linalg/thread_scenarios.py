"""Fits under real signals and forks: `python thread_scenarios.py signals|forks COUNT`."""

import faulthandler
import os
import signal
import sys
import threading
import time

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import anypca
from anypca._linalg import HOST
from process_state import assert_workers_stop, blas_threads, process_state

rng = np.random.default_rng(0)
X = rng.standard_normal((600, 8)) * np.arange(1, 9)


def fit():
    return anypca.fit(X, 2, solver="covariance").transform(X)


def fit_until_signalled(seconds):
    signal.setitimer(signal.ITIMER_REAL, seconds)
    while signal.getitimer(signal.ITIMER_REAL)[0]:
        fit()
    time.sleep(0.01)


def signals(count):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    expected, before = fit(), process_state()
    start = time.perf_counter()
    fit()
    seconds, caught = time.perf_counter() - start, 0
    sys.unraisablehook = lambda _: None  # Python drops a signal that comes during a finaliser
    while caught < count:
        try:
            fit_until_signalled(1e-6 + rng.uniform(0, seconds))
        except KeyboardInterrupt:
            assert process_state() == before
            assert_workers_stop()
            caught += 1
    assert_array_equal(fit(), expected)
    assert HOST.workers.count() == 2


def forks(count):
    expected, before, done = fit(), process_state(), threading.Event()
    matrix = np.cov(rng.standard_normal((500, 600)))

    def keep_fitting():
        while not done.is_set():
            fit()
            anypca.from_covariance(matrix)  # which is large enough for the threads of BLAS

    def fit_in_a_child():
        if (child := os.fork()) == 0:
            signal.alarm(20)
            try:
                assert (blas_threads(), HOST.workers.count()) == (before[0], 2)
                assert_allclose(fit(), expected, rtol=0, atol=0)
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    other = threading.Thread(target=keep_fitting, daemon=True)
    other.start()
    for _ in range(count):
        time.sleep(rng.uniform(0, 0.03))
        fit_in_a_child()
    done.set()
    other.join()
    with HOST.working():  # as when a loader starts its processes in the middle of a fit
        list(HOST.workers.map(abs, range(4)))
        fit_in_a_child()
    assert process_state() == before


if __name__ == "__main__":
    faulthandler.dump_traceback_later(50, exit=True)
    type(HOST).block_size = 2**12
    with threadpool_limits(2):
        {"signals": signals, "forks": forks}[sys.argv[1]](int(sys.argv[2]))
        with threadpool_limits(1):
            assert set(blas_threads()) == {1}
