"""One PCA of rows that are spread over the ranks of a job."""

from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import torch
import torch.distributed as dist

from anypca._backend import Array
from anypca._linalg import Engine, engine_for, engine_of
from anypca._models.model import PCAModel
from anypca._pca.accumulator import Accumulator, gathered_of
from anypca._pca.fit_source import fit_source
from anypca._pca.gathered import Gathered, merge_if_any
from anypca._pca.options import FitOptions, Options
from anypca._rows.local import Labels, LocalRows
from anypca._rows.opening import open_rows
from anypca._rows.signature import Signature
from anypca.torch._channel import Channel, Group, as_current, message_device
from anypca.torch._ranks import Shards, attempt, combine_ranks, serve, unwrap

_GIVEN = ("point", "scale")


class _Setup(NamedTuple):
    """What a rank makes of its own arguments."""

    settings: Options
    local: LocalRows | Gathered  # its rows, or what its accumulator holds
    signature: Signature | None  # None for an accumulator that has seen no batch
    sketch: int | None = None


class _Notice(NamedTuple):
    """What a rank tells the others of its setup."""

    settings: Options  # with only a mark for any values of `center` and `standardize`
    given: list[Any] | None  # those values, if the rank knows the features to match them to
    kind: str
    signature: tuple[Any, ...] | None  # without its engine, as each rank has its own device

    @classmethod
    def of(cls, setup: _Setup) -> "_Notice":
        settings, local, signature, sketch = setup
        kind = f"a sketch of {sketch} directions" if sketch else "an accumulator"
        if isinstance(local, LocalRows):
            kind = f"rows for {local.engine.xp.__name__}"
        marks: dict[str, Any] = {
            name: "given" for name in _GIVEN if getattr(settings, name) is not None
        }
        if signature is None:
            return cls(replace(settings, **marks), None, kind, None)
        given = [getattr(settings.checked(signature), name).tolist() for name in marks]
        return cls(replace(settings, **marks), given, kind, signature[1:])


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
    If it has no rows on a card, it uses the one that `torch.cuda.set_device` chose, or else that of
    `LOCAL_RANK`.

    Args:
        local: This rank's rows, of which there may be none, or its `Accumulator`.
        n_components: As for `fit`.
        group: The process group. By default, all ranks.
        weights: A weight or a mask for this rank's rows.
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
        settings = Options.of(n_components, **options)
        if isinstance(local, Accumulator):
            gathered = gathered_of(local)
            if gathered.signature and gathered.signature.parts > 1:
                raise TypeError("The accumulator has complex rows. Join such with its merge.")
            return _Setup(settings, gathered, gathered.signature, local.sketch)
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
    settings, local, *_ = setup
    if not isinstance(local, LocalRows):
        # A signature holds an engine, which cannot travel, and the joint one is known by now.
        whole = combine_ranks(channel, local._replace(signature=None), _merge)
        if channel.rank:
            return None
        return attempt(lambda: unwrap(whole)._replace(signature=signature).fit(settings))
    if channel.rank:
        serve(channel, local)
        return None
    model = attempt(fit_source, Shards(channel, local, signature), settings)
    channel.broadcast(None)  # ends `serve`
    return model


def _exchange(setup: _Setup | Exception, group: Group) -> list[_Notice]:
    """Each rank's notice. If a setup failed, or differs from rank 0's, every rank raises."""
    notices: list[Any] = [None] * dist.get_world_size(group)
    own = setup if isinstance(setup, Exception) else attempt(_Notice.of, setup)
    dist.all_gather_object(notices, own, group)
    first = notices[0]
    for rank, notice in enumerate(notices):
        if isinstance(notice, Exception):
            raise type(notice)(f"On rank {rank}: {notice}")
        if (notice.kind, notice.settings) != (first.kind, first.settings):
            raise ValueError(
                f"Rank 0 passed {first.kind} with {first.settings}, but rank {rank} passed "
                f"{notice.kind} with {notice.settings}."
            )
    return notices


def _joint_signature(notices: list[_Notice], engine: Engine) -> Signature:
    """The signature of all ranks' rows. If they do not fit together, every rank raises."""
    total = given = None
    for rank, notice in enumerate(notices):
        if notice.signature is not None:
            theirs = Signature(engine, *notice.signature)
            total = theirs if total is None else total.joined(theirs, f"rank {rank}")
            if notice.given != (given := notice.given if given is None else given):
                raise ValueError(
                    f"Rank {rank} passed other values as center or standardize than an earlier one."
                )
    if total is None:
        raise ValueError("There are no rows to fit on any rank.")
    return total


def _merge(engine: Engine, a: Gathered, b: Gathered) -> Gathered:
    return Gathered(None, merge_if_any(engine, a.moments, b.moments), a.history.joined(b.history))
