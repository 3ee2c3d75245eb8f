"""However a call to an accumulator ends, and whoever else uses it, a batch counts once or never."""

import itertools
import os
import re
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca._backend.interrupts import holding
from anypca._pca import stream
from anypca._pca.accumulator import gathered_of, row_count

ROWS = np.random.default_rng(0).standard_normal((60, 3)) + np.arange(60)[:, None]
STREAM_CODE = r"(accumulator|buffer|measure|moments|stream|gathered)\.py$"


def assert_holds(total, rows):
    model = total.fit()
    assert model.n_samples == len(rows)
    assert f"({len(rows):,} rows" in repr(total)
    assert_allclose(model.mean, rows.mean(axis=0), atol=1e-12)
    assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.cov(rows.T))[::-1])


def interrupts(action, code=STREAM_CODE):
    """Run `action` with Ctrl-C at the first line in files that match `code`, and so on.

    Unlike `process_state.interrupt_at_every_step`, this also stops where a `with` block ends.
    """

    def trace(frame, event, _):
        if event == "line" and next(lines) == step:
            raise KeyboardInterrupt
        return trace if re.search(code, frame.f_code.co_filename) else None

    before = sys.gettrace()
    for step in itertools.count():  # noqa: B007
        lines = itertools.count()
        sys.settrace(trace)
        try:
            action()
            return
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(before)
        yield


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr("anypca._pca.buffer._MOST_ROWS", 20)


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize(
    ("action", "added"),
    [
        (lambda total, _: total.update(ROWS[34:36]), 2),
        (lambda total, _: total.update(ROWS[34:42]), 8),
        (lambda total, _: total.update(ROWS[34:], np.ones(26)), 26),
        (lambda total, other: total.merge(other), 6),
        (lambda total, _: total.n_samples, 0),
    ],
    ids=["buffered", "filling the buffer", "large", "merge", "settling"],
)
@pytest.mark.parametrize("on_host", [True, False])
def test_an_interrupt_at_every_line(action, added, on_host, monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.on_host", on_host)
    total = anypca.Accumulator().update(ROWS[:20]).update(ROWS[20:27]).update(ROWS[27:34])
    other, counts = anypca.Accumulator().update(ROWS[34:40]), set()
    states = total._stream, other._stream  # with rows in their buffers, which copies would lack
    with ThreadPoolExecutor(1) as another_thread:
        for _ in interrupts(lambda: action(total, other)):
            count = another_thread.submit(getattr, total, "n_samples").result(timeout=30)
            counts.add(count)
            moments = gathered_of(total).moments
            assert_allclose(moments.covariance, np.cov(ROWS[: int(count)].T, ddof=0))
            total._stream, other._stream = states
    assert counts == {34, 34 + added}
    assert_holds(total, ROWS[: 34 + added])
    assert other.n_samples == 6


@pytest.mark.parametrize("n", [30, 130], ids=["filling the buffer", "large"])
def test_an_interrupt_at_every_line_of_a_sketch(n):
    rows, counts = np.tile(ROWS, (5, 1))[: 120 + n], set()
    total = reduce(anypca.Accumulator.update, np.split(rows[:120], 6), anypca.Accumulator(sketch=3))
    state = total._stream
    for _ in interrupts(lambda: total.update(rows[120:]), r"(accumulator|stream|sketch)\.py$"):
        counts.add(count := row_count(total))
        assert_holds(total, rows[:count])
        total._stream = state
    assert counts == {120, 120 + n}


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize(("decay", "size"), [(0.9, 9), (1e-4, 3)], ids=["full", "faded"])
def test_an_interrupt_while_decaying_rows_leave_the_buffer(decay, size):
    *earlier, last = np.split(ROWS[: 4 * size], 4)[size // 9 :]

    def start():
        return reduce(anypca.Accumulator.update, earlier, anypca.Accumulator(decay=decay))

    total, counts = start(), set()
    for _ in interrupts(lambda: total.update(last)):  # noqa: B023
        counts.add(count := row_count(total) // size)
        rows = np.concat([*earlier, last][:count])
        weights = np.repeat(decay ** np.arange(count)[::-1], size)
        model = total.fit(correction=0)
        assert_allclose(model.mean, np.average(rows, 0, weights))
        assert_allclose(model.feature_variance, np.cov(rows.T, ddof=0, aweights=weights).diagonal())
        total = start()
    assert counts == {len(earlier), len(earlier) + 1}


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize("n", [2, 9, 40], ids=["buffered", "filling the buffer", "large"])
@pytest.mark.parametrize(
    ("cells", "weight"),
    [
        ([1e308, 0, 0], None),
        ([1e308, -1e308, 0], None),
        ([-1e308, 0, 0], 1),
        ([0, 0, 0], 1e308),
    ],
)
@pytest.mark.parametrize("where", [0, slice(None)], ids=["one row", "all rows"])
def test_numbers_near_the_largest_float_are_refused_at_once(n, cells, weight, where):
    total, batch = anypca.Accumulator().update(ROWS[:6]).update(ROWS[6:12]), ROWS[:n].copy()
    batch[where] += cells
    with pytest.raises(ValueError, match=r"(?i)divide .* by a constant"):
        total.update(batch, weight and np.r_[weight, np.ones(n - 1)])
    assert_holds(total.update(ROWS[12:]), ROWS)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.usefixtures("small_buffer")
@pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning"
)  # a dropped interrupt
def test_real_signals():
    """The handler reads the accumulator, as one that saves it before a job is killed does."""
    total, rng, batch = anypca.Accumulator(), np.random.default_rng(0), ROWS[:7]

    def handle(*_):
        total.n_samples  # noqa: B018
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handle)
    try:
        for delay in rng.uniform(1e-5, 1e-3, 200):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(1000):  # Python drops an interrupt that lands in a finalizer
                    total.update(batch)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert_holds(total, np.tile(batch, (int(total.n_samples) // 7, 1)))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_no_real_signal_leaves_a_lock_held():
    lock, before = threading.RLock(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 5e-5)
                for _ in range(10**5):
                    holding(lock, int)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lock.acquire, blocking=False).result()


def test_four_threads():
    rows = np.random.default_rng(0).standard_normal((128_000, 4))
    total, other = anypca.Accumulator(), anypca.Accumulator()

    def work(part):
        for i, batch in enumerate(np.split(part, 125)):
            if i % 25:
                total.update(batch)
            else:  # merges in both directions must not wait for each other
                total.merge(anypca.Accumulator().update(batch)).merge(anypca.Accumulator())
                other.merge(total)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, np.split(rows, 4)))
    finally:
        sys.setswitchinterval(interval)
    assert_holds(total, rows)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_updates(monkeypatch):
    total, inside, leave = anypca.Accumulator().update(ROWS), threading.Event(), threading.Event()
    unpack = stream.unpack_batch

    def pause_once(*arguments):
        if not inside.is_set():
            inside.set()
            leave.wait(30)
        return unpack(*arguments)

    monkeypatch.setattr(stream, "unpack_batch", pause_once)
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore"):
        pool.submit(total.update, ROWS)
        inside.wait(30)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(20)
                os._exit(int(total.update(ROWS[:5]).n_samples))
            finally:
                os._exit(0)
        leave.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 65
    assert total.n_samples == 120


def test_an_interrupted_incremental_pca():
    from anypca.sklearn import IncrementalPCA

    pca, counts = IncrementalPCA(1).partial_fit(ROWS[:1]).partial_fit(ROWS[1:3]), set()
    state = dict(vars(pca))
    for _ in interrupts(lambda: pca.partial_fit(ROWS[3:9]), r"incremental_pca\.py$"):
        counts.add(pca.n_samples_seen_)
        pca.__dict__ = dict(state)
    assert counts <= {3, 9}
    assert_allclose(pca.mean_, ROWS[:9].mean(axis=0))
