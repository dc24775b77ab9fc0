"""Reads a report back: its sections' words, their tables and their charts."""

import base64
import json
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import numpy as np


@dataclass
class Part:
    text: str = ""
    missing: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    """Of each table, with its header first."""
    charts: list = field(default_factory=list)
    download: bytes = b""

    def table(self, column):
        """The first that has this column, as a dict for each row."""
        header, *rows = next(rows for rows in self.rows if column in rows[0])
        return [dict(zip(header, row, strict=True)) for row in rows]

    def trace(self, name, chart=0):
        return next(trace for trace in self.charts[chart]["data"] if trace.get("name") == name)


def read_report(path):
    """By section id; what comes before the first is under `header`."""
    reader = _Reader()
    reader.feed(Path(path).read_text("utf-8"))
    return reader.parts


def _arrays(entry):
    if "bdata" not in entry:
        return entry
    values = np.frombuffer(base64.b64decode(entry["bdata"]), entry["dtype"])
    return values.reshape([int(size) for size in entry.get("shape", "-1").split(",")])


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self._part, self._inside = Part(), None
        self.parts = {"header": self._part}

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "section":
            self._part = self.parts[attrs["id"]] = Part()
        elif tag == "table":
            self._part.rows.append([])
        elif tag == "tr":
            self._part.rows[-1].append([])
        elif tag in ("td", "th"):
            self._part.rows[-1][-1].append("")
        elif "download" in attrs:
            self._part.download = base64.b64decode(attrs["href"].partition(",")[2])
        if tag != "wbr":
            self._inside = attrs.get("type") or (
                "missing" if attrs.get("class") == "missing" else tag
            )

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/json":
            self._part.charts.append(json.loads(data, object_hook=_arrays))
        elif self._inside not in ("script", "style"):
            self._part.text += data
        if self._inside in ("td", "th"):
            self._part.rows[-1][-1][-1] += data
        elif self._inside == "missing":
            self._part.missing.append(data)
