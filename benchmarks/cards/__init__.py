"""The parts of `benchmarks/gpu.py`."""

import logging

log = logging.getLogger("gpu")  # writes each line at once, to the screen and to the file
say = log.info
