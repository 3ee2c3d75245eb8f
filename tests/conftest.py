import os

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from backends import LIBRARIES

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

_TORCH = [library for library in LIBRARIES if library.name.startswith("torch")]


def _activate(library, monkeypatch):
    if library.name == "torch-native":
        monkeypatch.setattr("anypca._linalg.torch.HOST_DEVICES", set())
    return library


@pytest.fixture(params=LIBRARIES, ids=lambda library: library.name)
def lib(request, monkeypatch):
    """Each array library and device in turn. Calling it converts a NumPy array."""
    return _activate(request.param, monkeypatch)


@pytest.fixture(params=_TORCH, ids=lambda library: library.name)
def torch_lib(request, monkeypatch):
    return _activate(request.param, monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread_per_test_process():
    """Spinning BLAS threads of several test processes would starve each other."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield
