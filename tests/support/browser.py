"""Opens a local file in headless Chromium, and drives it over the DevTools protocol on a pipe."""

import base64
import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe", "--hide-scrollbars"),
)
_ON_DESCRIPTORS_3_AND_4 = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'


@contextmanager
def chromium(profile):
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    with subprocess.Popen(
        ["sh", "-c", _ON_DESCRIPTORS_3_AND_4, "sh", program, *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield Browser(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Browser:
    def __init__(self, process):
        self._process, self._ids = process, count(1)
        self._unread, self._session, self._events = b"", None, []

    def open(self, path, width=1240):
        """Returns once the page has drawn its charts."""
        self._session = None
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        self._events.clear()
        self._call("Page.navigate", url=Path(path).as_uri())
        while not self._heard("Page.loadEventFired"):
            self._events.append(self._receive())
        self.evaluate("window.chartsDrawn")

    def evaluate(self, script):
        answer = self._call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def screenshot(self, top=0, height=None):
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": top, "width": width, "height": height or whole - top, "scale": 1}
        shot = self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    @property
    def problems(self):
        """Exceptions, errors on the console, and whatever the page's own policy blocked."""
        said = [e for e in self._heard("Runtime.consoleAPICalled") if e["type"] == "error"]
        logged = [e for e in self._heard("Log.entryAdded") if e["entry"]["level"] == "error"]
        return [*self._heard("Runtime.exceptionThrown"), *said, *logged]

    @property
    def requests(self):
        urls = (event["request"]["url"] for event in self._heard("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith(("data:", "blob:"))]

    def _heard(self, method):
        own = (event for event in self._events if event.get("sessionId") == self._session)
        return [event["params"] for event in own if event.get("method") == method]

    def _call(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params}
        message |= {"sessionId": self._session} if self._session else {}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != message["id"]:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1(2**20)
            assert more, "chromium has exited"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
