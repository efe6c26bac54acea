"""Inspects and rearranges parsed regular expressions. This is the only module that uses the parser inside `re`.

A parsed expression is a list of nodes, and a node is an (opcode, argument) pair.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, TypeAlias

Node: TypeAlias = tuple[Any, Any]

_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_ASSERTIONS = (_parser.AT, _parser.ASSERT, _parser.ASSERT_NOT)
_CHARACTER_CLASSES = (_parser.IN, _parser.ANY, _parser.NOT_LITERAL)
_ASCII = "".join(map(chr, range(128)))
_NUMBER_CHARACTERS = frozenset("0123456789.+-eEdD")


class RegexTree:
    """The parsed form of `pattern`. Nodes that are compiled together must come from one instance."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        parsed = _parser.parse(pattern.pattern, pattern.flags)
        self._state, self._nodes = parsed.state, list(parsed)

    def compile(self, nodes: list[Node]) -> re.Pattern[str]:
        compiled: re.Pattern[str] = _compiler.compile(self._build_sequence(nodes))
        return compiled

    def split_at_group(self, group: int) -> tuple[list[Node], list[Node], list[Node]]:
        """Return the nodes before, inside and after `group`. Group 0 is all but the leading and trailing assertions."""
        if group:
            parts = self._split(self._nodes, group)
            assert parts
            return parts
        indices = [index for index, (opcode, _) in enumerate(self._nodes) if opcode not in _ASSERTIONS] or [0]
        return self._nodes[: indices[0]], self._nodes[indices[0] : indices[-1] + 1], self._nodes[indices[-1] + 1 :]

    def _split(self, nodes: list[Node], group: int) -> tuple[list[Node], list[Node], list[Node]] | None:
        for index, (opcode, argument) in enumerate(nodes):
            if opcode is _parser.SUBPATTERN and argument[0] == group:
                return nodes[:index], list(argument[-1]), nodes[index + 1 :]
            for child in _list_children((opcode, argument)):
                if parts := self._split(list(child), group):
                    before, body, after = parts
                    if opcode is _parser.SUBPATTERN and any(flags := argument[1:3]):  # As in (?i:...).
                        before, after = ([(opcode, (None, *flags, self._build_sequence(p)))] for p in (before, after))
                    return nodes[:index] + before, body, after + nodes[index + 1 :]
        return None

    def add_alternative(self, nodes: list[Node], alternative: str) -> Node:
        """Return a node that matches `nodes` or else the regular expression `alternative`."""
        return _parser.BRANCH, (None, [self._build_sequence(nodes), self._build_sequence(parse_nodes(alternative))])

    def capture(self, node: Node) -> tuple[Node, int]:
        """Return `node` inside a new capturing group, and the number of that group."""
        group, body = self._state.opengroup(), self._build_sequence([node])
        self._state.closegroup(group, body)
        return (_parser.SUBPATTERN, (group, 0, 0, body)), group

    def widen_numbers(self, nodes: list[Node], alternative: str) -> list[Node]:
        r"""Add `alternative` to each sequence in `nodes` that matches a number of any length, such as `\d+\.\d+`."""
        result = []
        for is_number, group in groupby(nodes, self._is_number_part):
            sequence = list(group)
            is_unbounded = self._build_sequence(sequence).getwidth()[1] >= _parser.MAXREPEAT - 1
            if is_number and is_unbounded and self.has_digit_class(sequence):
                sequence = [self.add_alternative(sequence, alternative)]
            result += sequence
        return result

    def has_digit_class(self, nodes: list[Node]) -> bool:
        r"""Return whether `nodes` contain a character class with all the digits, such as `\d`, `\S` or `.`."""
        classes = (leaf for leaf in _iterate_leaves(nodes) if leaf[0] in _CHARACTER_CLASSES)
        return any(self._list_characters(leaf) >= set("0123456789") for leaf in classes)

    def is_wildcard(self, node: Node) -> bool:
        r"""Return whether `node` skips any amount of text, as `.*?` and `\D+` do."""
        leaves = list(_iterate_leaves([node]))
        return node[0] in _REPEATS and len(leaves) == 1 and self._list_characters(leaves[0]) >= set("nai")

    def is_delimiter(self, node: Node) -> bool:
        """Return whether `node` states where an adjacent value ends: a literal, a column or another value."""
        opcode, argument = node
        if opcode is _parser.IN:
            return all(item is _parser.LITERAL for item, _ in argument)
        if opcode is _parser.SUBPATTERN:
            return argument[0] is not None and self.has_digit_class([node])
        return opcode is _parser.LITERAL or is_column([node])

    def _is_number_part(self, node: Node) -> bool:
        opcode, argument = node
        if opcode is _parser.LITERAL:
            return chr(argument) == "."
        if opcode in _ASSERTIONS:
            return False
        return all(self._list_characters(leaf) <= _NUMBER_CHARACTERS for leaf in _iterate_leaves([node]))

    def _list_characters(self, leaf: Node) -> set[str]:
        if leaf[0] is _parser.LITERAL:
            return {chr(leaf[1])}
        return {match[0] for match in self.compile([leaf]).finditer(_ASCII)}

    def _build_sequence(self, nodes: list[Node]) -> Any:
        return _parser.SubPattern(self._state, nodes)


def parse_nodes(regex: str) -> list[Node]:
    """Parse `regex`, which must have no capturing group."""
    return list(_parser.parse(regex))


def has_literal_letter(nodes: list[Node]) -> bool:
    return any(opcode is _parser.LITERAL and chr(argument).isalpha() for opcode, argument in _iterate_leaves(nodes))


def find_longest_literal(nodes: list[Node]) -> list[Node]:
    """Return the longest sequence of literal characters that every match of `nodes` contains."""
    groups = groupby(nodes, lambda node: node[0] is _parser.LITERAL)
    return max((list(group) for is_literal, group in groups if is_literal), key=len, default=[])


def is_fixed_width(nodes: list[Node]) -> bool:
    return all(opcode not in _REPEATS or argument[0] == argument[1] for opcode, argument in nodes)


def is_column(nodes: list[Node]) -> bool:
    """Return whether `nodes` match a fixed count of any characters, as `.{8}` does."""
    return is_fixed_width(nodes) and [opcode for opcode, _ in _iterate_leaves(nodes)] == [_parser.ANY]


def _list_children(node: Node) -> list[Any]:
    opcode, argument = node
    if opcode in (*_REPEATS, _parser.SUBPATTERN, _parser.ASSERT, _parser.ASSERT_NOT):
        return [argument[-1]]
    if opcode is _parser.GROUPREF_EXISTS:
        return [child for child in argument[1:] if child is not None]
    return argument[1] if opcode is _parser.BRANCH else [argument] if opcode is _parser.ATOMIC_GROUP else []


def _iterate_leaves(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node[0] in (_parser.LITERAL, *_CHARACTER_CLASSES):
            yield node
        for child in _list_children(node):
            yield from _iterate_leaves(child)
