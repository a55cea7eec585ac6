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

import usage
from candidate import PRELUDE, run_prefix
from link import FAILED, OVER_BUDGET, BrokenTest, Handle, Link, Printed, give_up
from wire import Nodes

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

    def receive(self) -> Any:
        message = super().receive()
        # A fork of the candidate can still answer after a limit has ended the candidate itself.
        ending = os.waitid(os.P_PID, self.child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ending and (ending.si_code, ending.si_status) == (os.CLD_EXITED, OVER_BUDGET):
            os._exit(OVER_BUDGET)
        return message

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
        return run_test(link, solution, test)
    except BrokenTest as error:
        cause = str(error)
    except ModuleNotFoundError as error:
        if error.name is None:  # An exception of the solution's arrives without attributes.
            raise
        cause = not_installed(error.name)
    return b"broken " + ascii(cause)[1:-1].encode()


def not_installed(module: str) -> str:
    return f"imports `{module}`, which is not installed for {sys.executable}"


def prepare(source: str, file: str) -> CodeType:
    try:
        code = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise BrokenTest(f"is not valid Python: {error}") from error
    if absent := usage.absent_modules(source, code):
        raise BrokenTest(not_installed(absent[0]))
    return code


def run_test(link: ExaminerLink, solution: dict[str, Any], test: dict[str, Any]) -> bytes:
    # Before the response's code runs, so that it has no say in whether a test is broken.
    prefix = prepare(solution["prefix"], "prefix.py")
    script = prepare(test.get("script", ""), "tests.py")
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
        sources = test["row_scripts"]
        if sources and not any(uses_solution(source, set(defined)) for source in sources):
            os._exit(FAILED)  # Otherwise the prelude's `gcd` would pass for an answer.
        run_script(link, look_up, set(defined), prefix, script, test, solution["response"])
    else:
        if "Solution" not in defined and test["function"] not in defined:
            os._exit(FAILED)
        name = test["function"]
        for call in test["calls"]:
            owner = look_up("Solution")() if "Solution" in defined else None
            function = look_up(name) if owner is None else getattr(owner, name)
            if not returns_expected(function, call, test):
                os._exit(FAILED)
    return b"passed"


def returns_expected(function: Handle, call: dict[str, Any], test: dict[str, Any]) -> bool:
    arguments = [json.loads(argument) for argument in call["arguments"]]
    accepted = [json.loads(call["expected"])]
    if test["may_be_wrapped"] and type(accepted[0]) is list and len(accepted[0]) == 1:
        accepted += accepted[0]
    if test["has_number_keys"]:
        arguments[:1] = map(with_number_keys, arguments[:1])
        accepted += [with_number_keys(value) for value in accepted]
    return as_lists(function(*arguments)) in accepted


def with_number_keys(value: Any) -> Any:
    """JSON has made texts of a dictionary's integer keys."""
    if type(value) is dict and all(re.fullmatch(r"-?[0-9]+", key) for key in value):
        return {int(key): item for key, item in value.items()}
    return value


def as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items()}
    return [as_lists(item) for item in value] if isinstance(value, (list, tuple)) else value


def visible(defined: set[str], source: str) -> set[str]:
    """The solution's names that a test can mean. In `math.pi` it means the module."""
    modules = {name for name in defined & MODULES if re.search(rf"\b{name}\s*\.", source)}
    return {name for name in defined - modules if not name.startswith("__")}


def uses_solution(source: str, defined: set[str]) -> bool:
    script = prepare(source, "tests.py")
    mentioned = usage.mentioned(script)
    used = mentioned if "solution" in mentioned else usage.needed(script)
    return bool(used & visible(defined, source))


def run_script(
    link: ExaminerLink,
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
    run_prefix(prefix, names)
    link.nodes = Nodes(dict(names))
    names["__response__"] = response

    entry = test.get("entry_point") or ""
    used = usage.mentioned(script) & visible(defined, test["script"])
    wanted = used - INSTRUMENTS - MODULES - (set(names) - set(PRELUDE))
    if entry:
        root = re.split(r"\W", entry)[0]
        if root not in defined:
            os._exit(FAILED)
        wanted.add(root)
    # A task may be to write `bisect` or `sum`: then the test uses nothing else of the solution.
    wanted = wanted or (used & MODULES & usage.needed(script)) or (used - MODULES)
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
