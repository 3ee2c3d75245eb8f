"""How often the Krylov solver makes the host wait for a card."""

import numpy as np
import pytest
import torch

import anypca
from anypca._solve.lanczos import KrylovSpace
from contract import assert_contract
from stand_ins.card import Card


def rows(shape, decay):
    x = np.random.default_rng(0).standard_normal(shape) * np.arange(1.0, shape[1] + 1) ** -decay
    return torch.from_numpy(x + 1).float()


@pytest.mark.parametrize("decay", [0, 0.5, 8])
def test_a_step_does_not_wait(monkeypatch, decay):
    waits, step = [], KrylovSpace._step

    def counted(space, *arguments):
        before = trace.waits
        edge = step(space, *arguments)
        waits.append(trace.waits - before)
        return edge

    monkeypatch.setattr(KrylovSpace, "_step", counted)
    with Card() as card, card.trace() as trace:
        anypca.fit(rows((400, 300), decay).cuda(), 10, solver="krylov")
    assert set(waits[1:]) == {0}  # the first product decides how the rows are to be read


@pytest.mark.parametrize(
    ("shape", "k", "decay", "most"),
    [((600, 500), 10, 0.5, 14), ((600, 500), 20, 0, 14), ((300, 1500), 10, 0.5, 13)],
)
def test_a_whole_fit_waits_little(shape, k, decay, most):
    with Card() as card:
        x = rows(shape, decay).cuda()
        with card.trace() as trace:
            model = anypca.fit(x, k, solver="krylov")
        assert_contract(model, x)
    assert trace.waits <= most, trace.top("waits")
