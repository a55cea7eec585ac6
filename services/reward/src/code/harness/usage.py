"""Which names compiled code binds, reads and imports."""

from __future__ import annotations

import dis
import re
import sys
from collections.abc import Iterator
from types import CodeType

STORES = ("STORE_NAME", "STORE_GLOBAL")
LOADS = ("LOAD_NAME", "LOAD_GLOBAL")


def nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested(constant)


def mentioned(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(inner.co_names for inner in nested(code)))


def operands(code: CodeType, operations: tuple[str, ...]) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in operations}


def needed(code: CodeType) -> set[str]:
    """The global names that it reads without having bound them."""
    bound, read = set(), set()
    for step in dis.get_instructions(code):
        if step.opname in STORES:
            bound.add(step.argval)
        elif step.opname in LOADS and step.argval not in bound:
            read.add(step.argval)
    return read.union(*(operands(inner, LOADS) - bound for inner in nested(code)))


def absent_modules(source: str, code: CodeType) -> list[str]:
    """Those that it cannot do without: an indented import may have a fallback."""
    indent = "" if "except" in source else r"[ \t]*"
    lines = re.findall(rf"^{indent}(?:import|from) .*", source, re.MULTILINE)
    names = set(re.findall(r"\w+", " ".join(lines)))
    names -= {"solution", *sys.modules}
    if names:
        parts = (code, *nested(code))
        names &= {name.split(".")[0] for part in parts for name in operands(part, ("IMPORT_NAME",))}
    finders = sys.meta_path
    return sorted(name for name in names if not any(f.find_spec(name, None) for f in finders))
