"""Models and modules in the hands of torch's other tools."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import anypca
from anypca.torch import PCAModule

ROWS = torch.from_numpy(np.random.default_rng(0).laplace(size=(50, 6)).astype("float32") + 30)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_module_in_a_half_precision_network(dtype):
    model, x = anypca.fit(ROWS, 3), ROWS.to(dtype)
    added = PCAModule.from_model(model)
    assert_close(added(x), model.transform(x).to(dtype))
    assert added.inverse_transform(added(x)).dtype == dtype
    with torch.autocast("cpu", dtype):
        assert added(x).dtype == torch.float32
    torch.set_default_dtype(dtype)  # as `from_pretrained` does while it builds a network
    try:
        built = PCAModule(6, 3)
    finally:
        torch.set_default_dtype(torch.float32)
    built.load_state_dict(added.state_dict())
    assert_close(built(ROWS), model.transform(ROWS).to(dtype))


def test_fx():
    model = anypca.fit(ROWS, 3, standardize=True, whiten="zca")
    traced = torch.fx.symbolic_trace(torch.nn.Sequential(PCAModule.from_model(model)))
    assert_close(traced(ROWS[:7]), model.transform(ROWS[:7]))
    assert_close(torch.fx.symbolic_trace(traced)(ROWS), model.transform(ROWS))


@pytest.mark.parametrize("x", [ROWS, ROWS.numpy()], ids=["torch", "numpy"])
def test_a_checkpoint_that_holds_models(x):
    models = [anypca.fit(x, 2), anypca.fit_ica(x, 2), anypca.fit_kernel(x, 2)]
    torch.save({"models": models, "total": anypca.Accumulator().update(x)}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for back, model in zip(loaded["models"], models, strict=True):
        assert_close(back.transform(x), model.transform(x))
    assert_close(loaded["total"].fit(2).components, models[0].components)


def test_a_checkpoint_with_features_along_two_axes():
    x = ROWS.view(50, 2, 3)
    torch.save(model := anypca.fit(x, 2, feature_axis=(1, 2)), file := io.BytesIO())
    assert_close(torch.load(io.BytesIO(file.getvalue())).transform(x), model.transform(x))


def test_a_checkpoint_in_another_process(tmp_path):
    torch.save(anypca.fit(ROWS, 2), path := tmp_path / "checkpoint")
    code = "import anypca.torch, sys, torch; assert torch.load(sys.argv[1]).rank == 2"
    subprocess.run([sys.executable, "-c", code, path], check=True)
