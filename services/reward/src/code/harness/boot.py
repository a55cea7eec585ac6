"""Imports the harness from memory and runs it. A call of `boot` is appended to this file."""

import sys
from _frozen_importlib import ModuleSpec


def boot(modules: "dict[str, str]") -> None:
    """Each module is given as source or as compiled code."""

    class Importer:
        def find_spec(self, name: str, *_: object) -> object:
            return ModuleSpec(name, self) if name in modules else None  # type: ignore[arg-type]

        def create_module(self, _: object) -> None:
            return None

        def exec_module(self, module: object) -> None:
            exec(modules[vars(module)["__name__"]], vars(module))

    sys.meta_path.insert(0, Importer())  # type: ignore[arg-type]
    __import__("supervisor").main()


def read_compiled(size: int) -> "dict[str, str]":
    """Unbuffered, since the tests follow on standard input."""
    import marshal
    import os

    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit(1)
    return dict(marshal.loads(data))
