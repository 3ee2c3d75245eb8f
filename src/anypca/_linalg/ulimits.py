"""What `ulimit -v` and `ulimit -d` leave, for arrays and for threads.

They count memory that is only reserved, and each thread reserves much that it never touches.
"""

import math
import os
import sys

# A stack of 8 MiB, an arena of 64 MiB for malloc, and a buffer of 32 MiB for OpenBLAS, which ends
# the process if it cannot have one.
_THREAD_BYTES = 104 * 2**20
_THREADS_SHARE = 1 / 4  # of the room: fewer threads only slow a fit, where less memory refuses it


def room_for_arrays() -> float:
    room = _room()
    return max(room * (1 - _THREADS_SHARE), room - _THREAD_BYTES * (os.cpu_count() or 1))


def room_for_threads() -> float:
    """How many threads may be started."""
    return _room() * _THREADS_SHARE / _THREAD_BYTES


def _room() -> float:
    room = math.inf
    if sys.platform == "linux":  # other systems do not hold every allocation to these limits
        import resource

        for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                import psutil

                room = min(room, limit - getattr(psutil.Process().memory_info(), usage))
    return room
