"""The process that runs one test, and the only one that can report a pass."""

from __future__ import annotations

import builtins
import io
import json
import os
import re
import sys
from types import CodeType, ModuleType
from typing import Any, NoReturn

from candidate import PRELUDE
from link import FAILED, OVER_BUDGET, Handle, Link, Printed, give_up

# Tests measure with these, so a solution's own versions would let it grade itself.
INSTRUMENTS = {*vars(builtins), "isclose", "fabs", "inf", "Counter", "deepcopy"}
MODULES = {name for name, value in PRELUDE.items() if isinstance(value, ModuleType)}


class ExaminerLink(Link):
    child: int

    def permit(self, operation: str, arguments: list[Any]) -> None:
        """The solution may use what a test passed it, but not climb from there to the test."""
        target = arguments[0]
        if id(target) not in self.exported:
            raise TypeError("not an object of the test")
        if operation in ("getattr", "setattr"):
            is_open = type(target).__module__ in ("tests", "__main__")
            is_open = is_open or isinstance(target, (io.IOBase, re.Pattern, os.PathLike))
            if not is_open or type(arguments[1]) is not str or arguments[1].startswith("_"):
                raise AttributeError(arguments[1])

    def lost(self, error: BaseException) -> NoReturn:
        os.kill(self.child, 9)
        self.require_clean_exit()
        give_up(error)

    def require_clean_exit(self) -> None:
        status = os.waitpid(self.child, 0)[1]
        if status:
            os._exit(OVER_BUDGET if os.WEXITSTATUS(status) == OVER_BUDGET else FAILED)


def examine(link: ExaminerLink, solution: dict[str, Any], test: dict[str, Any]) -> bytes:
    """The line that reports on the test. A failure raises or exits."""
    try:
        prefix = compile(solution["prefix"], "prefix.py", "exec", dont_inherit=True)
        script = compile(test.get("script", ""), "tests.py", "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return b"broken " + ascii(str(error)).encode()
    link.send(solution["code"], solution["prefix"], test.get("stdin"), solution["output_bytes"])
    if link.receive() != [True]:
        return b"unparsable"
    if "stdin" in test:
        printed = link.incoming.read(solution["output_bytes"] + 1)
        if len(printed) > solution["output_bytes"]:
            os._exit(OVER_BUDGET)
        link.require_clean_exit()
        return b"printed " + printed.replace(b"\n", b"\r")

    handle, defined = link.receive()
    look_up = link.adopt("mine", handle[1])
    sys.stdout = Printed(solution["output_bytes"])
    if "script" in test:
        run_script(look_up, set(defined), prefix, script, test, solution["response"])
    else:
        owner = look_up("Solution")() if "Solution" in defined else None
        function = look_up(test["function"]) if owner is None else getattr(owner, test["function"])
        result = as_lists(function(*map(json.loads, test["arguments"])))
        expected = json.loads(test["expected"])
        if result != expected and [result] != expected:
            os._exit(FAILED)
    return b"passed"


def as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return [as_lists(item) for item in value] if isinstance(value, (list, tuple)) else value


def names_in(code: CodeType) -> set[str]:
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


def run_script(
    look_up: Handle,
    defined: set[str],
    prefix: CodeType,
    script: CodeType,
    test: dict[str, Any],
    response: str,
) -> None:
    # A main guard holds either the assertions themselves, or a test runner that is not needed.
    has_functions = re.search(r"^\s*(async +)?def +test", test["script"], re.MULTILINE)
    names = {**PRELUDE, "__name__": "tests" if has_functions else "__main__"}
    exec(prefix, names)
    names["__response__"] = response

    entry = test.get("entry_point") or ""
    used = {name for name in names_in(script) & defined - MODULES if not name.startswith("__")}
    wanted = used - INSTRUMENTS - (set(names) - set(PRELUDE))
    if entry:
        wanted.add(re.split(r"\W", entry)[0])
    # A task may be to write `sum`: then the test uses nothing else of the solution.
    wanted = wanted or used
    if not wanted and not response and "solution" not in script.co_names:
        os._exit(FAILED)  # Otherwise the prelude's `gcd` would pass for an answer.
    names.update({name: look_up(name) for name in wanted})
    # Tests that were written to follow the solution in one file rely on its import of the class.
    if "datetime" in defined and look_up("datetime") is PRELUDE["datetime"].datetime:
        names["datetime"] = PRELUDE["datetime"].datetime

    def solution_attribute(name: str) -> Any:
        if name not in defined or name.startswith("__"):
            raise AttributeError(name)
        return look_up(name)

    module = sys.modules["solution"] = ModuleType("solution")
    vars(module).update(__getattr__=solution_attribute, __all__=sorted(wanted))
    candidate = eval(entry, names) if entry else None
    if has_functions or "pytest" in test["script"]:
        import pytest

        names["pytest"] = pytest
    exec(script, names)
    if entry:
        names["check"](candidate)
    elif has_functions:
        pytest.run_tests(names)
