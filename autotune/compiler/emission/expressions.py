"""Emits expressions. A vector becomes pieces of the machine's width, with a masked one at the end."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.compiler.emission.function import (
    Function,
    Piece,
    constant_vector,
    element_type,
    suffix,
    vector_type,
)
from autotune.loops import ir
from autotune.loops.ir import Buffer, Expr

# Sums are reordered by our passes alone, and NaN and infinity keep their meaning.
FLOAT_FLAGS = "contract nsz"
_REAL = {"+": "fadd", "-": "fsub", "*": "fmul"}
# Subtraction may wrap: a bitmap whose top bit is set is a negative number.
_INTEGER = {"+": "add nsw", "-": "sub", "*": "mul nsw", "&": "and", "|": "or", "<<": "shl", ">>": "lshr"}
_INTEGER_TESTS = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne"}
_REAL_TESTS = {"<": "olt", "<=": "ole", "==": "oeq", "!=": "une"}


class Expressions:
    def __init__(self, function: Function, lanes: int, checked: bool) -> None:
        self.function, self._lanes, self._checked = function, lanes, checked
        self.elements = {"index": "i64", "bool": "i1", "f32": "float", "f64": "double"}
        self.values: dict[str, list[Piece]] = {}
        self.cells: dict[str, list[Piece]] = {}
        """For each mutable variable, the addresses of its pieces."""

    def layout(self, kind: str, lanes: int) -> list[Piece]:
        widths = [self._lanes] * (lanes // self._lanes) + [lanes % self._lanes]
        return [Piece("", self.elements[kind], 1 << (used - 1).bit_length(), used) for used in widths if used]

    def scalar(self, expr: Expr) -> Piece:
        (piece,) = self.pieces(expr)
        return piece

    def spread(self, expr: Expr, lanes: int) -> list[Piece]:
        """The expression at this many lanes, broadcast if it is a scalar."""
        pieces = self.pieces(expr)
        if lanes == 1 or ir.lanes_of(expr) > 1:
            return pieces
        layout = self.layout(ir.type_of(expr), lanes)
        splats = {piece: self._splat(pieces[0], piece) for piece in dict.fromkeys(layout)}
        return [splats[piece] for piece in layout]

    def pieces(self, expr: Expr) -> list[Piece]:
        value = self.function.value
        match expr:
            case ir.Const(number, kind):
                return [Piece(self._literal(number, kind), self.elements[kind])]
            case ir.Var(name) if name in self.cells:
                return [
                    replace(cell, name=value(f"load {cell.type}, ptr {cell.name}"))
                    for cell in self.cells[name]
                ]
            case ir.Var(name):
                return self.values[name]
            case ir.Binary("and" | "or") if ir.lanes_of(expr) == 1:
                return [self._short_circuit(expr)]
            case ir.Binary(op, left, right):
                lanes = ir.lanes_of(expr)
                return [
                    self.binary(op, x, y) for x, y in zip(self.spread(left, lanes), self.spread(right, lanes))
                ]
            case ir.Reduce("sum", operand):
                return [self._sum(self.pieces(operand))]
            case ir.Unary("flags", ir.Load(buffer, index)):
                return [self._flags(self.addresses(buffer, index, ir.FLAGS)[0])]
            case ir.Cast(operand, "index"):
                return [self._unary("as_int", piece) for piece in self.pieces(operand)]
            case ir.Unary(op, operand):
                return [self._unary(op, piece) for piece in self.pieces(operand)]
            case ir.Select(condition, then, otherwise):
                lanes = ir.lanes_of(expr)
                return self.select(
                    self.pieces(condition), self.spread(then, lanes), self.spread(otherwise, lanes)
                )
            case ir.Load(buffer, index, lanes):
                return self.load(buffer, self.addresses(buffer, index, lanes))
            case ir.Lanes(items):
                scalars = iter([self.scalar(item) for item in items])
                return [
                    self._built(p, [next(scalars) for _ in range(p.used)])
                    for p in self.layout(ir.type_of(expr), len(items))
                ]
            case ir.Shuffle(left, right, picks):
                x, y = self.scalar(left), self.scalar(right)
                return [replace(x, name=value(f"shufflevector {x}, {y}, {constant_vector('i32', picks)}"))]

    def binary(self, op: str, x: Piece, y: Piece) -> Piece:
        value, real = self.function.value, x.element in ("float", "double")
        if op in ir.COMPARISONS:
            test = f"fcmp {_REAL_TESTS[op]}" if real else f"icmp {_INTEGER_TESTS[op]}"
            return replace(x, name=value(f"{test} {x}, {y.name}"), element="i1")
        if op in ("min", "max"):
            return replace(x, name=self.function.call(x.type, f"llvm.s{op}.{suffix(x)}", x, y))
        if op in ("//", "%"):
            return self._floor_division(op, x, y)
        instruction = f"{_REAL[op]} {FLOAT_FLAGS}" if real else _INTEGER.get(op, op)
        return replace(x, name=value(f"{instruction} {x}, {y.name}"))

    def select(self, conditions: list[Piece], then: list[Piece], otherwise: list[Piece]) -> list[Piece]:
        conditions = conditions * len(then) if len(conditions) < len(then) else conditions
        triples = zip(conditions, then, otherwise)
        return [replace(x, name=self.function.value(f"select {test}, {x}, {y}")) for test, x, y in triples]

    def addresses(self, buffer: Buffer, index: Expr, lanes: int) -> list[Piece]:
        """Where each piece of a vector of the buffer's elements is."""
        element, first = element_type(buffer), self.scalar(index)
        self.check_bounds(buffer, first, Piece(str(lanes), "i64"))
        start = self.function.value(f'getelementptr inbounds {element}, ptr %"{buffer.name}", {first}')
        addresses = []
        for number, piece in enumerate(self.layout("index", lanes)):
            offset = f"getelementptr inbounds {element}, ptr {start}, i64 {number * self._lanes}"
            addresses.append(
                replace(piece, name=self.function.value(offset) if number else start, element=element)
            )
        return addresses

    def check_bounds(self, buffer: Buffer, first: Piece, count: Piece) -> None:
        if self._checked:
            function = self.function
            size = self.scalar(buffer.size).name if buffer.role == "local" else f'%"{buffer.name}:size"'
            within = function.value(f"icmp sle {self.binary('+', first, count)}, {size}")
            valid = function.value(f"and i1 {within}, {function.value(f'icmp sge {first}, 0')}")
            (onward,) = function.labels("checked")
            function.branch(valid, onward, ".fault")
            function.start(onward)

    def load(self, buffer: Buffer, addresses: Sequence[Piece]) -> list[Piece]:
        function, pieces = self.function, []
        for address in addresses:
            pointer, alignment = f"ptr {address.name}", buffer.element_bytes
            if address.used == address.lanes:
                name = function.value(f"load {address.type}, {pointer}, align {alignment}")
            else:
                intrinsic = f"llvm.masked.load.{suffix(address)}.p0"
                name = function.call(
                    address.type, intrinsic, pointer, _mask(address), f"{address.type} zeroinitializer"
                )
            piece = replace(address, name=name)
            if address.element in ("i8", "i16", "i32"):
                piece = replace(
                    piece,
                    name=function.value(f"zext {piece} to {vector_type('i64', piece.lanes)}"),
                    element="i64",
                )
            pieces.append(piece)
        return pieces

    def store(self, buffer: Buffer, addresses: Sequence[Piece], pieces: Sequence[Piece]) -> None:
        function = self.function
        for address, piece in zip(addresses, pieces):
            if piece.element != address.element:
                piece = replace(address, name=function.value(f"trunc {piece} to {address.type}"))
            if piece.used == piece.lanes:
                function.do(f"store {piece}, ptr {address.name}, align {buffer.element_bytes}")
            else:
                function.call(
                    "void",
                    f"llvm.masked.store.{suffix(piece)}.p0",
                    piece,
                    f"ptr {address.name}",
                    _mask(piece),
                )

    def each_lane(self, pieces: Sequence[Piece]) -> list[Piece]:
        return [
            Piece(
                self.function.value(f"extractelement {p}, i32 {lane}") if p.lanes > 1 else p.name, p.element
            )
            for p in pieces
            for lane in range(p.used)
        ]

    def _literal(self, number: float, kind: str) -> str:
        if kind not in ("f32", "f64"):
            return str(int(number))
        with np.errstate(over="ignore"):
            rounded = float(np.float32(number)) if kind == "f32" else number
        return "0x" + struct.pack(">d", rounded).hex()

    def _splat(self, scalar: Piece, like: Piece) -> Piece:
        if like.lanes == 1:
            return scalar
        first = self.function.value(f"insertelement {like.type} poison, {scalar}, i32 0")
        zeros = f"<{like.lanes} x i32> zeroinitializer"
        return replace(
            like, name=self.function.value(f"shufflevector {like.type} {first}, {like.type} poison, {zeros}")
        )

    def _built(self, like: Piece, scalars: Sequence[Piece]) -> Piece:
        if like.lanes == 1:
            return scalars[0]
        name = "zeroinitializer"
        for lane, scalar in enumerate(scalars):
            name = self.function.value(f"insertelement {like.type} {name}, {scalar}, i32 {lane}")
        return replace(like, name=name)

    def _unary(self, op: str, x: Piece) -> Piece:
        if op == "lowest_bit":
            return replace(x, name=self.function.call("i64", "llvm.cttz.i64", x, "i1 true"))
        if op == "as_int":
            return replace(
                x, name=self.function.value(f"zext {x} to {vector_type('i64', x.lanes)}"), element="i64"
            )
        return self.binary("xor", x, self._splat(Piece("true", "i1"), x))

    def _flags(self, address: Piece) -> Piece:
        value, type = self.function.value, vector_type("i8", ir.FLAGS)
        set = value(f"icmp ne {type} {value(f'load {type}, ptr {address.name}, align 1')}, zeroinitializer")
        return Piece(value(f"bitcast {vector_type('i1', ir.FLAGS)} {set} to i64"), "i64")

    def _sum(self, pieces: list[Piece]) -> Piece:
        by_width: dict[int, Piece] = {}
        for piece in pieces:
            if piece.used < piece.lanes:
                piece = replace(
                    piece,
                    name=self.function.value(f"select {_mask(piece)}, {piece}, {piece.type} zeroinitializer"),
                )
            by_width[piece.lanes] = (
                self.binary("+", by_width[piece.lanes], piece) if piece.lanes in by_width else piece
            )
        total = Piece("-0.0", pieces[0].element)
        for piece in by_width.values():
            if piece.lanes == 1:
                total = self.binary("+", total, piece)
            else:
                intrinsic = f"llvm.vector.reduce.fadd.{suffix(piece)}"
                total = replace(
                    total, name=self.function.call(total.type, intrinsic, total, piece, flags="reassoc nsz ")
                )
        return total

    def _floor_division(self, op: str, x: Piece, divisor: Piece) -> Piece:
        def constant(number: int) -> Piece:
            return self._splat(Piece(str(number), "i64"), x)

        if divisor.name.isdigit() and (size := int(divisor.name)).bit_count() == 1:
            return (
                self.binary("ashr", x, constant(size.bit_length() - 1))
                if op == "//"
                else self.binary("&", x, constant(size - 1))
            )
        # LLVM rounds towards zero. For a negative x, the floor is ~(~x / divisor).
        sign = self.binary("ashr", x, constant(63))
        quotient = self.binary("xor", self.binary("udiv", self.binary("xor", x, sign), divisor), sign)
        return quotient if op == "//" else self.binary("-", x, self.binary("*", quotient, divisor))

    def _short_circuit(self, expr: ir.Binary) -> Piece:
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
        return Piece(function.value(f"phi i1 {incoming}"), "i1")


def _mask(piece: Piece) -> str:
    return constant_vector("i1", [int(lane < piece.used) for lane in range(piece.lanes)])
