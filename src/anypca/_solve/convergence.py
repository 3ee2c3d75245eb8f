"""The stopping rules of block Lanczos. docs/error-model.md derives them.

They work on the host, with the few numbers that describe the Ritz pairs.
"""

import math
from dataclasses import dataclass

import numpy as np

from anypca._backend import HostArray, Row
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import STABLE_ROUNDING, Eigenpairs, Ritz, Verdict, first_false
from anypca._linalg.transfer import to_host
from anypca._solve.direct import RefinementRule
from anypca._solve.request import Request, Share, TooMany, top_of
from anypca._solve.rounding import leading_diagonal, spread
from anypca._solve.share import count_for_share, variance_to_reach

# The share of each bound that an iteration may use up. The rest is left to rounding.
ITERATION_MARGIN = 1 / 2
# The count to start from for a share. It is corrected at the first check.
_FIRST_GUESS = 32
# A block can tell as many close eigenvalues apart as it is wide, but the last few only slowly. It
# is trusted with this share of them.
_BLOCK_REACH = 3 / 4
# Ritz values give a gap only roughly, so it has to be this many residuals wide to be believed.
_CLEAR_GAP = 10
# Ritz values may be copies of one eigenvalue if they are within this many of their uncertainties.
_COPY_DISTANCE = 4
# In ε·√(spread·quotient): the rounding of a product whose scores cancel, as those of a small
# component among large columns do. Data with few distinct values come near it.
CANCELLATION_ROUNDING = 25
# 32 Gaussian rows hold less than this share of their usual part of a direction about once in three
# million times, and more rows still less often.
_LEAST_PROBED = 0.45
# Another stage would gain little precision for a value above this share of the stage's first.
_SAME_STAGE = 1 / 16
# The share of each bound that drift may use up, and the most drift whatever the bounds are, up to
# which one projection removes it to well within rounding.
_DRIFT_MARGIN, _MOST_DRIFT = 1 / 16, 1e-5
_DRIFT_ANGLE = 1 / 4  # likewise, of the bound on the orthogonality of lifted components


