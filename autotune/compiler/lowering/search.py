"""Finds a coordinate in a level."""

from autotune.levels.base import Position
from autotune.levels.listed import Listed
from autotune.loops.arithmetic import add, all_of, any_of, at_most, binary, equal, less, minimum, select
from autotune.loops.builder import Builder
from autotune.loops.ir import Expr, Load, Var
from autotune.loops.printer import text

_FINGERS = 64
_SHORT_WALK = 8


def seek(
    builder: Builder, level: Listed, parent: Position, span: tuple[Expr, Expr], target: Expr, scan: bool
) -> Var:
    """The first position in the span whose coordinate is at least `target`.

    A window mostly moves on by a step or two, so the search starts from where it last ended under this parent
    (its finger), and bisects only if that is far off. With `scan` it is a filter loop, testing each entry.
    """
    begin, end = span
    at = builder.declare(f"{level.tensor.name}.p{level.depth}", begin)
    method = "scan" if scan else "seek"
    with builder.routine(
        f"{at.name} = {method}({level.tensor.name}.crd{level.depth}, {text(end)}, {text(target)})"
    ):
        if scan:
            walk_to(builder, level, parent, at, end, target)
            return at
        fingers = builder.buffer(builder.fresh("fingers."), "uint64", "local", _FINGERS, hint=True)
        slot = builder.let("slot", binary("&", parent.at, _FINGERS - 1))
        finger = builder.let("finger", Load(fingers, slot))
        behind = less(level.coordinate(add(finger, -1), parent), target)
        with builder.when(all_of(less(begin, finger), at_most(finger, end), behind)):
            builder.assign(at, finger)
        advance_to(builder, level, parent, at, end, target)
        builder.store(fingers, slot, at)
    return at


def advance_to(builder: Builder, level: Listed, parent: Position, at: Var, end: Expr, target: Expr) -> None:
    stop = builder.declare("stop", end)
    ahead = builder.let("ahead", minimum(add(at, _SHORT_WALK), end))
    with builder.when(any_of(equal(ahead, end), at_most(target, level.coordinate(ahead, parent)))):
        walk_to(builder, level, parent, at, ahead, target)
    with builder.otherwise(), builder.repeat_while(less(at, stop)):
        middle = builder.let("middle", binary(">>", add(at, stop), 1))
        below = builder.let("below", less(level.coordinate(middle, parent), target))
        builder.assign(at, select(below, add(middle, 1), at))
        builder.assign(stop, select(below, stop, middle))


def end_of_run(
    builder: Builder, level: Listed, parent: Position, at: Expr, end: Expr, coordinate: Expr
) -> Var:
    """The position after the entries from `at` on that have this coordinate."""
    after = builder.declare(f"{level.tensor.name}.run{level.depth}", at)
    walk_to(builder, level, parent, after, end, add(coordinate, 1))
    return after


def walk_to(builder: Builder, level: Listed, parent: Position, at: Var, end: Expr, target: Expr) -> None:
    with builder.repeat_while(all_of(less(at, end), less(level.coordinate(at, parent), target))):
        builder.assign(at, add(at, 1))
