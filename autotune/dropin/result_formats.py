"""Whether a result that was given no format is sparse, and in which format."""

from __future__ import annotations

from autotune.language import Format, Kernel, formats
from autotune.language.absence import absent_without


def result_format(statement: Kernel) -> Format | None:
    """Sparse if it has a sparse operand's subscripts as a factor or a guard, or all operands are sparse."""
    output = statement.output
    operands = [access for access in statement.accesses if access.subscripts]
    sparse = {
        access: statement.formats[access.tensor] for access in operands if access.tensor in statement.formats
    }
    within = [a for a in sparse if len(a.loops) == len(a.subscripts) and a.free_loops <= output.free_loops]
    all_sparse = operands and all(access in sparse for access in operands)
    if len(output.loops) < 2 or not (all_sparse or absent_without(statement.right, within.__contains__)):
        return None
    for access in within:
        format, loops = sparse[access], [index.bare for index in access.subscripts]
        if set(loops) == output.free_loops and format.buildable and not format.pads:
            # In the operand's own order, so that neither needs converting.
            return format.permuted([output.loops.index(loops[d] or "") for d in format.dimensions])
    if len(output.loops) > 2:
        return formats.of_kinds(*["compressed"] * len(output.loops))
    if all(format.kinds[0] == "compressed" for format in sparse.values()):
        return formats.DCSR
    return (
        formats.CSC if all(format.levels == formats.CSC.levels for format in sparse.values()) else formats.CSR
    )
