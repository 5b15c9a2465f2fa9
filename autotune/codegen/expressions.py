"""Emits expressions. A vector becomes pieces of the machine's width; the last may have lanes to spare."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from autotune.codegen import forms
from autotune.codegen.casts import cast
from autotune.codegen.function import Function
from autotune.codegen.memory import Place, element_type, padded
from autotune.codegen.values import Value, constant, constants, joined, llvm_type
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.ir import Buffer, Expr
from autotune.loops.traversal import is_ramp, subexpressions


class Expressions:
    def __init__(self, function: Function, lanes: int, vector_bits: int, checked: bool) -> None:
        self._mask_type = f"i{min(64, vector_bits // lanes)}"
        self.function, self._lanes, self._checked = function, lanes, checked
        self.values: dict[str, list[Value]] = {}
        self.cells: dict[str, list[Value]] = {}
        """For each mutable variable, its pieces, named by the addresses that they are kept at."""
        self._split: dict[Expr, Value] = {}

    def counts(self, lanes: int) -> list[int]:
        """How many of a vector's lanes each of its pieces holds."""
        return [min(self._lanes, lanes - first) for first in range(0, lanes, self._lanes)]

    def held_type(self, var: ir.Var) -> str:
        """A vector of flags is as wide as the comparisons that set it, or each update would pack them."""
        return self._mask_type if var.type == "bool" and var.lanes > 1 else var.type

    def held(self, var: ir.Var) -> list[Value]:
        return [cell.derived(f"load {cell.llvm}, ptr {cell.name}") for cell in self.cells[var.name]]

    def scalar(self, expr: Expr) -> Value:
        (piece,) = self.pieces(expr)
        return piece

    def scalars(self, items: tuple[Expr, ...]) -> list[Value]:
        """The lanes of a gather. Loads limit its speed, so neighbouring indices are loaded as one word."""
        outer, self._split = self._split, dict(self._split)
        for loads in _index_words(items):
            buffer, bits = loads[0].buffer, 64 // len(loads)
            pointer = self.places(buffer, loads[0].index, len(loads))[0].pointer
            word = pointer.derived(f"load i64, {pointer}, align {buffer.element_bytes}", "index")
            self._split |= {load: (word >> bits * n) & (2**bits - 1) for n, load in enumerate(loads)}
        values, self._split = [self.scalar(item) for item in items], outer
        return values

    def spread(self, expr: Expr, lanes: int) -> list[Value]:
        """The expression at this many lanes, broadcast if it is a scalar."""
        pieces = self.pieces(expr)
        if ir.lanes_of(expr) > 1:
            return pieces
        if lanes == 1:
            return pieces[:1]
        counts = self.counts(lanes)
        splats = {count: pieces[0].broadcast(padded(count)) for count in dict.fromkeys(counts)}
        return [splats[count] for count in counts]

    def pieces(self, expr: Expr) -> list[Value]:
        match expr:
            case ir.Const():
                return [constant(self.function, expr.value, expr.type)]
            case ir.Var() if expr.name in self.cells:
                return [x if x.type == expr.type else x.test("<", 0) for x in self.held(expr)]
            case ir.Var():
                return self.values[expr.name]
            case ir.Binary("and" | "or") if ir.lanes_of(expr) == 1:
                return [self._short_circuit(expr)]
            case ir.Binary("bit", word, ir.Lanes(bits) as ramp) if is_ramp(ramp) and ir.lanes_of(word) == 1:
                return self._mask(self.scalar(word) >> self.scalar(bits[0]), len(bits))
            case ir.Binary(op, left, right):
                lanes = ir.lanes_of(expr)
                pairs = zip(self.spread(left, lanes), self.spread(right, lanes))
                return [forms.apply(op, x, y) for x, y in pairs]
            case ir.Unary("flags", ir.Load(buffer, index)):
                return [self._flags(buffer, index)]
            case ir.Unary(op, operand):
                return [forms.apply(op, piece) for piece in self.pieces(operand)]
            case ir.Cast(operand, type):
                return [cast(piece, type) for piece in self.pieces(operand)]
            case ir.Reduce(reducer, operand):
                return [self._reduced(reducer, operand)]
            case ir.Select(condition, then, otherwise):
                lanes = ir.lanes_of(expr)
                return self.select(condition, self.spread(then, lanes), self.spread(otherwise, lanes))
            case ir.Load() if self._split and expr in self._split:
                return [self._split[expr]]
            case ir.Load(buffer, index, lanes):
                return [place.load() for place in self.places(buffer, index, lanes)]
            case ir.Lanes(items) if is_ramp(expr):
                return self._ramp(self.scalar(items[0]), len(items))
            case ir.Lanes(items):
                return self._built(self.scalars(items))
            case ir.Shuffle(left, right, picks):
                return self._shuffled(left, right, picks)

    def select(self, condition: Expr, then: list[Value], otherwise: list[Value]) -> list[Value]:
        tests = self.pieces(condition) * (len(then) if ir.lanes_of(condition) == 1 else 1)
        return [x.where(test, y) for test, x, y in zip(tests, then, otherwise)]

    def places(self, buffer: Buffer, index: Expr | Value, lanes: int) -> list[Place]:
        """Where each piece of a vector of the buffer's elements is."""
        first = index if isinstance(index, Value) else self.scalar(index)
        self.check_bounds(buffer, first, first.like(lanes))
        step = f"getelementptr inbounds {element_type(buffer)}"
        start = first.derived(f'{step}, ptr %"{buffer.name}", {first}', "ptr")
        return [
            Place(buffer, start.derived(f"{step}, {start}, i64 {n * self._lanes}") if n else start, count)
            for n, count in enumerate(self.counts(lanes))
        ]

    def check_bounds(self, buffer: Buffer, first: Value, count: Value) -> None:
        if not self._checked:
            return
        local = buffer.size if buffer.role == "local" else None
        size = self.scalar(local) if local else first.named(f'%"{buffer.name}:size"')
        valid = (first + count).test("<=", size) & first.test(">=", 0)
        (onward,) = self.function.labels("checked")
        self.function.branch(valid.name, onward, ".fault")
        self.function.start(onward)

    def each_lane(self, expr: Expr, lanes: int) -> list[Value]:
        pieces = zip(self.spread(expr, lanes), self.counts(lanes))
        return [piece.lane(lane) for piece, count in pieces for lane in range(count)]

    def _built(self, scalars: list[Value]) -> list[Value]:
        groups = (scalars[first : first + self._lanes] for first in range(0, len(scalars), self._lanes))
        return [joined(group + group[-1:] * (padded(len(group)) - len(group))) for group in groups]

    def _ramp(self, first: Value, lanes: int) -> list[Value]:
        starts = zip(range(0, lanes, self._lanes), map(padded, self.counts(lanes)))
        return [
            first.broadcast(width) + constants(self.function, range(start, start + width), "index")
            for start, width in starts
        ]

    def _mask(self, word: Value, lanes: int) -> list[Value]:
        """Its low bits, as conditions. LLVM makes that one move to a mask register, where there are any."""
        masks = []
        for start, width in zip(range(0, lanes, self._lanes), map(padded, self.counts(lanes))):
            bits = (word >> start).converted("trunc", f"i{width}")
            masks.append(bits.derived(f"bitcast {bits} to {llvm_type('bool', width)}", "bool", width))
        return masks

    def _shuffled(self, left: Expr, right: Expr, picks: tuple[int, ...]) -> list[Value]:
        lanes = ir.lanes_of(left)
        if lanes == len(picks) == padded(lanes) <= self._lanes:
            return [self.scalar(left).picked(picks, self.scalar(right))]
        scalars = self.each_lane(left, lanes) + self.each_lane(right, lanes)
        return self._built([scalars[pick] for pick in picks])

    def _flags(self, buffer: Buffer, index: Expr) -> Value:
        pointer = self.places(buffer, index, ir.FLAGS)[0].pointer
        flags = pointer.derived(f"load <{ir.FLAGS} x i8>, {pointer}, align 1", "i8", ir.FLAGS)
        return flags.derived(f"bitcast {flags.test('!=', 0)} to i64", "index", 1)

    def _reduced(self, reducer: str, operand: Expr) -> Value:
        """Folds the widest pieces together, then halves them until they match the next."""
        identity = a.identity(reducer, ir.type_of(operand)).value
        total: Value | None = None
        for piece, count in zip(self.pieces(operand), self.counts(ir.lanes_of(operand))):
            if count < piece.lanes:
                used = constants(self.function, [lane < count for lane in range(piece.lanes)], "bool")
                piece = piece.where(used, piece.like(identity))
            total = forms.combine(reducer, _halved(reducer, total, piece.lanes), piece) if total else piece
        assert total
        return _halved(reducer, total, 1)

    def _short_circuit(self, expr: ir.Binary) -> Value:
        function = self.function
        left = self.scalar(expr.left)
        decided_in = function.block
        undecided, done = function.labels("right", "decided")
        function.branch(left.name, *((undecided, done) if expr.op == "and" else (done, undecided)))
        function.start(undecided)
        right = self.scalar(expr.right)
        function.jump(done)
        incoming = f"[{str(expr.op == 'or').lower()}, %{decided_in}], [{right.name}, %{function.block}]"
        function.start(done)
        return left.derived(f"phi i1 {incoming}")


def _index_words(items: tuple[Expr, ...]) -> Iterator[tuple[ir.Load, ...]]:
    """Runs of index loads that fill a word, one from each of some neighbouring lanes."""
    parts = [list(subexpressions(item)) for item in items]
    if sys.byteorder != "little" or any(isinstance(p, ir.Binary) and p.op in ("and", "or") for p in parts[0]):
        return
    for column in zip(*([p for p in lane if isinstance(p, ir.Load)] for lane in parts)):
        first, count = column[0], 8 // column[0].buffer.element_bytes
        in_a_row = all(load == replace(first, index=a.add(first.index, n)) for n, load in enumerate(column))
        if first.buffer.type == "index" and count > 1 and in_a_row:
            yield from (column[start : start + count] for start in range(0, len(column) - count + 1, count))


def _halved(reducer: str, vector: Value, lanes: int) -> Value:
    if vector.type == "bool" and lanes == 1:
        return ~(~vector).any_lane() if a.identity(reducer, "bool").value else vector.any_lane()
    while vector.lanes > lanes:
        half = vector.lanes // 2
        vector = forms.combine(reducer, vector.picked(range(half)), vector.picked(range(half, 2 * half)))
    return vector
