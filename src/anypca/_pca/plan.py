"""The routes from data to eigenpairs, what each would cost, and which to take."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from anypca._backend import DType
from anypca._solvers import costs, covariance, gram, krylov, svd
from anypca._solvers.lanczos import GaveUp
from anypca._solvers.problem import Eigenpairs, Request
from anypca._sources.centred import Centred
from anypca._sources.source import Source

_FEW_FEATURES = 128  # up to which a covariance costs less than a few passes, and than planning
_RISK = 1.12  # an iteration has to win by this much, as the spectrum may be flatter than assumed


class Route(NamedTuple):
    solver: str
    solve: Callable[[Centred, Request], Eigenpairs]
    seconds: float
    bytes: float


class Plan(NamedTuple):
    """A route with the reason for it, and another to take if its iteration proves too slow."""

    route: Route
    reason: str
    fallback: Route | None = None

    def run(self, data: Centred, request: Request) -> tuple[Eigenpairs, "Plan"]:
        """The eigenpairs, and the plan that gave them in the end."""
        if self.fallback is None:
            return self.route.solve(data, request), self
        try:
            return self.route.solve(data, replace(request, budget=self.fallback.seconds)), self
        except GaveUp:
            plan = Plan(self.fallback, "the spectrum proved too flat for the Krylov iteration")
        return plan.run(data, request)


def choose(source: Source, solver: str, k: int, dtype: DType, residual: float) -> Plan:
    """Plan from shapes alone, before any data are read."""
    if source.matrix_eps:
        route = Route("covariance", covariance.solve, 0, 0)
        if solver not in ("auto", "covariance"):
            raise ValueError(f"solver={solver!r} needs the rows, but only their moments are kept.")
        return Plan(route, "only the covariance matrix is known")
    if solver == "auto" and source.n_features <= min(source.n_rows, _FEW_FEATURES):
        return Plan(Route("covariance", covariance.solve, 0, 0), "there are few features")
    candidates, memory = routes(source, k, dtype, residual), source.engine.memory()
    if solver != "auto":
        candidates = [route for route in candidates if route.solver == solver]
        if not candidates:
            raise ValueError(
                f"solver={solver!r} reads whole columns, which this source cannot offer. "
                'Use solver="auto".'
            )
    feasible = sorted((r for r in candidates if r.bytes <= memory), key=lambda route: route.seconds)
    if not feasible:
        remedy = "Ask for fewer components." if solver == "auto" else 'Use solver="auto".'
        raise ValueError(
            f"solver={solver!r} needs about {min(r.bytes for r in candidates) / 2**30:,.0f} GiB of "
            f"memory for {k} components of {source.n_rows} × {source.n_features} data, but the "
            f"device has {memory / 2**30:,.0f} GiB. {remedy}"
        )
    best, *others = feasible
    if solver != "auto":
        return Plan(best, "it was asked for")
    if not others:
        return Plan(best, "no other solver fits in memory")
    ratio = others[0].seconds / best.seconds
    reason = f"it was predicted to be {ratio:.1f}× as fast as the next best, {others[0].solver}"
    return Plan(best, reason, others[0] if best.solver == "krylov" else None)


def routes(source: Source, k: int, dtype: DType, residual: float) -> list[Route]:
    """For `k` components with this relative `residual`, and products in `dtype`."""
    engine, n, d = source.engine, source.n_rows, source.n_features
    batch, length = math.prod(source.batch_shape), source.column_length
    width = 2 if engine.eps(dtype) < 1e-10 else 1
    values = batch * max(n, length or 0) * d
    flop = width * engine.rates.flop
    read = values * width * engine.rates.read * source.read_cost

    def product(vectors: int) -> float:
        return read + values * 4 * vectors * flop * source.product_cost

    def direct(size: int, effort: float) -> tuple[float, float]:
        effort *= engine.products.gram_effort(size, dtype)
        forming = read + values * size * flop * effort + batch * size**2 * 40 * engine.rates.read
        full, iterative = costs.leading_eigenpairs(engine, size, k, residual, batch)
        return forming + min(full, iterative), batch * size**2 * 8 * 5

    def iterative(size: int) -> tuple[float, float]:
        seconds, block = costs.lanczos(engine, size, k, residual, product, batch)
        return read + _RISK * seconds, batch * size * min(4 * k + 8 * block, size) * 8 * 3

    def from_the_rows(
        name: str, solver: Callable[..., Eigenpairs], cost: tuple[float, float]
    ) -> Route:
        lifting = product(k) / 2 + batch * k * d * 10 * engine.rates.read
        solve = partial(gram.solve, solver=solver)
        return Route(name, solve, cost[0] + read + lifting, cost[1] + batch * k * d * 8 * width)

    lanczos = partial(krylov.solve, cost=product)
    short = min(n, d)
    per_value = 40 * (short * engine.rates.flop + engine.rates.read)
    dense_svd = read + values * per_value + 4 * batch * costs.eigh(engine, short)
    found = [
        Route("covariance", covariance.solve, *direct(d, source.gram_cost)),
        Route("svd", svd.solve, dense_svd, batch * min(n, 4 * d) * d * 8 * 4),
    ]
    iteration = Route("krylov", lanczos, *iterative(d))
    if length is not None:
        found.append(from_the_rows("gram", covariance.solve, direct(length, 1)))
        if length < d:
            across = from_the_rows("krylov", lanczos, iterative(length))
            iteration = min(iteration, across, key=lambda route: route.seconds)
    return [*found, iteration]
