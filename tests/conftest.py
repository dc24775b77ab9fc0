import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fbops.errors import BackendError
from fbops.runtime import get_device

pytest_plugins = ["tests.support.runs", "tests.support.servers"]

os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "fbops", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fbops")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            get_device("gpu")
        except BackendError as error:
            # Asking for the GPU tests by name must not pass by skipping them all.
            if item.config.getoption("markexpr") == "gpu":
                raise
            pytest.skip(str(error))


@pytest.fixture(scope="session")
def cpu():
    return get_device("cpu")


@pytest.fixture(scope="session")
def gpu():
    return get_device("gpu")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return get_device(request.param)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FBOPS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FBOPS_TEST_DATA does not name a folder of real market data")
    return Path(folder).resolve()
