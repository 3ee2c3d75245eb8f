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
        self._host_clock = dict.fromkeys(CHIPS, 0.0)
        self._card_clock = dict.fromkeys(CHIPS, 0.0)
        self._lines = defaultdict(Counter)

    def seconds(self, chip="H100"):
        """The modelled time until host and card have both finished."""
        return max(self._host_clock[chip], self._card_clock[chip])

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

    def spend(self, seconds):
        """The host works, while the card goes on with its queue."""
        line = self._calling_line()
        for name in CHIPS:
            self._host_clock[name] += seconds
            line[name] += seconds

    def launch(self, seconds_on):
        """The host queues a kernel that takes `seconds_on(chip)`, and runs ahead of it."""
        line = self._calling_line()
        self.launches += 1
        line["launches"] += 1
        for name, chip in CHIPS.items():
            seconds = seconds_on(chip) + timing.KERNEL
            self._host_clock[name] += timing.LAUNCH
            self._card_clock[name] = self.seconds(name) + seconds
            line[name] += max(timing.LAUNCH, seconds)

    def wait(self):
        line = self._calling_line()
        self.waits += 1
        line["waits"] += 1
        for name in CHIPS:
            self._host_clock[name] = self.seconds(name) + timing.WAIT
            line[name] += timing.WAIT

    def _calling_line(self):
        frame = sys._getframe(1)
        while frame.f_back and any(part in frame.f_code.co_filename for part in _PLUMBING):
            frame = frame.f_back
        file = Path(frame.f_code.co_filename)
        return self._lines[f"{file.parent.name}/{file.name}:{frame.f_lineno}"]
