import os

import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests compile into a cache of their own, unless one is chosen."""
    os.environ.setdefault("ABREAST_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture
def device():
    return "cpu"
