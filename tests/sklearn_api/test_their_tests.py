"""scikit-learn's installed tests of its estimators, run on ours."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

# By reason: each test that fails, and how its failure has to begin.
EXPECTED_FAILURES = {
    "it expects a refusal of input that we can fit": {
        "test_sparse_pca_solver_error": "Failed: DID NOT RAISE",
        "test_pca_validation[arpack": "Failed: DID NOT RAISE",
        "test_pca_validation[randomized": "Failed: DID NOT RAISE",
        "test_n_components_mle_error": "Failed: DID NOT RAISE",
        "test_array_api_error_and_warnings_on_unsupported_params": "Failed: DID NOT RAISE",
        "test_incremental_pca_sparse": "Failed: DID NOT RAISE",
        "test_precomputed_kernel_not_psd": "Failed: DID NOT RAISE",
    },
    "it looks for scikit-learn's private choice of a solver": {
        "test_pca_svd_solver_auto": "AttributeError: 'PCA' object has no attribute '_fit_svd",
        "test_pca_validation[auto": "AssertionError: Regex pattern did not match",
    },
    "it expects a share to be exceeded, where every rule of ours is content to reach it": {
        "test_pca_n_components_mostly_explained_variance_ratio": "assert ",
    },
    "it expects whitening to lower the likelihood, which is a fault": {
        "test_pca_score[": "assert ",
    },
    "it expects a warning about sources beyond the rank, which we do not return": {
        "test_fastica_eigh_low_rank_warning": "Failed: DID NOT WARN",
    },
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """(file, name, failure or None) for each test that was not skipped."""
    folder = tmp_path_factory.mktemp("theirs")
    names = ("pca", "incremental_pca", "kernel_pca", "fastica", "truncated_svd")
    modules = [f"sklearn.decomposition.tests.test_{name}" for name in names]
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    options = ["-p", "stand_in", "-p", "no:cacheprovider", "--tb=native", "--junitxml=report.xml"]
    options += ["-k", "not cuda"]  # older releases try a CUDA build of torch even without a card
    rootdir = Path(pytest.importorskip("sklearn").__file__).parent
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--rootdir={rootdir}", "--pyargs", *modules],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout + run.stderr
    return [
        (
            case.get("classname").rpartition(".")[2],
            case.get("name"),
            next(
                (child.get("message") for child in case if child.tag in ("failure", "error")), None
            ),
        )
        for case in ElementTree.parse(folder / "report.xml").iter("testcase")
        if case.find("skipped") is None
    ]


def test_only_the_expected_tests_fail_and_enough_pass(cases):
    """One test, so that the run happens once however tests are spread over processes."""
    expected = {name: how for group in EXPECTED_FAILURES.values() for name, how in group.items()}
    surprises = []
    for _, name, failure in cases:
        how = next((how for start, how in expected.items() if name.startswith(start)), None)
        if (failure is None) != (how is None) or (failure and not failure.startswith(how)):
            surprises.append((name, failure or "passed"))
    assert not surprises
    passed = [failure is None for file, _, failure in cases if file == "test_pca"]
    assert len(passed) > 300
    assert sum(passed) >= 0.9 * len(passed)
