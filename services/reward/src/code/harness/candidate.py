"""The process that runs a response's code. Nothing that it says is trusted."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
from types import CodeType, ModuleType
from typing import Any

import prelude
import usage
from link import Link, Printed
from wire import Nodes

PRELUDE = {name: value for name, value in vars(prelude).items() if not name.startswith("__")}
# The sandbox has no /proc, and some contests have their programs use these two files.
STREAMS = {"/dev/stdin": 0, "input.txt": 0, "output.txt": 1}


class CandidateLink(Link):
    printed: Printed

    def take_printed(self) -> str:
        return self.printed.take()


def new_module(name: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(PRELUDE)
    return vars(module)


def run_prefix(prefix: str | CodeType, names: dict[str, Any]) -> None:
    """The prelude overrides its imports: `from math import *` would hide the built-in `pow`."""
    exec(prefix, names)
    for name, value in PRELUDE.items():
        if getattr(names.get(name), "__module__", None) != names["__name__"]:
            names[name] = value


def run(link: CandidateLink) -> None:
    source, prefix, stdin, output_bytes = link.receive()
    try:
        code = compile(source, "solution.py", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        link.send(False)
        return
    link.send(True)
    if stdin is not None:
        os.dup2(link.outgoing.fileno(), 1)
        run_program(code, stdin)
        return
    link.printed = sys.stdout = Printed(output_bytes)
    names = new_module("solution")
    run_prefix(prefix, names)
    link.nodes = Nodes(names)
    given = set(names) - usage.operands(code, usage.STORES)
    exec(code, names)
    link.printed.take()
    own = [name for name in names if name not in given]
    link.send(link.export(lambda name: names[name]), own)
    while True:
        link.answer(*link.receive()[1:])


def run_program(code: CodeType, stdin: str) -> None:
    # A file and not a pipe, because programs ask for its size.
    path = f".stdin-{os.getpid()}"
    with open(path, "w+b") as file:
        os.unlink(path)
        file.write(stdin.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)

    def open_stream(file: Any, *arguments: Any, **keywords: Any) -> Any:
        is_stream = isinstance(file, str) and file in STREAMS
        return builtins.open(os.dup(STREAMS[file]) if is_stream else file, *arguments, **keywords)

    names = new_module("__main__")
    names["open"] = open_stream
    try:
        exec(code, names)
    except SystemExit as ending:
        if ending.code:
            raise
    # What the interpreter does at its end.
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    outputs = (sys.stdout, PRELUDE["stdout"])
    names.clear()
    for output in outputs:
        if not getattr(output, "closed", False):
            output.flush()
