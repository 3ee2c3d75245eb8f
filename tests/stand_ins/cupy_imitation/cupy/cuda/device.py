"""An idle H100. Tests may patch its attributes."""

from types import MappingProxyType


class Device:
    attributes = MappingProxyType({"Integrated": 0})
    compute_capability = "90"
    mem_info = (80 << 30, 80 << 30)  # free and total bytes

    def __init__(self, device=None):
        self.id = int(device or 0)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __repr__(self):
        return f"<CUDA Device {self.id}>"
