"""The everyday work as a table: measured on a card, or counted and modelled on the stand-in."""

from collections.abc import Sequence

import torch

import anypca
from cards import say
from cards.everyday import Fit, Stream
from cards.stopwatch import best_time, measure
from measure import duration
from stand_ins.card import CHIPS, Card, with_host_time

_ABSENT = "skipped: it needs transformers, and HF_HUB_OFFLINE=0 for a first download"


def measured(work: Sequence[Fit | Stream], device: str) -> bool:
    """Whether every result met the contract."""
    on_card, passed = device == "cuda", True
    chip = next((name for name in CHIPS if on_card and name in torch.cuda.get_device_name()), None)
    _heading("Measured. Speed is against torch by hand", "time", "speed", "MB", "error")
    for piece in work:
        with piece.contest(device) as contest:
            if contest is None:
                _row(piece, _ABSENT)
                continue
            ours = measure("anypca", contest.ours, contest.judge, on_card)
            contest.by_hand()
            speed = best_time(contest.by_hand, on_card) / ours.seconds
        _row(
            piece,
            duration(ours.seconds / piece.calls),
            _at_least(speed, piece.goals.get(chip)),
            _at_most(ours.megabytes, contest.budget),
            _error(ours.excess),
        )
        passed &= ours.accurate
    return passed


def modelled(work: Sequence[Fit | Stream], sums: str | None = None) -> bool:
    """Whether every result met the contract. Counts and errors are the worse of the two chips'."""
    passed = True
    title = "On the stand-in. Speed is MODELLED, against torch by hand"
    _heading(title, "launches", "waits", "MB", "error", *CHIPS)
    for piece in work:
        traces, errors = {}, []
        for chip in CHIPS:  # a fit may choose its route by the chip
            with Card(chip, sums=sums) as card, piece.contest("cuda") as contest:
                if contest is None:
                    break
                anypca.fit(torch.eye(4, device="cuda").bfloat16())  # a first fit makes more calls
                result, traces[chip] = with_host_time(card, contest.ours)
                errors.append(contest.judge(result))
                if len(traces) == 1:  # the hand-written code does not
                    _, by_hand = with_host_time(card, contest.by_hand)
        if not traces:
            _row(piece, _ABSENT)
            continue
        speeds = {chip: by_hand.seconds(chip) / traces[chip].seconds(chip) for chip in CHIPS}
        _row(
            piece,
            _at_most(max(t.launches for t in traces.values()) / piece.calls, piece.most_launches),
            _at_most(max(t.waits for t in traces.values()) / piece.calls, piece.most_waits),
            _at_most(max(t.peak for t in traces.values()) / 2**20, contest.budget),
            _error(max(errors)),
            *(_at_least(speeds[chip], piece.goals[chip]) for chip in CHIPS),
        )
        passed &= max(errors) <= 1
    return passed


def _heading(title: str, *columns: str) -> None:
    say(f"\n{title}. Goals are in brackets, and * marks a miss.")
    _row("", *columns)


def _row(label: object, *cells: str) -> None:
    say(f"  {label!s:46}" + "".join(f"{cell:>15}" for cell in cells))


def _cell(value: str, goal: float | None, misses: bool) -> str:
    return value if goal is None else f"{'*' if misses else ''}{value} ({goal:.3g})"


def _at_most(value: float, limit: float | None) -> str:
    return _cell(f"{round(value, 1):g}", limit, limit is not None and value > limit)


def _at_least(speed: float, goal: float | None) -> str:
    return _cell(f"{speed:#.2g}×", goal, goal is not None and speed < goal)


def _error(excess: float) -> str:
    return _cell(f"{excess:.2g}", 1, excess > 1)
