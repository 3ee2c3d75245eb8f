"""How much memory a fit may plan with."""

import math
import os
import sys


def host_memory() -> float:
    if sys.platform == "win32":  # which refuses at once an allocation that cannot be met
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
