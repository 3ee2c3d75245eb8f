"""One PCA of rows that are spread over the ranks of a job."""

from typing import Any, NamedTuple, Unpack

import torch
import torch.distributed as dist

from anypca._backend import Array
from anypca._linalg import Engine, engine_for, engine_of
from anypca._models.model import PCAModel
from anypca._pca.accumulator import Accumulator, fit_moments
from anypca._pca.fit import fit_source
from anypca._pca.options import FitOptions, Options
from anypca._sources.local import Labels, LocalRows
from anypca._sources.moments import Moments, merge
from anypca._sources.opening import open_rows
from anypca._sources.signature import Signature
from anypca.torch._ranks import Channel, Shards, attempt, serve, unwrap


class _Setup(NamedTuple):
    """What a rank makes of its own arguments."""

    settings: Options
    part: LocalRows | None  # None for an accumulator
    signature: Signature | None  # None for an accumulator that has seen no batch


class _Card(NamedTuple):
    """What a rank tells the others of its setup."""

    settings: Options
    kind: str
    signature: tuple[Any, ...] | None  # without its engine, as each rank has its own device

    @classmethod
    def of(cls, setup: _Setup) -> "_Card":
        settings, part, signature = setup
        kind = "an accumulator" if part is None else f"rows for {part.engine.xp.__name__}"
        return cls(settings, kind, None if signature is None else signature[1:])


def fit_distributed(
    local: Any,
    n_components: int | float | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    weights: Array = None,
    feature_axis: int | None = None,
    batch_dims: int = 0,
    **options: Unpack[FitOptions],
) -> PCAModel:
    """The answer of `anypca.fit` on the rows of all ranks. Every rank gets the same model.

    All ranks of the group call this together, with the same options. Rows never leave their rank.
    An error on one rank is raised on all.

    Args:
        local: This rank's rows, of which there may be none, or its `Accumulator`.
        n_components: As for `fit`.
        group: The process group. By default, all ranks.
        weights: For this rank's rows.
        feature_axis: As for `fit`.
        batch_dims: As for `fit`.
        **options: As for `fit`.
    """
    if not dist.is_initialized() or dist.get_rank(group) < 0:
        raise RuntimeError(
            "fit_distributed needs this process to be in the group: call "
            "torch.distributed.init_process_group first, or use anypca.fit."
        )

    def prepare() -> _Setup:
        settings = Options(n_components, **options)
        if isinstance(local, Accumulator):
            local._flush()
            return _Setup(settings, None, local._signature)
        labels = Labels(part=f"rank {dist.get_rank(group)}")
        part = open_rows(local, weights, feature_axis, batch_dims, labels)
        return _Setup(settings, part, part.signature)

    setup = attempt(prepare)
    cards = _exchange(setup, group)
    settings, part, own = unwrap(setup)
    engine = _group_engine(group) if own is None else own.engine
    signature = _joint_signature(cards, engine)

    channel = Channel(group, engine)
    model: PCAModel | Exception | None = None  # rank 0 fits it, and sends it to the others
    with engine.working():
        if part is None:
            moments = channel.reduce(local._moments, (lambda own: own, _merge))
            if channel.rank == 0:
                model = attempt(lambda: fit_moments(unwrap(moments), signature, settings))
        elif channel.rank == 0:
            model = attempt(fit_source, Shards(channel, part, signature), settings)
            channel.broadcast(None)  # ends `serve`
        else:
            serve(channel, part)
        return unwrap(Channel(group, engine_for(engine.library, native=True)).broadcast(model))


def _exchange(setup: _Setup | Exception, group: dist.ProcessGroup | None) -> list[_Card]:
    """The cards of all ranks. If a setup failed, or differs from rank 0's, every rank raises."""
    cards: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(cards, setup if isinstance(setup, Exception) else _Card.of(setup), group)
    first = cards[0]
    for rank, card in enumerate(cards):
        if isinstance(card, Exception):
            raise type(card)(f"On rank {rank}: {card}")
        if (card.kind, card.settings) != (first.kind, first.settings):
            raise ValueError(
                f"Rank 0 passed {first.kind} with {first.settings}, but rank {rank} passed "
                f"{card.kind} with {card.settings}."
            )
    return cards


def _group_engine(group: dist.ProcessGroup | None) -> Engine:
    """For a rank that has no array to take its device from."""
    return engine_of(torch.empty(0, device="cuda" if dist.get_backend(group) == "nccl" else "cpu"))


def _joint_signature(cards: list[_Card], engine: Engine) -> Signature:
    """The signature of all ranks' rows. If they do not fit together, every rank raises."""
    total = None
    for rank, card in enumerate(cards):
        if card.signature is not None:
            theirs = Signature(engine, *card.signature)
            total = theirs if total is None else total.joined(theirs, f"rank {rank}")
    if total is None:
        raise ValueError("There are no rows to fit on any rank.")
    return total


def _merge(engine: Engine, a: Moments | None, b: Moments | None) -> Moments | None:
    if a is None or b is None:
        return a or b
    return merge(engine, a, b)
