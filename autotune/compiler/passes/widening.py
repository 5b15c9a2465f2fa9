"""Rewrites a loop's body so that it does a strip of iterations at once, each in one lane."""

from __future__ import annotations

from functools import partial

from autotune.compiler.passes import strips
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Expr, Statement, Var
from autotune.loops.traversal import all_expressions, mentions, stride, subexpressions, substitute, walk


def can_widen(loop: ir.For) -> bool:
    if loop.step > 1 or not strips.independent(loop):
        return False
    varying, vectors = strips.varying_names(loop), _vector_names(loop)
    for expr in all_expressions(loop.body):
        match expr:
            # A vector from a tiled loop around this one already has its lanes taken.
            case Var(lanes=lanes) | ir.Load(lanes=lanes) if lanes > 1:
                return False
            case ir.Lanes():
                return False
            case ir.Load(_, index) if mentions(index, vectors):
                return False
            case ir.Unary("flags", operand) if mentions(operand, varying):
                return False
            case ir.Binary("and" | "or") if _guards_a_load(expr, varying) and mentions(expr, vectors):
                return False
    for statement in walk(loop.body):
        varies = any(mentions(expr, varying) for expr in traversal.expressions(statement))
        match statement:
            case ir.Let(var) | ir.Assign(var) if var.lanes > 1:
                return False
            case ir.Let(Var(name, "index"), value, mutable) if name in varying:
                if mutable or mentions(value, vectors):
                    return False
            case ir.Store(buffer, index, _, combine, lanes):
                if lanes > 1 or mentions(index, vectors) or (buffer.type == "index" and (varies or combine)):
                    return False
            case ir.For() | ir.While() | ir.If() | ir.Clear() | ir.Prefetch() if varies:
                return False
    return True


def _vector_names(loop: ir.For) -> set[str]:
    defined = traversal.defined_in(loop.body)
    return {name for name, var in defined.items() if var.type != "index"} & strips.varying_names(loop)


def _guards_a_load(test: ir.Binary, varying: set[str]) -> bool:
    """Whether the left side may be what keeps a load on the right within its buffer, in some lanes."""
    bounds = any(
        (isinstance(part, Var) and part.type == "bool")
        or (isinstance(part, ir.Binary) and part.op in ir.COMPARISONS and ir.type_of(part.left) == "index")
        for part in subexpressions(test.left)
    )
    loads = any(isinstance(part, ir.Load) for part in subexpressions(test.right))
    return bounds and loads and mentions(test.left, varying)


class Widening:
    """Values that vary become vectors. Indices stay scalar, and are worked out for each lane.

    In a `padded` strip, the lanes past the loop's end repeat its last iteration, and update no total.
    """

    def __init__(self, loop: ir.For, lanes: int, tag: str = "v", padded: bool = False) -> None:
        self._loop, self._lanes, self._padded = loop, lanes, padded
        self._tag = f"{tag}{lanes}"
        self._varying = strips.varying_names(loop)
        self._inside = traversal.defined_in(loop.body)
        self._vectors = _vector_names(loop)
        self._indices: dict[str, Expr] = {}
        self._iterations = [a.add(loop.var, lane) for lane in range(lanes)]
        self._is_within = a.less(ir.Lanes(tuple(self._iterations)), loop.stop)
        if padded:
            self._iterations[1:] = [a.minimum(later, a.add(loop.stop, -1)) for later in self._iterations[1:]]

    def body(self) -> Body:
        return self._widened(self._loop.body)

    def _widened(self, body: Body) -> Body:
        return tuple(filter(None, map(self._statement, body)))

    def _statement(self, statement: Statement) -> Statement | None:
        statement = traversal.map_expressions(statement, partial(substitute, values=self._indices))
        match statement:
            case ir.Let(Var(name, "index"), value) if name in self._varying:
                self._indices[name] = value
                return None
            case ir.Let(var, value) | ir.Assign(var, value) if var.name in self._varying:
                return replace(statement, var=replace(var, lanes=self._lanes), value=self._vector(value))
            case ir.Assign(var, value, str(reducer)) if var.name not in self._inside:
                total = replace(var, lanes=self._lanes)
                return ir.Assign(total, self._update(value, reducer), reducer, (self._tag,))
            case ir.Store(buffer, index, value, reducer) if buffer.type != "index":
                value = self._update(value, reducer) if reducer else self._vector(value)
                if reducer and stride(index, self._loop.var) == 0:
                    spread = value if ir.lanes_of(value) > 1 else ir.Lanes((value,) * self._lanes)
                    return ir.Store(buffer, index, ir.Reduce(reducer, spread), reducer)
                place = index if self._is_contiguous(index) else self._each_lane(index)
                return ir.Store(buffer, place, value, reducer, self._lanes)
        return traversal.map_bodies(statement, self._widened)

    def _update(self, value: Expr, reducer: str) -> Expr:
        if not self._padded:
            return self._vector(value)
        return a.select(self._is_within, self._vector(value), a.identity(reducer, ir.type_of(value)))

    def _vector(self, expr: Expr) -> Expr:
        if not mentions(expr, self._varying):
            return expr
        match expr:
            case ir.Load(_, index):
                return (
                    replace(expr, lanes=self._lanes) if self._is_contiguous(index) else self._each_lane(expr)
                )
            case Var(_, type):
                return self._each_lane(expr) if type == "index" else replace(expr, lanes=self._lanes)
            case ir.Binary("and" | "or") if _guards_a_load(expr, self._varying):
                # Beside a vector, any load is that of a substituted index, which was never guarded.
                if not mentions(expr, self._vectors):
                    return self._each_lane(expr)
        return traversal.map_operands(expr, self._vector)

    def _is_contiguous(self, index: Expr) -> bool:
        return not self._padded and stride(index, self._loop.var) == 1

    def _each_lane(self, expr: Expr) -> ir.Lanes:
        return ir.Lanes(tuple(substitute(expr, {self._loop.var.name: at}) for at in self._iterations))
