"""Small runs on a synthetic market, and ways to drive the command line. A pytest plugin."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

import fbops
from fbops.cli import main
from fbops.data.synthetic import synthetic_market
from fbops.pipeline.progress import Progress
from fbops.pipeline.settings import Settings
from fbops.pipeline.stages import run_stages
from fbops.spec.load import load_spec

SPEC = """\
name = "small"
strategy = "quote"

[data]
paths = ["data/*.mbp-10.parquet"]

[instrument]
tick = 0.25
multiplier = 50

[windows]
length = "1min"
sample = "5s"
session = { open = "09:30", close = "09:32", tz = "America/New_York" }

[params]
offset = [0, 1]
max_position = { start = 1, stop = 5, count = 5 }

[scenarios]
latency = ["1us", "250us", "5ms", "50ms", "500ms"]
queue = ["risk_averse", "power:3"]
maker_fee = 0.25
"""
"""100 variants x 10 windows, two to a day."""


@pytest.fixture(scope="session", autouse=True)
def data_cache(tmp_path_factory):
    """Keeps the tests' files out of the user's own cache."""
    folder = tmp_path_factory.mktemp("data-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBOPS_DATA_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def small_spec(tmp_path_factory):
    """The path of `SPEC`, beside its data. Tests that change either take `own_spec`."""
    folder = tmp_path_factory.mktemp("small")
    synthetic_market(sessions=5, rows=2_400).write(folder / "data")
    (folder / "small.toml").write_text(SPEC)
    return folder / "small.toml"


@pytest.fixture
def own_spec(small_spec, tmp_path):
    return shutil.copytree(small_spec.parent, tmp_path / "project") / small_spec.name


@pytest.fixture(scope="session")
def clean_run(small_spec, tmp_path_factory):
    """`small_spec` run in one process with nothing going wrong. Not to be changed."""
    return run_quietly(small_spec, tmp_path_factory.mktemp("clean"))


def run_quietly(spec, out, **options):
    return fbops.run(spec, out, **{"backend": "cpu", "progress": False} | options)


def run_with(spec, out, progress=None, **settings):
    """With the settings that only tests have, such as the size of a task."""
    settings = Settings(**{"backend": "cpu"} | settings)
    run_stages(load_spec(spec), out, settings, progress or Progress())
    return fbops.open(out)


def results_of(run):
    """The checksum of each file of each dataset, after checking that the files have them."""
    for dataset in run.datasets:
        run.dataset(dataset)
    files = run.manifest["files"]
    return {name: files[name] for name in files if name.partition("/")[0] in run.datasets}


def assert_same_results(run, expected):
    assert run.metrics().equals(expected.metrics())
    assert results_of(run) == results_of(expected)


def manifest_in(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def assert_incomplete(folder, state):
    assert manifest_in(folder)["state"] == state
    with pytest.raises(fbops.RunError, match="incomplete"):
        fbops.open(folder)
    # Nor is there anything for a reader that knows nothing of manifests.
    assert not {"metrics", "summary"} & {path.name for path in Path(folder).iterdir()}


@dataclass
class Finished:
    status: int
    out: str
    err: str


def command(*arguments):
    """Run `fbops` in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["fbops", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Finished(ended.value.code, out.getvalue(), err.getvalue())


def python(*arguments, **options):
    """Run Python in a process of its own."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=500,
        **options,
    )
    return Finished(done.returncode, done.stdout, done.stderr)
