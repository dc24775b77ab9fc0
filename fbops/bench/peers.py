"""Runs another library in an environment of its own, since peers pin what fbops cannot."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from fbops.bench.case import Unavailable
from fbops.runtime.cache import cache_root

_SCRIPTS = Path(__file__).parent / "peer_scripts"


def run_peer(requirements: Sequence[str], script: str, *arguments: object) -> Any:
    """Run peer_scripts/`script`, which cannot import fbops, and parse its last line as JSON."""
    command = [_peer_python(requirements), "-I", str(_SCRIPTS / script), *map(str, arguments)]
    one_core = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
    done = subprocess.run(command, env=os.environ | one_core, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{script} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _peer_python(requirements: Sequence[str]) -> str:
    """The environment is installed at first use, and kept in the cache."""
    key = hashlib.sha256(repr((sys.version, sorted(requirements))).encode()).hexdigest()[:16]
    folder = cache_root() / "peers" / key
    python, ready = str(folder / "bin" / "python"), folder / "ready"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if ready.exists():
            return python
        if uv := os.environ.get("UV") or shutil.which("uv"):
            create = [uv, "venv", "--no-config", "--clear", "--python", sys.executable, str(folder)]
            install = [uv, "pip", "install", "--no-config", "--python", python]
        else:
            create = [sys.executable, "-m", "venv", "--clear", str(folder)]
            install = [python, "-m", "pip", "install"]
        for command in (create, [*install, *requirements]):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode != 0:
                cause = (done.stderr.strip() or "no output").splitlines()[-1]
                raise Unavailable(f"could not install {' '.join(requirements)}: {cause}")
        ready.touch()
    return python
