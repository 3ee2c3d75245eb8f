"""The examples in the manual and in the docstrings run, and print what they show."""

import contextlib
import doctest
import importlib
import inspect
import io
import re
from pathlib import Path

import matplotlib
import pytest

import anypca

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


def listed_under(heading):
    """The names that api.md gives between this heading and the next one of its level or above."""
    level = heading.index(" ")
    rest = (ROOT / "docs/api.md").read_text("utf-8").split(f"\n{heading}\n")[1]
    section = re.split(rf"\n#{{2,{level}}} ", rest)[0]
    in_code = re.findall(r"`(?:\w+\.)?(\w*)[^`]*`", section)
    return {*in_code, *re.findall(r"\w+", " ".join(re.findall(r"\n###.*", section)))}


@pytest.mark.parametrize("module", ["", ".stats", ".plot", ".torch", ".sklearn"])
def test_the_reference_lists_every_name_of_a_module(module):
    public = set(pytest.importorskip(f"anypca{module}").__all__) - {"stats"}
    assert public - listed_under(f"## anypca{module}") == set()


@pytest.mark.parametrize(
    ("kind", "heading"),
    [
        (anypca.PCAModel, "### PCAModel"),
        (anypca.Diagnostics, "### Diagnostics"),
        (anypca.Accumulator, "### Accumulator"),
        (anypca.KernelModel, "### KernelModel and ICAModel"),
        (anypca.ICAModel, "### KernelModel and ICAModel"),
        (anypca.stats.Monitor, "### Monitor"),
    ],
)
def test_the_reference_lists_every_member_of_a_model(kind, heading):
    members = {*dir(kind), *inspect.get_annotations(kind)}
    public = {name for name in members if not name.startswith("_")}
    assert public - listed_under(heading) == set()
