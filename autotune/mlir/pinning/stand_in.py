"""A kernel that stands in for a linalg operation when its loop order is chosen.

It has the operation's loops, maps and encodings, and is absent where the body is. Its arithmetic is only
sums and products, so no body needs to be understood.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.expression import Access, Expression, accesses, add, multiply
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.terms import by_reductions
from autotune.mlir.names import ENCODING
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.generic import Generic
from autotune.mlir.reading.loops import identifier
from autotune.mlir.reading.operations import Operation, block_arguments
from autotune.mlir.reading.syntax import Item, after, inside, parse_items, spelled, split, words
from autotune.mlir.reading.types import Extents, extents, parse_type

_PRODUCTS = re.compile(r"(arith|complex)\.(mul|and|div|sh[lr])[a-z]*")
_SUMS = ("arith.addf", "arith.addi", "arith.ori", "arith.xori", "complex.add")
_SUM_OF_DIFFERENCE = {"arith.subf": "arith.addf", "arith.subi": "arith.addi", "complex.sub": "complex.add"}
_MOST_ACCESSES = 16


@frozen
class Stored:
    """An operand's type."""

    shape: Extents
    element: str
    format: Format | None
    plain_encoding: bool
    """False if the encoding says more than `format` does, as that of a slice."""

    @property
    def has_whole_bytes(self) -> bool:
        """Whether an element fills its place in memory, as an i1 or an i24 does not."""
        return all(bits in ("8", "16", "32", "64", "128") for bits in re.findall(r"\d+", self.element)[:1])


@frozen
class StandIn:
    kernel: Kernel
    loops: tuple[str, ...]
    """The kernel's name for each of the operation's loops."""
    types: tuple[Stored, ...]
    accesses: tuple[Access, ...]
    """For each operand, the output last, with every subscript of its map."""
    sums: bool
    """False if it reduces in another way, so that the result may depend on where the reductions stand."""


def stand_in_for(generic: Generic, name: str) -> StandIn:
    loops = _distinct(generic.maps[0].names, "d")
    numbered = {dimension(number): Index.of(loop) for number, loop in enumerate(loops)}
    values = list(dict.fromkeys(value for value, _ in generic.operands[:-1]))
    *tensors, output = _distinct([value[1:] for value in (*values, generic.operands[-1][0])], "t")
    names = [*(tensors[values.index(value)] for value, _ in generic.operands[:-1]), output]
    types = tuple(stored_type(type) for _, type in generic.operands)
    used = tuple(
        Access(tensor, tuple(index.substituted(numbered, {}) for index in map.results))
        for tensor, map in zip(names, generic.maps)
    )
    parallel = {loop for loop, kind in zip(loops, generic.iterators) if kind == "parallel"}
    # A constant subscript of a plain output, which keeps a reduced dimension, changes no order.
    indices = tuple(index for index in used[-1].subscripts if index.loops or types[-1].format)
    if sorted(str(index.bare) for index in indices) != sorted(parallel):
        raise KernelError("its output is not indexed by exactly its parallel loops")
    if len(used) < 2:
        raise KernelError("it has no input")
    kernel = Kernel(
        f"{Access(output, indices)} = {_right(generic, used[:-1], set(loops) - parallel)}",
        {access.tensor: type.format for access, type in zip(used, types) if type.format},
        {
            index.bare: extent
            for access, type in zip(used, types)
            for index, extent in zip(access.subscripts, type.shape)
            if index.bare and extent is not None
        },
        loops,
        "f32" if re.fullmatch(r"\D+(1|8|16|32)", types[-1].element) else "f64",
        name=name,
    )
    return StandIn(kernel, tuple(loops), types, used, len(parallel) == len(loops) or _sums(generic.body))


def stored_type(items: Sequence[Item]) -> Stored:
    """Of any element type, and whatever values the encoding names."""
    parts = split(inside(items[1], "<") or ()) if len(items) == 2 and items[0] == "tensor" else []
    if not parts and items[0] in ("memref", "vector"):
        raise KernelError(f"it has an operand of type {items[0]}")
    if not parts:
        return Stored((), spelled(items), None, True)
    sizes, element = re.split(r"(?<=x)(?=[^\d?])|^(?=[^\d?])", spelled(parts[0]).replace(" ", ""), maxsplit=1)
    shape = extents(sizes.split("x")[:-1])
    if len(parts) < 2 or parts[1][0] != ENCODING:
        return Stored(shape, element, None, True)
    settings = [
        entry for group in inside(parts[1][-1], "<") or () for entry in split(inside(group, "{") or ())
    ]
    kept = [spelled(entry) for entry in settings if entry[:1] not in (["explicitVal"], ["implicitVal"])]
    type = parse_type(parse_items(f"tensor<{sizes}f64, #sparse_tensor.encoding<{{{', '.join(kept)}}}>>"))
    return Stored(shape, element, type.format, len(kept) == len(settings) and not type.slices)


def _distinct(words: Iterable[str], prefix: str) -> list[str]:
    names: list[str] = []
    for word in words:
        names.append(identifier(word, names, prefix))
    return names


def _right(generic: Generic, inputs: Sequence[Access], reductions: set[str]) -> Expression:
    """The product of all inputs serves where the body's own shape would be summed in several nests."""
    everything = multiply(list(dict.fromkeys(inputs)))
    known: dict[str, Expression] = dict(zip(block_arguments(generic.body), inputs))
    for step in generic.body[1:-1]:
        parts = list(dict.fromkeys(known[value] for value in step.operands if value in known))
        # MLIR tries the operands from left to right when it must convert one.
        parts.sort(key=lambda part: min(map(inputs.index, accesses(part))))
        if sum(1 for part in parts for _ in accesses(part)) > _MOST_ACCESSES:
            return everything
        if parts:
            known |= dict.fromkeys(step.results, (multiply if _needs_all(step) else add)(parts))
    found = known.get("".join(generic.body[-1].operands[:1])) if generic.body else None
    if found is None or set(accesses(found)) != set(inputs) or len(by_reductions(found, reductions)) > 1:
        return everything
    return found


def _needs_all(step: Operation) -> bool:
    if step.name == "sparse_tensor.binary":
        sides = [item for item in step.items if item != "="]
        return all(inside(after(sides, side), "{") == () for side in ("left", "right"))
    return bool(_PRODUCTS.fullmatch(step.name))


def _sums(body: Sequence[Operation]) -> bool:
    """Whether the output's old value goes through one kind of addition alone on its way to the yield."""
    kinds: set[str] = set()
    for value in block_arguments(body)[-1:]:
        for step in body[1:]:
            if uses := list(words(step.items)).count(value):
                kind = (
                    _SUM_OF_DIFFERENCE.get(step.name, step.name)
                    if step.operands[:1] == [value]
                    else step.name
                )
                others = (word for later in body[body.index(step) + 1 :] for word in words(later.items))
                if uses > 1 or kind not in _SUMS or value in others:
                    return step.name == "linalg.yield" and len(kinds) <= 1
                kinds.add(kind)
                value = step.results[0]
    return False
