"""Errors against the contract, found in float64 on the data's own device."""

from collections.abc import Callable

import numpy as np
import torch

import peers
from measure import Judge

_BLOCK = 2**27  # values that the judge widens at a time


class DeviceJudge(Judge):
    """For a float32 or half matrix. It works on the device, and widens one block at a time."""

    def __init__(self, x: torch.Tensor) -> None:
        n, d = x.shape
        self._blocks, self._divisor = x.split(max(_BLOCK // d, 1)), n - 1
        self._mean = sum(rows.double().sum(0) for rows in self._blocks) / n
        if d <= n:
            factors = (rows - self._mean for rows in self._blocks)
        else:
            panels = zip(x.split(_BLOCK // n, 1), self._mean.split(_BLOCK // n), strict=True)
            factors = ((columns - mean).mT for columns, mean in panels)
        values = torch.linalg.eigvalsh(sum(a.mT @ a for a in factors)) / self._divisor
        self.exact = values.flip(0).clamp(min=0).sqrt().cpu().numpy()

    def times(self, vectors: np.ndarray) -> np.ndarray:
        v = torch.tensor(vectors, device=self._mean.device)
        centred = (rows - self._mean for rows in self._blocks)
        return (sum((v @ a.mT) @ a for a in centred) / self._divisor).cpu().numpy()


def judge_of(x: torch.Tensor) -> Callable[[peers.Answer], float]:
    if x.ndim == 2:
        return DeviceJudge(x)
    judges = [DeviceJudge(matrix) for matrix in x]
    return lambda answer: max(judge(pair) for judge, *pair in zip(judges, *answer, strict=True))
