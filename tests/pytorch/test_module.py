import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import anypca
from anypca.torch import PCAModule, record
from contract import assert_contract

IMAGES = np.random.default_rng(0).standard_normal((4, 6, 6, 6)).astype("float32") + 3


@pytest.fixture
def fitted(torch_lib):
    x = torch_lib(IMAGES)
    with torch.inference_mode():
        model = anypca.fit(x, 3, feature_axis=1, standardize=True, whiten=True)
        return x, model, PCAModule.from_model(model)


def test_the_state_dict_holds_all_behaviour(fitted, tmp_path):
    x, model, module = fitted
    safetensors.torch.save_file(module.state_dict(), tmp_path / "state")
    fresh = PCAModule(6, 3).to(x.device)
    assert fresh(x).isnan().all()
    fresh.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_close(fresh(x), model.transform(x))
    assert_close(fresh.inverse_transform(fresh(x)), model.inverse_transform(model.transform(x)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_module_learns_of_zca_from_its_checkpoint(clone):
    x = torch.from_numpy(IMAGES)
    model, fresh = anypca.fit(x, 3, feature_axis=1, whiten="zca"), clone(PCAModule(6, 3))
    fresh.load_state_dict(PCAModule.from_model(model).state_dict())
    assert_close(fresh(x), model.transform(x))


def test_buffers_may_become_parameters():
    x = torch.from_numpy(IMAGES)
    model = anypca.fit(x, 3, feature_axis=1, whiten="zca")
    module = PCAModule.from_model(model)
    for name, buffer in list(module.named_buffers()):
        setattr(module, name, torch.nn.Parameter(buffer))
    assert_close(module(x), model.transform(x))


def test_to_autocast_and_training(fitted):
    x, model, module = fitted
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_close(module(x), model.transform(x))
    module(x := x.clone().requires_grad_()).square().sum().backward()
    assert x.grad.abs().sum() > 0
    assert not list(module.parameters())
    assert module.double()(x).dtype == torch.float64
    assert module.bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert module.to("meta")(x.to("meta")).shape == (4, 3, 6, 6)


def test_compile_and_export(fitted):
    x, model, module = fitted
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager", dynamic=True)
    exported = torch.export.export(
        module, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    ).module()
    for layer in (compiled, exported):
        assert_close(layer(x[:3]), model.transform(x[:3]))
    half = torch.compile(module.bfloat16(), fullgraph=True, backend="eager")
    assert_close(half(x.bfloat16()), model.transform(x.bfloat16()).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_a_half_module_rounds_only_its_output(torch_lib, dtype, unit):
    x = torch_lib((IMAGES + 100) * unit)
    model = anypca.fit(x, 3, feature_axis=1, whiten=True)
    module = PCAModule.from_model(model).to(dtype).to(x.device)
    fresh = PCAModule(6, 3).to(x.device, dtype)
    fresh.load_state_dict(module.state_dict())
    for layer in (module, fresh):
        assert_close(layer(x), model.transform(x).to(dtype))
    assert_close(module.float()(x), model.transform(x))


@pytest.mark.parametrize("compiled", [False, True])
def test_lowered_matmul_precision(torch_lib, compiled):
    # TF32 and bfloat16 round all of these to 1.
    x = torch_lib(np.tile([1 + 2.0**-12, -1, 1 + 2.0**-12, -1], (4, 1)), "float32")
    model = anypca.fit(torch_lib([[1] * 4, [-1] * 4], "float32"), 1)
    model = replace(model, components=torch.full_like(model.components, 0.3))
    layer = PCAModule.from_model(model)
    layer = torch.compile(layer, fullgraph=True, backend="eager") if compiled else layer
    layer(x)
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(layer(x), torch.full_like(x[:, :1], 0.6 * 2**-12), atol=1e-7, rtol=0)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_model_inside_a_compiled_function(fitted):
    x, model, _ = fitted
    compiled = torch.compile(lambda x: model.transform(x), fullgraph=True, backend="eager")
    assert_close(compiled(x), model.transform(x))


@pytest.mark.parametrize(
    "fit",
    [
        lambda x: anypca.fit(x, 3).components,
        lambda x: anypca.Accumulator().update(x).fit(3).components,
        lambda x: anypca.fit_batches([x], 3).components,
        lambda x: anypca.from_covariance(x.T.cov(), 3).components,
        lambda x: anypca.fit_kernel(x, 3).eigenvalues,
        lambda x: anypca.fit_ica(x[:, :3] ** 3).unmixing,
    ],
)
def test_a_fit_inside_a_compiled_function(torch_lib, fit):
    x = torch_lib(np.random.default_rng(0).standard_normal((300, 150), "float32"))
    torch.compiler.reset()
    assert_close(torch.compile(lambda x: fit(2 * x) + 1, backend="eager")(x), fit(2 * x) + 1)


def test_vmap(fitted):
    x, model, module = fitted
    for function in (module, model.transform, model.reconstruction_error):
        assert_close(torch.vmap(function)(x[:, None])[:, 0], function(x))


def test_a_batched_numpy_model():
    model = anypca.fit(IMAGES.astype(float), 2, batch_dims=1)
    fresh = PCAModule(6, 2, batch_shape=(4,)).double()
    fresh.load_state_dict(PCAModule.from_model(model).state_dict())
    assert_close(fresh(torch.from_numpy(IMAGES)), torch.from_numpy(model.transform(IMAGES)))
    with pytest.raises(ValueError, match="needs 6 values a row"):
        fresh(torch.ones(4, 6, 1))


def test_record(torch_lib):
    batches = torch_lib(IMAGES)
    network = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.ReLU(inplace=True)).to(
        batches.device
    )
    masks = batches[..., 0] > 3
    with record(network[0], feature_axis=-1, mask=lambda: mask) as total:
        for batch, mask in zip(batches, masks, strict=True):  # noqa: B007
            network(batch).sum().backward()
    network(batches)
    assert_contract(total.fit(3), network[0](batches)[masks])


def test_record_takes_the_first_of_a_tuple_and_unhooks_after_an_error():
    layer, x, total = (
        torch.nn.GRU(6, 4),
        torch.from_numpy(IMAGES[0]),
        anypca.Accumulator(feature_axis=-1),
    )
    with record(layer, total):
        layer(x)
    with pytest.raises(ValueError, match="NaN"), record(layer, total):
        layer(x * torch.nan)
    layer(x)
    assert total.n_samples == 36


def test_a_column_of_subnormal_numbers(torch_lib):
    rows = IMAGES.reshape(-1, 6) - 3
    x = torch_lib(rows * [1e-41, 1, 1, 1, 1, 1e37], "float32")
    model = anypca.fit(torch_lib(rows), 3, standardize=True)
    unit = torch_lib([1e-41, 1, 1, 1, 1, 1e37])
    scaled = replace(model, mean=(model.mean * unit).float(), scale=(model.scale * unit).float())
    expected = model.transform(torch_lib(rows))
    assert_close(PCAModule.from_model(scaled)(x), expected, atol=5e-4, rtol=0)  # it has 4 digits


@pytest.mark.parametrize("options", [{"standardize": True}, {"whiten": True}], ids=str)
def test_a_cast_that_would_lose_a_buffer_is_refused(options):
    x = torch.from_numpy(IMAGES[0, 0]).double() * 1e-50
    module = PCAModule.from_model(anypca.fit(x, 2, **options))
    with pytest.raises(ValueError, match="outside the range of float32"):
        module.bfloat16()
    assert module(x).dtype == torch.float64
