"""Messages among the ranks of a process group."""

import io
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.distributed as dist

from anypca._backend import Array, is_array, library_of
from anypca._linalg import Engine

Group: TypeAlias = dist.ProcessGroup | None


def message_device(group: Group, engine: Engine | None) -> torch.device:
    """Where this rank's messages have to be. `engine` is that of its rows, if it has any."""
    if "nccl" not in dist.get_backend_config(group):
        return torch.device("cpu")
    if engine is not None and engine.library.name == "cupy":
        return torch.device("cuda", engine.device.id)
    if engine is not None and getattr(engine.device, "type", None) == "cuda":
        return engine.device
    # NCCL fails if two ranks use one card, and card 0 is current unless the user chose another.
    index = torch.cuda.current_device() or dist.get_node_local_rank(fallback_rank=0)
    return torch.device("cuda", index % torch.cuda.device_count())


def as_current(device: torch.device) -> AbstractContextManager[object]:
    """torch sends pickles from the current card, so all messages are sent inside this context."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class _Outline(NamedTuple):
    """A message without its arrays, which follow it as tensors."""

    pickled: bytes
    arrays: list[tuple[torch.Size, torch.dtype]]


class Channel:
    """Sends Python objects. Arrays of the engine arrive as those of each rank's own."""

    def __init__(self, group: Group, device: torch.device, engine: Engine) -> None:
        self._group, self._device, self.engine = group, device, engine
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's `value`."""
        if self.rank:
            return self._receive(dist.broadcast_object_list, dist.broadcast, group_src=0)
        self._send(value, dist.broadcast_object_list, dist.broadcast, group_src=0)
        return value

    def send(self, value: Any, rank: int) -> None:
        self._send(value, dist.send_object_list, dist.send, group_dst=rank)

    def receive(self, rank: int) -> Any:
        return self._receive(dist.recv_object_list, dist.recv, group_src=rank)

    def _send(
        self, value: Any, objects: Callable[..., Any], tensor: Callable[..., Any], **peer: int
    ) -> None:
        tensors: list[torch.Tensor] = []

        def set_aside(item: Any) -> int | None:
            if isinstance(item, type) or not is_array(item):
                return None
            if isinstance(item, np.ndarray | np.generic) and not self.engine.on_host:
                return None
            tensors.append(self._as_tensor(item))
            return len(tensors) - 1

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(set_aside)

        Pickler(buffer := io.BytesIO()).dump(value)
        outline = _Outline(buffer.getvalue(), [(part.shape, part.dtype) for part in tensors])
        objects([outline], group=self._group, **peer)
        for part in tensors:
            tensor(part, group=self._group, **peer)

    def _receive(self, objects: Callable[..., Any], tensor: Callable[..., Any], **peer: int) -> Any:
        box: list[Any] = [None]
        objects(box, group=self._group, **peer)
        outline: _Outline = box[0]
        arrays = []
        for shape, dtype in outline.arrays:
            part = torch.empty(shape, dtype=dtype, device=self._device)
            tensor(part, group=self._group, **peer)
            arrays.append(self._as_array(part))

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(arrays.__getitem__)

        return Unpickler(io.BytesIO(outline.pickled)).load()

    def _as_tensor(self, x: Array) -> torch.Tensor:
        if not torch.is_tensor(x):
            x = torch.from_numpy(np.array(library_of(x).to_numpy(x)))
        return x.to(self._device).contiguous()  # backends send a view's memory as it lies

    def _as_array(self, tensor: torch.Tensor) -> Array:
        engine = self.engine
        if isinstance(engine.device, torch.device):
            return tensor.to(engine.device)
        return engine.xp.asarray(tensor.numpy(force=True), device=engine.device)
