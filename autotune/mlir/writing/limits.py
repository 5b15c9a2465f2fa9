"""What MLIR cannot express, and what it can but the sparsifier of MLIR 22 cannot compile."""

import re
from collections import Counter
from collections.abc import Sequence

from autotune.errors import KernelError
from autotune.language.background import hidden_absences, tests_computed_values, worked_through
from autotune.language.expression import Reduction, Top, walk
from autotune.language.extents import Problem
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.operators import gives_index
from autotune.language.views import Reshape, Slice
from autotune.mlir.hazards import corrupts_output, without_duplicates
from autotune.mlir.writing.guards import has_format, selection, value_guards
from autotune.nests import walking
from autotune.nests.tree import Nest
from autotune.nests.values import Element

_INSTEAD = "Use the back end llvm, or export it as .o or .ll."


def require_affine(problem: Problem) -> None:
    """A `linalg.generic` has affine subscripts, takes an extent from each bare one, and keeps one total."""
    if arrays := problem.kernel.index_arrays:
        raise KernelError(f"MLIR has no subscripts from index arrays, such as {arrays[0]}. {_INSTEAD}")
    for statement in problem.statements:
        if statement.kernel.recurs:
            output = statement.kernel.output.tensor
            raise KernelError(f"MLIR's sparsifier has no recurrences, and {output} reads itself. {_INSTEAD}")
        for node in walk(statement.kernel.right):
            if isinstance(node, Top) or gives_index(node):
                name = node.reducer if isinstance(node, Reduction) else "top"
                raise KernelError(f"MLIR's sparsifier has no {name}. {_INSTEAD}")
        for access in statement.kernel.accesses:
            for index, extent in zip(access.subscripts, statement.shapes[access.tensor]):
                if index.is_shifted and statement.extents[index.loops[0]] != extent:
                    raise KernelError(
                        f"MLIR cannot read only a part of {access.tensor} in {access}. "
                        "Pass that part as an operand of its own."
                    )


def require_storable(problem: Problem) -> None:
    """MLIR must be able to hold each sparse tensor, and to view it as the kernel does."""
    for tensor, format in problem.kernel.formats.items():
        views = problem.kernel.views.get(tensor, ())
        if views and (format.blocked or len(views) > 1 or isinstance(views[0], Reshape)):
            raise KernelError(
                f"MLIR cannot express the view of {tensor}: it reads a sparse tensor through one slice or "
                "one pad, and a blocked one through none. Store the operand as the kernel sees it."
            )
        for level in format.levels:
            if level.block and (extent := problem.shapes[tensor][level.dimension]) % level.block:
                raise KernelError(
                    f"MLIR needs whole blocks, but {tensor} has the extent {extent} and blocks of "
                    f"{level.block}. Pad it to a multiple."
                )


def require_expressible(nests: Sequence[Nest]) -> None:
    for target, count in Counter(t.storage for t in walking.writes(*nests) if t.storage.format).items():
        if count > 1:
            raise KernelError(
                f"MLIR cannot add terms with different reduction loops into the sparse {target.role} "
                f"{target.name}. Make it dense, or split the kernel."
            )
    for nest in nests:
        _require_buildable(nest)
        _require_reducible(nest)
        for element in walking.elements(nest):
            levels = element.storage.format.levels if element.storage.format else ()
            if any(level.block and not index.bare for level, index in zip(levels, element.levels)):
                raise KernelError(
                    f"MLIR cannot express the blocks of {element.written}: a blocked dimension needs a loop "
                    "alone for its subscript, which the inputs split by that same block size. Store it "
                    "another way."
                )


def require_testable(kernel: Kernel) -> None:
    """For an exported file: a factor that is absent must stop an infinity there too."""
    for statement in kernel.statements:
        known = statement.formats, statement.arithmetic
        for term in statement.terms.values():
            factor = next(hidden_absences(term, *known), None)
            if factor and tests_computed_values(worked_through(term, *known), kernel.sparse_inputs):
                raise KernelError(
                    f"MLIR cannot tell where the factor {factor} is absent, so it would make a NaN of an "
                    f"infinity there. If that is no concern, write ({factor} + 0)."
                )


