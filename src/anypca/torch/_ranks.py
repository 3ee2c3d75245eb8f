"""The rows of a process group as one source.

Rank 0 alone runs the solver, and the others do the passes that it asks for. So ranks cannot drift
apart, whatever their hardware, and an error anywhere reaches all of them.
"""

from collections.abc import Callable

from anypca._linalg import Engine
from anypca._rows.local import LocalRows
from anypca._rows.partitioned import Partitioned, R
from anypca._rows.signature import Signature
from anypca.torch._channel import Channel


class Shards(Partitioned):
    """As rank 0 sees them. The other ranks are in `serve` meanwhile."""

    read_cost = 2  # a pass also waits for the slowest rank, and for its messages

    def __init__(self, channel: Channel, part: LocalRows, signature: Signature) -> None:
        self._channel, self._part = channel, part
        super().__init__(signature)

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        self.passes.begin()
        self._channel.broadcast((task, combine))
        return unwrap(combine_ranks(self._channel, attempt(task, self._part), combine))


def serve(channel: Channel, part: LocalRows) -> None:
    """Do rank 0's passes until it broadcasts None."""
    while (request := channel.broadcast()) is not None:
        task, combine = request
        combine_ranks(channel, attempt(task, part), combine)


def combine_ranks(
    channel: Channel, own: R | Exception, combine: Callable[[Engine, R, R], R]
) -> R | Exception:
    """On rank 0, the combined results of all ranks, or else the first of their errors.

    Neighbours combine in pairs, then pairs of pairs, and so on. Other ranks get a partial result.
    """
    total, distance = own, 1
    while distance < channel.size:
        if channel.rank % (2 * distance):
            channel.send(total, channel.rank - distance)
            break
        if channel.rank + distance < channel.size:
            both = total, channel.receive(channel.rank + distance)
            errors = [result for result in both if isinstance(result, Exception)]
            total = errors[0] if errors else attempt(combine, channel.engine, *both)
        distance *= 2
    return total


def attempt(function: Callable[..., R], *arguments: object) -> R | Exception:
    """The result or the error, which the other ranks have to hear of before it is raised."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def unwrap(result: R | Exception) -> R:
    if isinstance(result, Exception):
        raise result
    return result
