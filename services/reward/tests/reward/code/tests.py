"""Tests in the styles that data sets use, for solution.py."""

import collections
import datetime
import decimal
import fractions
import unittest

import pytest
import solution
from solution import Pair, Refusal, Table, Tree, apply, echo, greet, refuse, reverse, sort_rows

VALUES = [
    [None, True, 7**6000, -0.5, float("inf"), 1j, "é\n\ud800", b"\xff", bytearray(b"a")],
    {(1, 2): {3}, frozenset([4]): range(5)},
    collections.Counter("aab"),
    collections.deque([1], 2),
    collections.defaultdict(list, a=[1]),
    decimal.Decimal("0.10"),
    fractions.Fraction(1, 3),
    datetime.datetime(2020, 1, 2, 3),
]


@pytest.mark.parametrize("value", VALUES)
def test_data_crosses_in_both_directions(value):
    tree = Tree(value)
    assert tree.value == value and type(tree.value) is type(value)


def test_changes_to_arguments_are_seen():
    row = [2, 1]
    rows = [row, row]
    assert sort_rows(rows) is rows and row == [1, 2]


@pytest.fixture
def tree():
    yield Tree(1)


class TestObjects:
    def setup_method(self):
        self.leaf = Tree(2)

    def test_attributes_and_equality(self, tree):
        tree.children.append(self.leaf)
        tree.value = 5
        assert tree.total() == 7 and isinstance(tree, Tree) and tree.children[0] is self.leaf
        assert self.leaf == Tree(2) and self.leaf != Tree(3)
        assert Pair(1, 2) == (1, 2) and Pair(1, 2).right == 2 and Table(a=1) == {"a": 1}


def test_the_solution_uses_objects_of_the_test():
    class Node:
        def __init__(self, next):
            self.next = next

    last = Node(None)
    first = Node(last)
    assert reverse(first) is last and last.next is first and first.next is None
    assert list(apply(lambda x: x * x, 3)) == [0, 1, 4]


@pytest.mark.parametrize("kind, message", [(Refusal, "not"), pytest.param(ValueError, "today")])
def test_errors_keep_their_class(kind, message):
    with pytest.raises(kind, match=message) as caught:
        refuse()
    assert str(caught.value) == "not today"


def test_printing_is_captured(capsys):
    greet()
    assert capsys.readouterr().out == "hello\n"


def test_paths_cross(tmp_path):
    (tmp_path / "a").write_text("b")
    assert solution.read(tmp_path / "a") == "b"


class Numbers(unittest.TestCase):
    def test_them(self):
        self.assertEqual(echo([0.1 + 0.2]), pytest.approx([0.3]))
        self.assertEqual(solution.depth(5000), 5000)


if __name__ == "__main__":
    unittest.main()
