"""Which method a fit takes. It is planned from shapes alone, before any data are read."""

import math
from bisect import bisect_left
from typing import NamedTuple, NoReturn

from anypca._linalg.memory import has_room, require_memory
from anypca._pca import costs
from anypca._pca.costs import Workload
from anypca._pca.methods import METHODS, Method, Solver

_FEW_FEATURES = 128  # up to which a covariance costs less than a few passes, and than planning


class Candidate(NamedTuple):
    method: Method
    seconds: float  # infinite if it has no room for the expected count
    affordable: float  # the most components that it has room for


class Plan(NamedTuple):
    """The methods to try in turn, and the reason for the first."""

    candidates: list[Candidate]
    reason: str
    expected: int  # the count that they are priced for

    @property
    def method(self) -> Method:
        return self.candidates[0].method

    def budget(self, workload: Workload) -> float:
        """The modelled seconds after which the first method should make way for the second.

        That happens on a flat spectrum, which slows any iteration inside the second one too.
        """
        second = min(self.candidates[1:], key=lambda each: each.seconds, default=None)
        if not self.method.iterates or second is None or second.seconds >= costs.LAST_RESORT:
            return math.inf
        return second.method.cost(workload.if_flat(), self.expected).seconds

    def fallback(self, reason: str, count: int = 1) -> "Plan":
        """The remaining methods that have room for `count` components. There may be none."""
        remaining = [each for each in self.candidates[1:] if each.affordable >= count]
        return Plan(remaining, reason, self.expected)


def make_plan(
    workload: Workload, solver: Solver, count: int, share: float | None, has_guesses: bool = False
) -> Plan:
    """For `count` components, or for a `share` of the variance that takes at most so many."""
    source = workload.source
    # A share's count is unknown, so plan for what variances that fall as 1/i would need.
    expected = count if share is None else math.ceil(count**share)
    methods = _methods_named(workload, solver)
    if solver == "auto" and source.n_features <= min(source.n_rows, _FEW_FEATURES):
        covariance = next(method for method in methods if method.needs_covariance)
        if has_room(source.engine, covariance.cost(workload, count).bytes):
            return Plan([Candidate(covariance, 0.0, count)], "there are few features", expected)

    priced = sorted(
        (
            _candidate(workload, method, expected, None if share is None else count)
            for method in methods
        ),
        key=lambda each: (each.seconds, -each.affordable),
    )
    if has_guesses and any(c.method.takes_guesses and c.seconds < math.inf for c in priced):
        priced = [c for c in priced if c.method.takes_guesses or not c.method.iterates]
    candidates: list[Candidate] = []
    for each in priced:  # a solver that works from either side takes the better one
        if each.affordable and all(each.method.solver != c.method.solver for c in candidates):
            candidates.append(each)
    if not candidates:
        refuse(workload, solver, count if share is None else 1, is_share=False)
    return Plan(candidates, _reason(workload, solver, candidates), expected)


def _methods_named(workload: Workload, solver: Solver) -> list[Method]:
    methods = [method for method in METHODS if solver in ("auto", method.solver)]
    if workload.source.matrix_eps:
        methods = [method for method in methods if method.needs_covariance]
        lack = "needs the rows, but only their moments are kept."
    else:
        methods = [method for method in methods if method.is_offered(workload.source)]
        lack = 'reads whole columns, which this source cannot offer. Use solver="auto".'
    if not methods:
        raise ValueError(f"solver={solver!r} {lack}")
    return methods


def _candidate(workload: Workload, method: Method, expected: int, most: int | None) -> Candidate:
    """If the count is only known to be at `most` so large, find how large a one has room."""

    def lacks_room(count: int) -> bool:
        return not has_room(workload.source.engine, method.cost(workload, count).bytes)

    cost = method.cost(workload, expected)
    is_feasible = has_room(workload.source.engine, cost.bytes)
    if most is None:
        affordable = expected if is_feasible else 0
    elif lacks_room(most):
        affordable = bisect_left(range(1, most), True, key=lacks_room)
    else:
        affordable = most
    return Candidate(method, cost.seconds if is_feasible else math.inf, affordable)


def _reason(workload: Workload, solver: Solver, candidates: list[Candidate]) -> str:
    best, *others = candidates
    if workload.source.matrix_eps:
        return "only the covariance matrix is known"
    if solver != "auto":
        return "it was asked for"
    if not others or others[0].seconds >= costs.LAST_RESORT:
        return "no other solver has room on the device"
    ratio, runner_up = others[0].seconds / best.seconds, others[0].method.solver
    return f"it was predicted to be {ratio:.1f}× as fast as the next best, {runner_up}"


def refuse(workload: Workload, solver: Solver, count: int, is_share: bool) -> NoReturn:
    """Raise the error for a fit of `count` components that no method has room for."""
    source, engine = workload.source, workload.source.engine
    needed = min(method.cost(workload, count).bytes for method in _methods_named(workload, solver))
    shape = " × ".join(map(str, (*source.batch_shape, source.n_rows, source.n_features)))
    task = f"Finding {count} components of {shape} data with solver={solver!r}"
    remedy = "Ask for fewer components"
    if is_share:
        task, remedy = f"The share takes at least {count} components. {task}", "Lower the share"
    if solver != "auto":
        remedy = 'Use solver="auto"'
    if needed == math.inf:
        raise ValueError(
            f"{task} takes a wider decomposition than this device's limit of "
            f"{engine.decompose.widest_eigh}. {remedy}, or move the data to the CPU."
        )
    if source.batch_shape:
        remedy += ", or fit a part of the batch at a time"
    require_memory(engine, needed, task, f"{remedy}.")
    raise ValueError(f"{task} needs all of the memory that is available. {remedy}.")
