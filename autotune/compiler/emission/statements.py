"""Emits statements."""

from __future__ import annotations

from dataclasses import replace

from autotune.compiler.emission.expressions import Expressions
from autotune.compiler.emission.function import Piece, element_type
from autotune.loops import ir
from autotune.loops.ir import Body, Statement
from autotune.loops.traversal import trip_count

# Rows are mostly short, so the branches that LLVM adds to unroll a loop of unknown length mispredict.
METADATA = """!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = distinct !{!2, !3}
!3 = !{!"llvm.loop.unroll.full"}"""
_NOT_UNROLLED, _UNROLLED = ", !llvm.loop !0", ", !llvm.loop !2"
_LONGEST_UNROLLED = 32


class Statements:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions, self._function = expressions, expressions.function

    def emit(self, body: Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        expressions, function = self._expressions, self._function
        match statement:
            case ir.Let(var, value, False):
                expressions.values[var.name] = expressions.spread(value, var.lanes)
            case ir.Let(var, value):
                pieces = expressions.spread(value, var.lanes)
                expressions.cells[var.name] = [replace(p, name=function.allocate(p.type)) for p in pieces]
                self._assign(var, pieces)
            case ir.Assign(var, value, add):
                self._assign(
                    var,
                    self._added(expressions.pieces(var), value, var.lanes)
                    if add
                    else expressions.spread(value, var.lanes),
                )
            case ir.Store(buffer, ir.Lanes(indices), value, add):
                for index, piece in zip(
                    indices, expressions.each_lane(expressions.spread(value, len(indices)))
                ):
                    address = expressions.addresses(buffer, index, 1)
                    total = (
                        expressions.binary("+", expressions.load(buffer, address)[0], piece) if add else piece
                    )
                    expressions.store(buffer, address, [total])
            case ir.Store(buffer, index, value, add, lanes):
                addresses = expressions.addresses(buffer, index, lanes)
                pieces = (
                    self._added(expressions.load(buffer, addresses), value, lanes)
                    if add
                    else expressions.spread(value, lanes)
                )
                expressions.store(buffer, addresses, pieces)
            case ir.Clear(buffer, index, count):
                first, elements = expressions.scalar(index), expressions.scalar(count)
                expressions.check_bounds(buffer, first, elements)
                size = expressions.binary("*", elements, Piece(str(buffer.element_bytes), "i64"))
                function.call(
                    "void", "llvm.memset.p0.i64", self._pointer(buffer, first), "i8 0", size, "i1 false"
                )
            case ir.Prefetch(buffer, index):
                pointer = self._pointer(buffer, expressions.scalar(index))
                function.call("void", "llvm.prefetch.p0", pointer, "i32 0", "i32 3", "i32 1")
            case ir.For():
                self._counted_loop(statement)
            case ir.While(condition, body):
                test, inside, done = function.labels("while", "do", "done")
                function.jump(test)
                function.start(test)
                function.branch(expressions.scalar(condition).name, inside, done)
                self._block(inside, body, test, _NOT_UNROLLED)
                function.start(done)
            case ir.If(condition, body, otherwise):
                then, other, done = function.labels("then", "else", "done")
                function.branch(expressions.scalar(condition).name, then, other)
                self._block(then, body, done)
                self._block(other, otherwise, done)
                function.start(done)
            case ir.Routine(_, body):
                self.emit(body)

    def _pointer(self, buffer: ir.Buffer, index: Piece) -> str:
        return "ptr " + self._function.value(
            f'getelementptr {element_type(buffer)}, ptr %"{buffer.name}", {index}'
        )

    def _added(self, total: list[Piece], value: ir.Expr, lanes: int) -> list[Piece]:
        """A masked term becomes a masked addition, which is one instruction where the CPU has masks."""
        expressions = self._expressions
        if (
            isinstance(value, ir.Select)
            and isinstance(value.otherwise, ir.Const)
            and value.otherwise.value == 0
        ):
            return expressions.select(
                expressions.pieces(value.condition), self._added(total, value.then, lanes), total
            )
        return [expressions.binary("+", x, y) for x, y in zip(total, expressions.spread(value, lanes))]

    def _assign(self, var: ir.Var, pieces: list[Piece]) -> None:
        for cell, piece in zip(self._expressions.cells[var.name], pieces):
            self._function.do(f"store {piece}, ptr {cell.name}")

    def _block(self, label: str, body: Body, then: str, metadata: str = "") -> None:
        self._function.start(label)
        self.emit(body)
        self._function.jump(then, metadata)

    def _counted_loop(self, loop: ir.For) -> None:
        expressions, function = self._expressions, self._function
        start, stop = expressions.scalar(loop.start), expressions.scalar(loop.stop)
        cell = function.allocate("i64")
        function.do(f"store {start}, ptr {cell}")
        test, inside, done = function.labels("for", "do", "done")
        function.jump(test)
        function.start(test)
        current = Piece(function.value(f"load i64, ptr {cell}"), "i64")
        function.branch(expressions.binary("<", current, stop).name, inside, done)
        function.start(inside)
        expressions.values[loop.var.name] = [current]
        self.emit(loop.body)
        function.do(f"store {expressions.binary('+', current, Piece(str(loop.step), 'i64'))}, ptr {cell}")
        short = (trip_count(loop) or _LONGEST_UNROLLED + 1) <= _LONGEST_UNROLLED
        # Unrolled, a strided row of the output can stay in registers across the enclosing loop.
        scalar = all(isinstance(s, ir.Let) or (isinstance(s, ir.Store) and s.lanes == 1) for s in loop.body)
        function.jump(test, _NOT_UNROLLED if not short else _UNROLLED if scalar and loop.loop else "")
        function.start(done)
