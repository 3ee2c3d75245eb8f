"""Rough speeds of devices, for choosing among solvers. Only their ratios matter."""

from typing import NamedTuple


class Rates(NamedTuple):
    flop: float  # seconds for a float32 operation inside a large product
    wide_flop: float  # likewise in float64
    read: float  # seconds to read a float32 value
    step: float  # seconds of fixed overhead in one step of an iteration
    eigh: tuple[float, float]  # seconds of a full decomposition, per size² and per size³


CPU_RATES = Rates(flop=1 / 160e9, wide_flop=1 / 80e9, read=0.28e-9, step=7e-4, eigh=(7e-8, 0.9e-10))
AVX512_RATES = CPU_RATES._replace(flop=1 / 260e9, wide_flop=1 / 130e9, eigh=(7e-8, 0.7e-10))
# These come from published figures for an H100 and an RTX 4090, not from measurements.
# `benchmarks/gpu.py` prints a card's own rates in this form.
DATA_CENTRE_RATES = Rates(
    flop=1 / 50e12, wide_flop=1 / 50e12, read=2e-12, step=1.5e-3, eigh=(1e-8, 1e-12)
)
CONSUMER_RATES = Rates(
    flop=1 / 55e12, wide_flop=1 / 1.2e12, read=5e-12, step=1.5e-3, eigh=(1e-8, 7e-12)
)
