"""Finding the source of a function: in a file, a notebook cell, `python -c` or standard input."""

import ast
import inspect
import linecache
import os
import sys
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from types import CodeType

from fbops.errors import StrategyError

Definition = ast.FunctionDef | ast.Lambda

_LONGEST_QUOTE = 120
_LONGEST_STDIN = 1 << 24


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str


@dataclass(frozen=True)
class Place:
    """A line of the user's code."""

    file: SourceFile
    line: int

    def brief(self) -> str:
        """Without the folder, so that results are the same wherever the file lies."""
        return f"{PurePath(self.file.name).name}, line {self.line}"

    def error(self, cause: str) -> StrategyError:
        lines = self.file.text.split("\n")[self.line - 1 : self.line]
        quoted = "".join(f"\n    {line.strip()[:_LONGEST_QUOTE]}" for line in lines if line.strip())
        return StrategyError(f"{self.file.name}, line {self.line}: {cause}{quoted}")


def read_source(code: CodeType) -> SourceFile:
    """The text that `code` was compiled from. It is empty if Python has not kept it."""
    name = code.co_filename
    linecache.checkcache(name)
    text = "".join(linecache.getlines(name))
    if not text:
        try:
            text = "".join(inspect.findsource(code)[0])
        except OSError:
            text = _text_of_main(name)
    return SourceFile(name, text)


def find_definition(code: CodeType, file: SourceFile) -> Definition:
    place = Place(file, code.co_firstlineno)
    if not file.text:
        raise place.error(
            f"Python has not kept the source of `{code.co_name}`; define it in a file or a notebook"
        )
    found = _definitions(file.text).get((code.co_name, code.co_firstlineno), [])
    if len(found) > 1:
        raise place.error("two lambdas on one line cannot be told apart; give each its own line")
    if not found or not _has_its_numbers(found[0], code):
        raise place.error(f"`{code.co_name}` was changed after it was imported; import it again")
    if isinstance(found[0], ast.AsyncFunctionDef):
        raise place.error("a strategy cannot use async functions")
    return found[0]


def _has_its_numbers(node: Definition | ast.AsyncFunctionDef, code: CodeType) -> bool:
    """Whether the text can be that of `code`. An edit to a helper most often changes a number."""
    if isinstance(node, ast.Lambda):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            # Without its asserts, which pytest rewrites.
            module = compile(ast.Module([node], []), "", "exec", optimize=1)
    except SyntaxError:  # It has `nonlocal`, which is refused later.
        return True
    # There is none for a generic function, whose code lies one level deeper.
    again = (c for c in module.co_consts if getattr(c, "co_name", "") == code.co_name)
    return all(_numbers(each.co_consts) <= _numbers(code.co_consts) for each in again)


def _numbers(constants: tuple[object, ...]) -> set[str]:
    return {repr(each) for each in constants if type(each) in (int, float)}


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition | ast.AsyncFunctionDef]]:
    """The functions of a file by name and first line, which is that of the first decorator."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[Definition | ast.AsyncFunctionDef]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((node.name, first.lineno), []).append(node)
    return found


def _text_of_main(name: str) -> str:
    if name == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)]
    if name == "<stdin>" and hasattr(os, "pread"):
        try:
            return os.pread(0, _LONGEST_STDIN, 0).decode("utf-8-sig").replace("\r\n", "\n")
        except (OSError, UnicodeDecodeError):  # A pipe or a terminal cannot be read again.
            return ""
    return ""
