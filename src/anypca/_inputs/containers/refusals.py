"""What cannot be read as rows, and what to pass in its place."""

from collections.abc import Iterator, Mapping
from typing import Any

from anypca._backend import is_instance

_WITHOUT_UNIT = "A model keeps no units. Give all data in the same one, as in {name}."
_REMEDIES = {
    ("astropy.units", "Quantity"): _WITHOUT_UNIT + 'to_value("m").',
    ("pint", "Quantity"): _WITHOUT_UNIT + 'm_as("m").',
    ("unyt", "unyt_array"): _WITHOUT_UNIT + 'to_value("m").',
    ("torch.utils.data", "DataLoader"): "Pass it to anypca.fit_batches, or pass one batch.",
    ("torch.utils.data", "Dataset"): (
        "Pass torch.utils.data.DataLoader({name}, batch_size=256) to anypca.fit_batches."
    ),
    ("torch.distributed.tensor", "DTensor"): (
        "Pass {name}.full_tensor(). If its rows are sharded, anypca.torch.fit_distributed takes "
        "{name}.to_local()."
    ),
    ("torch.masked", "MaskedTensor"): 'Pass {name}.to_tensor(float("nan")).',
    ("xarray", "Dataset"): 'Pass one of its variables, as in {name}["temperature"].',
}


def refuse_if_unreadable(x: Any, name: str) -> None:
    """For those that NumPy would misread, or fail on in its own words."""
    for (module, kind), remedy in _REMEDIES.items():
        if is_instance(x, module, kind):
            raise refusal(x, name, remedy.format(name=name))
    if is_instance(x, "torch", "Tensor"):
        if x.is_nested:
            raise refusal(x, name, f"It is nested: pass torch.cat({name}.unbind()).")
        if x.is_quantized:
            raise refusal(x, name, f"It is quantized: pass {name}.dequantize().")


def refusal(x: Any, name: str, remedy: str | None = None) -> TypeError:
    kind = type(x)
    library = kind.__module__.partition(".")[0]
    title = kind.__name__ if library == "builtins" else f"{kind.__name__} of {library}"
    return TypeError(
        f"{name} must be an array of real numbers, but is a {title}. {remedy or _remedy(x, name)}"
    )


def _remedy(x: Any, name: str) -> str:
    if isinstance(x, Mapping):
        return f"Pass one of its values, or pandas.DataFrame({name}) if they are columns."
    if isinstance(x, Iterator):
        return f"Pass list({name}) if it yields rows. anypca.fit_batches takes one of batches."
    if isinstance(x, str) or hasattr(x, "__fspath__"):
        return 'If it names a file, open that, as with numpy.load(path, mmap_mode="r").'
    return "Convert it to an array, a sparse matrix or a data frame."
