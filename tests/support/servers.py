"""Real servers on loopback, each started once for all the tests. A pytest plugin."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import httpx
import pytest

_START_S = 300
WAIT_S = 240

S3_KEY_ID, S3_SECRET = "dummy-key-id", "dummy-secret-key"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(arguments, folder, is_ready, **environment):
    """Run `python -m <arguments>` in `folder` until the block ends."""
    log = Path(folder) / f"{uuid.uuid4().hex}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_S
        while not is_ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(find, process, folder):
    deadline = time.monotonic() + WAIT_S
    while not (found := find()):
        is_going = process.poll() is None and time.monotonic() < deadline
        assert is_going, [log.read_text() for log in folder.glob("*.log")]
        time.sleep(0.5)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The settings with which a process uses a real `prefect server`."""
    home, port = tmp_path_factory.mktemp("prefect"), free_port()
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    arguments = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with serving(arguments, home, lambda: _is_healthy(settings["PREFECT_API_URL"]), **settings):
        yield settings


def _is_healthy(api):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"{api}/health", timeout=5):
        return True
    return False


class _Patient(httpx.HTTPTransport):
    """Asks again while the server's SQLite is busy, as Prefect's own client does."""

    def handle_request(self, request):
        deadline = time.monotonic() + WAIT_S
        while True:
            response = super().handle_request(request)
            if response.status_code != 503 or time.monotonic() > deadline:
                return response
            response.close()
            time.sleep(0.2)


@pytest.fixture
def prefect_api(prefect_server, monkeypatch):
    """An HTTP client of that server. Processes that the test starts use the server too."""
    for name, value in prefect_server.items():
        monkeypatch.setenv(name, value)
    url = prefect_server["PREFECT_API_URL"]
    with httpx.Client(base_url=url, timeout=120, trust_env=False, transport=_Patient()) as client:
        yield client


@pytest.fixture(scope="session")
def s3_settings():
    """Complete, so that no client looks anywhere else for credentials or a region."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": S3_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="session")
def s3_server(s3_settings, tmp_path_factory):
    pytest.importorskip("moto")
    port = int(s3_settings["AWS_ENDPOINT_URL"].rpartition(":")[2])
    arguments = ["moto.server", "--host", "127.0.0.1", "--port", port]
    with serving(arguments, tmp_path_factory.mktemp("s3"), lambda: listens(port), **s3_settings):
        yield s3_settings


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """The URL of a new, empty bucket."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    from pyarrow.fs import S3FileSystem

    bucket, endpoint = f"bucket-{uuid.uuid4().hex[:8]}", s3_server["AWS_ENDPOINT_URL"]
    files = S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
    files.create_dir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def dask_scheduler(s3_settings, tmp_path_factory):
    """The address of a `dask scheduler` with two `dask worker`s, which have no GPU."""
    from distributed import Client

    home, port = tmp_path_factory.mktemp("dask"), free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    scheduler = ["dask", "scheduler", "--port", port, *local]
    workers = ["dask", "worker", address, "--nworkers", 2, "--nthreads", 1, *local]
    with (
        serving(scheduler, home, lambda: listens(port)),
        serving(workers, home, lambda: True, CUDA_VISIBLE_DEVICES="", **s3_settings),
    ):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=_START_S)
        yield address


@pytest.fixture
def dask_client(dask_scheduler):
    from distributed import Client

    with Client(dask_scheduler, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=_START_S)
        yield client
