import importlib.util
import os

import pytest
from threadpoolctl import threadpool_limits

from backends import LIBRARIES, unplug_all

# A machine with a card may lack these and have no network. The tests that import one are skipped.
_OPTIONAL_PACKAGES = {
    *("anndata", "array_api_strict", "dask", "distributed", "h5py", "hypothesis", "jax"),
    *("matplotlib", "ml_dtypes", "pandas", "polars", "pyarrow", "sklearn", "torch", "xarray"),
    *("faiss", "onnxruntime", "onnxscript", "zarr"),
}

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=25,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


def _skip_if_optional(error):
    """Skip if `error` was caused by the absence of an optional package."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in _OPTIONAL_PACKAGES:
            pytest.skip(f"{error.name} is not installed", allow_module_level=True)
        error = error.__cause__


class _SkippingModule(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            _skip_if_optional(error)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _SkippingModule.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ImportError as error:
        _skip_if_optional(error)
        raise


pytest_runtest_setup = pytest_runtest_call


def _each_of(libraries):
    @pytest.fixture(params=libraries, ids=lambda library: library.name)
    def library(request):
        """Each array library and device in turn. Calling it converts a NumPy array."""
        request.param.plug_in()
        return request.param

    return library


lib = _each_of(LIBRARIES)
torch_lib = _each_of([library for library in LIBRARIES if library.name.startswith("torch")])
cupy_lib = _each_of([library for library in LIBRARIES if library.name.startswith("cupy")])


@pytest.fixture(autouse=True)
def _no_device_outlives_its_test():
    yield
    unplug_all()


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread_per_test_process():
    """Spinning BLAS threads of several test processes would starve each other."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield
