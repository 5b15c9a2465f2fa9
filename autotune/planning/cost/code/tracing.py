"""Runs the index arithmetic of the loop IR on sample rows, to see how often each operation runs.

Each loop's body is visited once, in its middle iteration. So strips, remainders and tests of a row's length
come out as the passes wrote them, and nothing here knows why.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotune.loops import ir, traversal
from autotune.planning.cost.code.operations import Machine, Tally
from autotune.planning.cost.code.rows import IndexArray, row_lengths
from autotune.system import CACHE_LINE

EVERY_LOOP = -1
_ANY_ALIGNMENT = 2**20
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "min": np.minimum,
    "max": np.maximum,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": np.logical_and,
    "or": np.logical_or,
}
WalkLength = Callable[[tuple[str, ...]], float]
"""From the kernel's loops around a `While`, and its own, to how often it finds work each time it starts."""


class Known(NamedTuple):
    """What is known of an expression."""

    value: Any = None
    """A number, or one for each sample row. None for what only the data can tell."""
    loops: int = 0
    """A bit for each loop that changes it."""
    multiple: int = 1
    """It is always a multiple of this."""
    picked: bool = False
    """Whether it comes from a stored coordinate."""


@dataclass
class Run:
    """A loop. Its amounts are for one iteration."""

    bit: int
    starts: float
    """For each iteration of the loop around it."""
    trips: float
    fixed: bool = False
    """Whether the compiler knows its trip count."""
    uneven: float = 0.0
    """How much its trip count differs from row to row, from 0 to 1."""
    operations: dict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))
    """By term, and by the loops that change the result."""
    totals: dict[tuple[object, int], tuple[float, float]] = field(default_factory=dict)
    """By total, and by the loops that move on to another total: its updates, and the registers it takes."""
    inner: list[Run] = field(default_factory=list)


