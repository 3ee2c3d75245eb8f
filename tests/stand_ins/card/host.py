"""The time that Python and NumPy take between calls to torch, which a card does not shorten.

One run notes what each call gave. More runs are handed those results with no arithmetic, and what
is left of their time is the host's own. It is measured, on this machine.
"""

import time

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map

from stand_ins.card.kernels import tensors_in

_REPLAYS, _IDLE_CALLS = 30, 200


def with_host_time(card, work):
    """The result of `work` and its trace. It has to make the same calls each time that it runs."""
    with card.trace() as trace, _Recording(trace) as recording:
        result = work()
    probe = _blank()
    idle = _gaps([(torch.Tensor.dim, None, 1)] * _IDLE_CALLS, lambda: _idle(probe))
    trace.host_gaps = np.maximum(_gaps(recording.calls, work) - np.median(idle), 0).tolist()
    return result, trace


def _idle(probe):
    """Its gaps are the overhead of replaying."""
    for _ in range(_IDLE_CALLS):
        probe.dim()


def _gaps(calls, work):
    """The seconds before each call and after the last: the least of several runs."""
    runs = []
    for _ in range(_REPLAYS):
        with no_dispatch(), _Replay(calls) as replay:
            replay.clock.append(time.perf_counter())
            work()
            replay.clock.append(time.perf_counter())
        runs.append(np.diff(replay.clock)[::2])
    return np.min(runs, axis=0)


def _blank():
    with torch._C.DisableTorchFunction(), no_dispatch():
        return torch.empty(0)


def _fresh(value):
    """Any tensor can stand for another, as all that is asked of it is replayed too."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if not tensors_in([value]):
        return value
    return tree_map(lambda leaf: _blank() if isinstance(leaf, torch.Tensor) else leaf, value)


class _Recording(TorchFunctionMode):
    def __init__(self, trace):
        super().__init__()
        self._trace, self.calls = trace, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if isinstance(function, torch._ops.OpOverload):  # the stand-in's own, in `from_numpy`
            return function(*args, **(kwargs or {}))
        self._trace.call()
        result = function(*args, **(kwargs or {}))
        same = next((i for i, argument in enumerate(args) if argument is result), None)
        self.calls.append((function, same, _fresh(result)))
        return result


class _Replay(TorchFunctionMode):
    def __init__(self, calls):
        super().__init__()
        self._calls = iter([(function, same, _fresh(result)) for function, same, result in calls])
        self.clock = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.clock.append(time.perf_counter())
        recorded, same, result = next(self._calls)
        if recorded != function:
            raise RuntimeError(f"The work called {function}, and the first time {recorded}.")
        result = result if same is None else args[same]
        self.clock.append(time.perf_counter())
        return result
