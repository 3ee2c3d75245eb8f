"""How much memory a fit may plan with, and the refusal when that is too little.

Free memory changes from moment to moment, and the same call has to give the same answer. So memory
may rule a route out, or decide what is kept and what is computed again, but it never sets a block
size or anything else that changes the rounding.
"""

from anypca._backend.jobs import OutOfMemory
from anypca._linalg.cgroups import room_in_cgroups
from anypca._linalg.engine import Engine
from anypca._linalg.ulimits import room_for_arrays

# Bytes that are granted without asking, which would slow a fit of a millisecond. A process that
# lacks so little cannot even import its libraries.
_TRIFLE = 2**24


def has_room(engine: Engine, needed: float) -> bool:
    """Whether the engine's device can spare `needed` more bytes now."""
    return Room(engine).holds(needed)


class Room:
    """The free memory at one moment, for several questions. Asking for it is slow."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._free = engine, -1.0

    def holds(self, needed: float) -> bool:
        if needed > _TRIFLE and self._free < 0:
            self._free = self._engine.memory()
        return needed <= max(_TRIFLE, self._free)


def require_memory(engine: Engine, needed: float, task: str, remedy: str) -> None:
    """Refuse at once a `task` that needs more bytes than the engine's device can spare.

    `task` is the subject of a sentence, such as "An exact kernel PCA of 90000 rows". `remedy` is a
    whole sentence.
    """
    if not has_room(engine, needed):
        raise OutOfMemory(
            f"{task} needs about {_in_units(needed)} of memory, but only "
            f"{_in_units(engine.memory())} is available to this process. {remedy}"
        )


def _in_units(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def host_memory() -> float:
    """The bytes that this process can still get: the least that any of its limits leaves."""
    import psutil  # small fits never ask, and need not wait for the import

    return max(min(psutil.virtual_memory().available, room_for_arrays(), *room_in_cgroups()), 0)