class Tracer:
    def __init__(
        self,
        machine: Machine,
        arrays: Mapping[ir.Buffer, IndexArray],
        extents: Mapping[str, int],
        walk: WalkLength,
    ) -> None:
        self._machine, self._arrays, self._walk = machine, arrays, walk
        self._known = {name: Known(value) for name, value in extents.items()}
        self._declared_in: dict[str, int] = {}
        self._written_in: dict[ir.Buffer, int] = {}
        self._loops, self._open, self._path = 0, 0, tuple[str, ...]()
        self._weights: Any = 1.0
        """How often this place is reached for each sample row, over how often its loop's body is."""
        self._share, self._guards = 1.0, 0
        self._run = Run(0, 1.0, 1.0)

    def trace(self, program: ir.Program) -> Run:
        for stage in program.stages:
            self._body(stage.body)
        return self._run

    def _body(self, body: ir.Body) -> None:
        for statement in body:
            match statement:
                case ir.Let(var, value, mutable):
                    known = self._visit(value)
                    self._declared_in[var.name] = self._open
                    self._known[var.name] = Known(known.value, EVERY_LOOP) if mutable else known
                case ir.Assign():
                    self._assign(statement)
                case ir.Store():
                    self._store(statement)
                case ir.Clear(buffer, _, count):
                    lines = _mean(_or_zero(self._visit(count))) * buffer.element_bytes / CACHE_LINE
                    self._add([("cleared line", lines)], EVERY_LOOP)
                case ir.Prefetch(_, index):
                    self._visit(index)
                    self._add([("prefetch", 1)], EVERY_LOOP)
                case ir.For():
                    self._for(statement)
                case ir.While():
                    self._while(statement)
                case ir.If():
                    self._if(statement)
                case ir.Routine():
                    self._body(statement.body)

    def _assign(self, statement: ir.Assign) -> None:
        var, known = statement.var, self._visit(statement.value)
        if statement.combine:
            self._update(var.name, self._declared_in.get(var.name, 0), statement.value, var.type, var.lanes)
        elif var.type == "index" and known.value is not None:
            earlier = self._known[var.name].value
            taken = known.value if earlier is None else np.where(self._weights > 0, known.value, earlier)
            self._known[var.name] = Known(taken, EVERY_LOOP)

    def _store(self, store: ir.Store) -> None:
        self._visit(store.value)
        if isinstance(store.index, ir.Lanes):
            place = self._visit(store.index.items[0], store.lanes)
            self._add([("scattered lane", store.lanes * (2 if store.combine else 1))], EVERY_LOOP)
        else:
            place = self._visit(store.index)
            for kind in ("store", "load") if store.combine else ("store",):
                self._add(self._machine.access(kind, store.buffer, store.lanes, place.multiple), place.loops)
        self._written_in[store.buffer] = self._open
        if store.combine:
            self._update(id(store), place.loops, store.value, store.buffer.type, store.lanes)

    def _update(self, total: object, loops: int, value: ir.Expr, type: str, lanes: int) -> None:
        self._add(self._machine.addition(value, type, lanes), EVERY_LOOP)
        if not ir.element(type).exact:
            earlier, _ = self._run.totals.get((total, loops), (0.0, 0.0))
            self._run.totals[total, loops] = earlier + self._share, self._machine.vectors(type, lanes)

    def _for(self, loop: ir.For) -> None:
        start, stop = self._visit(loop.start), self._visit(loop.stop)
        first, last = _or_zero(start), _or_zero(stop)
        trips = np.maximum(0, -((first - last) // loop.step))
        bit = self._new_bit()
        multiple = math.gcd(start.multiple, loop.step)
        self._known[loop.var.name] = Known(first + trips // 2 * loop.step, start.loops | bit, multiple)
        self._inside(bit, trips, traversal.trip_count(loop) is not None, loop.loop, loop.body)

    def _while(self, loop: ir.While) -> None:
        """Only a loop of the kernel is entered. The tree's counts cover searches and workspaces."""
        parts = list(traversal.subexpressions(loop.condition))
        ends = {
            test.left.name: self._visit(test.right, 0).value
            for test in parts
            if isinstance(test, ir.Binary) and test.op == "<" and isinstance(test.left, ir.Var)
        }
        if loop.loop:
            bit = self._new_bit()
            # Panels share the outermost loop's iterations out among them.
            panels = 1.0 if self._path else self._run.trips
            self._inside(bit, self._walk((*self._path, loop.loop)) / panels, False, loop.loop, loop.body)
            self._known |= {name: Known(end, EVERY_LOOP) for name, end in ends.items()}
            return
        scanned = (self._arrays.get(part.buffer) for part in parts if isinstance(part, ir.Load))
        if array := next((array for array in scanned if array and array.run), None):
            for name in (name for name in ends if self._known[name].value is not None):
                self._known[name] = Known(
                    self._known[name].value + row_lengths(array.run, array.skew), EVERY_LOOP
                )

    def _new_bit(self) -> int:
        self._loops += 1
        return 1 << self._loops

    def _inside(self, bit: int, trips: Any, fixed: bool, name: str | None, body: ir.Body) -> None:
        steps = _mean(weights := self._weights * trips)
        if not steps:
            return
        run = Run(bit, self._share, steps / self._share, fixed, _unevenness(trips, self._weights))
        self._run.inner.append(run)
        outside = self._run, self._weights, self._share, self._guards, self._open, self._path
        self._run, self._weights, self._share, self._guards = run, weights / steps, 1.0, 0
        self._open, self._path = self._open | bit, (*self._path, name) if name else self._path
        self._body(body)
        self._run, self._weights, self._share, self._guards, self._open, self._path = outside

    def _if(self, branch: ir.If) -> None:
        test, outside = self._visit(branch.condition), (self._weights, self._share, self._guards)
        if test.value is None:
            # Loops under a test of the data are what the loop around them came to find.
            has_loops = any(isinstance(s, ir.For | ir.While) for s in traversal.walk(branch.body))
            chance = 1.0 if has_loops or not branch.otherwise else 0.5
            self._add([("data branch", 1)], test.loops)
        else:
            chance = 1.0 * test.value
            taken = _mean(self._weights * chance) / self._share
            self._add([("branch", 1), ("uneven branch", max(0.0, min(taken, 1 - taken)))], test.loops)
        for body, share in ((branch.body, chance), (branch.otherwise, 1 - chance)):
            self._weights, self._guards = outside[0] * share, outside[2] | test.loops
            self._share = _mean(self._weights)
            if self._share:
                self._body(body)
        self._weights, self._share, self._guards = outside

    def _add(self, tally: Tally, loops: int, copies: float = 1) -> None:
        for term, amount in tally:
            self._run.operations[term, (loops | self._guards) & self._open] += amount * copies * self._share

    def _visit(self, expr: ir.Expr, copies: int = 1) -> Known:
        """Counts its operations, so many times."""
        match expr:
            case ir.Const(value, type):
                return Known(value, 0, abs(int(value.real)) or _ANY_ALIGNMENT) if type == "index" else Known()
            case ir.Var(name):
                return self._known.get(name) or Known(0)
            case ir.Load():
                return self._load(expr, copies)
            case ir.Lanes(items):
                # The lanes are alike, so one stands for all.
                known = self._visit(items[0], copies * len(items) if ir.type_of(expr) != "index" else copies)
                self._add(self._machine.operation(expr), known.loops, copies)
                return Known(None, known.loops)
        parts = [self._visit(operand, copies) for operand in traversal.operands(expr)]
        loops = 0
        for part in parts:
            loops |= part.loops
        self._add(self._machine.operation(expr), loops, copies)
        return _computed(expr, parts, loops) if isinstance(expr, ir.Binary) else Known(None, loops)

    def _load(self, load: ir.Load, copies: int) -> Known:
        place = self._visit(load.index, copies)
        loops = place.loops | self._written_in.get(load.buffer, 0)
        self._add(self._machine.access("load", load.buffer, load.lanes, place.multiple), loops, copies)
        if not (array := self._arrays.get(load.buffer)):
            return Known(None, loops, 1, load.buffer.type == "index")
        value = array.load(_or_zero(place), place.picked)
        return Known(value, loops, 1, array.holds_coordinates and bool(array.level.depth or array.run))


def _computed(expr: ir.Binary, parts: list[Known], loops: int) -> Known:
    left, right = parts
    picked = left.picked or right.picked
    compares_coordinates = picked and expr.op in ir.COMPARISONS
    if left.value is None or right.value is None or expr.op not in _ARITHMETIC or compares_coordinates:
        return Known(None, loops, 1, picked)
    multiples = {"+": math.gcd, "-": math.gcd, "*": operator.mul}.get(expr.op)
    multiple = multiples(left.multiple, right.multiple) if multiples else 1
    return Known(_ARITHMETIC[expr.op](left.value, right.value), loops, multiple, picked)


def _or_zero(known: Known) -> Any:
    return 0 if known.value is None else known.value


def _mean(values: Any) -> float:
    return float(values.sum()) / values.size if isinstance(values, np.ndarray) else float(values)


def _unevenness(trips: Any, weights: Any) -> float:
    """The share of its starts that do not have the commonest trip count."""
    if not isinstance(trips, np.ndarray) or not trips.ndim:
        return 0.0
    shares = np.bincount(np.minimum(trips, 1024), weights * np.ones(len(trips)))
    return float(1 - shares.max() / shares.sum())
