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
from anypca.torch._channel import Channel, Group, as_current, message_device
from anypca.torch._ranks import Shards, attempt, combine_ranks, serve, unwrap


class _Setup(NamedTuple):
    """What a rank makes of its own arguments."""

    settings: Options
    local: LocalRows | Moments | None  # its rows, or what its accumulator holds
    signature: Signature | None  # None for an accumulator that has seen no batch


class _Summary(NamedTuple):
    """What a rank tells the others of its setup."""

    settings: Options
    kind: str
    signature: tuple[Any, ...] | None  # without its engine, as each rank has its own device

    @classmethod
    def of(cls, setup: _Setup) -> "_Summary":
        settings, local, signature = setup
        kind = "an accumulator"
        if isinstance(local, LocalRows):
            kind = f"rows for {local.engine.xp.__name__}"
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
    An error on one rank is raised on all. Under NCCL, a rank uses the card that holds its rows.
    If it has none there, it uses the current card if that was set, and else that of `LOCAL_RANK`.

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
            return _Setup(settings, local._moments, local._signature)
        labels = Labels(part=f"rank {dist.get_rank(group)}")
        part = open_rows(local, weights, feature_axis, batch_dims, labels)
        return _Setup(settings, part, part.signature)

    setup = attempt(prepare)
    own = None if isinstance(setup, Exception) else setup.signature
    device = message_device(group, None if own is None else own.engine)
    # An accumulator that has seen no batch has no device of its own.
    engine = engine_of(torch.empty(0, device=device)) if own is None else own.engine
    with as_current(device), engine.working():
        signature = _joint_signature(_exchange(setup, group), engine)
        model = _fit_on_rank_0(Channel(group, device, engine), unwrap(setup), signature)
        # The model's arrays are of the user's library, which the engine's need not be.
        channel = Channel(group, device, engine_for(engine.library, native=True))
        return unwrap(channel.broadcast(model))


def _fit_on_rank_0(
    channel: Channel, setup: _Setup, signature: Signature
) -> PCAModel | Exception | None:
    """The other ranks help, and get None."""
    settings, local, _ = setup
    if not isinstance(local, LocalRows):
        moments = combine_ranks(channel, local, _merge)
        if channel.rank:
            return None
        return attempt(lambda: fit_moments(unwrap(moments), signature, settings))
    if channel.rank:
        serve(channel, local)
        return None
    model = attempt(fit_source, Shards(channel, local, signature), settings)
    channel.broadcast(None)  # ends `serve`
    return model


def _exchange(setup: _Setup | Exception, group: Group) -> list[_Summary]:
    """Each rank's summary. If a setup failed, or differs from rank 0's, every rank raises."""
    summaries: list[Any] = [None] * dist.get_world_size(group)
    own = setup if isinstance(setup, Exception) else _Summary.of(setup)
    dist.all_gather_object(summaries, own, group)
    first = summaries[0]
    for rank, summary in enumerate(summaries):
        if isinstance(summary, Exception):
            raise type(summary)(f"On rank {rank}: {summary}")
        if (summary.kind, summary.settings) != (first.kind, first.settings):
            raise ValueError(
                f"Rank 0 passed {first.kind} with {first.settings}, but rank {rank} passed "
                f"{summary.kind} with {summary.settings}."
            )
    return summaries


def _joint_signature(summaries: list[_Summary], engine: Engine) -> Signature:
    """The signature of all ranks' rows. If they do not fit together, every rank raises."""
    total = None
    for rank, summary in enumerate(summaries):
        if summary.signature is not None:
            theirs = Signature(engine, *summary.signature)
            total = theirs if total is None else total.joined(theirs, f"rank {rank}")
    if total is None:
        raise ValueError("There are no rows to fit on any rank.")
    return total


def _merge(engine: Engine, a: Moments | None, b: Moments | None) -> Moments | None:
    if a is None or b is None:
        return a or b
    return merge(engine, a, b)
