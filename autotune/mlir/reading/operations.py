"""Splits a module's words and groups into operations, in custom or generic form, with aliases expanded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from autotune import limits
from autotune.errors import KernelError
from autotune.frozen import cached_property
from autotune.mlir.reading.syntax import (
    Group,
    Item,
    group_of,
    inside,
    is_word,
    line_of,
    parse_items,
    refusal,
    split,
    words,
)

_UNDOTTED = ("module", "return", "call", "func")


@dataclass(eq=False)
class Operation:
    """A block's label counts as an operation, named as written: `^bb0`."""

    name: str
    line: int
    results: list[str]
    items: list[Item]
    parent: Operation | None
    generic_form: bool = False
    body: list[Operation] = field(default_factory=list)
    """The operations of all its regions."""
    regions: list[list[Operation]] = field(default_factory=list)

    def refusal(self, message: str) -> KernelError:
        return refusal(self.line, message)

    def walk(self) -> Iterator[Operation]:
        for operation in self.body:
            yield operation
            yield from operation.walk()

    @cached_property
    def operands(self) -> list[str]:
        items = (inside(self.items[0], "(") or ()) if self.generic_form else self.items
        return [str(item) for item in items if is_word(item, "%")]

    @cached_property
    def signature(self) -> list[Item]:
        """What follows the last colon."""
        return split(self.items, ":")[-1] if ":" in self.items else []

    @cached_property
    def attributes(self) -> dict[str, list[Item]]:
        found: dict[str, list[Item]] = {}
        for item in self.items:
            for part in inside(item, "<") or [item]:
                if (entries := inside(part, "{")) and not _is_region(entries):
                    found |= {str(entry[0]).strip('"'): entry[2:] for entry in split(entries) if entry}
        return found

    @cached_property
    def function(self) -> str:
        if self.name not in ("func.func", "func"):
            return self.parent.function if self.parent else ""
        names = self.attributes.get("sym_name") or [item for item in self.items if is_word(item, "@")]
        return str(names[0]).removeprefix("@").strip('"') if names else ""

    @cached_property
    def _definitions(self) -> dict[str, list[Operation]]:
        found: dict[str, list[Operation]] = {}
        for operation in self.body:
            for result in operation.results:
                found.setdefault(result, []).append(operation)
        return found

    @cached_property
    def _places(self) -> dict[Operation, int]:
        return {operation: place for place, operation in enumerate(self.body)}

    def producer(self, value: str) -> Operation | None:
        """The nearest earlier operation that defines the value; None for an argument."""
        if (parent := self.parent) is None:
            return None
        for operation in reversed(parent._definitions.get(value, [])):
            if parent._places[operation] < parent._places[self]:
                return operation
        return parent.producer(value)

    def users(self) -> list[Operation]:
        siblings = self.parent.body if self.parent else []
        return [user for user in siblings if any(user.producer(value) is self for value in user.operands)]


def parse_module(text: str) -> Operation:
    module = Operation("module", 1, [], [], None)
    aliases: dict[str, list[Item]] = {}
    for statement in _statements(parse_items(text)):
        if is_word(statement[0], "#") or is_word(statement[0], "!"):
            value = _expanded(statement[2:], aliases)
            # A longer one stays a name, or aliases of aliases could fill the memory.
            if _size(value) <= limits.MAX_TEXT:
                aliases[str(statement[0])] = value
        elif expanded := _expanded(statement, aliases):
            module.body.append(_operation(expanded, module))
    return module


def block_arguments(block: Sequence[Operation]) -> list[str]:
    labelled = block and block[0].name.startswith("^")
    return [word for word in words(block[0].items) if word.startswith("%")] if labelled else []


def _size(items: Sequence[Item]) -> int:
    size = len(items)
    for item in items:
        if isinstance(item, Group) and size <= limits.MAX_TEXT:
            size += _size(item.items)
    return size


def _expanded(items: Sequence[Item], aliases: dict[str, list[Item]]) -> list[Item]:
    expanded: list[Item] = []
    for item in items:
        if isinstance(item, Group):
            if expanded[-1:] == ["loc"]:
                expanded.pop()
            else:
                expanded.append(group_of(item.bracket, _expanded(item.items, aliases), item.line))
        else:
            expanded += aliases.get(item, [item])
        limits.require_within(len(expanded), limits.MAX_KERNEL_FILE_BYTES, "The length with aliases expanded")
    return expanded


def _statements(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Line ends mean nothing in MLIR, so a statement is known by how it starts."""
    starts = [0]
    for place, item in enumerate(items):
        following = items[place + 1] if place + 1 < len(items) else None
        if not isinstance(item, str):
            continue
        if (item[0] in "#!" and following == "=") or item[0] == "^":
            starts.append(place)
        elif (item[0].isalpha() and ("." in item or item in _UNDOTTED)) or (
            item[0] == '"' and inside(following, "(") is not None
        ):
            starts.append(_start_of_results(items, place))
    ends = sorted({*starts, len(items)})
    return [items[start:end] for start, end in pairwise(ends)]


def _start_of_results(items: Sequence[Item], name: int) -> int:
    start, separator = name, "="
    while start >= 2 and items[start - 1] == separator:
        length = 4 if start >= 4 and items[start - 3] == ":" and str(items[start - 2]).isdecimal() else 2
        if not is_word(items[start - length], "%"):
            break
        start, separator = start - length, ","
    return start


def _operation(statement: Sequence[Item], parent: Operation) -> Operation:
    named = statement.index("=") + 1 if is_word(statement[0], "%") and "=" in statement[:-1] else 0
    name, items = statement[named], list(statement[named + 1 :])
    if not isinstance(name, str):
        raise refusal(line_of(name), "An operation must start with its name.")
    results = [str(item) for item in statement[:named] if is_word(item, "%")]
    generic_form = name.startswith('"') and bool(items)
    operation = Operation(name.strip('"'), line_of(statement[0]), results, items, parent, generic_form)
    for item in items:
        for part in inside(item, "(") or [item]:
            if (region := inside(part, "{")) is not None and (not region or _is_region(region)):
                operation.regions.append([_operation(inner, operation) for inner in _statements(region)])
                operation.body += operation.regions[-1]
    return operation


def _is_region(items: Sequence[Item]) -> bool:
    """Braces hold either operations or a dictionary."""
    return is_word(items[0], "%") or (len(items) > 1 and items[1] not in ("=", ","))
