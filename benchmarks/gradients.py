"""Race a differentiable fit and its backward pass against centre, Gram and `eigh` with autograd.

python benchmarks/gradients.py [eager] [compiled]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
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


def loss(xp: Any, fit: Fit, x: Any, k: int, probe: Any) -> Any:
    """On the variances, and with a `probe` on the components, whatever their signs."""
    variances, components = fit(x, k)
    total = xp.log(variances).sum()
    return total if probe is None else total + ((components * probe).sum(-1) ** 2).sum()


def gradient(fit: Fit, x: torch.Tensor, k: int, probe: Any, of: Any = loss) -> torch.Tensor:
    return torch.autograd.grad(of(torch, fit, x, k, probe), x)[0]


def error(exact: torch.Tensor, found: torch.Tensor) -> float:
    """As a multiple of 1e-3, the contract's bound on a residual."""
    return float((found - exact).norm() / exact.norm()) / 1e-3


def eager() -> None:
    for n, d, k in SHAPES:
        x = torch.from_numpy(inputs.harmonic(n, d)).requires_grad_()
        for uses, probe in {"variances": None, "components": torch.randn(k, d)}.items():
            exact = gradient(FITS["by hand"], x.double(), k, probe)
            entrants = {name: partial(gradient, fit, x, k, probe) for name, fit in FITS.items()}
            results = race(entrants, partial(error, exact), rounds=4, patience=1.0)
            report(f"{n} × {d} float32, k = {k}, a loss on the {uses}", results)


def compiled(n: int = 4096, d: int = 512, k: int = 32) -> None:
    """The first run of each compiles it, and so is not its best."""
    x, probe = torch.from_numpy(inputs.harmonic(n, d)).requires_grad_(), torch.randn(k, d)
    exact, rows = gradient(FITS["by hand"], x.double(), k, probe), jax.numpy.asarray(x.detach())

    def in_torch(fit: Fit) -> Callable[[], torch.Tensor]:
        return partial(gradient, fit, x, k, probe, torch.compile(loss, fullgraph=True))

    def in_jax(fit: Fit) -> Callable[[], torch.Tensor]:
        step = jax.jit(jax.grad(lambda rows: loss(jax.numpy, fit, rows, k, probe.numpy())))
        return lambda: torch.from_dlpack(step(rows).block_until_ready())

    for title, entrant, xp in [("torch.compile", in_torch, torch), ("jax.jit", in_jax, jax.numpy)]:
        fits = FITS | {"by hand": partial(peers.by_hand, xp)}
        entrants = {name: entrant(fit) for name, fit in fits.items()}
        results = race(entrants, partial(error, exact), rounds=9, patience=60)
        report(f"{n} × {d} float32, k = {k}, under {title}", results)


if __name__ == "__main__":
    print_kernels()
    torch.manual_seed(0)
    for part in (eager, compiled):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