def require_sparsifiable(kernel: Kernel, nest: Nest) -> None:
    """For an exported file, which must compile, and be right with the runtime library and on any operands.

    The back end asks the user's own MLIR instead, and packs the operands itself.
    """
    (target,) = walking.writes(nest)
    for element in walking.elements(nest):
        if (format := element.storage.format) and format != without_duplicates(format):
            raise KernelError(
                f"MLIR does not add up the duplicates of {element.tensor}, and may lose entries of a "
                "nonunique level that no singleton follows. Sum them first, and store it as "
                f"{without_duplicates(format)}."
            )
    if (format := target.storage.format) and corrupts_output(format, list(walking.loops(nest)), target.loops):
        raise KernelError(
            f"MLIR's runtime library corrupts the COO levels of {target.tensor} when a reduction stands "
            "outside a parallel loop. Choose another order, or compressed levels."
        )
    if any(element.storage.format for element in walking.elements(nest)):
        for operand in walking.reads(nest):
            if obstacle := _obstacle(kernel, operand):
                raise KernelError(
                    f"MLIR's sparsifier cannot compile {operand.written or operand}: {obstacle}. "
                    "Export it as .o or .ll instead."
                )


def _require_buildable(nest: Nest) -> None:
    update, order = walking.perfect(nest)[1], list(walking.loops(nest))
    target, storage = update.target, update.target.storage
    if not storage.format:
        return
    opening = list(dict.fromkeys(loop for index in target.levels[:-1] for loop in index.loops))
    if order[: len(opening)] != opening:
        raise KernelError(
            f"MLIR cannot build the sparse {storage.role} {storage.name} in the order {','.join(order)}, "
            "which has a reduction outside more than its last level. Choose another order."
        )
    selected = target.free_loops.issuperset(order) and selection(update.value)
    # A temporary may hold zeros in place of the entries that a guard leaves out.
    if storage.role == "output" and not selected and (guards := value_guards(update.value)):
        raise KernelError(
            f'MLIR cannot leave out the entries of {storage.name} where "{guards[0].condition}" fails: it '
            "can only test an entry's own value, its indices and dense operands, around the whole right "
            f"side. Make {storage.name} dense."
        )


def _require_reducible(nest: Nest) -> None:
    """A `sparse_tensor.reduce` starts anew from its identity each time that the innermost reductions do."""
    update, order = walking.perfect(nest)[1], list(walking.loops(nest))
    kinds = "".join("p" if loop in update.target.loops else "r" for loop in order)
    if update.reducer != "sum" and has_format(update.value) and re.search("rp+r+$", kinds):
        raise KernelError(
            f"MLIR cannot take a sparse {update.reducer} in the order {','.join(order)}, which has reduction "
            "loops both innermost and outside a parallel loop. Choose another order."
        )


def _obstacle(kernel: Kernel, operand: Element) -> str | None:
    format = operand.storage.format
    bare = [index.bare for index in operand.levels if index.bare]
    if len(set(bare)) < len(bare):
        return "one loop indexes two of its dimensions"
    if format is None:
        return None
    if operand.tensor in kernel.views and list(format.dimensions) != sorted(format.dimensions):
        return "it has a view, and in this order its levels are not in the order of its dimensions"
    for view in kernel.views.get(operand.tensor, ()):
        for level, (offset, _, _) in zip(format.levels, view.windows) if isinstance(view, Slice) else ():
            if offset > 1 and not level.dense:
                return "it loses entries of a slice that starts past 1 in a sparse level"
    windows = [
        index for level, index in zip(format.levels, operand.levels) if not (level.dense or index.bare)
    ]
    # One window makes MLIR walk the tensor's dense levels by windows too.
    for index in operand.levels if windows else ():
        if not (index.bare or _is_window(index)):
            return f"a sparse level is indexed by a loop or by a sum of two, which {index} is not"
    loops = [loop for index in operand.levels for loop in index.loops]
    if windows and len(set(loops)) < len(loops):
        return "a loop of a compound subscript indexes another of its levels too"
    if windows and re.search("wb+w", "".join("b" if index.bare else "w" for index in operand.levels)):
        return "it gives wrong results when another level lies between two with compound subscripts"
    return None


def _is_window(index: Index) -> bool:
    return len(index.terms) == 2 and not index.constant and all(stride > 0 for _, stride in index.terms)
