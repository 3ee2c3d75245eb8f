"""A model of the time that work takes on a card, from data sheets and published timings.

It serves to compare designs and to find waste. It knows nothing of caches, streams, cuBLAS's choice
of kernel or the speed of TF32. `benchmarks/gpu.py` measures these constants on a real card, and
`host.py` measures the time of Python and NumPy.
"""

from dataclasses import dataclass

import torch

LAUNCH = 8e-6  # seconds for Python to queue a kernel
HIDDEN_LAUNCH = 4e-6  # seconds for torch to queue a further one by itself
VIEW = 2e-6  # seconds for a call that queues nothing
WAIT = 15e-6  # seconds for the host to resume once the card is idle
KERNEL = 2e-6  # seconds that the card spends on the smallest kernel
QUERY = 4e-6  # seconds to ask for a property of the card
MEMORY_QUERY = 3e-5  # seconds to ask the driver or the allocator about memory
FLAT_MEMORY_QUERY = 1.5e-4  # and for one number of the allocator's, as Python first sorts them all
TRANSFER_RATE = 12e9  # bytes a second between host and card

# On small matrices, cuSOLVER's time is mostly a latency for each column.
EIGH_COLUMN, SVD_COLUMN, QR_COLUMN, CHOLESKY_COLUMN = 1e-5, 4e-5, 4e-6, 5e-7
QR_START, CHOLESKY_START = 5e-5, 4e-5
JACOBI_WIDTH, JACOBI_EIGH = 32, 3e-4  # an `eigh` up to this width is one kernel of these seconds
# A batched `eigh` of 500 float32 matrices of 100 × 100 is reported to take 8.4 ms (pytorch#174674).
# This is that time for each byte. Before torch 2.12, only those up to `JACOBI_WIDTH` are batched.
BATCHED_EIGH_BYTE = 3.7e-10


@dataclass(frozen=True)
class Chip:
    full_name: str
    capability: tuple[int, int]
    memory: int  # bytes
    bandwidth: float  # bytes a second
    rates: dict[str, float]  # operations a second in a large product, by precision


CHIPS = {
    "H100": Chip(
        "NVIDIA H100 80GB HBM3",
        capability=(9, 0),
        memory=80 << 30,
        bandwidth=2.8e12,
        rates={"int8": 1100e12, "half": 700e12, "float32": 50e12, "float64": 50e12},
    ),
    "RTX 4090": Chip(
        "NVIDIA GeForce RTX 4090",
        capability=(8, 9),
        memory=24 << 30,
        bandwidth=0.9e12,
        rates={"int8": 480e12, "half": 160e12, "float32": 55e12, "float64": 1.2e12},
    ),
}


def precision_of(dtype):
    return {1: "int8", 2: "half", 4: "float32"}.get(dtype.to_real().itemsize, "float64")


def kernel_seconds(chip, traffic, operations=0, precision="float32"):
    """A kernel is as slow as the slower of its memory traffic and its arithmetic."""
    return max(traffic / chip.bandwidth, operations / chip.rates[precision])


def decomposition_of(operator):
    """The kind of cuSOLVER routine behind a torch operator of this name, or None."""
    if not operator.startswith(("_linalg", "linalg", "geqrf", "triangular", "cholesky")):
        return None
    kinds = {
        None: ("norm", "check"),
        "eigh": ("eigh", "eigvalsh"),
        "svd": ("svd",),
        "qr": ("qr", "householder"),
        "cholesky": ("cholesky", "inv", "solve", "lu"),
    }
    return next((kind for kind, words in kinds.items() if any(w in operator for w in words)), None)


def decomposition_seconds(chip, kind, matrix):
    """A latency, then the traffic and the arithmetic of each matrix of the batch."""
    short, long = sorted(matrix.shape[-2:])
    batch = matrix.numel() // max(short * long, 1)
    value = matrix.element_size() / chip.bandwidth
    operation = 1 / chip.rates[precision_of(matrix.dtype)]
    if kind == "eigh":
        latency = JACOBI_EIGH if short <= JACOBI_WIDTH else EIGH_COLUMN * short
        each = latency
        if short <= JACOBI_WIDTH or torch.__version__ >= "2.12":
            each = min(each, BATCHED_EIGH_BYTE * short**2 * matrix.element_size())
        return latency + (batch - 1) * each + batch * short**3 * (0.4 * value + 4 * operation)
    if kind == "svd":
        return batch * (SVD_COLUMN * short + long * short**2 * (0.5 * value + 12 * operation))
    if kind == "qr":
        work = long * short * 8 * (value + short * operation)
        return batch * (QR_START + QR_COLUMN * short + work)
    return CHOLESKY_START + CHOLESKY_COLUMN * short + batch * 2 * short**3 * operation
