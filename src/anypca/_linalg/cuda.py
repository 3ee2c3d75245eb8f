"""What holds for NVIDIA's cards, whichever library drives them."""

from anypca._linalg.rates import CONSUMER_RATES, DATA_CENTRE_RATES, Rates

# cuSOLVER's `eigh` is reported to fail from about 25,000 columns.
WIDEST_EIGH = 24_000

# The compute capabilities of P100, V100, A100, H100 and B200, and what AMD's MI200, MI300 and MI350
# report as theirs. All others are slow in float64.
_FAST_IN_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0), (9, 4), (9, 5)}


# Tensor cores are reported to align the terms of a sum to the largest, and to cut off each one's
# last bits (Khattak and Mikaitis, 2025). So a sum of n terms shrinks by up to 0.63·n·ε on an A100
# and 0.3·n·ε on an H100, which keeps one more bit. Runs of the lengths below hold that to 320 ε.
# The rest of the bound is for what splitting float32 values into two narrow parts leaves out.
TENSOR_CORE_ROUNDING = 400 * 2.0**-23


def tensor_core_run(capability: tuple[int, int]) -> int:
    return 1024 if capability in {(9, 0), (10, 0)} else 512


def rates_of(capability: tuple[int, int]) -> Rates:
    return DATA_CENTRE_RATES if capability in _FAST_IN_FLOAT64 else CONSUMER_RATES
