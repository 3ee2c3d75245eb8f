"""The examples in the manual and in the docstrings run, and print what they show."""

import contextlib
import doctest
import importlib
import io
import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)


def holding(marker, paths):
    """Those that hold `marker` and download no model."""
    texts = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(paths)}
    return [
        pytest.param(name, text, id=name)
        for name, text in texts.items()
        if marker in text and "from_pretrained" not in text
    ]


def needs_torch_if_it_imports_it(text):
    if re.search(r"import .*torch", text):
        pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")  # from torch's own ONNX exporter
@pytest.mark.parametrize(
    ("name", "text"), holding("```python", [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
)
def test_page(name, text, tmp_path, monkeypatch):
    needs_torch_if_it_imports_it(text)
    if "import anndata" in text:
        importlib.import_module("containers")  # which keeps the imitation of CuPy from it
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    for code, shown in EXAMPLE.findall(text):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), namespace)
        assert not shown or printed.getvalue().split() == shown.split()


@pytest.mark.parametrize(("name", "text"), holding(">>>", ROOT.glob("src/**/*.py")))
def test_docstrings(name, text):
    needs_torch_if_it_imports_it(text)
    module = name.removeprefix("src/").removesuffix(".py").replace("/", ".")
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted > 0
    assert result.failed == 0
