r"""A stand-in for a CUDA card, on a CPU build of torch.

    with Card("H100") as card:
        x = torch.randn(10_000, 768, device="cuda")
        with card.trace() as trace:
            anypca.fit(x, 32)
    print(trace, trace.top(), sep="\n")

Its tensors are CPU tensors whose storage is marked as being on the card. Their values are real, so
code takes the branches that it would take there. Counts of launches, waits and memory are exact.
Times come from the model in `timing.py`, and are no measurements. Only `with_host_time` gives a
trace whose times include Python and NumPy.
"""

from stand_ins.card.card import Card
from stand_ins.card.host import with_host_time
from stand_ins.card.products import tf32
from stand_ins.card.timing import CHIPS
from stand_ins.card.trace import Product, Trace

__all__ = ["CHIPS", "Card", "Product", "Trace", "tf32", "with_host_time"]
