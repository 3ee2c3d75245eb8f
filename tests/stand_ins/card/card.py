"""The card itself, and the answers that `torch.cuda` gives while it is plugged in."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch

from stand_ins.card import timing
from stand_ins.card.calls import Calls
from stand_ins.card.kernels import Kernels
from stand_ins.card.memory import Memory
from stand_ins.card.sums import TENSOR_CORES
from stand_ins.card.trace import Trace

_QUERY_SECONDS = {
    **dict.fromkeys(["get_device_capability", "get_device_properties"], timing.QUERY),
    **dict.fromkeys(["mem_get_info", "memory_stats_as_nested_dict"], timing.MEMORY_QUERY),
    **dict.fromkeys(["memory_allocated", "memory_reserved"], timing.FLAT_MEMORY_QUERY),
}


class Card:
    """While this context is open, `device="cuda"` works in this thread and in `Card.in_thread`.

    `chip` is the one that `torch.cuda` reports. A trace models the time on every chip.
    `sums` is "H100" or "A100" for half and TF32 products that truncate as those tensor cores do, or
    "sequential" for float32 products that add one term after another. All three are slow.
    `free_memory` is the bytes that other programs have left. Asking for more is an error.
    With `page_cache`, it shares the host's memory, and that many of the free bytes hold cached
    files. The driver counts those as used, though they make way for any allocation.
    """

    def __init__(self, chip="H100", *, sums=None, free_memory=None, page_cache=None, index=0):
        if sums not in (None, "sequential", *TENSOR_CORES):
            raise ValueError(f"There is no model of the sums {sums!r}.")
        self.chip, self.sums, self.page_cache = timing.CHIPS[chip], sums, page_cache
        self.device = torch.device("cuda", index)
        self.current_index = 0  # as `torch.cuda.set_device` left it
        self.memory = Memory(self.chip.memory if free_memory is None else free_memory)
        self._set_fraction(1.0)
        self.current_trace = None
        self._pickled = []

    def holds(self, tensor):
        return self.memory.holds(tensor)

    @contextmanager
    def trace(self):
        """Record the work inside this context. The peak is known once it ends."""
        self.current_trace = trace = Trace()
        self.memory.peak = at_start = self.memory.allocated
        charged = {name: self._charged(name, trace) for name in _QUERY_SECONDS}
        with mock.patch.multiple(torch.cuda, **charged):
            try:
                yield trace
            finally:
                trace.peak, self.current_trace = self.memory.peak - at_start, None

    @contextmanager
    def in_thread(self):
        """torch keeps its modes for each thread, so any other thread has to open this context."""
        kernels = Kernels(self)
        with kernels, Calls(self, kernels):
            yield

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(torch.cuda, **self._answers()))
            stack.enter_context(mock.patch.object(torch, "Generator", _AnyDeviceGenerator))
            stack.enter_context(  # or `autocast("cuda")` would switch itself off
                mock.patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False)
            )
            devices = [(0, self._tag, self._restore), *torch.serialization._package_registry]
            stack.enter_context(mock.patch("torch.serialization._package_registry", devices))
            stack.enter_context(self.in_thread())
            self._unplug = stack.pop_all().close
        return self

    def __exit__(self, *_):
        self._unplug()

    def _answers(self):
        chip, memory = self.chip, self.memory
        major, minor = chip.capability
        properties = SimpleNamespace(
            name=chip.full_name,
            total_memory=chip.memory,
            major=major,
            minor=minor,
            multi_processor_count=130,
            is_integrated=self.page_cache is not None,
        )
        return {
            "_lazy_init": lambda: None,
            "current_device": lambda: self.current_index,
            "device": self._as_current,
            "device_count": lambda: self.device.index + 1,
            "get_device_capability": lambda device=None: chip.capability,
            "get_device_name": lambda device=None: chip.full_name,
            "get_device_properties": lambda device=None: properties,
            "get_per_process_memory_fraction": lambda device=None: memory.allowed / chip.memory,
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: False,
            "mem_get_info": self._free_and_total,
            "memory_allocated": lambda device=None: memory.allocated,
            "memory_reserved": lambda device=None: memory.allocated,
            "memory_stats_as_nested_dict": lambda device=None: {
                name: {"all": {"current": memory.allocated}}
                for name in ("allocated_bytes", "reserved_bytes")
            },
            "set_device": self._set_device,
            "set_per_process_memory_fraction": self._set_fraction,
            "synchronize": self._synchronize,
        }

    def _charged(self, name, trace):
        query = getattr(torch.cuda, name)

        def charged(*args, **kwargs):
            trace.spend(_QUERY_SECONDS[name])
            return query(*args, **kwargs)

        return charged

    def _set_fraction(self, fraction, device=None):
        self.memory.allowed = fraction * self.chip.memory

    def _free_and_total(self, device=None):
        free = self.memory.capacity - self.memory.allocated - (self.page_cache or 0)
        return free, self.chip.memory

    def _tag(self, storage):
        """The device that a pickle names."""
        if not self.memory.holds_storage(storage):
            return None
        # torch 2.9 leaves the storage in a cycle, whose collection would take it off the card.
        self._pickled.append(storage)
        return str(self.device)

    def _restore(self, storage, tag):
        return self.memory.place_storage(storage) if tag.startswith("cuda") else None

    def _set_device(self, device):
        index = device if isinstance(device, int) else torch.device(device).index
        self.current_index = self.current_index if index is None else index

    @contextmanager
    def _as_current(self, device):
        before = self.current_index
        self._set_device(device)
        try:
            yield
        finally:
            self.current_index = before

    def _synchronize(self, device=None):
        if self.current_trace is not None:
            self.current_trace.wait()


class _AnyDeviceGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return torch._C.Generator("cpu")
