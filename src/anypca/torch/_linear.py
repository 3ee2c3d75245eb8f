"""A fitted PCA as a plain linear layer."""

import torch

from anypca._backend import convert
from anypca._backend.torch import TorchLibrary
from anypca._models.model import PCAModel


def to_linear(model: PCAModel) -> torch.nn.Linear:
    """An `nn.Linear` that computes `model.transform`, in the model's precision and on its device.

    It is an ordinary layer: it can be trained, and runs where anypca is not installed. See
    `PCAModel.affine` for what it loses where the mean is large.

    Example:
        >>> import anypca, anypca.torch, torch
        >>> anypca.torch.to_linear(anypca.fit(torch.randn(100, 8), 3))
        Linear(in_features=8, out_features=3, bias=True)
    """
    model._require_real("to_linear")
    if model.batch_shape or model.feature_axis != -1:
        raise ValueError(
            "nn.Linear applies one matrix to the last axis, but the model has the batch shape "
            f"{model.batch_shape} and feature_axis={model.feature_axis}. Use PCAModule, or take "
            "the arrays from model.affine()."
        )
    with torch.inference_mode(False), torch.no_grad():
        weight, bias = (
            array if torch.is_tensor(array) else convert(array, TorchLibrary(torch.device("cpu")))
            for array in model.affine()
        )
        # On the meta device, the random start draws nothing from the user's generator.
        layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.weight, layer.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
    return layer
