"""The real command line in a process of its own, held once its first task is on disk.

So a test can do harm at a known point of a run, however slow or fast the machine is.
"""

import contextlib
import os
import signal
import subprocess
import sys

_PROGRAM = """
import signal, sys
from fbops.cli import main
from fbops.pipeline.progress import ConsoleProgress

def hold(self, work):
    if work:
        ConsoleProgress.advance = lambda self, work: None
        print("held", flush=True)
        sys.stdin.readline()

# A test run in the background inherits an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
ConsoleProgress.advance = hold
main()
"""


@contextlib.contextmanager
def paused_command(*arguments):
    """Yields the held process, the leader of its own group. `release` lets it go on."""
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout.readline() == "held\n", process.stderr.read()
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def release(process):
    """Let it run to its end. Gives its exit status and standard error."""
    _, errors = process.communicate("\n", timeout=300)
    return process.returncode, errors
