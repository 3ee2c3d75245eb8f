"""`record` counts each row once, however the network is run."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import anypca
from anypca.torch import record
from contract import assert_contract

TOKENS = torch.randn(2, 3, 10, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(reentrant):
    network = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh())
    masks = TOKENS[..., 0] > 0
    with record(network[0], feature_axis=-1, mask=lambda: mask) as total:
        loss = 0
        for batch, mask in zip(TOKENS, masks, strict=True):  # noqa: B007
            batch = batch.clone().requires_grad_()
            loss = loss + checkpoint(network, batch, use_reentrant=reentrant).sum()
        loss.backward()
    assert total.n_samples == masks.sum()
    assert_contract(total.fit(3), network[0](TOKENS)[masks])


def test_a_network_that_is_already_compiled():
    network, compiled_calls = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh()), []

    def backend(graph, _):
        return lambda *inputs: compiled_calls.append(1) or graph(*inputs)

    compiled = torch.compile(network, backend=backend, fullgraph=True)
    compiled(TOKENS[0])
    first, second = (record(layer, feature_axis=-1) for layer in network)
    totals = first.__enter__(), second.__enter__()
    compiled(TOKENS[0])
    first.__exit__(None, None, None)  # recordings in two threads may end in this order
    compiled(TOKENS[1])
    second.__exit__(None, None, None)
    compiled(TOKENS[0])
    assert [total.n_samples for total in totals] == [30, 60]
    assert len(compiled_calls) == 2


def test_exact():
    layer = torch.nn.Identity()
    with record(layer, exact=False) as total:
        assert not total.exact
    with pytest.raises(TypeError, match="exact must be"), record(layer, exact="no"):
        pass
    exact = anypca.Accumulator()
    with pytest.raises(ValueError, match="cannot change"), record(layer, exact, exact=False):
        pass
