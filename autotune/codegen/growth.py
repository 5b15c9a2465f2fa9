"""Bounds how far passes may multiply a loop's code. LLVM's time grows faster than the code does."""

from collections.abc import Callable

from autotune.codegen.forms import cost
from autotune.loops import ir
from autotune.loops.ir import Body
from autotune.loops.traversal import all_expressions, walk

_MOST_INSTRUCTIONS = 2048
_LANES_PER_INSTRUCTION = 4
# What an inlined function, or a call in each lane, adds for each vector.
_FUNCTION_INSTRUCTIONS = 32
# A loop is short, but LLVM analyses each one many times.
_LOOP_INSTRUCTIONS = 16


def instructions(body: Body) -> int:
    """A rough count of those that the statements become."""
    count = 0
    for expr in all_expressions(body):
        if not isinstance(expr, ir.Var | ir.Const):
            count += _vectors(ir.lanes_of(expr)) * (1 if cost(expr) == "light" else _FUNCTION_INSTRUCTIONS)
    for statement in walk(body):
        if isinstance(statement, ir.Store):
            count += _vectors(statement.lanes)
        elif isinstance(statement, ir.For | ir.While):
            count += _LOOP_INSTRUCTIONS
    return count


def most_copies(body: Body) -> int:
    """Where constant bits say which lanes run a statement, only those are copied, each to half the lanes."""
    for_some = tuple(statement for statement in walk(body) if _is_for_some_lanes(statement))
    return max(1, _MOST_INSTRUCTIONS // max(1, instructions(for_some) // 2 or instructions(body)))


def _is_for_some_lanes(statement: ir.Statement) -> bool:
    match statement:
        case ir.If(ir.Binary("bit", ir.Const())):
            return True
    return False


def most_copies_of_each(body: Body, is_copied: Callable[[ir.For], object]) -> int:
    """For a pass that copies the bodies of several loops, which share one allowance."""
    loops = (s for s in walk(body) if isinstance(s, ir.For) and is_copied(s))
    return most_copies(tuple(statement for loop in loops for statement in loop.body))


def _vectors(lanes: int) -> int:
    return -(-lanes // _LANES_PER_INSTRUCTION)
