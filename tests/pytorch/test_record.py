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


def test_the_inputs_of_many_layers():
    network = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.ReLU(inplace=True))
    layers = {"linear": network[0], "relu": network[1]}
    with record(layers, inputs=True, feature_axis=-1) as totals:
        network(TOKENS[0])
    with record(layers, totals, inputs=True, feature_axis=-1):
        network[1](input=network[0](input=TOKENS[1]))
    network(TOKENS)
    assert_contract(totals["linear"].fit(3), TOKENS.flatten(0, 2))
    assert_contract(totals["relu"].fit(3), network[0](TOKENS).flatten(0, 2))


def test_a_list_of_layers_and_the_one_at_fault():
    layers = torch.nn.ModuleList([torch.nn.Identity(), torch.nn.Identity()])
    with record(layers, feature_axis=-1) as totals:
        layers[0](TOKENS)
        with pytest.raises(ValueError, match="recording the layer 1"):
            layers[1](TOKENS * torch.nan)
    assert {name: total.n_samples for name, total in totals.items()} == {0: 60, 1: 0}
    with pytest.raises(TypeError, match="under the key 'a'"), record({"a": "h.0"}):
        pass
    with pytest.raises(TypeError, match="for each of"), record(layers, totals[0]):
        pass


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("masked", [False, True])
def test_a_transformer_encoder_in_eval_mode_with_padding(masked):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    encoder, x = torch.nn.TransformerEncoder(layer, 2), TOKENS[0]
    real = torch.arange(10) < torch.tensor([[9], [4], [6]])
    wanted = real & (torch.arange(10) > 0) if masked else real
    expected = encoder(x, src_key_padding_mask=~real)[wanted]
    mask = (lambda: wanted) if masked else None
    with torch.no_grad(), record(encoder.layers, feature_axis=-1, mask=mask) as totals:
        encoder.eval()(x, src_key_padding_mask=~real)
    assert totals[1].n_samples == len(expected)
    torch.testing.assert_close(totals[1].fit(2).mean, expected.mean(0))


def test_steps_of_decoding_with_the_mask_of_the_prompt():
    layer, x = torch.nn.Identity(), TOKENS[0]
    real = torch.arange(10) >= torch.tensor([[0], [4], [2]])
    with record(layer, feature_axis=-1, mask=lambda: real[:, :7]) as total:
        for part in x.split([7, 1, 1, 1], dim=1):
            layer(part)
        with pytest.raises(ValueError, match="shape"):
            layer(x[:, :5])
    assert_contract(total.fit(3), x[real])


def test_a_mask_that_all_sequences_share():
    layer, x, wanted = torch.nn.Identity(), TOKENS[0], torch.arange(10) % 3 > 0
    with record(layer, feature_axis=-1, mask=lambda: wanted) as total:
        layer(torch.nested.nested_tensor([x[0], x[1, :5]], layout=torch.jagged))
    assert_contract(total.fit(3), torch.cat([x[0, wanted], x[1, :5][wanted[:5]]]))


def test_the_mask_of_another_batch_is_not_taken_for_that_of_a_step():
    layer, mask = torch.nn.Identity(), torch.ones(1, 3, dtype=torch.bool)
    with (
        pytest.raises(ValueError, match="shape"),
        record(layer, feature_axis=-1, mask=lambda: mask),
    ):
        layer(TOKENS[0, :, :1])


def test_select_gets_keywords_in_the_order_of_forward():
    layers, (first, second) = torch.nn.ModuleDict({"a": torch.nn.Bilinear(4, 4, 2)}), TOKENS[:, 0]
    with record(layers, inputs=True, select=lambda arguments: arguments[1]) as totals:
        layers["a"](input2=second, input1=first)
    assert_contract(totals["a"].fit(3), second)


def test_the_first_of_three_alike_arguments_is_recorded():
    layer, (query, key) = torch.nn.MultiheadAttention(4, 1), TOKENS[:, 0]
    with record(layer, inputs=True) as total:
        layer(query, key, key)
    assert_contract(total.fit(3), query)


def test_errors_of_a_single_layer():
    layer = torch.nn.Identity()
    with pytest.raises(TypeError, match="inputs must be"), record(layer, inputs="no"):
        pass
    with pytest.raises(TypeError, match="None or an Accumulator"), record(layer, "total"):
        pass
    with pytest.raises(ValueError, match="NaN") as caught, record(layer):
        layer(TOKENS[0, 0] * torch.nan)
    assert not hasattr(caught.value, "__notes__")  # it has no name to give


def test_a_pooled_output_is_not_taken_for_a_step():
    layer, pooled = torch.nn.Identity(), TOKENS[0, :, :1]
    mask = torch.arange(10) < torch.tensor([[10], [4], [2]])
    with record(layer, feature_axis=-1, mask=lambda: mask) as total:
        with pytest.raises(ValueError, match="If the layer pools"):
            layer(pooled)
        mask = mask.flip(1)  # padded on the left, where both readings agree
        layer(pooled)
    assert total.n_samples == 3


def test_a_step_of_each_head_and_a_signal_of_one_channel():
    layer, mask = torch.nn.Identity(), torch.arange(4) >= torch.tensor([[0], [1], [3]])
    with record(layer, anypca.Accumulator(batch_dims=1), mask=lambda: mask[None]) as total:
        layer(TOKENS[:, :, :1])
    assert total.n_samples == 3
    with record(layer, feature_axis=1, mask=lambda: mask) as total:
        layer(TOKENS[0, :, :1])
    assert total.n_samples == mask.sum()


def test_a_mask_that_is_padded_on_the_left_does_not_cut_nested_sequences():
    layer, x = torch.nn.Identity(), TOKENS[0]
    mask = torch.arange(10) >= torch.tensor([[0], [5]])
    with pytest.raises(ValueError, match="on the left"), record(layer, mask=lambda: mask):
        layer(torch.nested.nested_tensor([x[0], x[1, 5:]], layout=torch.jagged))


def test_a_mask_that_is_no_function_is_refused_at_once():
    with pytest.raises(TypeError, match="mask=lambda"):
        record(torch.nn.Identity(), mask=torch.ones(2, 5)).__enter__()
