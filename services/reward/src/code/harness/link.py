"""Calls between the test's process and the solution's. What is not plain data stays where it is,
and the other side gets a handle."""

from __future__ import annotations

import io
import json
import operator
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from wire import MUTABLE, Exchange, Nodes, contents, refill

# Exit statuses.
FAILED, OVER_BUDGET, NO_MORE_TESTS = 70, 71, 72


class BrokenTest(BaseException):
    """No solution could pass it here. Not an `Exception`, so the solution cannot raise it."""


def is_over_budget(error: BaseException) -> bool:
    no_thread = isinstance(error, RuntimeError) and "can't start new thread" in str(error)
    no_room = isinstance(error, OSError) and error.errno in (11, 12, 28)  # EAGAIN, ENOMEM, ENOSPC
    return isinstance(error, MemoryError) or no_thread or no_room


def give_up(error: BaseException) -> NoReturn:
    os._exit(OVER_BUDGET if is_over_budget(error) else FAILED)


def as_data(value: Any) -> Any:
    """What stands for an object that is compared with plain data: itself, if nothing does."""
    bases: list[Any] = [int, float, str, tuple, list, set, dict]
    for base in bases:
        if isinstance(value, base) and type(value).__eq__ is base.__eq__:
            return str.__str__(value) if base is str else base(value)
    return set(value) if isinstance(value, type({}.keys())) else value


def snapshot(container: Any) -> list[Any]:
    """Two levels deep, for grids and adjacency lists."""
    items = contents(container)
    return items + [part for item in items if type(item) in MUTABLE for part in contents(item)]


def are_equal(left: Any, right: Any) -> bool:
    try:
        equals_everything = bool(left == object() or right == object())
    except Exception:
        equals_everything = False
    return not equals_everything and bool(left == right)


UNARY = (bool, len, iter, next, str, repr, int, float, abs, hash, reversed, operator.neg)
BINARY = ("lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "matmul", "pow", "and", "or")
FORWARDED: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in UNARY},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem")},
    "getattr": getattr,
    "setattr": setattr,
    "enter": lambda target: target.__enter__(),
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **FORWARDED,
    **{name: getattr(operator, f"__{name}__") for name in BINARY},
    "call": lambda target, arguments, keywords: target(*arguments, **keywords),
    "exit": lambda target: target.__exit__(None, None, None),
    "as_data": as_data,
    "eq": are_equal,
    "instancecheck": lambda target, instance: isinstance(instance, target),
}


class Handle:
    """The other side's object. It is never asked how it compares with plain data, nor for its
    distance from it: it could answer whatever passes."""

    __slots__ = ("_link",)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._ask("call", arguments, keywords)

    def __eq__(self, other: object) -> bool:
        if type(other) is Handle:
            return self is other or self._ask("eq", other) is True
        data = self._ask("as_data")
        return type(data) is not Handle and bool(data == other)

    def __instancecheck__(self, instance: Any) -> bool:
        return type(instance) is Handle and self._ask("instancecheck", instance) is True

    def __exit__(self, *_: object) -> None:
        self._ask("exit")

    def _ask(self, operation: str, *arguments: Any) -> Any:
        return object.__getattribute__(self, "_link").ask(operation, self, *arguments)


def forward(name: str) -> Callable[..., Any]:
    def method(self: Handle, *operands: Any) -> Any:
        takes_data = name not in BINARY or name in ("mul", "pow")
        if takes_data or type(operands[0]) is Handle:
            return self._ask(name, *operands)
        return NotImplemented

    return method


for name in (*FORWARDED, *BINARY):
    setattr(Handle, f"__{name}__", forward(name))


