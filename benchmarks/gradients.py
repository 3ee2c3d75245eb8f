"""Race a differentiable fit and its backward pass against centre, Gram and `eigh` with autograd.

python benchmarks/gradients.py
"""

from collections.abc import Callable
from functools import partial

import torch

import anypca
import inputs
import peers
from measure import print_kernels, race, report

# Rows, features and components.
SHAPES = [
    (256, 32, 4),
    (512, 128, 8),
    (512, 128, 128),
    (1024, 256, 16),
    (4096, 512, 32),
    (4096, 512, 512),
    (8192, 768, 32),
    (1024, 1024, 32),
    (256, 4096, 16),
]
Fit = Callable[[torch.Tensor, int], peers.Answer]
FITS: dict[str, Fit] = {
    "anypca": lambda x, k: peers.of_model(anypca.fit(x, k, differentiable=True)),
    "by hand": partial(peers.by_hand, torch),
}


def gradient(fit: Fit, x: torch.Tensor, k: int, probe: torch.Tensor | None) -> torch.Tensor:
    """Of a loss on the variances, and with a `probe` on the components, whatever their signs."""
    variances, components = fit(x, k)
    loss = variances.log().sum()
    if probe is not None:
        loss = loss + (components * probe).sum(-1).square().sum()
    return torch.autograd.grad(loss, x)[0]


def error(exact: torch.Tensor, found: torch.Tensor) -> float:
    """As a multiple of 1e-3, the contract's bound on a residual."""
    return float((found - exact).norm() / exact.norm()) / 1e-3


if __name__ == "__main__":
    print_kernels()
    torch.manual_seed(0)
    for n, d, k in SHAPES:
        x = torch.from_numpy(inputs.harmonic(n, d)).requires_grad_()
        for uses, probe in {"variances": None, "components": torch.randn(k, d)}.items():
            exact = gradient(FITS["by hand"], x.double(), k, probe)
            entrants = {name: partial(gradient, fit, x, k, probe) for name, fit in FITS.items()}
            results = race(entrants, partial(error, exact), rounds=4, patience=1.0)
            report(f"{n} × {d} float32, k = {k}, a loss on the {uses}", results)
