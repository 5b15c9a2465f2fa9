"""Emits statements."""

from __future__ import annotations

from autotune.codegen import complexes, forms, growth, polling
from autotune.codegen.casts import cast
from autotune.codegen.expressions import Expressions
from autotune.codegen.memory import Place, element_type
from autotune.codegen.values import PART_TYPES, Value, llvm_type
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.ir import Body, Expr, Statement
from autotune.loops.traversal import trip_count

# Rows are mostly short, so the branches that LLVM adds to unroll a loop of unknown length mispredict.
METADATA = """!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = distinct !{!2, !3}
!3 = !{!"llvm.loop.unroll.full"}
!4 = !{!"branch_weights", i32 1, i32 100000}"""
_NOT_UNROLLED, _UNROLLED, _RARELY = ", !llvm.loop !0", ", !llvm.loop !2", ", !prof !4"
_LONGEST_UNROLLED = 32
# With this many totals side by side, each can afford to wait for two operations.
_INDEPENDENT_TOTALS = 4
SHOULD_STOP = "call preserve_mostcc i1 @should.stop(ptr %.arguments)"


class Statements:
    def __init__(self, expressions: Expressions, polls: bool) -> None:
        self._expressions, self._function = expressions, expressions.function
        self._polls = polls
        """Whether the work of the next loop is still to be counted."""
        self._outermost = True
        self._budget = self._function.allocate("i64")
        self._function.do(f"store i64 {polling.BUDGET}, ptr {self._budget}")

    def emit(self, body: Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        expressions, function = self._expressions, self._function
        match statement:
            case ir.Let(var, value, False):
                expressions.values[var.name] = expressions.spread(value, var.lanes)
            case ir.Let(var, value):
                pieces = expressions.spread(a.cast(value, var.type), var.lanes)
                held = expressions.held_type(var)
                cells = [p.named(function.allocate(llvm_type(held, p.lanes)), held) for p in pieces]
                expressions.cells[var.name] = cells
                self._assign(var, pieces)
            case ir.Assign(var, value, None):
                self._assign(var, expressions.spread(a.cast(value, var.type), var.lanes))
            case ir.Assign(var, value, "any") if expressions.held_type(var) != var.type:
                masks = zip(expressions.held(var), expressions.spread(a.cast(value, "bool"), var.lanes))
                self._assign(var, [old | new.converted("sext", old.type) for old, new in masks])
            case ir.Assign(var, value, str(reducer)):
                self._assign(
                    var, self._updated(reducer, expressions.pieces(var), a.cast(value, var.type), var.lanes)
                )
            case ir.Store(buffer, ir.Lanes(indices), value, reducer):
                for at, lane in zip(expressions.scalars(indices), expressions.each_lane(value, len(indices))):
                    (place,) = expressions.places(buffer, at, 1)
                    place.store(
                        forms.combine(reducer, _widened(place.load(), value), lane) if reducer else lane
                    )
            case ir.Store(buffer, index, value, reducer, lanes):
                places = expressions.places(buffer, index, lanes)
                if reducer:
                    pieces = self._updated(reducer, [place.load() for place in places], value, lanes)
                else:
                    pieces = expressions.spread(value, lanes)
                self._store(places, pieces, statement.nontemporal)
            case ir.Clear(buffer, index, count):
                first, elements = expressions.scalar(index), expressions.scalar(count)
                expressions.check_bounds(buffer, first, elements)
                size = elements * buffer.element_bytes
                function.call("void", "llvm.memset.p0.i64", _pointer(buffer, first), "i8 0", size, "i1 false")
            case ir.Prefetch(buffer, index):
                pointer = _pointer(buffer, expressions.scalar(index))
                function.call("void", "llvm.prefetch.p0", pointer, "i32 0", "i32 3", "i32 1")
            case ir.For() | ir.While():
                self._loop(statement)
            case ir.If(condition, body, otherwise):
                then, other, done = function.labels("then", "else", "done")
                function.branch(expressions.scalar(condition).name, then, other)
                for label, branch in ((then, body), (other, otherwise)):
                    function.start(label)
                    self.emit(branch)
                    function.jump(done)
                function.start(done)
            case ir.Routine(_, body):
                polls, self._polls = self._polls, False
                self.emit(body)
                self._polls = polls

    def _store(self, places: list[Place], pieces: list[Value], nontemporal: bool) -> None:
        function = self._function
        if not nontemporal:
            for place, piece in zip(places, pieces):
                place.store(piece)
            return
        aligned, unaligned, done = function.labels("aligned", "unaligned", "stored")
        offset = places[0].pointer.converted("ptrtoint", "i64") & (places[0].bytes - 1)
        function.branch(offset.test("==", 0).name, aligned, unaligned)
        for label in (aligned, unaligned):
            function.start(label)
            for place, piece in zip(places, pieces):
                place.store(piece, nontemporal=label == aligned)
            function.jump(done)
        function.start(done)

    def _updated(self, reducer: str, total: list[Value], value: Expr, lanes: int) -> list[Value]:
        expressions, type = self._expressions, ir.type_of(value)
        total = [_widened(piece, value) for piece in total]
        match value:
            # Where a factor is zero, clearing the other is enough, and the sum then waits for no blend.
            case ir.Select(ir.Cast(tested) as test, ir.Binary("*", x, y), ir.Const(0)) if (
                reducer == "sum" and tested in (x, y)
            ):
                cleared = a.select(test, y if tested == x else x)
                return self._updated(reducer, total, a.multiply(tested, cleared), lanes)
            # A masked update is one instruction where the CPU has masks.
            case ir.Select(condition, then, otherwise) if otherwise == a.identity(reducer, type):
                return expressions.select(condition, self._updated(reducer, total, then, lanes), total)
            case ir.Binary("*", left, right) if (
                reducer == "sum" and type in PART_TYPES and len(total) >= _INDEPENDENT_TOTALS
            ):
                factors = expressions.spread(left, lanes), expressions.spread(right, lanes)
                return list(map(complexes.multiply_add, *factors, total))
        # A partial sum starts at 0.0 and so is never -0.0, and adding it to a zero can be left out.
        partial = isinstance(value, ir.Reduce) and isinstance(value.operand, ir.Var)
        pairs = zip(total, expressions.spread(value, lanes))
        return [forms.combine(reducer, x, y, "nsz" if partial else "contract") for x, y in pairs]

    def _assign(self, var: ir.Var, pieces: list[Value]) -> None:
        for cell, piece in zip(self._expressions.cells[var.name], pieces):
            held = piece if piece.type == cell.type else piece.converted("sext", cell.type)
            self._function.do(f"store {held}, ptr {cell.name}")

    def _loop(self, loop: ir.For | ir.While) -> None:
        """Counts the loop's work at the coarsest grain that is still brief."""
        polls, outermost = self._polls, self._outermost
        whole = polling.loop_work(loop) if polls else None
        each = polling.iteration_work(loop) if polls else None
        self._polls, self._outermost = polls and not each, False
        if whole and (not outermost or polling.is_short(loop, whole)):
            self._spend(whole.amount)
            self._plain_loop(loop)
        elif each and isinstance(loop, ir.For) and (outermost or not each.dense + each.sparse):
            self._in_stretches(loop, each.amount)
            if not outermost:
                self._spend(a.multiply(each.amount, a.maximum(a.subtract(loop.stop, loop.start), 0)))
        else:
            self._plain_loop(loop, each.amount if each else ir.Const(len(loop.body)) if polls else None)
        self._polls, self._outermost = polls, outermost

    def _in_stretches(self, loop: ir.For, work: Expr) -> None:
        expressions, function = self._expressions, self._function
        start, stop = expressions.scalar(loop.start), expressions.scalar(loop.stop)
        # A shift, since a division would show in the time of a short call.
        each = expressions.scalar(work)
        zeros = each.named(function.call("i64", "llvm.ctlz.i64", each, "i1 false"))
        length = ((each.like(polling.BUDGET) >> (each.like(63) - zeros)) + 1) * loop.step
        cell = function.allocate("i64")
        function.do(f"store {start}, ptr {cell}")
        stretch, more, done = function.labels("stretch", "more", "done")
        function.jump(stretch)
        function.start(stretch)
        first = start.derived(f"load i64, ptr {cell}")
        end = forms.apply("min", first + length, stop)
        self._counted_loop(loop, first, end, _NOT_UNROLLED)
        function.do(f"store {end}, ptr {cell}")
        function.branch(end.test("<", stop).name, more, done, _RARELY)
        function.start(more)
        function.branch(function.value(SHOULD_STOP), ".stop", stretch, _RARELY)
        function.start(done)

    def _spend(self, work: Expr) -> None:
        function, amount = self._function, self._expressions.scalar(work)
        left = amount.derived(f"load i64, ptr {self._budget}") - amount
        function.do(f"store {left}, ptr {self._budget}")
        spent, onward = function.labels("spent", "onward")
        function.branch(left.test("<", 0).name, spent, onward, _RARELY)
        function.start(spent)
        function.do(f"store i64 {polling.BUDGET}, ptr {self._budget}")
        function.branch(function.value(SHOULD_STOP), ".stop", onward, _RARELY)
        function.start(onward)

    def _plain_loop(self, loop: ir.For | ir.While, work: Expr | None = None) -> None:
        """`work` is spent in each iteration."""
        expressions, function = self._expressions, self._function
        if isinstance(loop, ir.For):
            start, stop = expressions.scalar(loop.start), expressions.scalar(loop.stop)
            self._counted_loop(loop, start, stop, _unrolling(loop), work)
            return
        test, inside, done = function.labels("while", "do", "done")
        function.jump(test)
        function.start(test)
        function.branch(expressions.scalar(loop.condition).name, inside, done)
        function.start(inside)
        self._iteration(loop.body, work)
        function.jump(test, _NOT_UNROLLED)
        function.start(done)

    def _iteration(self, body: Body, work: Expr | None) -> None:
        if work:
            self._spend(work)
        self.emit(body)

    def _counted_loop(
        self, loop: ir.For, start: Value, stop: Value, metadata: str, work: Expr | None = None
    ) -> None:
        function = self._function
        cell = function.allocate("i64")
        function.do(f"store {start}, ptr {cell}")
        test, inside, done = function.labels("for", "do", "done")
        function.jump(test)
        function.start(test)
        current = start.derived(f"load i64, ptr {cell}")
        function.branch(current.test("<", stop).name, inside, done)
        function.start(inside)
        self._expressions.values[loop.var.name] = [current]
        self._iteration(loop.body, work)
        function.do(f"store {current + loop.step}, ptr {cell}")
        function.jump(test, metadata)
        function.start(done)


def _unrolling(loop: ir.For) -> str:
    trips = trip_count(loop)
    if not trips or trips > _LONGEST_UNROLLED:
        return _NOT_UNROLLED
    # Unrolled, a strided row of the output can stay in registers across the enclosing loop.
    scalar = all(isinstance(s, ir.Let) or (isinstance(s, ir.Store) and s.lanes == 1) for s in loop.body)
    return _UNROLLED if scalar and loop.loop and growth.most_copies(loop.body) >= trips else ""


def _widened(total: Value, value: Expr) -> Value:
    """A total in memory is updated in the type of the arithmetic, which is that of the value."""
    return cast(total, ir.type_of(value))


def _pointer(buffer: ir.Buffer, index: Value) -> Value:
    """It may point outside the buffer."""
    return index.derived(f'getelementptr {element_type(buffer)}, ptr %"{buffer.name}", {index}', "ptr")
