"""Bounds how far passes may multiply a loop's code. LLVM's time grows faster than the code does."""

from autotune.compiler.emission.forms import cost
from autotune.loops import ir
from autotune.loops.ir import Body
from autotune.loops.traversal import all_expressions, walk

_MOST_INSTRUCTIONS = 2048
_LANES_PER_INSTRUCTION = 4
# What an inlined function, or a call in each lane, adds for each vector.
_FUNCTION_INSTRUCTIONS = 32


def instructions(body: Body) -> int:
    """A rough count of those that the statements become."""
    return sum(
        -(-ir.lanes_of(expr) // _LANES_PER_INSTRUCTION)
        * (1 if cost(expr) == "light" else _FUNCTION_INSTRUCTIONS)
        for expr in all_expressions(body)
        if not isinstance(expr, ir.Var | ir.Const)
    ) + sum(-(-s.lanes // _LANES_PER_INSTRUCTION) for s in walk(body) if isinstance(s, ir.Store))


def most_copies(body: Body) -> int:
    return max(1, _MOST_INSTRUCTIONS // max(1, instructions(body)))
