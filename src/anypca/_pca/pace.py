"""How block Lanczos spends its work: the width of its blocks, when it checks, when it gives up."""

import math
from dataclasses import dataclass

from anypca._linalg.eigenpairs import Ritz, Verdict
from anypca._pca.costs import SHORTEST_RESTART, Iteration, residual_digits, restart_length

_WIDENING = 4  # a block that was too narrow grows so much, to start again seldom
_EARLY_CHECK = 5  # steps after which a flat spectrum shows, while giving up still saves much
# Where steps are cheap, the first check waits for this share of the vectors that are expected,
# but for no more than twice the fewest, as a steep spectrum needs just those.
_FIRST_CHECK = 0.8
_VECTORS_PER_PAIR = 1.6  # a missing pair takes at least one more vector, and mostly about two
# Where a check costs more than a step, it is better to assume what a slowly falling spectrum takes.
_VECTORS_PER_SLOW_PAIR = 3.2
# On a flat spectrum, a missing pair takes this share of the vectors so far for each wanted one.
_LATER_PAIRS = 0.6
_CHECK_INTERVAL = 1 / 16  # of the basis: checking more often would cost more than it can save
_OVERRUN = 1.5  # of its budget, at which a run gives up however little seems to be left
# Random rows beside guesses: at least so many, and so many for each pair and for each digit of the
# residual. So wide a block needs half the passes of one without guesses.
_FEWEST_PROBES, _PROBES_PER_PAIR, _PROBES_PER_DIGIT = 32, 0.5, 9
_HOPELESS = 50  # times as many vectors as would span the whole space
# A spectrum is flat if the second half of the steps has lowered the edge of its unresolved part by
# less than the first factor, and the last wanted value is within the second factor of that edge.
_FLAT_EDGE_DROP, _FLAT_EDGE_DISTANCE = 1.08, 1.05


class GaveUp(Exception):
    """A solver cannot finish at the cost that was planned. The message says why."""


@dataclass(frozen=True)
class Pace:
    """For an `iteration` that has `memory` bytes, and gives up at `budget` modelled seconds."""

    iteration: Iteration
    memory: float
    budget: float = math.inf

    def start(self, count: int, narrower: int | None = None) -> tuple[int, int]:
        if narrower is not None:
            width = min(_WIDENING * narrower, 2 * count)  # which holds all copies that can matter
            return width, count + width
        iteration, (_, width) = self.iteration, self.iteration.best(count)
        length = count + 2 * width
        if iteration.engine.on_host and iteration.check_is_dearer(length, width):
            later = int(_FIRST_CHECK * iteration.length(count, width))
            length = min(max(length, later), 2 * length, self.longest(count, width))
        if_flat = iteration._replace(is_flat=True).length(count, width)
        may_give_up = iteration.seconds(count, if_flat, width) > self.budget
        return width, min(length, _EARLY_CHECK * width) if may_give_up else length

    def start_from(self, guesses: int, count: int) -> tuple[int, int, int]:
        """Guesses beyond the wanted count help as much as further probes would."""
        digits, (_, plain_width) = (
            residual_digits(self.iteration.residual),
            self.iteration.best(count),
        )
        probes = max(_FEWEST_PROBES, _PROBES_PER_PAIR * count, _PROBES_PER_DIGIT * digits)
        probes = max(int(probes), plain_width)
        used = min(guesses, count + probes)
        return used, used + probes, count + used + probes

    def usual_length(self, count: int, width: int) -> int:
        """Room that is never used takes no memory on the host, but does on a device."""
        is_free = self.iteration.engine.on_host
        return min(restart_length(count, width), self.longest(count, width)) if is_free else 0

    def longest(self, count: int, width: int) -> int:
        return int(
            min(max(restart_length(count, width), SHORTEST_RESTART), self._room(count, width))
        )

    def stride(self, ritz: Ritz, verdict: Verdict, length: int) -> int:
        self._check_budget(ritz, verdict)
        per_pair = _VECTORS_PER_PAIR
        if _is_flat(ritz, verdict.wanted):
            per_pair = max(per_pair, _LATER_PAIRS * ritz.multiplied / verdict.wanted)
        stride = per_pair * verdict.missing - ritz.width
        if self.iteration.check_is_dearer(ritz.length + stride, ritz.width):
            stride = max(per_pair, _VECTORS_PER_SLOW_PAIR) * verdict.missing
            expected = self.iteration.length(verdict.wanted, ritz.width)
            if self.iteration.engine.on_host and ritz.multiplied < expected / 2:
                stride = min(stride, expected - ritz.multiplied)  # so early a guess is rough
        stride = max(stride, _CHECK_INTERVAL * ritz.length)
        if verdict.is_a_guess:  # a guess from a short basis can be far too high
            stride = min(stride, ritz.length)
        # A check makes a device wait, which costs more than a basis that is restarted late.
        most = self.longest if self.iteration.engine.on_host else self._room
        return int(max(min(stride, most(verdict.wanted, ritz.width) - length), 1))

    def _room(self, count: int, width: int) -> float:
        """The vectors that fit, but no fewer than a restart needs to make progress."""
        iteration = self.iteration
        fitting = min(self.memory / iteration.vector_bytes, iteration.engine.decompose.widest_eigh)
        return max(fitting, count + 4 * width)

    def _check_budget(self, ritz: Ritz, verdict: Verdict) -> None:
        iteration, width = self.iteration, ritz.width
        multiplied = ritz.multiplied
        if self.budget == math.inf:
            if multiplied > _HOPELESS * max(iteration.size, SHORTEST_RESTART):
                raise ArithmeticError("The iteration does not converge. Pass a larger tol.")
            return
        k, is_flat = verdict.wanted, _is_flat(ritz, verdict.wanted)
        expected = iteration._replace(is_flat=is_flat).length(k, width)
        if ritz.probes is not None and not is_flat:  # that length is for a start without guesses
            expected = multiplied + width
        expected = max(expected, multiplied + _VECTORS_PER_PAIR * verdict.missing)
        spent, total = (iteration.seconds(k, length, width) for length in (multiplied, expected))
        if spent > _OVERRUN * self.budget or total - spent > self.budget:
            raise GaveUp("the spectrum proved too flat for the Krylov iteration")


def _is_flat(ritz: Ritz, count: int) -> bool:
    """Whether the spectrum's unresolved part has stopped shrinking, and covers wanted values."""
    steps, edge = len(ritz.edges), ritz.edges[-1]
    last_wanted = ritz.values[..., min(count, ritz.length) - 1, :].min()
    has_stalled = steps > 2 and ritz.edges[steps // 2] < _FLAT_EDGE_DROP * edge
    return bool(has_stalled and last_wanted < _FLAT_EDGE_DISTANCE * edge)
