"""Running block Lanczos until its pairs have converged: when to check, restart and give up."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import HOST
from anypca._linalg.complex import adjoint, squared
from anypca._linalg.memory import has_room
from anypca._linalg.transfer import decomposed, to_device, to_host
from anypca._solve import judge, lanczos, prices
from anypca._solve.convergence import Criterion, Verdict, is_flat
from anypca._solve.judge import Estimate
from anypca._solve.lanczos import Ritz
from anypca._solve.pairs import Eigenpairs, GaveUp

_FIRST_GUESS = 32  # the count to start from for a share. It is corrected at the first check
_EARLY_CHECK = 5  # steps after which a flat spectrum shows, while giving up still saves much
# Between checks, the vectors grow by at least this share. It is larger where the spectrum is flat,
# as progress is slow, and on a device, which a check makes wait.
_GROWTH, _FLAT_GROWTH, _DEVICE_GROWTH = 1 / 16, 1 / 5, 1 / 2
_VECTORS_PER_MISSING_PAIR = 1.6
_WIDENING = 4  # a block that was too narrow grows so much, to start again seldom
_SHORTEST_RESTART = 256  # a shorter basis costs so little that restarting it only loses
_KEPT_SHARE = 1 / 5  # of the unwanted vectors at a restart. More hardly save a step
# What rounding has left of the locked pairs in their complement passes for pairs of a later stage.
# Refinement removes those, so such a stage seeks this many more.
_SPARE = 8
_OVERRUN = 1.5  # of its budget, at which a run gives up however little seems to be left
_HOPELESS = 50  # times as many vectors as would span the whole space
# Random rows beside guesses: at least so many, and so many for each pair and for each digit of the
# residual. So wide a block needs half the passes of one without guesses.
_FEWEST_PROBES, _PROBES_PER_PAIR, _PROBES_PER_DIGIT = 32, 0.5, 9


class Iteration(NamedTuple):
    """On a symmetric matrix C whose largest entries are about 1, for up to `budget` seconds."""

    multiply: Callable[[Rows], Rows]  # V·C
    price: prices.Lanczos
    budget: float = math.inf

    def run(
        self, criterion: Criterion, locked: Rows, guesses: Rows = None
    ) -> tuple[Ritz, HostArray, Rows]:
        """In the complement of the orthonormal rows `locked`.

        It gives the last Ritz pairs, and the errors and vectors of the wanted ones. Only the
        vectors are on the engine.
        """
        engine, request = self.price.engine, criterion.request
        rng = np.random.default_rng([request.seed, criterion.n_earlier])
        k = request.count - criterion.n_earlier
        k = k if request.share is None else min(k, _FIRST_GUESS)
        width, guesses = self._first_block(k, guesses)
        space = lanczos.start(engine, locked, width, guesses, rng)
        stride = self._first_stride(k, width, guesses is not None)
        while True:
            space = lanczos.grown(engine, space, self.multiply, stride, rng)
            inputs = lanczos.ritz_inputs(engine, space)
            ritz = Ritz(*decomposed(engine, space.length, lanczos.ritz_pairs, *inputs)[0])
            if space.length == space.dimension:  # what remains is only rounding
                ritz = ritz._replace(residuals=0 * ritz.residuals)
            verdict = criterion.verdict(ritz, space.width, space.dimension)
            k = verdict.wanted

            if verdict.errors is not None:
                (coefficients,) = to_device(engine, ritz.coefficients[..., :k, :])
                return ritz, verdict.errors, engine.products.matmul(coefficients, space.basis)
            if verdict.needs_wider_block:
                width = min(_WIDENING * width, 2 * k)  # which holds all copies that can matter
                space, stride = lanczos.start(engine, locked, width, None, rng), k + width
                continue
            self._check_budget(ritz, verdict, width)
            # A basis that is nearly full would need another check only to be restarted.
            longest = self._longest(k, width)
            if space.length + width + min(verdict.missing, (longest - k) // 4) > longest:
                keep = _worth_keeping(ritz, k, width)
                space = lanczos.restarted(engine, space, Ritz(*to_device(engine, *ritz)), k, keep)
            room = (longest - space.length) // width * width  # as it grows by whole blocks
            stride = max(min(self._stride(ritz, verdict, width), room), 1)

    def run_in_stages(
        self, criterion: Criterion, variances: HostArray, mean: HostArray
    ) -> Estimate:
        """A product is only accurate relative to the largest eigenvalue that it involves.

        So a steep spectrum is found in stages. The pairs that one has resolved are locked, and the
        next runs in their orthogonal complement (Saad, 2011, chapter 4). Pairs of different stages
        are still coupled, so they get an infinite residual, which calls for refinement.

        `variances` are the diagonal of C, or infinite where that is not known. Each product
        subtracts the row `mean` only afterwards.
        """
        engine, contract = self.price.engine, criterion.request.contract
        guesses: Rows = criterion.request.guesses
        guesses = guesses if guesses is None else engine.convert(guesses, engine.wide)
        batch_shape = variances.shape[:-2]
        column = np.zeros((*batch_shape, 0, 1))
        none = np.zeros((*batch_shape, 0, self.price.size), mean.dtype)  # complex, if C is
        locked = Eigenpairs(column, none, column, column)
        while True:
            criterion = criterion._replace(earlier=locked.values, spare=min(locked.length, _SPARE))
            has_guesses = guesses is not None and guesses.shape[-2] > locked.length
            left = guesses[..., locked.length :, :] if has_guesses else None
            ritz, errors, vectors = self.run(criterion, to_device(engine, locked.vectors)[0], left)
            k, (vectors,) = errors.shape[-2], to_host(engine, vectors)
            stage = Eigenpairs(ritz.values[..., :k, :], vectors, errors, ritz.residuals[..., :k, :])
            found = locked.joined(stage) if locked.length else stage

            diagonal = judge.leading_diagonal(HOST, found.values, found.vectors)
            twins = judge.leading_twins(HOST, found.values, found.vectors, variances)
            diagonal *= np.maximum(twins, 1)
            # The mean adds to each column's size, and may round alike in all of them.
            spreads = judge.spread(HOST, vectors, diagonal + squared(mean))
            spreads += squared(vectors @ adjoint(mean))
            rounding = criterion.rounding(ritz, k, spreads)
            bounds = contract.variance_bound(stage.values, judge.top_of(HOST, found.values))
            resolved = count_leading(criterion.is_resolved(stage.values, rounding, bounds))
            if resolved == k and not locked.length:
                return Estimate(found, rounding)
            if resolved == k or locked.length + resolved >= criterion.request.count:
                return Estimate(found._replace(residual=found.residual + np.inf), 0 * found.error)
            locked = found.leading(locked.length + max(resolved, 1))

    def _first_block(self, k: int, guesses: Rows) -> tuple[int, Rows]:
        """Its width, and the guesses in it. Those beyond `k` help as much as probes would."""
        width = self.price.width(k)
        if guesses is None:
            return width, None
        probes = max(_FEWEST_PROBES, _PROBES_PER_PAIR * k, _PROBES_PER_DIGIT * self.price.digits)
        probes = max(int(probes), width)
        used = min(guesses.shape[-2], k + probes)
        return used + probes, guesses[..., :used, :]

    def _first_stride(self, k: int, width: int, has_guesses: bool) -> int:
        if has_guesses:
            return k + width
        if_flat = prices.FLAT_SLOWDOWN * self.price.vectors(k, width)
        may_give_up = self.price.seconds(if_flat, k, width) > self.budget
        return min(k + 2 * width, _EARLY_CHECK * width) if may_give_up else k + 2 * width

    def _stride(self, ritz: Ritz, verdict: Verdict, width: int) -> int:
        """The vectors to add before the next check, which may cost at most twice what they do."""
        price, k = self.price, verdict.wanted
        growth = _FLAT_GROWTH if is_flat(ritz, k) else _GROWTH
        stride = max(
            _VECTORS_PER_MISSING_PAIR * verdict.missing - width,
            width
            * prices.eigh(price.engine, ritz.length, price.batch)
            / price.step(k).of(width)
            / 2,
            (growth if price.engine.on_host else _DEVICE_GROWTH) * len(ritz.edges) * width,
        )
        return int(min(stride, ritz.length))  # a share's count can be far too high at first

    def _longest(self, k: int, width: int) -> int:
        """The most vectors in the basis."""
        engine, per_vector = self.price.engine, self.price.vector_bytes
        usual = max(prices.restart_length(k, width), _SHORTEST_RESTART)
        fitting = usual if has_room(engine, usual * per_vector) else engine.memory() / per_vector
        return int(
            max(min(fitting, engine.decompose.widest_eigh), prices.shortest_length(k, width))
        )

    def _check_budget(self, ritz: Ritz, verdict: Verdict, width: int) -> None:
        price, k, multiplied = self.price, verdict.wanted, len(ritz.edges) * width
        if multiplied > _HOPELESS * max(price.size, _SHORTEST_RESTART):
            raise ArithmeticError("The iteration does not converge. Pass a larger tol.")
        expected = multiplied + _VECTORS_PER_MISSING_PAIR * verdict.missing
        if is_flat(ritz, k):  # which slows only the pairs that are still missing
            expected = multiplied + prices.FLAT_SLOWDOWN * price.vectors(verdict.missing, width)
        spent, total = (price.seconds(vectors, k, width) for vectors in (multiplied, expected))
        if spent > _OVERRUN * self.budget or total - spent > self.budget:
            raise GaveUp("the spectrum proved too flat for the Krylov iteration")


def count_leading(is_good: HostArray) -> int:
    """How many entries of a column, from the first, are true for every PCA of a batch."""
    for_all = is_good.all(axis=(*range(is_good.ndim - 2), -1))
    return is_good.shape[-2] if for_all.all() else int(for_all.argmin())


def _worth_keeping(ritz: Ritz, wanted: int, width: int) -> int:
    """The wanted pairs, a few more, and any that cannot yet be told from the last wanted one."""
    floor = (ritz.values - ritz.residuals)[..., wanted - 1 : wanted, :]
    rivals = int(np.count_nonzero(ritz.values >= floor, axis=-2).max())
    usual = wanted + max(int(_KEPT_SHARE * (ritz.length - wanted)), width)
    return max(usual, min(rivals, ritz.length - 2 * width))
