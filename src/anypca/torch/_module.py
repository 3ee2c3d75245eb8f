"""A fitted PCA as a layer: an exact one of our own, or a plain linear one."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from anypca._backend import convert, library_of
from anypca._backend.torch import TORCH_ON_CPU
from anypca._inputs.arguments import check_flag
from anypca._inputs.layout import Layout
from anypca._linalg.torch import torch_engine
from anypca._models.mapping import map_at_once
from anypca._models.model import PCAModel
from anypca._models.projection import Projection


class PCAModule(torch.nn.Module):
    """`PCAModel.transform` as a layer with buffers and no parameters.

    Make one with `from_model`. To restore one from a checkpoint, call the constructor and load the
    `state_dict`, which holds the components, centring, scaling, whitening and feature axis. Until
    that is loaded, the module outputs NaN.

    The output is float16 or bfloat16 if the module was cast to that dtype, or if the input has it
    and autocast is off. The buffers and the arithmetic stay float32.

    Args:
        n_features: The width of the input.
        n_components: The number of components. It is the width of the output, except with ZCA.
        batch_shape: The leading axes of a model that was fitted with `batch_dims`.
        zca: Whether the module is for a ZCA model. `load_state_dict` detects that, so it is needed
            only with a loader that fills the buffers in place.

    Example:
        >>> import anypca, anypca.torch, torch
        >>> x = torch.randn(100, 8)
        >>> layer = anypca.torch.PCAModule.from_model(anypca.fit(x, 3, whiten=True))
        >>> layer(x).shape
        torch.Size([100, 3])
    """

    components: torch.Tensor
    mean: torch.Tensor
    scale: torch.Tensor
    whitening: torch.Tensor
    colouring: torch.Tensor
    zca: torch.Tensor | None  # only a ZCA module has it, which is how a `state_dict` tells
    outside: torch.Tensor | None  # ZCA's factor on the part of a row outside the components' span

    def __init__(
        self,
        n_features: int,
        n_components: int,
        batch_shape: Sequence[int] = (),
        *,
        zca: bool = False,
    ) -> None:
        super().__init__()
        self.n_features, self.n_components, self.feature_axis = n_features, n_components, -1
        default = torch.get_default_dtype()
        self._half = default if default.itemsize < 4 else None  # the output's dtype, if it is set
        dtype = torch.promote_types(default, torch.float32)
        for name, shape in {
            "components": (n_components, n_features),
            "mean": (n_features,),
            "scale": (n_features,),
            "whitening": (n_components,),  # the factor on each score
            "colouring": (n_components,),  # the factor that undoes it
        }.items():
            self.register_buffer(name, torch.full((*batch_shape, *shape), torch.nan, dtype=dtype))
        self._set_zca(check_flag(zca, "zca"))
        self.register_load_state_dict_pre_hook(_match_checkpoint)

    @classmethod
    def from_model(cls, model: PCAModel) -> Self:
        """A layer with a copy of the model's arrays, in their precision and on their device."""
        model._require_real("PCAModule")
        with torch.inference_mode(False), torch.no_grad():
            if not torch.is_tensor(model.components):
                single = model.components.dtype == model._library.xp.float32
                model = model.to(torch.empty(0, dtype=torch.float32 if single else torch.float64))
            module = cls(model.n_features, model.n_components, model.components.shape[:-2])
            module.feature_axis = model.feature_axis
            for name in ("components", "scale"):
                setattr(module, name, getattr(model, name).clone())
            module._set_zca(model.whiten == "zca")
            if (outside := model._projection.outside) is not None:
                module.outside = outside.clone()
            module.mean = model._projection.mean.squeeze(-2).clone()  # 0 where there is none
            for name in ("whitening", "colouring"):
                factor = getattr(model._projection, name)
                ones = torch.ones_like(model.explained_variance)
                setattr(module, name, ones if factor is None else factor.squeeze(-2).clone())
        return module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The scores. Autocast changes neither their accuracy nor their dtype."""
        return self._map(x, inverse=False)

    def inverse_transform(self, scores: torch.Tensor) -> torch.Tensor:
        """The rows that have these scores."""
        return self._map(scores, inverse=True)

    def _map(self, x: torch.Tensor, inverse: bool) -> torch.Tensor:
        factors = self.colouring if inverse else self.whitening
        buffers = [self.components, self.mean, self.scale, factors]
        zca = self.zca is not None
        return _map_rows(x, buffers, zca, self.outside, self.feature_axis, self._half, inverse)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Every cast comes through here. A mean in half precision would shift all scores."""
        dtype = fn(self.components.new_empty(0, dtype=self._half)).dtype
        if dtype.itemsize < self.components.itemsize == 8 and not self.components.is_meta:
            self._check_float32_range()
        self._half = dtype if dtype.itemsize < 4 else None

        def move(buffer: torch.Tensor) -> torch.Tensor:
            moved = fn(buffer)
            return moved if moved.itemsize >= 4 else buffer.to(moved.device, torch.float32)

        return super()._apply(move, recurse)

    def _check_float32_range(self) -> None:
        for name, buffer in self.named_buffers():
            narrow = buffer.float()
            lost = narrow.isinf() | (narrow == 0) if name == "scale" else narrow.isinf()
            if lost.any():
                raise ValueError(
                    f"The {name} of {self} is outside the range of float32. Keep the module in "
                    "float64, or rescale the data and fit again."
                )

    def _set_zca(self, zca: bool) -> None:
        like, has_outside = self.components, zca and self.n_components < self.n_features
        self.register_buffer("zca", like.new_ones(()) if zca else None)
        zeros = like.new_zeros((*like.shape[:-2], 1, 1))
        self.register_buffer("outside", zeros if has_outside else None)

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(self.feature_axis, device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.feature_axis = int(state)

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_components={self.n_components}"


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
            array if torch.is_tensor(array) else convert(array, TORCH_ON_CPU)
            for array in model.affine()
        )
        # On the meta device, the random start draws nothing from the user's generator.
        layer = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.weight, layer.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
    return layer


