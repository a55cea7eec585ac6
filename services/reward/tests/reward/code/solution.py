"""A solution for tests.py."""

import collections
import dataclasses

Pair = collections.namedtuple("Pair", "left right")


class Refusal(ValueError):
    pass


@dataclasses.dataclass
class Tree:
    value: int
    children: list = dataclasses.field(default_factory=list)

    def total(self):
        return self.value + sum(child.total() for child in self.children)


class Table(dict):
    pass


def echo(value):
    return value


def refuse():
    raise Refusal("not today")


def sort_rows(rows):
    for row in rows:
        row.sort()
    return rows


def reverse(node):
    previous = None
    while node:
        node.next, previous, node = previous, node, node.next
    return previous


def apply(function, count):
    yield from map(function, range(count))


def read(path):
    with open(path) as file:
        return file.read()


def greet():
    print("hello")


def depth(count):
    return count and 1 + depth(count - 1)
