"""Times of work on a card, which runs behind the host."""

from collections.abc import Callable

import torch

from measure import Entrant, Result, time_once

_ROUNDS, _PATIENCE = 5, 1.5  # the most timed runs of an entrant, and seconds after which they end


def best_time(run: Entrant, on_card: bool) -> float:
    """The best of a few runs, each until the card is idle. Warm it up first."""

    def finished(run: Entrant) -> None:
        run()
        if on_card:
            torch.cuda.synchronize()  # all streams, and so CuPy's too

    finished(lambda: None)
    times: list[float] = []
    while len(times) < _ROUNDS and sum(times) < _PATIENCE:
        times.append(time_once(lambda: finished(run)))
    return min(times)


def measure(name: str, run: Entrant, judge: Callable[..., float], on_card: bool) -> Result:
    """Judge a first run, which is also the warm-up, and time a few more."""
    if on_card:
        torch.cuda.empty_cache()  # other libraries cannot use what torch has set aside
        torch.cuda.reset_peak_memory_stats()
        at_start = torch.cuda.memory_allocated()
    answer, result = run(), Result(name)
    if on_card and not name.endswith(("CuPy", "cuML")):  # torch sees only its own memory
        result.megabytes = (torch.cuda.max_memory_allocated() - at_start) / 2**20
    result.excess = judge(answer)
    result.seconds = best_time(run, on_card)
    return result
