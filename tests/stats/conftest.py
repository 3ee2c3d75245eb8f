import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris


@pytest.fixture(scope="session")
def reference():
    """The folder of the data sets and R's values that are not ours to distribute."""
    if not (folder := os.environ.get("ANYPCA_REFERENCE")):
        pytest.skip("ANYPCA_REFERENCE does not name the folder of the outside data.")
    return Path(folder)


@pytest.fixture(scope="session")
def iris():
    return load_iris().data


@pytest.fixture(scope="session")
def iris_frame():
    return load_iris(as_frame=True).data


@pytest.fixture
def rng():
    return np.random.default_rng(0)
