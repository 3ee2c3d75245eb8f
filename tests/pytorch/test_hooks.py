"""Editing activations inside a network."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import anypca
from contract import assert_contract

IMAGES = np.random.default_rng(0).standard_normal((4, 6, 5, 5)).astype("float32") + 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_rounded_once_and_keeps_its_layout(torch_lib, dtype):
    x = torch_lib(IMAGES).to(dtype).requires_grad_()
    model = anypca.fit(x, 3, feature_axis=1)
    for edit in (model.project, model.remove):
        with torch.autocast(x.device.type, dtype):
            result = edit(x, [2, 0])
        assert result.is_contiguous()
        assert_close(result, edit(x.float(), [2, 0]).to(dtype), atol=0, rtol=0)
    result.sum().backward()
    axes = model.components[[2, 0]]
    assert_close(x.grad[0, :, 0, 0], (1 - axes.sum(1) @ axes).to(dtype))


def test_affine_does_not_depend_on_the_modes_around_it():
    model = anypca.fit(torch.from_numpy(IMAGES), 3, feature_axis=1, whiten="zca")
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        weight, bias = model.affine()
    assert_close((weight, bias), model.affine())
    assert not weight.is_inference()


def test_many_rows_of_bfloat16():
    x = torch.from_numpy(IMAGES).movedim(1, -1).bfloat16()
    model = anypca.fit(x, 3, feature_axis=-1)
    assert_close(model.remove(x.repeat(2000, 1, 1, 1))[-4:], model.remove(x))


def test_inside_a_compiled_function():
    x = torch.from_numpy(IMAGES).bfloat16()
    model = anypca.fit(x, 3, feature_axis=1)
    compiled = torch.compile(lambda x: model.remove(x, [2, 0]), fullgraph=True, backend="eager")
    assert_close(compiled(x), model.remove(x, [2, 0]))


def test_a_hook_never_waits_for_the_card():
    from stand_ins.card import Card

    with Card() as card:
        x = torch.from_numpy(IMAGES).cuda().bfloat16()
        model = anypca.fit(x, 3, feature_axis=1)
        with card.trace() as trace:
            model.project(model.remove(x, [2, 0]), 1)
    assert not trace.waits


def test_heads_behind_the_batch_axis_are_not_copied_whole():
    from stand_ins.card import Card

    keys = torch.randn(16, 3, 512, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    with Card() as card:
        view = keys.cuda().transpose(0, 1)
        with card.trace() as trace:
            heads = anypca.fit(view, 4, batch_dims=1)
        assert trace.peak < keys.nbytes / 2
        assert_contract(heads[2], view[2].flatten(0, 1))