class Link:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming, self.outgoing = open(incoming, "rb"), open(outgoing, "wb")
        self.nodes = Nodes({})
        self.exported: dict[int, Any] = {}
        self.adopted: dict[int, Any] = {}
        self.adopted_numbers: dict[int, int] = {}
        # Copies of the other side's attributes, so that `node.children.append(x)` takes effect.
        self.borrowed: deque[tuple[Handle, str, Any, list[Any]]] = deque(maxlen=16)

    def permit(self, operation: str, arguments: list[Any]) -> None:
        """Raises if the other side may not ask this."""

    def take_printed(self) -> str:
        return ""

    def lost(self, error: BaseException) -> NoReturn:
        """Exits, because a test could catch an exception."""
        give_up(error)

    def send(self, *message: Any) -> None:
        try:
            self.outgoing.write(json.dumps(message).encode() + b"\n")
            self.outgoing.flush()
        except OSError as error:
            self.lost(error)

    def receive(self) -> Any:
        try:
            return json.loads(self.incoming.readline())
        except Exception as error:
            self.lost(error)

    def export(self, value: Any) -> list[Any]:
        if id(value) in self.adopted_numbers:
            return ["yours", self.adopted_numbers[id(value)]]
        self.exported[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            base = self.export(value.__base__) if value is not Exception else None
            return ["error", id(value), value.__module__, value.__name__, base]
        return ["mine", id(value)]

    def adopt(self, kind: str, number: int, *description: Any) -> Any:
        if kind == "yours":
            return self.exported[number]
        if number not in self.adopted:
            if kind == "error":
                adopted = self.error_class(*description)
            else:
                adopted = Handle()
                object.__setattr__(adopted, "_link", self)
            self.adopted[number], self.adopted_numbers[id(adopted)] = adopted, number
        return self.adopted[number]

    def error_class(self, module: str, name: str, base: Any) -> Any:
        known = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if not isinstance(known, type):
            known = type(name, (self.adopt(*base),), {})
        if not issubclass(known, Exception):
            raise TypeError("only an Exception may cross")
        return known

    def ask(self, operation: str, *arguments: Any) -> Any:
        self.return_borrowed()
        exchange = Exchange(self.export, self.adopt, self.nodes)
        self.send("ask", operation, exchange.encode_all(list(arguments)))
        sent = exchange.containers[:]
        try:
            while (message := self.receive())[0] == "ask":
                self.answer(*message[1:])
            _, changes, outcome, printed = message
            for container, items in zip(sent, changes):
                refill(container, exchange.decode_all(items))
            failure, result = exchange.decode_all(outcome)
            if failure is not None:
                error = failure.__new__(failure) if issubclass(failure, Exception) else None
                if not isinstance(error, Exception):
                    raise TypeError("only an Exception may cross")
                error.args = result
            sys.stdout.write(printed)
        except Exception as malformed:
            self.lost(malformed)
        if failure is not None and error is not None:
            raise error
        if operation == "getattr" and type(result) in MUTABLE:
            self.borrowed.append((arguments[0], arguments[1], result, snapshot(result)))
        return result

    def answer(self, operation: str, encoded: list[Any]) -> None:
        exchange = Exchange(self.export, self.adopt, self.nodes)
        arguments = exchange.decode_all(encoded)
        received = exchange.containers[:]
        try:
            self.permit(operation, arguments)
            outcome = [None, OPERATIONS[operation](*arguments)]
        except BaseException as error:
            if is_over_budget(error) or not isinstance(error, Exception):
                give_up(error)
            outcome = [type(error), error.args]
        self.return_borrowed()
        changes = [exchange.encode_all(contents(container)) for container in received]
        self.send("reply", changes, exchange.encode_all(outcome), self.take_printed())

    def return_borrowed(self) -> None:
        for loan in list(self.borrowed):
            owner, name, container, before = loan
            now = snapshot(container)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                before[:] = now
                try:
                    self.ask("setattr", owner, name, container)
                except AttributeError:
                    pass  # A property, which gave a copy.


class Printed(io.StringIO):
    """Standard output, with a limit."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = room

    def write(self, text: str) -> int:
        self.room -= len(text)
        if self.room < 0:
            os._exit(OVER_BUDGET)
        return super().write(text)

    def take(self) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text
