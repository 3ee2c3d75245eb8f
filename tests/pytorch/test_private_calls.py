"""The few private names of torch that anypca needs still do what it expects of them."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import anypca
from anypca._backend import torch_private

ROWS = np.random.default_rng(0).standard_normal((300, 150))


def test_no_other_file_uses_a_private_name_of_torch():
    private = re.compile(r"""(?<![\w."])torch(\.\w+)*\._[a-zA-Z]""")
    files = Path(anypca.__file__).parent.rglob("*.py")
    using = [file.name for file in files if private.search(file.read_text(encoding="utf-8"))]
    assert using == ["torch_private.py"]


def test_inside_function_transform():
    seen = []

    def note(x):
        seen.append(torch_private.inside_function_transform())
        return x.sum()

    for transformed in (note, torch.vmap(note), torch.func.grad(note)):
        transformed(torch.ones(2))
    assert seen == [False, True, True]


def test_is_only_recorded():
    seen = []

    def note(x):
        seen.append(torch_private.is_only_recorded(x))
        return x + 1

    real = note(torch.ones(2))
    make_fx(note)(real)
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake = note(real)
    note(fake)
    assert seen == [False, True, True, True]


@pytest.mark.parametrize("n_rows", [600, 15_000], ids=["at once", "in blocks"])
def test_numpy_takes_no_part_in_a_recorded_transform(n_rows):
    x = torch.from_numpy(ROWS)
    model, rows = anypca.fit(x, 3), x.repeat(n_rows // len(x), 1)
    recorded = make_fx(lambda rows: model.transform(rows))(0 * rows)
    assert_allclose(recorded(rows), model.transform(rows))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert model.transform(mode.from_tensor(rows)).shape == (n_rows, 3)


def test_assume_constant_result_marks_a_function_as_torch_does():
    ours = torch_private.assume_constant_result(lambda: 1)
    assert vars(ours) == vars(torch.compiler.assume_constant_result(lambda: 1))


def test_int8_matmul_is_exact():
    a = np.random.default_rng(0).integers(-128, 128, (32, 4096), dtype="int8")
    product = torch_private.int8_matmul(torch.from_numpy(a), torch.from_numpy(a).mT)
    assert_array_equal(product, a.astype("int64") @ a.T)


@pytest.mark.parametrize("name", ["_dynamo", "_are_functorch_transforms_active"])
def test_a_numpy_fit_needs_none_of_them(name, monkeypatch):
    expected = torch.compiler.disable(anypca.fit)(ROWS, 3).transform(ROWS)  # loads the compiler
    monkeypatch.delattr(torch._C, name)
    assert_array_equal(anypca.fit(ROWS, 3).transform(ROWS), expected)


def test_a_numpy_fit_inside_a_compiled_function_is_not_traced():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def total(x):
        return x + anypca.fit(ROWS, 3).explained_variance.sum()

    torch.compiler.reset()
    assert_allclose(torch.compile(total, backend=backend)(torch.ones(1)), total(torch.ones(1)))
    assert len(graphs) == 1  # the last sum and addition
