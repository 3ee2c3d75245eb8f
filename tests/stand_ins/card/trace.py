"""The record of what a piece of code asked of the card."""

import math
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from stand_ins.card import timing
from stand_ins.card.timing import CHIPS

# Work is charged to the innermost caller whose file has none of these in its path.
_PLUMBING = ("/stand_ins/card/", "/torch/_", "/torch/utils", "/torch/overrides", "/array_api_")


class Product(NamedTuple):
    """`batch` products, each of a `rows` × `inner` matrix and an `inner` × `columns` one."""

    precision: str  # of the operands: "int8", "half", "float32" or "float64"
    batch: int
    rows: int
    inner: int
    columns: int

    @property
    def operations(self):
        return 2 * math.prod(self[1:])

    @property
    def largest_operand(self):
        """Its number of values."""
        return self.batch * self.inner * max(self.rows, self.columns)


class Trace:
    def __init__(self):
        self.launches = 0
        self.waits = 0  # times that the host stops until the card is idle
        self.traffic = 0  # bytes read and written in the card's memory
        self.to_host = 0  # bytes
        self.peak = 0  # bytes allocated beyond those held at the start
        self.products = []  # the dense ones, in order
        self.operations = Counter()  # of those products, by precision
        self.conversions = 0  # of a whole sparse matrix, inside a product
        self.host_gaps = []  # the seconds around the calls to torch, if `host.py` has measured them
        self._events = []
        self._lines = defaultdict(Counter)

    def seconds(self, chip="H100"):
        """The modelled time until host and card have both finished."""
        host, card, gaps = 0.0, 0.0, iter(self.host_gaps)
        for kind, on_host, on_card in self._events:
            if kind == "call":
                host += next(gaps)
            elif kind == "wait":
                host = max(host, card)
            host += on_host
            if on_card:
                card = max(host, card) + on_card[chip]
        return max(host + next(gaps, 0), card)

    def top(self, by="H100", count=12):
        """The source lines that cost most. `by` is "launches", "waits" or a chip's name."""
        lines = sorted(self._lines.items(), key=lambda line: -line[1][by])[:count]
        return "\n".join(
            f"{where:42} {cost['launches']:5} launches {cost['waits']:4} waits "
            + " ".join(f"{cost[chip] * 1e3:8.2f} ms {chip}" for chip in CHIPS)
            for where, cost in lines
        )

    def __str__(self):
        products = ", ".join(f"{n / 1e9:.3g} G {p}" for p, n in sorted(self.operations.items()))
        times = ", ".join(f"{chip} {self.seconds(chip) * 1e3:.3g} ms" for chip in CHIPS)
        return (
            f"{self.launches} launches, {self.waits} waits, {self.traffic / 1e6:.0f} MB moved, "
            f"{self.to_host / 1e6:.1f} MB to the host, peak {self.peak / 1e6:.0f} MB; "
            f"{products}; modelled: {times}"
        )

    def call(self):
        """One of the `host_gaps` ends here."""
        self._events.append(("call", 0, None))

    def spend(self, seconds):
        """The host works, while the card goes on with its queue."""
        self._note("host", seconds)

    def launch(self, seconds_on, hidden=False):
        """The host queues a kernel that takes `seconds_on(chip)`, and runs ahead of it.

        A `hidden` one belongs to an operator that counts as one launch.
        """
        on_card = {name: seconds_on(chip) + timing.KERNEL for name, chip in CHIPS.items()}
        line = self._note("launch", timing.HIDDEN_LAUNCH if hidden else timing.LAUNCH, on_card)
        self.launches += not hidden
        line["launches"] += not hidden

    def wait(self):
        self.waits += 1
        self._note("wait", timing.WAIT)["waits"] += 1

    def _note(self, kind, on_host, on_card=None):
        self._events.append((kind, on_host, on_card))
        line = self._calling_line()
        for name in CHIPS:
            line[name] += max(on_host, on_card[name]) if on_card else on_host
        return line

    def _calling_line(self):
        frame = sys._getframe(1)
        while frame.f_back and any(part in frame.f_code.co_filename for part in _PLUMBING):
            frame = frame.f_back
        file = Path(frame.f_code.co_filename)
        return self._lines[f"{file.parent.name}/{file.name}:{frame.f_lineno}"]
