"""What graded tests use of pytest, imported under that name. The real one takes longer to start
than most tests take to run, and would count a skip that the solution raised as no failure."""

from __future__ import annotations

import cmath
import contextlib
import itertools
import numbers
import os
import re
import sys
from collections import namedtuple
from collections.abc import Callable, Iterator
from types import CodeType, CoroutineType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any, NoReturn

from link import BrokenTest

Decorator = Callable[[Any], Any]
Captured = namedtuple("Captured", ["out", "err"])
STAGES = ("setup", "teardown")


class Failed(BaseException):
    """No `except Exception` in a test catches it, and the solution cannot raise it."""


def fail(reason: str = "", **_: Any) -> NoReturn:
    raise Failed(reason)


def main(*_: Any) -> None:
    """The tests run anyway."""


@contextlib.contextmanager
def raises(expected: Any, match: str | None = None) -> Iterator[SimpleNamespace]:
    caught = SimpleNamespace()
    try:
        yield caught
    except expected as error:
        caught.value, caught.type = error, type(error)
        if match is not None and not re.search(match, str(error)):
            fail("the message differs")
    else:
        fail("nothing was raised")


class approx:
    __array_ufunc__ = None

    def __init__(self, expected: Any, rel: Any = None, abs: Any = None, nan_ok: bool = False):
        self.expected, self.nan_ok = expected, nan_ok
        self.relative = rel if rel is not None else 1e-6 if abs is None else 0
        self.absolute = 1e-12 if abs is None else abs

    def __eq__(self, actual: object) -> bool:
        return self.is_close(actual, self.expected)

    def is_close(self, actual: Any, expected: Any) -> bool:
        actual, expected = (
            value.tolist() if type(value).__module__ == "numpy" else value
            for value in (actual, expected)
        )
        if isinstance(expected, dict):
            is_alike = isinstance(actual, dict) and actual.keys() == expected.keys()
            return is_alike and all(self.is_close(actual[key], expected[key]) for key in expected)
        if isinstance(expected, (list, tuple)):
            is_alike = isinstance(actual, (list, tuple)) and len(actual) == len(expected)
            return is_alike and all(map(self.is_close, actual, expected))
        if actual == expected:
            return True
        if not all(isinstance(value, numbers.Number) for value in (actual, expected)):
            return False
        if self.nan_ok and cmath.isnan(actual) and cmath.isnan(expected):
            return True
        tolerance = max(self.relative * abs(complex(expected)), self.absolute)
        return bool(abs(complex(actual) - complex(expected)) <= tolerance < float("inf"))


class param:
    def __init__(self, *values: Any, **_: Any) -> None:
        self.values = values


def note(**notes: Any) -> Decorator:
    def decorate(target: Any) -> Any:
        for name, value in notes.items():
            setattr(target, name, [*getattr(target, name, []), value])
        return target

    return decorate


class Marks:
    def parametrize(self, argnames: Any, argvalues: Any, **_: Any) -> Decorator:
        is_text = isinstance(argnames, str)
        names = re.findall(r"\w+", argnames) if is_text else argnames
        is_single = is_text and len(names) == 1
        rows = [v.values if isinstance(v, param) else [v] if is_single else v for v in argvalues]
        return note(cases=[dict(zip(names, row)) for row in rows])

    def skipif(self, condition: Any, **_: Any) -> Decorator:
        return note(skips=bool(condition))

    def __getattr__(self, name: str) -> Any:
        decorate = note(skips=name in ("skip", "xfail"))

        def mark(target: Any = None, *_: Any, **__: Any) -> Any:
            return decorate(target) if callable(target) else decorate

        return mark


mark = Marks()


def fixture(function: Any = None, autouse: bool = False, **_: Any) -> Any:
    return note(autouse=autouse)(function) if function else note(autouse=autouse)


class Capture:
    def __init__(self) -> None:
        self.readouterr()

    def readouterr(self) -> Any:
        printed: Any = sys.stdout
        return Captured(printed.take(), "")


def new_folder() -> Any:
    import pathlib
    import tempfile

    return pathlib.Path(tempfile.mkdtemp(dir=os.getcwd()))


BUILT_IN_FIXTURES: dict[str, Any] = {"capsys": Capture, "capfd": Capture, "tmp_path": new_folder}


def call(function: Any, values: dict[str, Any], scope: dict[str, Any], endings: list[Any]) -> Any:
    """Calls a test or a fixture. `values` holds its parameters and the fixtures made so far."""
    # An object of the solution could claim any parameters.
    is_own = isinstance(function, (FunctionType, MethodType))
    code: CodeType | None = function.__code__ if is_own else None
    names = code.co_varnames[hasattr(function, "__self__") : code.co_argcount] if code else ()
    required = names[: len(names) - len(getattr(function, "__defaults__", None) or ())]
    for name in required:
        if name not in values:
            if name not in scope and name not in BUILT_IN_FIXTURES:
                raise BrokenTest(f"needs the fixture `{name}`, which is not supported")
            values[name] = call(scope.get(name) or BUILT_IN_FIXTURES[name], values, scope, endings)
    result = function(**{name: values[name] for name in names if name in values})
    if isinstance(result, CoroutineType):
        import asyncio

        return asyncio.run(result)
    if isinstance(result, GeneratorType):
        endings.append(result)
        return next(result)
    return result


def is_local(value: Any) -> bool:
    return isinstance(value, (FunctionType, type)) and value.__module__ == "tests"


def run_test(function: Any, scope: dict[str, Any], owner: Any = None) -> None:
    if any(getattr(function, "skips", ())) or any(getattr(owner, "skips", ())):
        return
    setup, teardown = (f"{stage}_{'method' if owner else 'function'}" for stage in STAGES)
    tables = [*getattr(function, "cases", ()), *getattr(owner, "cases", ())]
    for rows in itertools.product(*tables):
        values = {name: value for row in rows for name, value in row.items()}
        values = {"method": function, "function": function, **values}
        endings: list[Any] = []
        for name, value in list(scope.items()):
            is_fixture = is_local(value) or owner and getattr(value, "__self__", None) is owner
            if name == setup or is_fixture and any(getattr(value, "autouse", ())):
                values[name] = call(value, values, scope, endings)
        call(function, values, scope, endings)
        for ending in reversed(endings):
            next(ending, None)
        if teardown in scope:
            call(scope[teardown], values, scope, endings)


def run_class(cls: Any, names: dict[str, Any]) -> None:
    is_unittest = hasattr(cls, "setUpClass")
    if not is_unittest and not cls.__name__.startswith("Test"):
        return
    getattr(cls, "setUpClass" if is_unittest else "setup_class", main)()
    for name in [name for name in dir(cls) if name.startswith("test")]:
        if not callable(getattr(cls, name)):
            continue
        if not is_unittest:
            owner = cls()
            members = {member: getattr(owner, member) for member in dir(cls)}
            run_test(members[name], {**names, **members}, owner)
        elif not getattr(getattr(cls, name), "__unittest_skip__", False):
            cls(name).debug()


def run_tests(names: dict[str, Any]) -> None:
    for name, value in list(names.items()):
        if isinstance(value, type) and is_local(value):
            run_class(value, names)
        elif name.startswith("test") and is_local(value) and not hasattr(value, "autouse"):
            run_test(value, names)
