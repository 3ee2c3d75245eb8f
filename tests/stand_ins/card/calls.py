"""The card's view of calls from Python: those that name a device, and those that ask for one."""

from unittest import mock

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch

from stand_ins.card import timing
from stand_ins.card.kernels import tensors_in
from stand_ins.card.memory import bytes_of

_READING_ON_HOST = {"__array__", "numpy", "tolist", "__dlpack__"}
_WRAPPING = {"asarray", "as_tensor", "tensor"}


class Calls(TorchFunctionMode):
    def __init__(self, card, kernels):
        super().__init__()
        self._card, self._kernels = card, kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        on_card = bool(args) and self._card.memory.holds(args[0])
        if name in ("to", "cuda", "cpu"):
            return self._move(name, on_card, *args, **kwargs)
        if on_card and name in _READING_ON_HOST:
            if not (name == "tolist" or kwargs.get("force") or kwargs.get("dl_device")):
                raise TypeError("can't convert cuda device type tensor to numpy. Use Tensor.cpu()")
            return function(self._transfer(args[0], to_card=False), *args[1:], **kwargs)
        if on_card and name == "__deepcopy__":
            with no_dispatch():
                return self._card.memory.place(function(*args, **kwargs))
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)
        if name == "linalg_svd":
            kwargs.pop("driver", None)
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            return self._create(function, name, args, kwargs)
        if name in ("backward", "grad") and self._card.memory.holds(tensors_in(args)[0]):
            return self._run_backward(function, args, kwargs)
        if on_card and torch.is_autocast_enabled("cuda"):
            with torch.autocast("cpu", torch.get_autocast_dtype("cuda")):
                return function(*args, **kwargs)
        self._kernels.is_inside_card_call = on_card
        try:
            return function(*args, **kwargs)
        finally:
            self._kernels.is_inside_card_call = False

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and self._card.memory.holds(tensor):
            return self._card.device if name == "device" else name == "is_cuda"
        return getter(tensor)

    def _create(self, function, name, args, kwargs):
        to_card, kwargs = _names_card(kwargs["device"]), kwargs | {"device": "cpu"}
        if name in _WRAPPING:
            tensor = function(*args, **kwargs)
            is_in_place = self._card.memory.holds(tensor) == to_card
            return tensor if is_in_place else self._transfer(tensor, to_card)
        return self._run_creating(to_card, function, args, kwargs)

    def _run_creating(self, on_card, function, args, kwargs):
        before, self._kernels.creates_on_card = self._kernels.creates_on_card, on_card
        try:
            return function(*args, **kwargs)
        finally:
            self._kernels.creates_on_card = before

    def _run_backward(self, function, args, kwargs):
        """torch leaves this mode for the call, but backward passes written in Python need it."""
        apply = BackwardCFunction.apply

        def apply_in_mode(*arguments):
            with self:
                return self._run_creating(False, apply, arguments, {})

        with mock.patch.object(BackwardCFunction, "apply", apply_in_mode):
            return self._run_creating(True, function, args, kwargs)

    def _move(self, name, on_card, tensor, *args, non_blocking=False, **kwargs):
        to_card, dtype = {"to": on_card, "cuda": True, "cpu": False}[name], tensor.dtype
        for target in (*args, kwargs.pop("device", None), kwargs.pop("dtype", None)):
            if isinstance(target, torch.Tensor):
                to_card, dtype = self._card.memory.holds(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                to_card = _names_card(target)
        if to_card != on_card:
            tensor = self._transfer(tensor, to_card, wait=not non_blocking)
        return tensor.to(dtype, **kwargs)

    def _transfer(self, tensor, to_card, wait=True):
        with no_dispatch():
            copy = tensor.clone()
        if (trace := self._card.current_trace) is not None:
            size = bytes_of(tensor)
            trace.to_host += 0 if to_card else size
            trace.launch(lambda chip: size / timing.TRANSFER_RATE)
            if wait:
                trace.wait()
        return self._card.memory.place(copy) if to_card else copy


def _names_card(device):
    return isinstance(device, int) or str(device).startswith("cuda")
