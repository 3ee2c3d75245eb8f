"""The speed and the false-alarm rate of monitoring, and the speed of large plots.

python benchmarks/analysis.py [scoring] [plots] [alarms] [outliers] [crowds]

By default it runs the first two. The others count alarms, which any machine does alike.
"""

import io
import itertools
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import anypca
from anypca import plot, stats
from measure import duration, print_kernels, race, time_once

MILLION = 1_000_000


def rows(rng: np.random.Generator, n: int, d: int, dtype: Any = np.float64) -> Any:
    """Normal rows whose variances fall as 1/i."""
    return rng.standard_normal((n, d), dtype) / np.sqrt(np.arange(1, d + 1, dtype=dtype))


def scoring() -> None:
    print(f"\nScoring 1M × 64 rows\n  {'':38}{'transform':>10}{'score':>10}{'ratio':>8}")
    for dtype in (np.float32, np.float64):
        centred = rows(np.random.default_rng(0), MILLION, 64, dtype)
        for k, mean in ((2, 0), (8, 0), (8, 10), (32, 0)):
            x = centred + mean
            monitor = stats.monitor(x[:20_000], k, standardize=True)
            runs = {"transform": monitor.model.transform, "score": monitor.score}
            transform, score = race({name: partial(run, x) for name, run in runs.items()}, rounds=9)
            print(
                f"  {f'{x.dtype}, k = {k}, mean {mean}':38}{duration(transform.seconds):>10}"
                f"{duration(score.seconds):>10}{score.seconds / transform.seconds:>7.2f}×"
            )


def plots() -> None:
    print("\nDrawing 1M × 64 rows, from the call to a PNG")
    rng = np.random.default_rng(0)
    x, groups = rows(rng, MILLION, 64, np.float32), rng.integers(5, size=MILLION)
    model, monitor = anypca.fit(x, 8), stats.monitor(x[:20_000], 8)
    figures: dict[str, Callable[[], Any]] = {
        "scores": lambda: plot.scores(model, x),
        "scores, five groups": lambda: plot.scores(model, x, groups),
        "scores, a quantity": lambda: plot.scores(model, x, x[:, 0]),
        "scores in 3-D, five groups": lambda: plot.scores(model, x, groups, components=(0, 1, 2)),
        "biplot": lambda: plot.biplot(model, x),
        "control_ellipse": lambda: plot.control_ellipse(model, x),
        "qq": lambda: plot.qq(model, x),
        "t2_chart": lambda: plot.t2_chart(monitor, x),
        "contributions": lambda: plot.contributions(monitor, x),
    }
    for name, draw in figures.items():
        seconds = time_once(lambda draw=draw: draw().figure.savefig(io.BytesIO(), format="png"))
        plt.close()
        print(f"  {name:38}{duration(seconds):>10}")


def alarms() -> None:
    print("\nFalse alarms at level 0.99: the mean ± the deviation over training sets")
    print(f"  {'':34}{'calibrated':>16}{'theoretical':>16}{'training quantile':>20}")
    rng = np.random.default_rng(0)

    def draw(n: int, d: int, heavy: bool) -> Any:
        return rows(rng, n, d) / (np.sqrt(rng.chisquare(5, (n, 1)) / 5) if heavy else 1)

    for n, d, k, heavy, repeats in (
        (500, 384, 128, False, 10),
        (5000, 64, 8, False, 20),
        (500, 10, 3, False, 100),
        (50, 10, 3, False, 100),
        (500, 10, 3, True, 100),
        (50, 10, 3, True, 100),
    ):
        rates = []
        for _ in range(repeats):
            x, new = draw(n, d, heavy), draw(5000, d, heavy)
            calibrated = stats.monitor(x, k)
            own = calibrated.score(x)
            quantiles = np.quantile(own.t2, 0.99), np.quantile(own.spe, 0.99)
            others = [stats.monitor(x, k, limits=limits) for limits in ("theoretical", quantiles)]
            rates.append([monitor.score(new).alarm.mean() for monitor in (calibrated, *others)])
        cells = [f"{np.mean(rate):.1%} ± {np.std(rate):.1%}" for rate in np.transpose(rates)]
        title = f"{n} × {d}, k = {k}, {'Student t(5)' if heavy else 'normal'}"
        print(f"  {title:34}{cells[0]:>16}{cells[1]:>16}{cells[2]:>20}")


def outliers() -> None:
    print("\nDetection of a fault, with 2% of the fitted rows so many deviations out")
    sizes = (0, 6, 10, 15, 1e6)
    print(f"  {'':56}{''.join(f'{size:>8g}' for size in sizes)}")
    rng = np.random.default_rng(0)

    def draw(n: int, d: int, heavy: bool) -> Any:
        """Student t(5) rows get the variances of the normal ones."""
        return rows(rng, n, d) / (np.sqrt(rng.chisquare(5, (n, 1)) / 3) if heavy else 1)

    for n, d, k, heavy, fault in (
        (50, 10, 3, False, 6),
        (100, 10, 3, False, 6),
        (500, 10, 3, False, 6),
        (5000, 64, 8, False, 6),
        (100, 10, 3, True, 10),
        (500, 10, 3, True, 10),
        (5000, 64, 8, True, 12),
    ):
        samples, new = [draw(n, d, heavy) for _ in range(20)], draw(2000, d, heavy)
        new[:, 1] += fault / np.sqrt(2)
        for robust in (True, False):
            rates = np.zeros(len(sizes))
            for x, (i, size) in itertools.product(samples, enumerate(sizes)):
                dirty = x.copy()
                dirty[: n // 50, 0] += size
                rates[i] += stats.monitor(dirty, k, robust=robust).score(new).alarm.mean()
            title = f"{n} × {d}, k = {k}, {'t(5)' if heavy else 'normal'}, fault {fault}, {robust=}"
            print(f"  {title:56}{''.join(f'{rate / len(samples):>8.0%}' for rate in rates)}")


def crowds() -> None:
    print("\nDetection of a fault, with many fitted rows so many deviations out in any variable")
    shares, rng = (0, 0.04, 0.1, 0.2), np.random.default_rng(0)
    print(f"  {'':48}{''.join(f'{share:>8.0%}' for share in shares)}")
    for n, d, k in ((100, 10, 3), (500, 10, 3), (5000, 64, 8)):
        samples, new = [rows(rng, n, d) for _ in range(20)], rows(rng, 2000, d)
        new[:, 1] += 6 / np.sqrt(2)
        for sizes, robust in itertools.product([(10, 30), (5, 8)], (True, False)):
            rates = np.zeros(len(shares))
            for x, (i, share) in itertools.product(samples, enumerate(shares)):
                dirty, count = x.copy(), round(share * n)
                columns, signs = rng.integers(d, size=count), rng.choice([-1, 1], count)
                errors = signs * rng.uniform(*sizes, count) / np.sqrt(columns + 1)
                dirty[rng.permutation(n)[:count], columns] += errors
                rates[i] += stats.monitor(dirty, k, robust=robust).score(new).alarm.mean()
            title = f"{n} × {d}, k = {k}, {sizes}, {robust=}"
            print(f"  {title:48}{''.join(f'{rate / len(samples):>8.0%}' for rate in rates)}")


if __name__ == "__main__":
    print_kernels()
    plt.switch_backend("agg")
    warnings.filterwarnings("ignore", ".*rows lie together")  # their cost shows in the rates
    parts = {part.__name__: part for part in (scoring, plots, alarms, outliers, crowds)}
    for part in sys.argv[1:] or ["scoring", "plots"]:
        parts[part]()
