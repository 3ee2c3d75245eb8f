"""The rows of a process group as one source.

Rank 0 alone runs the solver, and the others do the passes that it asks for. So ranks cannot drift
apart, whatever their hardware, and an error anywhere reaches all of them.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from anypca._backend import is_array, library_of
from anypca._linalg import Engine
from anypca._sources.local import LocalRows
from anypca._sources.partitioned import Partitioned, R
from anypca._sources.signature import Signature

Task = tuple[Callable[[Any], Any], Callable[[Engine, Any, Any], Any]]


class Channel:
    """Sends Python objects among the ranks. Their arrays arrive on each rank's own device."""

    def __init__(self, group: dist.ProcessGroup | None, engine: Engine) -> None:
        self.group, self.engine = group, engine
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's `value`."""
        box = [self._pack(value) if self.rank == 0 else None]
        dist.broadcast_object_list(box, group=self.group, group_src=0)
        return value if self.rank == 0 else self._unpack(box[0])

    def reduce(self, local: Any, task: Task) -> Any:
        """On rank 0, the combined results of all ranks, or else the first of their errors."""
        step, combine = task
        total, distance = attempt(step, local), 1
        while distance < self.size:
            if self.rank % (2 * distance):
                dist.send_object_list(
                    [self._pack(total)], group=self.group, group_dst=self.rank - distance
                )
                return None
            if self.rank + distance < self.size:
                box: list[Any] = [None]
                dist.recv_object_list(box, group=self.group, group_src=self.rank + distance)
                both = total, self._unpack(box[0])
                errors = [result for result in both if isinstance(result, Exception)]
                total = errors[0] if errors else attempt(combine, self.engine, *both)
            distance *= 2
        return total

    def _pack(self, value: Any) -> bytes:
        class Packer(pickle.Pickler):
            def persistent_id(self, item: Any) -> Any:
                if isinstance(item, type) or not is_array(item):
                    return None
                return pickle.dumps(library_of(item).to_numpy(item), protocol=5)

        Packer(buffer := io.BytesIO(), protocol=5).dump(value)
        return buffer.getvalue()

    def _unpack(self, message: Any) -> Any:
        engine = self.engine

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, packed: bytes) -> Any:
                return engine.xp.asarray(pickle.loads(packed), device=engine.device)

        return Unpacker(io.BytesIO(message)).load()


def attempt(function: Callable[..., R], *arguments: Any) -> R | Exception:
    """The result or the error, which the other ranks have to hear of before it is raised."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def unwrap(result: R | Exception) -> R:
    if isinstance(result, Exception):
        raise result
    return result


class Shards(Partitioned):
    """As rank 0 sees them. The other ranks are in `serve` meanwhile."""

    read_cost = 2

    def __init__(self, channel: Channel, part: LocalRows, signature: Signature) -> None:
        self._channel, self._part = channel, part
        super().__init__(signature)

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        self.passes.begin()
        return unwrap(self._channel.reduce(self._part, self._channel.broadcast((task, combine))))


def serve(channel: Channel, part: LocalRows) -> None:
    """Do rank 0's passes until it broadcasts None."""
    while (task := channel.broadcast()) is not None:
        channel.reduce(part, task)
