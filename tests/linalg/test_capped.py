"""Under a limit on the address space, every entry point fits or refuses, and says why."""

import json
import os
import re
import subprocess
import sys

import pytest

REFUSAL = re.compile(r"(ValueError|OutOfMemory): .*\bmemory\b")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_every_entry_point_fits_or_refuses():
    import capped_jobs  # which needs what other systems lack

    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # so that no library starts a pool under it
    output = subprocess.check_output([sys.executable, capped_jobs.__file__], env=one_thread)
    ends = {name: end for name, end, _ in map(json.loads, output.splitlines())}
    assert list(ends) == list(capped_jobs.JOBS)
    assert {n: end for n, end in ends.items() if end != "result" and not REFUSAL.match(end)} == {}
    for name in capped_jobs.WITHIN_REACH:
        assert ends[name] == "result"
