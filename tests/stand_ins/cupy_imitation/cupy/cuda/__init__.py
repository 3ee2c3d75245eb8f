"""The imitation has one device and one stream."""

from types import SimpleNamespace

from cupy.cuda.device import Device

__all__ = ["Device", "Stream", "runtime"]

runtime = SimpleNamespace(getDeviceCount=lambda: 1)


class Stream:
    pass
