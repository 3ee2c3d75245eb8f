"""The card's view of torch's operators, each of which would be a kernel."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stand_ins import cusparse
from stand_ins.card import hidden, products, timing
from stand_ins.card.memory import bytes_of

# The host needs a value or a size from the card before these can return.
_WAITING = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose"),
    *("nonzero", "masked_select", "_unique2", "unique_dim", "bincount"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eigvalsh"),
}
_WITHOUT_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "detach", "lift_fresh"),
}
_TAKING_HOST_TENSORS = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}
# CUDA can move and compare unsigned integers of more than a byte, and do little else with them.
_BARE_DTYPES = {torch.uint16, torch.uint32, torch.uint64}
_TAKING_BARE_DTYPES = {"_to_copy", "copy_", "clone", "cat", "stack", "index", "eq", "ne", "fill_"}
_GATHERING = {"index", "gather", "index_select", "take"}  # these read only what they return


class Kernels(TorchDispatchMode):
    """Refuses a mix of devices, puts results on the card, and counts the work."""

    def __init__(self, card):
        super().__init__()
        self._card = card
        self.creates_on_card = False  # whether the call in progress asked for the card
        self.is_inside_card_call = False  # whether it was given a tensor on the card

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or the first operator would import the compiler, which takes seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        memory, trace, kwargs = self._card.memory, self._card.current_trace, kwargs or {}
        name = operator.overloadpacket.__name__
        inputs = tensors_in((*args, *kwargs.values()))
        on_host = [tensor for tensor in inputs if not memory.holds(tensor)]
        if len(on_host) == len(inputs) and not self.creates_on_card:
            return self._run_on_host(operator, args, kwargs, inputs)

        is_mixed = any(tensor.ndim for tensor in on_host)
        if is_mixed and name not in _TAKING_HOST_TENSORS and not self.creates_on_card:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found cuda and cpu ({name})"
            )
        has_kernel = not operator.is_view and name not in _WITHOUT_KERNEL
        if has_kernel and name not in _TAKING_BARE_DTYPES:
            _refuse_bare_dtypes(name, inputs, kwargs)
        is_product = name in products.PRODUCTS and all(t.layout is torch.strided for t in inputs)
        if name in products.PRODUCTS and not is_product:
            _check_sparse_product(*inputs[-2:])
        if is_product:
            result = products.multiply(operator, name, args, kwargs, self._card.sums)
        else:
            result = operator(*args, **kwargs)
        outputs = tensors_in((result,))
        if name != "copy_":  # which leaves its target where it is
            for tensor in outputs:
                memory.place(tensor)

        if trace is None:
            return result
        if not has_kernel:
            trace.spend(timing.VIEW)
            return result
        product = products.describe(name, args) if is_product else None
        for traffic, scratch in hidden.copies(name, args, inputs, outputs):
            memory.peak = max(memory.peak, memory.allocated + scratch)
            trace.traffic += traffic
            trace.launch(partial(timing.kernel_seconds, traffic=traffic), hidden=True)
        trace.conversions += hidden.converts_sparse(name, args)
        _launch(trace, name, inputs, outputs, product)
        if is_mixed or _waits(name, inputs, kwargs):
            trace.wait()
        return result

    def _run_on_host(self, operator, args, kwargs, inputs):
        result = operator(*args, **kwargs)
        # torch's own code makes its scratch tensors on the true device of its arguments.
        if self.is_inside_card_call and not inputs and getattr(result, "ndim", 0):
            self._card.memory.place(result)
        return result


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def _refuse_bare_dtypes(name, inputs, kwargs):
    if kwargs.get("dtype") is None and (bare := _BARE_DTYPES & {x.dtype for x in inputs}):
        raise NotImplementedError(f'"{name}_cuda" not implemented for {bare.pop()}')


def _check_sparse_product(left, right):
    if torch.strided not in (left.layout, right.layout):
        left, right = left.to_sparse_csr(), right.to_sparse_csr()
        cusparse.check_product(left.col_indices().numpy(), right.crow_indices().numpy())


def _launch(trace, name, inputs, outputs, product):
    traffic = sum(map(bytes_of, outputs + (outputs if name in _GATHERING else inputs)))
    trace.traffic += traffic
    if product:
        trace.products.append(product)
        trace.operations[product.precision] += product.operations
        work = (traffic, product.operations, product.precision)
        trace.launch(lambda chip: timing.kernel_seconds(chip, *work))
    elif (kind := timing.decomposition_of(name)) and inputs[0].ndim >= 2:
        trace.launch(lambda chip: timing.decomposition_seconds(chip, kind, inputs[0]))
    else:
        trace.launch(lambda chip: timing.kernel_seconds(chip, traffic))


def _waits(name, inputs, kwargs):
    if name.startswith(("index", "_index")):
        return any(tensor.dtype == torch.bool for tensor in inputs[1:])
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _WAITING
