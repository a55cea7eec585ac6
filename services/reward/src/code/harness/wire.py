"""Values as JSON. Decoding builds only built-in types and those of the row's prefix, so no code
crosses. Pickle would let it."""

from __future__ import annotations

import sys
from array import array
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

SCALARS = {type(None), bool, int, float, str}
MAPPINGS = (dict, Counter, OrderedDict, defaultdict)
MUTABLE = (list, set, deque, bytearray, *MAPPINGS)
# Each of these is rebuilt by calling its type with these arguments.
ARGUMENTS: dict[type, Callable[[Any], Any]] = {
    tuple: lambda value: [list(value)],
    frozenset: lambda value: [list(value)],
    bytes: lambda value: [value.decode("latin-1"), "latin-1"],
    complex: lambda value: [value.real, value.imag],
    range: lambda value: [value.start, value.stop, value.step],
    slice: lambda value: [value.start, value.stop, value.step],
    array: lambda value: [value.typecode, value.tolist()],
    Decimal: lambda value: [str(value)],
    Fraction: lambda value: [value.numerator, value.denominator],
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
}
MOMENTS = (date, datetime, time)
TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*SCALARS, *MUTABLE, *ARGUMENTS, *MOMENTS)}


class Nodes:
    """The prefix's classes that only hold data, such as `ListNode`. Both sides have run the prefix,
    so their instances cross as copies, and behave on each side as its own."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names
        self.given = {name: value for name, value in names.items() if self.is_plain(value)}

    def is_plain(self, value: Any) -> bool:
        if type(value) is not type or value.__module__ != self.names["__name__"]:
            return False
        members = {name for name in vars(value) if callable(getattr(value, name, None))}
        return value.__bases__ == (object,) and members == {"__init__"} and has_dict(value)

    def kind(self, name: str) -> Any:
        """A solution may have defined the class again."""
        given, latest = self.given[name], self.names.get(name)
        return latest if type(latest) is type and has_dict(latest) else given

    def include(self, value: Any) -> bool:
        name = type(value).__name__
        return name in self.given and type(value) in (self.given[name], self.kind(name))


def has_dict(kind: type) -> bool:
    return "__dict__" in vars(kind)


def contents(container: Any) -> list[Any]:
    container = container if type(container) in MUTABLE else vars(container)
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def refill(container: Any, items: list[Any]) -> None:
    container = container if type(container) in MUTABLE else vars(container)
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


class Exchange:
    """One request and its reply. Both ends number their mutable containers alike, which keeps
    cycles and identity, and lets a change to an argument reach the caller."""

    def __init__(
        self, export: Callable[[Any], Any], adopt: Callable[..., Any], nodes: Nodes
    ) -> None:
        self.export, self.adopt, self.nodes = export, adopt, nodes
        self.containers: list[Any] = []
        self.numbers: dict[int, int] = {}

    def remember(self, container: Any) -> None:
        self.numbers[id(container)] = len(self.containers)
        self.containers.append(container)

    def encode_all(self, values: list[Any]) -> list[Any]:
        if SCALARS.issuperset(map(type, values)):
            return values
        return [self.encode(value) for value in values]

    def decode_all(self, items: list[Any]) -> list[Any]:
        return [self.decode(item) if type(item) is list else item for item in items]

    def encode(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in SCALARS:
            return value
        if id(value) in self.numbers:
            return ["again", self.numbers[id(value)]]
        if kind in MUTABLE:
            self.remember(value)
            option = getattr(value, "maxlen", getattr(value, "default_factory", None))
            return ["mutable", kind.__name__, self.encode_all([option, *contents(value)])]
        if self.nodes.include(value):
            return self.encode_nodes(value)
        if kind in ARGUMENTS:
            return ["built", kind.__name__, self.encode_all(ARGUMENTS[kind](value))]
        if kind in MOMENTS:
            return ["moment", kind.__name__, value.isoformat()]
        if kind is type and any(value is known for known in TYPES.values()):
            return ["type", value.__name__]
        if kind.__bases__ == (tuple,) and hasattr(kind, "_fields") and kind.__eq__ is tuple.__eq__:
            return ["record", kind._fields, self.encode_all(list(value))]
        if kind is getattr(sys.modules.get("pathlib"), "PosixPath", None):
            return ["path", str(value)]
        numpy = sys.modules.get("numpy")
        is_numpy = numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic))
        if is_numpy and value.dtype.kind in "biufcU":
            return ["numpy", value.dtype.str, value.shape, self.encode(value.tolist())]
        return ["handle", *self.export(value)]

    def encode_nodes(self, first: Any) -> list[Any]:
        """Side by side, since a linked list would nest deeper than JSON can."""
        self.remember(first)
        found = [first]
        for node in found:
            for linked in vars(node).values():
                if id(linked) not in self.numbers and self.nodes.include(linked):
                    self.remember(linked)
                    found.append(linked)
        names = [type(node).__name__ for node in found]
        return ["nodes", names, [self.encode_all(contents(node)) for node in found]]

    def decode(self, item: list[Any]) -> Any:
        tag, *parts = item
        if tag == "again":
            return self.containers[parts[0]]
        if tag == "mutable":
            container: Any = {kind.__name__: kind for kind in MUTABLE}[parts[0]]()
            self.remember(container)
            option, *items = self.decode_all(parts[1])
            if type(container) is deque:
                deque.__init__(container, (), option)
            elif type(container) is defaultdict:
                container.default_factory = option
            refill(container, items)
            return container
        if tag == "nodes":
            found = [object.__new__(self.nodes.kind(name)) for name in parts[0]]
            for node in found:
                self.remember(node)
            for node, items in zip(found, parts[1]):
                refill(node, self.decode_all(items))
            return found[0]
        if tag == "built":
            return TYPES[parts[0]](*self.decode_all(parts[1]))
        if tag == "moment":
            return TYPES[parts[0]].fromisoformat(parts[1])
        if tag == "type":
            return TYPES[parts[0]]
        if tag == "record":
            define: Any = namedtuple
            return define("Record", parts[0], rename=True)(*self.decode_all(parts[1]))
        if tag == "path":
            import pathlib

            return pathlib.Path(parts[0])
        if tag == "numpy":
            import numpy

            if numpy.dtype(parts[0]).kind not in "biufcU":
                raise TypeError("only arrays of numbers or text cross")
            return numpy.array(self.decode_all(parts[2:])[0], parts[0]).reshape(parts[1])[()]
        return self.adopt(*parts)
