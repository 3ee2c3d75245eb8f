"""Running Gram matrices on CUDA's tensor cores."""

import torch

from anypca._backend import Rows, Square
from anypca._backend.torch_private import int8_matmul
from anypca._linalg import cuda, tensor_cores
from anypca._linalg.running import DIGIT, RunningProducts, digit_pairs

# An int8 product wants sizes that are multiples of 8, and more than 16 rows in its left operand.
_ALIGNMENT, _LEAST_WIDTH = 8, 24
# It takes one matrix at a time. That repays its launches from this many multiplications.
_WORTH_A_LAUNCH = 2**28


class TorchRunningProducts(RunningProducts):
    def takes_half(self, rows: Rows) -> bool:
        return self._engine.products.reads_half(rows.dtype)

    def add_gram(self, total: Square | None, rows: Rows) -> Square:
        """The method of `tensor_cores`, with products that add to the total as they finish.

        That spares a pass over a d × d matrix for each run of rows.
        """
        is_large = rows.ndim == 2 and rows.shape[-1] >= tensor_cores.LEAST_SIZE
        if not (is_large and tensor_cores.available(rows.device)):
            return super().add_gram(total, rows)
        high = rows
        if rows.dtype == torch.float32:
            high, low = tensor_cores.split(rows)
            total = _add_product(total, high, low, factor=2)
        run = cuda.tensor_core_run(torch.cuda.get_device_capability(rows.device))
        for part in high.split(run):
            total = _add_product(total, part, part)
        return total

    def integer_gram(self, integers: Rows, n_digits: int) -> Square:
        *batch, n, d = integers.shape
        if not tensor_cores.available(integers.device) or (batch and n * d * d < _WORTH_A_LAUNCH):
            return super().integer_gram(integers, n_digits)
        if batch:
            return torch.stack([self.integer_gram(member, n_digits) for member in integers])
        slices = _int8_slices(integers, n_digits)
        # The first product has the factor 1.
        total = None
        for i, j, factor in digit_pairs(n_digits):
            product = int8_matmul(slices[i], slices[j].mT)
            total = product.double() if total is None else total.add_(product, alpha=factor)
        return total[:d, :d]  # type: ignore[index]


def _add_product(total: Square | None, a: Rows, b: Rows, factor: int = 1) -> Square:
    """total + factor·aᵀb, in float32."""
    if total is None:
        total = a.new_zeros((a.shape[-1], b.shape[-1]), dtype=torch.float32)
    return torch.addmm(total, a.mT, b, alpha=factor, out_dtype=torch.float32)


def _int8_slices(integers: Rows, n_digits: int) -> tuple[Rows, ...]:
    """The signed digits, lowest first. Each slice is features × rows, and padded with zeros."""
    n, d = integers.shape
    # The bytes of an int32 are digits from 0 to 255, but for its highest. Adding 128 to each of
    # those, and taking it off again by flipping the byte's first bit, makes them signed.
    words = integers.to(torch.int32)
    words += sum(DIGIT // 2 * DIGIT**place for place in range(n_digits - 1))
    shape = (n_digits, max(d + -d % _ALIGNMENT, _LEAST_WIDTH), n + -n % _ALIGNMENT)
    make = torch.empty if shape[1:] == (d, n) else torch.zeros
    slices = make(shape, dtype=torch.int8, device=integers.device)
    digits = slices[:, :d, :n]
    digits.copy_(words.unsqueeze(-1).view(torch.int8).permute(2, 1, 0)[:n_digits])
    digits[:-1].bitwise_xor_(-DIGIT // 2)
    return slices.unbind()
