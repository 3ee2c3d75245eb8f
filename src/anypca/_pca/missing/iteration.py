"""Variational steps until they settle, with Anderson's (1965) extrapolation to shorten the way."""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca._pca.missing.variational import Posterior, Problem, Sums, free_energy, update

_MOST_STEPS = 1000  # a fit that the cells determine well takes a few dozen at most
_HISTORY = 12  # steps to extrapolate from. Older ones describe a region that has been left
_FALL = 4  # of the noise, after which it may no longer hide the factors that have faded under it
_INDEPENDENT = 1e-10  # steps count as dependent below this singular value, relative to the largest


class Estimate(NamedTuple):
    posterior: Posterior
    sums: Sums  # under this posterior
    change: float  # that one more step would make, as a share of the deviations
    converged: bool
    free_energy: float


def solve(problem: Problem, start: Posterior, tol: float) -> Estimate:
    """Iterate until a step changes no parameter by more than `tol`, or the evidence stalls."""
    posterior = plain = update(problem, start, problem.expect(start), start)
    history: list[tuple[HostArray, HostArray]] = []
    energies = [np.inf] * _HISTORY
    noise = posterior.noise
    stalled = start.coefficients.size**0.5  # less than the parameters' own errors are worth
    for _ in range(_MOST_STEPS):
        if np.mean(noise / plain.noise) > _FALL:
            noise = plain.noise
            if plain.strengths()[0].min() < 1:  # which would take many steps to grow back
                start = plain.graded(least=1)
                posterior = plain = update(problem, start, problem.expect(start), start)
                history, energies = [], [np.inf] * _HISTORY
        sums = problem.expect(posterior)
        energy, rounding = free_energy(problem, posterior, sums)
        if posterior is not plain and not energy <= energies[-1] + rounding:
            posterior, history = plain, []  # a plain step never raises the free energy
            continue
        plain = update(problem, posterior, sums, start)
        history = [*history[-_HISTORY:], (_as_vector(posterior), _as_vector(plain))]
        following = _extrapolated(problem, history, plain) if history[1:] else plain
        change = max(_change(problem, posterior, each) for each in (plain, following))
        converged = change <= tol or energies[-_HISTORY] - energy < stalled
        estimate = Estimate(posterior, sums, change, converged, energy)
        if converged:
            break
        posterior = following
        energies.append(energy)
    return estimate


def _importance(posterior: Posterior) -> HostArray:
    """What a move of each row of the coefficients is multiplied by, to give a relative change."""
    squares = posterior.coefficients**2 @ (1 / posterior.noise)
    importance = squares**0.5 / (squares + 1)
    importance[0] = (squares[1:].max() + 1) ** -0.5
    return importance[:, None] / posterior.noise**0.5


def _change(problem: Problem, before: Posterior, after: Posterior) -> float:
    moves = (after.coefficients - before.coefficients) * _importance(before)
    noise_moves = (abs(after.noise - before.noise) - problem.least_noise) / (2 * before.noise)
    return float(max(np.linalg.norm(moves, axis=1).max(), noise_moves.mean()))


def _as_vector(posterior: Posterior) -> HostArray:
    """The covariances are left to follow, as their history would take too much memory."""
    return np.append(posterior.coefficients, posterior.noise**0.5)


def _extrapolated(
    problem: Problem, history: list[tuple[HostArray, HostArray]], latest: Posterior
) -> Posterior:
    """The combination of the steps' results for which that of their changes is shortest."""
    shape = latest.coefficients.shape
    importance = np.append(_importance(latest), (shape[1] * latest.noise) ** -0.5)
    starts, results = map(np.array, zip(*history, strict=True))
    changes = (results - starts) * importance
    shares = np.linalg.lstsq((changes[:-1] - changes[-1]).T, -changes[-1], _INDEPENDENT)[0]
    vector = results[-1] + shares @ (results[:-1] - results[-1])
    *coefficients, deviations = vector.reshape(-1, shape[1])
    return latest._replace(
        coefficients=np.array(coefficients), noise=problem.floored(deviations**2)
    )
