import importlib.util
import os
import sys

import pytest


@pytest.fixture(scope="session")
def tf2_python():
    if python := os.environ.get("TFMEMLINT_TF2_PYTHON"):
        return python
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs TensorFlow 2: install the `tensorflow` extra, or set TFMEMLINT_TF2_PYTHON")
    return sys.executable


@pytest.fixture(scope="session")
def tf1_python():
    return os.environ.get("TFMEMLINT_TF1_PYTHON") or pytest.skip("needs TensorFlow 1.15: set TFMEMLINT_TF1_PYTHON")
