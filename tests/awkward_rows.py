"""Rows that make rounding errors line up, or an iteration stall."""

import numpy as np

KINDS = [
    *("harmonic", "noise", "steep", "tied", "deficient", "huge mean", "mean of 3", "drift"),
    *("binary", "few values", "equal columns", "one huge row", "huge rows", "huge columns"),
]


def awkward(kind, n, d, seed=0):
    rng, i = np.random.default_rng(seed), np.arange(1, d + 1)
    if kind == "binary":
        return 0.1 * (rng.random((n, d)) < 0.5 / i**0.5)
    if kind == "few values":
        return 0.3 * rng.integers(3, size=(n, 1)) + 0.7 * rng.integers(2, size=(n, d)) / i**0.5
    if kind == "equal columns":
        return np.repeat(awkward("few values", n, -(-d // 4), seed), 4, axis=1)[:, :d]
    deviations = {
        "noise": np.ones(d),
        "steep": i**-1.5,
        "tied": 2.0 ** -((i - 1) // 6),
        "deficient": (i <= 12) / i,
    }.get(kind, i**-0.5)
    x = rng.standard_normal((n, d))
    if kind == "tied" and n > d:
        x = np.linalg.qr(x - x.mean(axis=0))[0] * n**0.5
    x *= deviations
    width = min(d, 256)
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    x = x[:, rng.permutation(d)]
    for start in range(0, d - width + 1, width):
        x[:, start : start + width] @= rotation
    if kind == "huge mean":
        x += 1e3
    elif kind == "mean of 3":
        x += 3 * x.std()
    elif kind == "drift":
        x += np.linspace(0, 20, n)[:, None] * x.std(axis=0)
    elif kind == "one huge row":
        x[n // 3] *= 3000
    elif kind == "huge rows":
        x[:: n // 5] *= 300
    elif kind == "huge columns":
        x[::128, :3] += [300, 40, 10]
    return x
