import numpy as np
import pytest
import torch
from torch.testing import assert_close

import anypca
from anypca.torch import to_linear

ROWS = np.random.default_rng(0).standard_normal((50, 6)).astype("float32") + 3


def test_a_linear_layer(torch_lib):
    x, state = torch_lib(ROWS), torch.get_rng_state()
    with torch.inference_mode():
        layer = to_linear(model := anypca.fit(x, 3, standardize=True, whiten=True))
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(layer(x), model.transform(x))
    layer(x).sum().backward()
    assert_close(layer.weight.grad[0], x.sum(0))


def test_a_linear_layer_of_a_numpy_model():
    model = anypca.fit(ROWS.astype(float), whiten="zca")
    scores = to_linear(model)(torch.from_numpy(ROWS).double())
    assert_close(scores, torch.from_numpy(model.transform(ROWS)))
    with pytest.raises(ValueError, match="Use PCAModule"):
        to_linear(anypca.fit(ROWS, feature_axis=0))
