"""What the process may have, and the refusal when that is too little."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from anypca._linalg import HOST, cgroups
from anypca._linalg.memory import has_room, host_memory, require_memory

MIB = 2**20
V1_FILES = {
    "memory.limit_in_bytes": 100 * MIB,
    "memory.usage_in_bytes": 70 * MIB,
    "memory.stat": f"active_file 1\ntotal_active_file {5 * MIB}\ntotal_inactive_file {15 * MIB}",
}
V2_FILES = {
    "memory.max": 100 * MIB,
    "memory.current": 70 * MIB,
    "memory.stat": f"anon {50 * MIB}\nactive_file {5 * MIB}\ninactive_file {15 * MIB}",
}


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {"": V2_FILES}),
        ("4:memory:/", {"memory": {"memory.limit_in_bytes": 50 * MIB}}),
        ("0::/job/step", {"job": V2_FILES, "job/step": {"memory.max": "max"}}),
        ("0::/job/step", {"job": V2_FILES | {"memory.max": 900 * MIB}, "job/step": V2_FILES}),
        ("5:cpu:/\n4:memory:/docker/1f\n0::/", {"memory": V1_FILES}),
        (
            "4:hugetlb,memory:/job",
            {"memory": {"memory.limit_in_bytes": 2**63 - 4096}, "memory/job": V1_FILES},
        ),
    ],
)
def test_the_limit_of_a_container_counts(membership, groups, tmp_path, monkeypatch):
    files = {"proc/self/cgroup": membership}
    for group, entries in groups.items():
        files |= {f"sys/fs/cgroup/{group}/{name}": text for name, text in entries.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert host_memory() == 50 * MIB


def test_without_limits_the_free_memory_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=123 * MIB))
    assert host_memory() == 123 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
def test_what_a_ulimit_leaves_can_be_had_and_no_more():
    code = """if True:
        import resource, numpy as np, pytest
        from anypca._linalg.memory import host_memory
        for kind, limit in ((resource.RLIMIT_AS, 2**31), (resource.RLIMIT_DATA, 2**30)):
            resource.setrlimit(kind, (limit, limit))
            np.empty(int(host_memory()), "uint8")
            with pytest.raises(MemoryError):
                np.empty(int(1.4 * host_memory()), "uint8")
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_refusal_names_the_need_the_limit_and_the_remedy(monkeypatch):
    monkeypatch.setattr(HOST, "memory", lambda: 300 * MIB)
    require_memory(HOST, 300 * MIB, "This fit", "Ask for less.")
    with pytest.raises(ValueError, match=r"^This fit needs .* 2\.5 GiB .* 300 MiB .* less\.$"):
        require_memory(HOST, 2560 * MIB, "This fit", "Ask for less.")


def test_a_small_need_is_granted_without_asking(monkeypatch):
    monkeypatch.setattr(HOST, "memory", pytest.fail)
    assert has_room(HOST, MIB)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
def test_no_more_workers_start_than_a_ulimit_has_room_for():
    code = """if True:
        import resource, numpy as np, psutil, threadpoolctl, anypca
        x = np.random.default_rng(0).standard_normal((600_000, 32), "float32")
        threadpoolctl.threadpool_limits(32)
        # OpenBLAS 0.3.27's new threads take their memory in their own time. This waits for them.
        np.ones(10**6) @ np.ones(10**6)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27, -1))
        capped = anypca.fit(x, 3, solver="covariance")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        assert (capped.components == anypca.fit(x, 3, solver="covariance").components).all()
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
