"""FastICA's fixed-point iteration, with the shortened steps of its stabilised form.

Steps that go back and forth would do so for ever. So w moves only a `length` of the way to where
its step leads, and that length falls whenever w returns to where it was (Hyvärinen, 1999).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host

# w has returned if two steps took it less than this share of the last one: half as far, in angle.
_RETURN = 1 / 4
# A length falls fast and recovers slowly, or the swings would start again. The least one still
# makes progress that a test of convergence can see.
_SHORTEN, _RECOVER, _LEAST_LENGTH = 1 / 2, 1.1, 1 / 8
_STEPS_AHEAD = 4  # on a device. That is about what a source needs, so few are wasted


class Step(NamedTuple):
    target: HostArray  # where a full step leads
    change: float  # the largest 1 − cos between a row and its target


def steps(
    engine: Engine,
    newton: Callable[[Rows], Rows],
    constrain: Callable[[Rows], Rows],
    start: HostArray,
) -> Iterator[Step]:
    """Endless steps from `start`. The two functions work on arrays of `engine`.

    A device takes a few steps for each wait, on the guess that w keeps on returning or not
    returning. Those after a wrong guess are thrown away, so the path is the same as on the host.
    """
    xp, ahead = engine.xp, 1 if engine.on_host else _STEPS_AHEAD
    position = constrain(engine.from_numpy(start, engine.wide))
    ones = engine.ones(position.shape[:1])
    before, length, returned = None, 1.0, False
    while True:
        guesses, path = [length], [position]  # the path goes on with each step's target and end
        while len(guesses) < ahead:
            guesses.append(_next_length(guesses[-1], returned))
        for guess in guesses:
            target = constrain(newton(position))
            target *= xp.copysign(ones, xp.vecdot(target, position))[:, None]
            position = target if guess == 1 else constrain(position + guess * (target - position))
            path += [target, position]
        w, *path = path if engine.on_host else to_host(engine, *path)
        for guess, target, end in zip(guesses, path[::2], path[1::2], strict=True):
            if guess != length:
                break
            yield Step(target, change := _distance(target, w))
            if before is not None:
                moved = change if length == 1 else _distance(end, w)
                returned = _distance(end, before) < _RETURN * moved
            before, w, length = w, end, _next_length(length, returned)
        position = w if engine.on_host else engine.from_numpy(w, engine.wide)


def _next_length(length: float, returned: bool) -> float:
    return max(length * _SHORTEN, _LEAST_LENGTH) if returned else min(length * _RECOVER, 1.0)


def _distance(a: HostArray, b: HostArray) -> float:
    """The largest 1 − cos between rows of length 1, in a form that does not cancel."""
    gap = a - b
    return float(max(np.vecdot(gap, gap).tolist())) / 2
