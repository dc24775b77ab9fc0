"""Finds the kernel in a user's source, and what each of its parameters stands for."""

import re
from dataclasses import dataclass
from typing import Literal

from fbops.errors import SpecError, suggest

Language = Literal["cuda", "opencl"]
Role = Literal["input", "output", "state", "rows", "number"]

_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_ATTRIBUTE = r"(?:__launch_bounds__|__attribute__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_KERNEL = re.compile(
    rf"\b(__global__|__kernel|kernel)\s+(?:(?:void|static|{_ATTRIBUTE})\s*)*"
    r"\b(\w+)\s*\(([^()]*)\)\s*\{"
)
_NEEDS_GPU: dict[Language, str] = {
    "cuda": r"__shared__|__sync\w+|__threadfence\w*|__\w+_sync|__activemask|atomic[A-Z]\w*",
    "opencl": r"__local|local|barrier|work_group_barrier",
}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__"}
_OPENCL_QUALIFIERS = {"__global", "global", "__private", "private", "__constant", "constant"}
_READ_ONLY = {"const", "__constant", "constant"}
_NUMBERS = {
    "double": "f8",
    "float": "f4",
    "bool": "?",
    **dict.fromkeys(("int", "int32_t"), "i4"),
    **dict.fromkeys(("unsigned", "unsigned int", "uint", "uint32_t"), "u4"),
    **dict.fromkeys(("long", "long int", "long long", "long long int", "int64_t"), "i8"),
    **dict.fromkeys(("unsigned long", "unsigned long long", "ulong", "size_t", "uint64_t"), "u8"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role
    dtype: str


@dataclass(frozen=True)
class Declaration:
    name: str
    line: int
    language: Language
    parameters: tuple[Parameter, ...]
    gpu_only: str
    """What keeps it off the CPU, with its line; empty if nothing does."""

    def having(self, role: Role) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.role == role]


def read_declaration(source: str, label: str, name: str | None) -> Declaration:
    """`label` stands for the source in errors. Without a `name` it must hold one kernel."""
    code = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), source)

    def line_of(found: re.Match[str]) -> int:
        return code.count("\n", 0, found.start()) + 1

    if include := re.search(r"#[ \t]*include\b", code):
        raise SpecError(
            f"{label}, line {line_of(include)}: a kernel includes no headers; remove the line, "
            "since the mathematical functions are built in"
        )
    kernels = {found[2]: found for found in _KERNEL.finditer(code)}
    if not kernels:
        raise SpecError(
            f"{label}: found no kernel; write `__global__ void name(...) {{ ... }}` in CUDA C, or "
            "`__kernel void name(...) { ... }` in OpenCL C"
        )
    if name is None and len(kernels) > 1:
        raise SpecError(f"{label}: holds the kernels {', '.join(kernels)}; give the name of one")
    if name is not None and name not in kernels:
        raise SpecError(f"{label}: has no kernel {name!r}; {suggest(name, kernels)}")
    found = kernels[name or next(iter(kernels))]
    language: Language = "cuda" if found[1] == "__global__" else "opencl"
    where = f"{label}, line {line_of(found)}"
    texts = [] if found[3].strip() in ("", "void") else found[3].split(",")
    parameters = tuple(_parameter(where, text, language) for text in texts)
    if not {"input", "output"} <= {parameter.role for parameter in parameters}:
        raise SpecError(
            f"{where}: {found[2]} needs an input, such as `const double* x`, and an output, such "
            "as `double* out`; only const tells them apart"
        )
    needs_gpu = re.search(rf"\b(?:{_NEEDS_GPU[language]})\b", code)
    gpu_only = f"{needs_gpu[0]} on line {line_of(needs_gpu)}" if needs_gpu else ""
    return Declaration(found[2], line_of(found), language, parameters, gpu_only)


def _parameter(where: str, text: str, language: Language) -> Parameter:
    written = " ".join(text.split())
    declared = re.fullmatch(r"([\w ]+?) ?(?:(\*)[\w ]*?)?\b(\w+) ?(\[ ?\])?", written)
    words = declared[1].split() if declared else []
    if language == "opencl" and {"__local", "local"} & set(words):
        raise SpecError(f"{where}: `{written}`: declare local memory in the kernel's body")
    ignored = _QUALIFIERS | _OPENCL_QUALIFIERS
    dtype = _NUMBERS.get(" ".join(word for word in words if word not in ignored))
    is_array = declared and (declared[2] or declared[4])
    if not declared or not dtype or (is_array and dtype[0] != "f"):
        raise SpecError(
            f"{where}: `{written}` is not a parameter that fbops can fill; use a pointer to "
            "double or float, or a double, float, int, long long or bool"
        )
    name = declared[3]
    if not is_array:
        return Parameter(name, "rows" if name == "n" and dtype[0] in "iu" else "number", dtype)
    if _READ_ONLY & set(words):
        return Parameter(name, "input", dtype)
    return Parameter(name, "state" if name == "state" else "output", dtype)
