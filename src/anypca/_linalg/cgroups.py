"""The memory limits of Linux's control groups, by which Docker, Kubernetes and Slurm cap a job.

psutil reports the whole machine, whatever the container may use, so the kernel's files are read.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

_ROOT = Path("/")
_NO_LIMIT = 2**62  # version 1 writes a number above this where version 2 writes "max"


class _Version(NamedTuple):
    """What one version of the interface calls its directory, its files and their entries."""

    mount: str
    limit: str
    usage: str
    file_cache: tuple[str, str]


_V1 = _Version(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _Version("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"))


def room_in_cgroups() -> Iterator[int]:
    """The bytes that are left in each group that limits this process."""
    for group, version in _limited_groups(_ROOT):
        if (limit := _limit(group, version)) < _NO_LIMIT:
            entries = dict(map(str.split, _read(group / "memory.stat").splitlines()))
            # The usage counts cached files, which the kernel drops before it refuses memory.
            cached = sum(int(entries.get(name, 0)) for name in version.file_cache)
            yield limit - int(_read(group / version.usage) or 0) + cached


@cache
def _limited_groups(root: Path) -> list[tuple[Path, _Version]]:
    """Those among the process's own group and its ancestors that have a limit."""
    groups = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            version, own = _V1 if controllers else _V2, Path(name.lstrip("/"))
            # A container may be told the host's name for its group, and see that group at the top.
            groups += [(root / version.mount / path, version) for path in (own, *own.parents)]
    return [(group, version) for group, version in groups if _limit(group, version) < _NO_LIMIT]


def _limit(group: Path, version: _Version) -> int:
    text = _read(group / version.limit)
    return int(text) if text.isdigit() else _NO_LIMIT


def _read(file: Path) -> str:
    """Nothing if the file is missing, as on other systems, or hidden, as some are in sandboxes."""
    try:
        return file.read_text().strip()
    except OSError:
        return ""
