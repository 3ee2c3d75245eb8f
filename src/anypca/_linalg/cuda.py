"""What holds for NVIDIA's cards, whichever library drives them."""

from anypca._linalg.rates import CONSUMER_RATES, DATA_CENTRE_RATES, Rates

# cuSOLVER's `eigh` is reported to fail from about 25,000 columns.
WIDEST_EIGH = 24_000

# The compute capabilities of P100, V100, A100, H100 and B200. All others are slow in float64.
_FAST_IN_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


def rates_of(capability: tuple[int, int]) -> Rates:
    return DATA_CENTRE_RATES if capability in _FAST_IN_FLOAT64 else CONSUMER_RATES
