"""Repacks a plain tensor into the loops' layout: whole, or a panel of the outer loop at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from autotune.compiler.lowering.copying import Copy, Layout
from autotune.compiler.lowering.dense_output import row_major
from autotune.compiler.plan import Plan
from autotune.language.expression import Access
from autotune.language.index import Index
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer

# Two names that a scope binds beside the loops. No loop of the user's has a dot at its start.
PANEL_START, THREAD = ".panel", ".thread"
LINE_ELEMENTS = 16


@dataclass(frozen=True)
class Repacked:
    original: Layout
    scratch: Layout
    variables: tuple[str, ...]
    """In the order of the scratch's layout."""
    by_panel: bool

    @property
    def copy_in(self) -> Copy:
        return Copy(self.original, self.scratch, self.variables)

    @property
    def copy_out(self) -> Copy:
        return Copy(self.scratch, self.original, self.variables)


def by_depth(plan: Plan, variables: tuple[str, ...]) -> tuple[str, ...]:
    """Outermost first. A tiled loop runs across the lanes of a vector, so it counts as the innermost."""
    tiled = plan.knobs.tile[0] if plan.knobs.tile else None
    return tuple(sorted(variables, key=lambda v: (v == tiled, plan.loops.index(plan.split([v])[-1]))))


def whole_lines(size: int) -> int:
    return -(-size // LINE_ELEMENTS) * LINE_ELEMENTS


def repack(
    builder: Builder, plan: Plan, access: Access, buffer: Buffer, variables: tuple[str, ...], panels: bool
) -> Repacked:
    outer = plan.main_loops[0] if plan.main_loops else None
    by_panel = panels and plan.knobs.panel > 0 and outer in variables
    shape = [plan.knobs.panel if by_panel and v == outer else plan.extents[v] for v in variables]
    origins = {outer: Index.of(PANEL_START) * -1} if by_panel else {}
    element = row_major([Index.of(v) + origins.get(v, 0) for v in variables], shape)
    size, copies = whole_lines(math.prod(shape)), plan.threads if by_panel else 1
    if copies > 1:
        element += Index.of(THREAD) * size
    scratch = builder.buffer(
        builder.fresh(f"{access.tensor}.repacked"), plan.kernel.dtype, "scratch", size * copies
    )
    original = row_major(access.subscripts, plan.problem.shapes[access.tensor])
    return Repacked(
        Layout(buffer, original, access.loops[-1]),
        Layout(scratch, element, variables[-1]),
        variables,
        by_panel,
    )
