"""When block Lanczos may stop. docs/error-model.md has the model of rounding.

The criteria work on the host, with the few numbers that describe the Ritz pairs.
"""

import math
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca._linalg import HOST
from anypca._linalg.complex import adjoint
from anypca._solve import judge
from anypca._solve.contract import variance_to_reach
from anypca._solve.lanczos import Ritz
from anypca._solve.pairs import Request, TooMany

# A block can tell as many close eigenvalues apart as it is wide, but the last few only slowly. It
# is trusted with this share of them.
_BLOCK_REACH = 3 / 4
# Ritz values give a gap only roughly, so it has to be this many residuals wide to be believed.
_CLEAR_GAP = 10
# Ritz values may be copies of one eigenvalue if they are within this many of their uncertainties.
_COPY_DISTANCE = 4
# 32 Gaussian rows hold less than this share of their usual part of a direction about once in three
# million times, and more rows still less often.
_LEAST_PROBED = 0.45
# Another stage would gain little precision for a value above this share of the stage's first.
_SAME_STAGE = 1 / 16
# A spectrum is flat if the second half of the steps has lowered the edge of its unresolved part by
# less than the first factor, and the last wanted value is within the second factor of that edge.
_FLAT_EDGE_DROP, _FLAT_EDGE_DISTANCE = 1.08, 1.05


class Verdict(NamedTuple):
    wanted: int  # how many pairs
    missing: int  # how many of those have not converged, or are not there yet
    errors: HostArray | None = None  # of their values, once none is missing
    needs_wider_block: bool = False  # a value may be repeated more often than a block can find it


