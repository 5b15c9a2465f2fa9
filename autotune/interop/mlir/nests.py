"""Plans the pinned `linalg.generic` operations of a candidate, and refuses what MLIR cannot express."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import KernelError
from autotune.language import Format, Kernel
from autotune.language.expression import Access, Expression, accesses
from autotune.language.extents import Problem
from autotune.language.index import Index
from autotune.language.views import Reshape
from autotune.ordering import Candidate, candidate_for
from autotune.ordering.admissible import can_build, converted_uses
from autotune.ordering.uses import block_substitution, level_indices


@dataclass(frozen=True)
class NestOperand:
    access: Access
    format: Format | None
    """After any conversion."""
    levels: tuple[Index, ...]
    """The subscripts in storage order."""

    @property
    def subscripts(self) -> tuple[Index, ...]:
        """As written in the indexing map: a blocked operand is seen level by level."""
        if self.format is None or self.format.blocked:
            return self.levels
        return tuple(self.levels[self.format.dimensions.index(d)] for d in range(self.format.rank))


@dataclass(frozen=True)
class Nest:
    """One generic. MLIR sums its whole body over every reduction, so unlike terms need one each."""

    expression: Expression
    extents: dict[str, int]
    """Its loops, outermost first."""
    inputs: tuple[NestOperand, ...]
    output: NestOperand


def plan_nests(problem: Problem, candidate: Candidate) -> list[Nest]:
    kernel = problem.kernel
    order = candidate_for(kernel, candidate).order
    *inputs, output = converted_uses(kernel, order)
    if output.format and len(kernel.terms) > 1:
        raise KernelError(
            f"MLIR cannot add terms with different reduction loops into the sparse output {output.tensor}. "
            "Make it dense, or split the kernel."
        )
    if not can_build(kernel, output, order):
        raise KernelError(
            f"MLIR cannot build the sparse output {output.tensor} in the order {','.join(order)}, "
            "which has a reduction outside more than its last level. Choose another order."
        )
    for tensor, format in kernel.formats.items():
        _require_expressible(problem, tensor, format)
    formats = {use.access: use.format for use in (*inputs, output)}
    return [_nest(problem, term, formats, order) for term in kernel.terms.values()]


def _require_expressible(problem: Problem, tensor: str, format: Format) -> None:
    views = problem.kernel.views.get(tensor, ())
    if views and (format.blocked or len(views) > 1 or isinstance(views[0], Reshape)):
        raise KernelError(
            f"MLIR cannot express the view of {tensor}: it reads a sparse tensor through one slice or one "
            "pad, and a blocked one through none. Store the operand as the kernel sees it."
        )
    for level in format.levels:
        if level.block and (extent := problem.shapes[tensor][level.dimension]) % level.block:
            raise KernelError(
                f"MLIR needs whole blocks, but {tensor} has the extent {extent} and blocks of {level.block}. "
                "Pad it to a multiple."
            )


def _nest(
    problem: Problem, term: Expression, formats: dict[Access, Format | None], order: Sequence[str]
) -> Nest:
    kernel = problem.kernel
    used = list(dict.fromkeys([*accesses(term), kernel.output]))
    blocks = _blocks(kernel, used)
    values, inner_extents = block_substitution(blocks)
    extents = {}
    for loop in order:
        variable = loop.partition(".")[0]
        if variable in blocks:
            extents[loop] = inner_extents.get(loop, problem.extents[variable] // blocks[variable])
        elif any(variable in access.loops for access in used):
            extents[variable] = problem.extents[variable]
    operands = []
    for access in used:
        format = formats[access]
        indices = [subscript.substituted(values, inner_extents) for subscript in access.subscripts]
        levels = level_indices(format, indices, inner_extents)
        if format and any(level.block and not index.bare for level, index in zip(format.levels, levels)):
            raise KernelError(
                f"MLIR cannot express the blocks of {access}: a blocked dimension needs a loop alone for its "
                "subscript, which the inputs split by that same block size. Store it another way."
            )
        operands.append(NestOperand(access, format, levels))
    return Nest(term, extents, tuple(operands[:-1]), operands[-1])


def _blocks(kernel: Kernel, used: Sequence[Access]) -> dict[str, int]:
    """The loops that these operands' own blocks split. Another term's blocks do not concern this nest."""
    split = {
        access.subscripts[level.dimension].bare
        for access in used
        if access.tensor in kernel.formats
        for level in kernel.formats[access.tensor].levels
        if level.block
    }
    return {variable: size for variable, size in kernel.blocks.items() if variable in split}
