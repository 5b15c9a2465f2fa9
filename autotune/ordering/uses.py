"""Each appearance of a tensor, with its subscripts in storage order and in terms of the kernel's loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from autotune.frozen import cached_property, frozen, replace
from autotune.language.expression import Access
from autotune.language.formats import Format, index_format
from autotune.language.index import Index, Lookup
from autotune.language.kernel import Kernel, block_loops


@frozen
class LevelUse:
    kind: str
    """A level kind, or "plain" for a dimension of a plain dense array."""
    loops: tuple[str, ...]
    """Empty for a constant subscript."""
    bare: bool
    split: bool = False
    """Written as a bare loop, which another operand's blocks have split in two."""

    @property
    def compound(self) -> bool:
        return bool(self.loops) and not self.bare


@frozen
class Use:
    access: Access
    format: Format | None
    levels: tuple[LevelUse, ...]
    is_output: bool

    @property
    def tensor(self) -> str:
        return self.access.tensor

    @property
    def is_index_array(self) -> bool:
        """Its last dimension is then its value."""
        return self.format is not None and self.format.indexing

    @cached_property
    def convertible(self) -> bool:
        written_compound = any(level.compound and not level.split for level in self.levels)
        return self.format is not None and self.format.permutable and not written_compound

    def depths_following(self, order: Sequence[str]) -> list[int]:
        """The levels' depths, sorted by where their loops come in the order."""
        return sorted(
            range(len(self.levels)),
            key=lambda depth: min(map(order.index, self.levels[depth].loops), default=-1),
        )

    def following(self, order: Sequence[str]) -> Use:
        """Re-stored with its levels permuted to follow the order."""
        assert self.format is not None
        depths = self.depths_following(order)
        dimensions = [self.format.dimensions[depth] for depth in depths]
        format = index_format(dimensions) if self.is_index_array else self.format.permuted(dimensions)
        levels = tuple(replace(self.levels[depth], kind=kind) for depth, kind in zip(depths, format.kinds))
        return replace(self, format=format, levels=levels)


def block_substitution(blocks: Mapping[str, int]) -> tuple[dict[str, Index], dict[str, int]]:
    """Each split variable in terms of its two loops, and the extents of the inner ones."""
    values, extents = {}, {}
    for variable, size in blocks.items():
        outer, inner = block_loops(variable)
        values[variable], extents[inner] = Index.of(outer) * size + Index.of(inner), size
    return values, extents


def level_indices(
    format: Format | None, indices: Sequence[Index], extents: Mapping[str, int]
) -> tuple[Index, ...]:
    """The coordinate in each level, given the index in each dimension."""
    if format is None:
        return tuple(indices)
    return tuple(
        indices[level.dimension].divided(level.block, level.within_block, extents)
        if level.block
        else indices[level.dimension]
        for level in format.levels
    )


@lru_cache(maxsize=1024)
def uses_of(kernel: Kernel) -> tuple[Use, ...]:
    """For each statement: the inputs from left to right, then the index arrays, then the output."""
    if kernel.is_program:
        return tuple(_qualified(kernel, s, use) for s in kernel.statements for use in uses_of(s))
    patterns = (index_pattern(lookup, variable) for variable, lookup in kernel.lookups.items())
    return (
        *(_use(kernel, access, kernel.formats.get(access.tensor)) for access in _walked_accesses(kernel)),
        *(_use(kernel, access, kernel.arriving_format(access.tensor)) for access in patterns),
        _use(kernel, kernel.output, kernel.formats.get(kernel.output.tensor)),
    )


def _walked_accesses(statement: Kernel) -> Sequence[Access]:
    """A sparse recurrence finds its own entries through the input that has its pattern."""
    output = statement.output
    if not (pattern := statement.pattern):
        return statement.accesses

    def walked(read: Access) -> Access:
        # That is stored anew in any case, so a shift does not keep it from being converted.
        subscripts = (Index.of(*index.loops) if len(index.loops) == 1 else index for index in read.subscripts)
        return pattern.read_for(replace(read, subscripts=tuple(subscripts)), output)

    return [walked(access) if access.tensor == output.tensor else access for access in statement.accesses]


def index_pattern(lookup: Lookup, variable: str) -> Access:
    """An index array as a sparse tensor, which has an entry where the variable is the array's value."""
    return Access(lookup.array, tuple(map(Index.of, (*lookup.loops, variable))))


def _qualified(kernel: Kernel, statement: Kernel, use: Use) -> Use:
    levels = (
        replace(level, loops=tuple(kernel.qualified(statement, loop) for loop in level.loops))
        for level in use.levels
    )
    return replace(use, levels=tuple(levels))


def _use(kernel: Kernel, access: Access, format: Format | None) -> Use:
    values, extents = block_substitution(kernel.blocks)
    stored = kernel.stored_indices(access)
    indices = level_indices(format, [index.substituted(values, extents) for index in stored], extents)
    # A slice or a pad only shifts and scales a subscript, which leaves a bare one as good as bare.
    written_bare = {subscript.bare for subscript in kernel.in_variables(access)}
    levels = []
    for depth, index in enumerate(indices):
        dimension = stored[format.dimensions[depth] if format else depth]
        viewed = (
            access.tensor in kernel.views and len(dimension.loops) == 1 and dimension.loops[0] in written_bare
        )
        single = viewed or dimension.bare is not None
        kind = format.kinds[depth] if format else "plain"
        count = len(index.loops)
        levels.append(LevelUse(kind, index.loops, single and count == 1, single and count > 1))
    return Use(access, format, tuple(levels), access is kernel.output)
