"""Which tensors are on the card, and how many bytes they take."""

import weakref

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.utils._mode_utils import no_dispatch


class Memory:
    """A tensor is on the card if its storage is, so views follow their parents."""

    def __init__(self, capacity):
        self.capacity = self.allowed = capacity  # by the hardware, and by the allocator
        self.allocated = 0
        self.peak = 0
        self._storages = {}

    def holds(self, tensor):
        return isinstance(tensor, torch.Tensor) and id(_storage(tensor)) in self._storages

    def holds_storage(self, storage):
        return id(storage) in self._storages

    def place(self, tensor):
        self.place_storage(_storage(tensor))
        return tensor

    def place_storage(self, storage):
        key = id(storage)
        if key not in self._storages:
            size = storage.nbytes()
            if self.allocated + size > min(self.capacity, self.allowed):
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
            self._storages[key] = weakref.ref(storage, lambda _: self._free(key, size))
            self.allocated += size
            self.peak = max(self.peak, self.allocated)
        return storage

    def _free(self, key, size):
        del self._storages[key]
        self.allocated -= size


def bytes_of(tensor):
    """What a kernel reads of a tensor. One that is broadcast is no larger than its storage."""
    values = _values(tensor)
    return min(values.numel() * values.element_size(), _storage(values).nbytes())


def _values(tensor):
    if tensor.layout is torch.strided:
        return tensor
    with no_dispatch():
        return tensor._values() if tensor.layout is torch.sparse_coo else tensor.values()


def _storage(tensor):
    """torch keeps this object alive for as long as any tensor uses its memory."""
    with torch._C.DisableTorchFunction():
        while is_functorch_wrapped_tensor(tensor):
            tensor = get_unwrapped(tensor)
        return _values(tensor).untyped_storage()
