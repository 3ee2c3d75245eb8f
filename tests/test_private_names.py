"""Every private name of another library that anypca uses, with its reason and its test."""

import ast
import re
from pathlib import Path

import pytest

import anypca

TESTS = Path(__file__).parent
SOURCES = [path.read_text("utf-8") for path in Path(anypca.__file__).parent.rglob("*.py")]

# The names; why no public one serves; and the test that fails if they change.
PRIVATE = [
    (
        "_adata_ref _oidx _vidx",
        "AnnData gives the X of a view only by loading all of it.",
        "inputs/test_anndata.py::test_genes_and_cells_are_matched",
    ),
    (
        "_in_memory",
        "xarray does not say whether asking for a variable's data would load its file.",
        "inputs/test_every_container.py::test_nothing_lazy_or_sparse_is_filled_in",
    ),
    (
        "_is_owned",
        "Python's RLock does not say whether this thread holds it, which Ctrl-C leaves in doubt.",
        "pca/test_stream_safety.py::test_no_real_signal_leaves_a_lock_held",
    ),
    (
        "_validate_params _parameter_constraints",
        "scikit-learn has no public way to check parameters, or to allow a further kernel.",
        "sklearn_api/test_conventions.py::test_an_unknown_kernel_is_refused",
    ),
    (
        "_centerer",
        "skl2onnx reads it from a KernelPCA, and only scikit-learn's own fit would set it.",
        "sklearn_api/test_neighbours.py::test_onnx",
    ),
    (
        "_auto_request_sample_weight",
        "scikit-learn's PCA has no weights. A subclass that has would request them unasked.",
        "sklearn_api/test_neighbours.py::test_routed_weights_reach_only_those_who_ask",
    ),
    (
        "_apply",
        "It is the only step at which a torch module sees a cast of its buffers.",
        "pytorch/test_module.py::test_a_half_module_rounds_only_its_output",
    ),
    (
        "_C _are_functorch_transforms_active",
        "torch does not say whether vmap or grad is running.",
        "pytorch/test_private_calls.py::test_inside_function_transform",
    ),
    (
        "_TorchDispatchModeKey _get_dispatch_mode _subclasses",
        "torch does not say whether a tensor is fake, or whether steps on it are recorded.",
        "pytorch/test_private_calls.py::test_is_only_recorded",
    ),
    (
        "_dynamo",
        "Asking torch's compiler anything imports it, so only its absence is looked for.",
        "pytorch/test_private_calls.py::test_a_numpy_fit_inside_a_compiled_function_is_not_traced",
    ),
    (
        "_dynamo_marked_constant",
        "The public decorator that sets it imports the compiler, which takes a second.",
        "pytorch/test_private_calls.py::test_assume_constant_result_marks_a_function_as_torch_does",
    ),
    (
        "_int_mm",
        "torch has no public product of int8 matrices.",
        "pytorch/test_private_calls.py::test_int8_matmul_is_exact",
    ),
]
LISTED = {name for names, *_ in PRIVATE for name in names.split()}
DOCUMENTED = {"_thread", "_asdict", "_fields", "_make", "_replace", "_repr_html_"}


def is_private(name):
    return re.match(r"_[^_]", name) is not None


def is_in_source(name):
    return any(re.search(rf"\b{name}\b", source) for source in SOURCES)


def names_that_anypca_does_not_define():
    used, defined = set(), set()
    for node in (node for source in SOURCES for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_ours = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (defined if is_ours else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom) and "anypca" not in ast.unparse(node):
            used.update(re.findall(r"\w+", ast.unparse(node)))
    return used - defined


def overridden_names():
    import anypca.sklearn
    import anypca.torch

    exported = (getattr(m, name) for m in (anypca.sklearn, anypca.torch) for name in m.__all__)
    for kind in (each for each in exported if isinstance(each, type)):
        ours = [base for base in kind.__mro__ if base.__module__.startswith("anypca")]
        theirs = {name for base in kind.__mro__ if base not in ours for name in vars(base)}
        both = {name for base in ours for name in vars(base)} & theirs
        yield from filter(is_in_source, both)  # and not just put there by a base class


def test_no_other_private_name_is_used():
    names = {*names_that_anypca_does_not_define(), *overridden_names()}
    assert set(filter(is_private, names)) - LISTED - DOCUMENTED == set()


@pytest.mark.parametrize(("names", "test"), [(names, test) for names, _, test in PRIVATE])
def test_each_is_still_used_and_has_its_test(names, test):
    assert all(map(is_in_source, names.split()))
    path, function = test.split("::")
    assert f"def {function}(" in (TESTS / path).read_text("utf-8")
