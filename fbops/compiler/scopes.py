"""Functions that can be inlined, and how a name is found inside one."""

import ast
import builtins
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType

from fbops.compiler.flow import Flow, Label
from fbops.compiler.source import Definition, SourceFile
from fbops.compiler.values import Refusal, Unusable, Value, constant

_OWN_SCOPE = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Function(Value):
    node: Definition
    file: SourceFile
    defaults: Mapping[str, Value]
    outer: "Scope | FunctionType"
    """Where the names that it does not assign are found."""
    noun = "a function"


@dataclass(eq=False)
class Scope:
    """One call of a function, or one comprehension. Its variables have keys `(scope, name)`."""

    names: frozenset[str]
    file: SourceFile
    outer: "Scope | FunctionType"
    end: Label
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    """Where `continue` and `break` go, innermost loop last."""

    def find(self, flow: Flow, name: str) -> Value:
        if name not in self.names:
            if isinstance(self.outer, Scope):
                return self.outer.find(flow, name)
            return _outside(self.outer, name)
        value = flow.variables.get((self, name), Unusable("is read before it is set"))
        if isinstance(value, Unusable):
            raise Refusal(f"`{name}` {value.reason}")
        return value

    def forget(self, flow: Flow) -> None:
        for name in self.names:
            flow.variables.pop((self, name), None)


def assigned_names(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif isinstance(child, ast.FunctionDef):
            yield child.name
        elif not isinstance(child, _OWN_SCOPE):
            yield from assigned_names(child)


def _outside(function: FunctionType, name: str) -> Value:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells:
        try:
            return constant(cells[name].cell_contents)
        except ValueError:
            raise Refusal(f"`{name}` is read before it is set") from None
    for names in (function.__globals__, vars(builtins)):
        if name in names:
            return constant(names[name])
    raise Refusal(f"`{name}` is not defined")