def _match_checkpoint(module: PCAModule, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Give the module the buffers of ZCA if the checkpoint has them, and else none."""
    if f"{prefix}components" in state:
        module._set_zca(f"{prefix}zca" in state)
        if module.outside is not None:  # checkpoints of older releases lack it
            zeros = state[f"{prefix}components"].new_zeros(module.outside.shape)
            state.setdefault(f"{prefix}outside", zeros)


def _map_rows(
    x: torch.Tensor,
    buffers: list[torch.Tensor],
    zca: bool,
    outside: torch.Tensor | None,
    feature_axis: int,
    half: torch.dtype | None,
    inverse: bool,
) -> torch.Tensor:
    output_dtype = half or _output_dtype(x, buffers[0].dtype)
    if buffers[0].dtype.itemsize < 4:  # FSDP and the like set buffers without `_apply`
        buffers = [buffer.float() for buffer in buffers]
    components, *rows = buffers
    if components.ndim > 2:
        rows = [row.unsqueeze(-2) for row in rows]
    mean, scale, factors = rows  # those of whitening, or of colouring for the inverse
    projection = Projection(mean, scale, components, None, factors, factors, zca, outside=outside)
    function = projection.to_rows() if inverse else projection.to_scores()
    library = library_of(components)
    layout = Layout(components.ndim - 2, feature_axis)
    shape, batch = x.shape, layout.batch_dims
    if shape[layout.axis(x.ndim)] != function.n_inputs or (
        batch and shape[:batch] != components.shape[:-2]
    ):
        raise ValueError(
            f"A PCAModule with components of the shape {tuple(components.shape)} needs "
            f"{function.n_inputs} values a row, but got the shape {tuple(shape)}."
        )
    result = map_at_once(torch_engine(library, native=True), layout, function, x, components.dtype)
    return library.cast(result, output_dtype)


# `torch.fx` cannot follow branches on shapes and dtypes, so it records this as a single call.
torch.fx.wrap("_map_rows")


def _output_dtype(x: torch.Tensor, own: torch.dtype) -> torch.dtype:
    """Outside autocast, the layer after a half-precision one needs half precision too."""
    if x.dtype not in (torch.float16, torch.bfloat16):
        return own
    return own if not x.is_meta and torch.is_autocast_enabled(x.device.type) else x.dtype