class Criterion(NamedTuple):
    """For products of the precision `product_eps`, and a basis of the precision `basis_eps`."""

    request: Request
    product_eps: float
    basis_eps: float
    margin: float  # the share of each bound that the iteration may use up. Rounding gets the rest
    spare: int = 0  # pairs to find beyond the wanted ones
    earlier: HostArray | None = None  # the values of earlier stages, if there can be later ones

    @property
    def n_earlier(self) -> int:
        return 0 if self.earlier is None else self.earlier.shape[-2]

    def verdict(self, ritz: Ritz, width: int, dimension: int) -> Verdict:
        """On the pairs from blocks of this `width`, in a space of this `dimension`."""
        request, contract, is_complete = (
            self.request,
            self.request.contract,
            ritz.length == dimension,
        )
        known = ritz.values if self.earlier is None else np.concat([self.earlier, ritz.values], -2)
        needed = (
            request.count if request.share is None else self._count_for_share(ritz, known, width)
        )
        wanted = int(min(needed, request.affordable)) - self.n_earlier
        k = min(max(wanted + self.spare, 1), dimension)
        if not is_complete and ritz.length < k + width:  # the later pairs show the gap below them
            return Verdict(k, k + width - ritz.length)

        values, residuals = ritz.values[..., :k, :], ritz.residuals[..., :k, :]
        top, errors = judge.top_of(HOST, abs(known)), _value_errors(ritz, k, width, dimension)
        bounds, noise = contract.variance_bound(values, top), self.rounding(ritz, k)
        has_converged = errors <= self.margin * bounds
        has_converged &= residuals <= self.margin * contract.residual_bound(values, top)
        if self.earlier is None:  # a pair that is only the matrix's rounding never settles
            has_converged |= abs(values) + residuals <= noise
        # What this stage cannot resolve is left to a later one.
        is_final = self.is_resolved(values, noise, bounds) | (self.earlier is None)
        if missing := int(np.count_nonzero(is_final & ~has_converged, axis=-2).max()):
            return Verdict(k, missing)

        if not is_complete and _may_hide_copies(values, residuals + noise, bounds, width):
            return Verdict(k, 0, needs_wider_block=True)
        ceilings = np.where(is_final, values + bounds + noise, np.inf)
        if not is_complete and _may_lack_a_direction(ritz, ceilings, dimension):
            return Verdict(k, missing=1)
        errors = np.minimum(errors, residuals)
        if request.share is not None and is_final.all():
            # Ritz values are too small by their errors, so fewer may in truth reach the share.
            found = known[: self.n_earlier + k]
            if request.needed(
                found + np.pad(errors, [(self.n_earlier, 0), (0, 0)])
            ) < request.needed(found):
                return Verdict(k, missing=1)
            if needed > request.affordable:
                raise TooMany(int(request.affordable) + 1)
        return Verdict(k, 0, errors)

    def rounding(self, ritz: Ritz, k: int, spreads: HostArray | float = 0.0) -> HostArray:
        """Of the first `k` Ritz values: from the products behind each, and from decomposing H."""
        of_basis = judge.STABLE_ROUNDING * self.basis_eps * abs(ritz.values[..., :1, :])
        return judge.of_products(self.product_eps, spreads, ritz.quotients[..., :k, :]) + of_basis

    def is_resolved(self, values: HostArray, rounding: HostArray, bounds: HostArray) -> HostArray:
        """Whether rounding leaves a stage's values within their bounds, or as near as it can."""
        is_large = values >= _SAME_STAGE * values[..., :1, :]
        return (rounding <= (1 - self.margin) * bounds) | is_large

    def _count_for_share(self, ritz: Ritz, known: HostArray, width: int) -> int:
        """How many pairs the share takes, as far as the `known` values tell."""
        request, known = self.request, known[:, 0]
        goal = variance_to_reach(request.trace, request.share or 1, request.contract.eps)
        # Ritz values are rough past their middle, but the missing eigenvalues lie below that.
        count = min(_extrapolate(known, goal, known[len(known) // 2]), request.count)
        if count > request.affordable:
            # No eigenvalue is hidden before the first cluster, or lies above it after that.
            crowded = _fills_a_block(ritz.values, ritz.residuals, width)
            trusted = int(np.argmax(np.append(crowded[: ritz.length // 2], True))) + 1
            ceilings = np.append(known[: self.n_earlier], (ritz.values + ritz.residuals)[:trusted])
            if (fewest := _extrapolate(ceilings, goal, ceilings[-1]) - 1) > request.affordable:
                raise TooMany(min(fewest, request.count))
        return count


def is_flat(ritz: Ritz, count: int) -> bool:
    """Whether the spectrum's unresolved part has stopped shrinking, and covers wanted values."""
    steps, edge = len(ritz.edges), ritz.edges[-1]
    last_wanted = ritz.values[..., min(count, ritz.length) - 1, :].min()
    has_stalled = steps > 2 and ritz.edges[steps // 2] < _FLAT_EDGE_DROP * edge
    return bool(has_stalled and last_wanted < _FLAT_EDGE_DISTANCE * edge)


def _extrapolate(values: HostArray, goal: float, further: float) -> int:
    """How many values reach the `goal`, if all after the given ones have the size `further`."""
    if (reached := np.cumsum(values) >= goal).any():
        return int(np.argmax(reached)) + 1
    shortfall = goal - float(np.sum(values))
    return len(values) + 1 + int(shortfall / max(further, shortfall * math.ulp(1.0)))


def _reach(width: int) -> int:
    return max(int(_BLOCK_REACH * width), 1)


def _value_errors(ritz: Ritz, k: int, width: int, dimension: int) -> HostArray:
    """A Ritz value with the residual r is off by r²/gap (Parlett, 1998, chapter 11).

    A block resolves a cluster that is narrower than itself, so the gap that counts lies beyond
    that. Without such a gap, r may be the trace of a larger eigenvalue that has not been found yet,
    of which a random vector holds a part of only 1/√dimension.
    """
    values, residuals = ritz.values[..., :k, :], ritz.residuals[..., :k, :]
    beyond = np.minimum(np.arange(k) + _reach(width), ritz.length - 1)
    gaps = values - ritz.values[..., beyond, :]
    return residuals * np.where(gaps > _CLEAR_GAP * residuals, residuals / gaps, dimension**0.5)


def _fills_a_block(values: HostArray, uncertainties: HostArray, width: int) -> HostArray:
    """For each value, whether it may equal as many of the following as a block is trusted with."""
    reach = _reach(width)
    first, last = (..., slice(0, -reach), slice(None)), (..., slice(reach - 1, -1), slice(None))
    allowed = _COPY_DISTANCE * (uncertainties[first] + uncertainties[last])
    return values[first] - values[last] <= allowed


def _may_hide_copies(
    values: HostArray, uncertainties: HostArray, bounds: HostArray, width: int
) -> bool:
    """A block finds no more copies of an eigenvalue than it is wide, and no residual shows that.

    Further copies only matter if they would displace a value that is clearly smaller.
    """
    crowded = _fills_a_block(values, uncertainties, width)
    last = (values + bounds + uncertainties)[..., -1:, :]
    return bool(np.any(crowded & (values[..., : crowded.shape[-2], :] > last)))


def _may_lack_a_direction(ritz: Ritz, ceilings: HostArray, dimension: int) -> bool:
    """Guesses can converge at once, though a larger eigenvalue has a vector u that they all lack.

    The probes G would hold a part of u of about √(probes/dimension). For Ritz pairs (θ, y) with the
    residual vectors r, that part is G·u = Σ (G·y)·(r·u) / (λ − θ). A missed u is orthogonal to the
    converged pairs, so only those without a finite ceiling count. Their terms are largest for the
    least λ that would break the contract, which is the least of the `ceilings`.
    """
    if not (probes := ritz.overlaps.shape[-1]):
        return False
    gaps = ceilings.min(axis=-2, keepdims=True) - ritz.values
    gaps[..., : ceilings.shape[-2], :][ceilings < np.inf] = np.inf
    parts = adjoint(ritz.overlaps) @ (ritz.last / gaps)
    squares = np.linalg.trace(parts @ ritz.remainder_gram @ adjoint(parts)).real
    return not np.all(squares < _LEAST_PROBED**2 * probes / dimension)