@dataclass(frozen=True)
class LanczosRule:
    """For products of the precision `product_eps`, and a basis of the precision `basis_eps`."""

    request: Request
    size: int
    product_eps: float
    basis_eps: float
    margin: float = ITERATION_MARGIN
    spare: int = 0  # pairs to find beyond the wanted ones
    locked: HostArray | None = None  # the values from earlier stages, if there can be later ones

    @property
    def _earlier(self) -> int:
        """How many pairs are locked."""
        return 0 if self.locked is None else self.locked.shape[-2]

    @property
    def count(self) -> int:
        count = self.request.count - self._earlier
        return count if self.request.share is None else min(count, _FIRST_GUESS)

    def judge(self, ritz: Ritz) -> Verdict:
        contract, share = self.request.contract, self.request.share
        known = ritz.values if self.locked is None else np.concat([self.locked, ritz.values], -2)
        needed = self.request.count if share is None else self._count_for(share, ritz, known[:, 0])
        wanted = needed if share is None else int(min(needed, share.affordable))
        k = min(max(wanted + self.spare - self._earlier, 1), self.size - self._earlier)
        # The pairs beyond the wanted ones show the gap below them.
        if not ritz.is_complete and ritz.length < k + ritz.width:
            return Verdict(k, k + ritz.width - ritz.length, is_a_guess=share is not None)

        values, residuals = ritz.values[..., :k, :], ritz.residuals[..., :k, :]
        top, errors = top_of(HOST, abs(known)), _value_errors(ritz, k, self.size)
        bounds = contract.variance_bound(values, top)
        residual_bounds = contract.residual_bound(values, top)
        noise, drift = self.noise(values, ritz.quotients[..., :k, :]), ritz.drift * top
        is_final = is_resolved(values, noise, bounds) if self.locked is not None else np.True_
        has_converged = errors + drift <= self.margin * bounds
        has_converged &= residuals + drift <= self.margin * residual_bounds
        # A spare pair that is only the matrix's rounding never settles, and shows the gap as it is.
        is_spare = np.arange(k)[:, None] >= wanted - self._earlier
        has_converged |= is_spare & (abs(values) + residuals <= noise)
        # What this stage cannot resolve is left to a later one.
        if missing := int(np.max(np.count_nonzero(is_final & ~has_converged, axis=-2))):
            harmless = self._harmless_drift(values, np.minimum(bounds, residual_bounds), top)
            return Verdict(k, missing, harmless_drift=harmless)
        noise = noise + drift
        if _may_hide_copies(ritz, k, residuals + noise, bounds):
            return Verdict(k, 0, needs_wider_block=True)
        if _may_lack_a_direction(ritz, values + bounds + noise, is_final, self.size):
            return Verdict(k, missing=1)
        errors = np.minimum(errors, residuals) + drift
        if share is not None and np.all(is_final):
            if self._count_is_in_doubt(share, known[: self._earlier + k, 0], errors[:, 0]):
                return Verdict(k, missing=1)
            if needed > wanted:
                raise TooMany(wanted + 1)
        return Verdict(k, 0, errors)

    def noise(self, values: HostArray, quotients: HostArray) -> HostArray:
        """The rounding of Ritz values: from the products behind each, and from decomposing H."""
        return STABLE_ROUNDING * (
            self.product_eps * quotients + self.basis_eps * abs(values[..., :1, :])
        )

    def _harmless_drift(self, values: HostArray, bounds: HostArray, top: HostArray) -> float:
        """A drift changes H by as much, relative to the largest value.

        A share may yet want smaller values, and one product's rounding would soon exceed less.
        """
        allowed = _DRIFT_MARGIN * bounds
        if self.request.will_be_lifted:  # which turns an error in H into an angle
            angle = _DRIFT_ANGLE * self.request.contract.orthogonality
            allowed = np.minimum(allowed, angle * values)
        drift = min(float(np.min(allowed / top)), _MOST_DRIFT)
        is_of_use = self.request.share is None and drift > STABLE_ROUNDING * self.product_eps
        return drift if is_of_use else 0.0

    def _count_is_in_doubt(self, share: Share, known: HostArray, errors: HostArray) -> bool:
        """Ritz values are too small by their errors, so fewer may in truth reach the share."""
        ceilings = known + np.pad(errors, (self._earlier, 0))
        fewest, most = (
            count_for_share(values, share.total, share.fraction, self.request.contract.eps)
            for values in (ceilings, known)
        )
        return fewest < most

    def _count_for(self, share: Share, ritz: Ritz, known: HostArray) -> int:
        """How many pairs the share takes, as far as the `known` values tell."""
        request, eps = self.request, self.request.contract.eps
        count = count_for_share(known, share.total, share.fraction, eps)
        goal = variance_to_reach(share.total, share.fraction, eps)
        if count > len(known):
            # Ritz values are rough past their middle, but the missing eigenvalues lie below that.
            count = _extrapolate(known, goal, known[len(known) // 2])
        if min(count, request.count) > share.affordable:
            # No eigenvalue is hidden before the first cluster, or lies above it after that.
            crowded = _fills_a_block(ritz.values, ritz.residuals, ritz.width)
            trusted = int(np.argmax(np.append(crowded[: ritz.length // 2], True))) + 1
            ceilings = np.append(known[: self._earlier], (ritz.values + ritz.residuals)[:trusted])
            if (fewest := _extrapolate(ceilings, goal, ceilings[-1]) - 1) > share.affordable:
                raise TooMany(min(fewest, request.count))
        return min(count, request.count)


def _extrapolate(values: HostArray, goal: float, further: float) -> int:
    """How many values reach the `goal`, if all after the given ones have the size `further`."""
    shortfall = goal - float(np.sum(values))
    if shortfall <= 0:
        return int(np.count_nonzero(np.cumsum(values) < goal)) + 1
    return len(values) + 1 + int(shortfall / max(further, shortfall * math.ulp(1.0)))


def _reach(width: int) -> int:
    return max(int(_BLOCK_REACH * width), 1)


def _value_errors(ritz: Ritz, k: int, size: int) -> HostArray:
    """A Ritz value with the residual r is off by r²/gap (Parlett, 1998, chapter 11).

    A block resolves a cluster that is narrower than itself, so the gap that counts lies beyond
    that. Without such a gap, r may be the trace of a larger eigenvalue that has not been found yet,
    of which a random vector holds a part of only 1/√size.
    """
    values, residuals = ritz.values[..., :k, :], ritz.residuals[..., :k, :]
    beyond = np.minimum(np.arange(k) + _reach(ritz.width), ritz.length - 1)
    gaps = values - ritz.values[..., beyond, :]
    is_clear = gaps > _CLEAR_GAP * residuals
    return residuals * np.where(is_clear, residuals / np.where(is_clear, gaps, 1), size**0.5)


def _fills_a_block(values: HostArray, uncertainties: HostArray, width: int) -> HostArray:
    """For each value, whether it may equal as many of the following as a block is trusted with."""
    reach = _reach(width)
    first, last = (..., slice(0, -reach), slice(None)), (..., slice(reach - 1, -1), slice(None))
    allowed = _COPY_DISTANCE * (uncertainties[first] + uncertainties[last])
    return values[first] - values[last] <= allowed


def _may_hide_copies(ritz: Ritz, k: int, uncertainties: HostArray, bounds: HostArray) -> bool:
    """A block finds no more copies of an eigenvalue than it is wide, and no residual shows that.

    Further copies only matter if they would displace a value that is clearly smaller.
    """
    if ritz.is_complete:
        return False
    values = ritz.values[..., :k, :]
    crowded = _fills_a_block(values, uncertainties, ritz.width)
    last = (values + bounds + uncertainties)[..., -1:, :]
    return bool(np.any(crowded & (values[..., : crowded.shape[-2], :] > last)))


def _may_lack_a_direction(
    ritz: Ritz, ceilings: HostArray, is_final: HostArray | np.bool_, size: int
) -> bool:
    """Guesses can converge at once, though a larger eigenvalue has a vector u that they all lack.

    The probes would hold a part of u of about √(probes/size). The pairs below the final ones bound
    that part, for any eigenvalue above the least of the final `ceilings`.
    """
    if ritz.probes is None or ritz.is_complete:
        return False
    overlaps, last, gram = ritz.probes
    gaps = np.where(is_final, ceilings, np.inf).min(axis=-2, keepdims=True) - ritz.values
    found = gaps[..., : ceilings.shape[-2], :]
    found[...] = np.where(is_final, np.inf, found)
    transfer = overlaps.mT @ (last / gaps)
    squares = np.linalg.trace(transfer @ gram @ transfer.mT)
    return not np.all(squares < _LEAST_PROBED**2 * overlaps.shape[-1] / size)


def is_resolved(values: HostArray, noise: HostArray, bounds: HostArray) -> HostArray:
    """Whether rounding leaves a stage's values within their bounds, or as near as a stage can."""
    return (noise <= (1 - ITERATION_MARGIN) * bounds) | (values >= _SAME_STAGE * values[..., :1, :])


@dataclass(frozen=True)
class KrylovRule(RefinementRule):
    """For Lanczos in stages, on an operator of this `size`."""

    size: int
    product_eps: float
    kept_mean: Row | None  # that comes off only after each product

    def after(self, locked: Eigenpairs) -> LanczosRule:
        values = np.zeros(locked.values.shape)
        if locked.length:
            (values,) = to_host(self.engine, locked.values)
        return self._stage(values)

    def _stage(self, locked: HostArray) -> LanczosRule:
        basis_eps = self.engine.eps(self.engine.wide)
        return LanczosRule(self.request, self.size, self.product_eps, basis_eps, locked=locked)

    def count_resolved(self, found: Eigenpairs, quotients: HostArray) -> int:
        engine, contract = self.engine, self.request.contract
        earlier = found.length - quotients.shape[-2]
        vectors, mean = found.vectors[..., earlier:, :], self.kept_mean
        spreads = spread(engine, vectors, leading_diagonal(engine, found))
        if mean is not None:  # it adds to each column's size, and may round alike in all of them
            spreads += spread(engine, vectors, mean**2) + engine.products.dot(vectors, mean.mT) ** 2
        known, spreads = to_host(engine, found.values, spreads)
        values, top = known[..., earlier:, :], top_of(HOST, known)
        noise = self._stage(known[..., :earlier, :]).noise(values, quotients)
        noise += CANCELLATION_ROUNDING * self.product_eps * np.sqrt(spreads * quotients)
        resolved = is_resolved(values, noise, contract.variance_bound(values, top))
        return earlier + max(first_false(HOST, resolved), 1)
