"""The edits that pin one order on one operation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from autotune.errors import KernelError
from autotune.frozen import replace
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.mlir.pinning.sites import Site
from autotune.mlir.pinning.source import Edit, Piece
from autotune.mlir.pinning.stand_in import Stored
from autotune.mlir.reading.syntax import spelled, words
from autotune.mlir.writing.text import affine_map, by_level, encoding, listed
from autotune.nests.loop import Extent
from autotune.ordering import Candidate
from autotune.ordering.admissible import converted_uses
from autotune.ordering.uses import block_substitution, level_indices

# The attributes of named operations that a generic has in its maps and its body instead.
_INHERENT = re.compile(
    r"indexing_maps|linalg\.memoized_indexing_maps|operandSegmentSizes|strides|dilations|cast|kind|fun"
    r"|permutation|dimensions|sorted"
)


def pinning_edits(site: Site, candidate: Candidate | None, attributes: str = "sorted = true") -> list[Edit]:
    """Without a candidate the operation only gets the attributes, for which a named one becomes a generic."""
    return list(_Rewrite(site, candidate, attributes).edits())


class _Rewrite:
    def __init__(self, site: Site, candidate: Candidate | None, attributes: str) -> None:
        self._site, self._attributes = site, attributes
        self._order = candidate.order if candidate else site.stand_in.loops
        self._source, self._written, self._kernel = site.source, site.written, site.stand_in.kernel
        self._indent = "\n" + self._source.indent_at(self._written.result.start)
        self._prefix = f"{self._source.fresh_prefix}{site.number}_"
        self._before: list[str] = []
        self._after: list[str] = []
        self._maps: list[str] = []
        self._operands: list[tuple[str, str]] = []
        self._blocks = self._kernel.blocks if candidate else {}
        uses = converted_uses(self._kernel, self._order) if candidate else ()
        formats = {use.access: use.format for use in uses}
        for operand, access, type in zip(self._written.operands, site.stand_in.accesses, site.stand_in.types):
            value = operand.value.word, self._source.of(operand.type)
            self._take(value, access.subscripts, type, formats.get(access))

    def edits(self) -> Iterator[Edit]:
        written, stored = self._written, self._source.of(self._written.operands[-1].type)
        result, built = written.result.word, self._operands[-1][1]
        if built != stored:
            result = f"{self._prefix}levels"
            self._after.append(
                f"{written.result.word} = sparse_tensor.reinterpret_map {result} : {built} to {stored}"
            )
        yield Edit.replacing([written.result], self._indent.join([*self._before, result]))
        yield from (
            [Edit.replacing(written.pieces, self._generalised())] if self._site.named else self._in_place()
        )
        yield Edit.inserting(written.end, "".join(self._indent + line for line in self._after))

    def _take(
        self, value: tuple[str, str], subscripts: Sequence[Index], type: Stored, format: Format | None
    ) -> None:
        """Notes the operand's map, and the value that the pinned operation reads."""
        split, block_sizes = block_substitution(self._blocks)
        indices = tuple(index.substituted(split, block_sizes) for index in subscripts)
        if format and format != type.format:
            if (producer := self._site.operation.producer(value[0])) and producer.name.startswith("linalg."):
                # Without this, MLIR folds the conversion into the producer, whose order then no longer fits.
                loaded = f"{self._prefix}operand{len(self._before)}"
                self._before.append(f"{loaded} = sparse_tensor.load {value[0]} : {value[1]}")
                value = loaded, value[1]
            value = self._derived("sparse_tensor.convert", value, replace(type, format=format))
            self._after.append(f"bufferization.dealloc_tensor {value[0]} : {value[1]}")
        if format and format.blocked:
            # MLIR renumbers the loops when it splits them for blocks, so only the split form can be pinned.
            indices = level_indices(format, indices, block_sizes)
            if not all(index.bare for index in indices):
                raise KernelError(f"the blocks of {value[0]} do not each have a loop of their own")
            value = self._derived("sparse_tensor.reinterpret_map", value, _by_level(type, format))
        self._maps.append(affine_map(self._order, indices))
        self._operands.append(value)

    def _derived(self, operation: str, value: tuple[str, str], type: Stored) -> tuple[str, str]:
        if not type.plain_encoding:
            raise KernelError(f"{value[0]} would need another encoding, and its own has a slice or a value")
        name, spelling = f"{self._prefix}operand{len(self._before)}", _spelled_type(type)
        self._before.append(f"{name} = {operation} {value[0]} : {value[1]} to {spelling}")
        return name, spelling

    def _structure(self, generic_form: bool = False) -> dict[str, str]:
        parallel = {*self._kernel.parallel, *self._kernel.output.loops}
        kinds = ["parallel" if loop in parallel else "reduction" for loop in self._order]
        spelled_out = f"[{', '.join(f'#linalg.iterator_type<{kind}>' for kind in kinds)}]"
        return {
            "indexing_maps": f"[{', '.join(self._maps)}]",
            "iterator_types": spelled_out if generic_form else listed(kinds),
        }

    def _in_place(self) -> Iterator[Edit]:
        written, generic_form = self._written, self._site.operation.generic_form
        for old, (value, type) in zip(written.operands, self._operands):
            if value != old.value.word:
                yield from (Edit.replacing([old.value], value), Edit.replacing(old.type, type))
        if self._operands[-1][0] != written.operands[-1].value.word:
            yield Edit.replacing(written.result_type, self._operands[-1][1])
        dictionaries = self._dictionaries()
        structure = self._structure(generic_form) if self._order != self._site.stand_in.loops else {}
        extra = self._extra_dictionary()
        for piece in dictionaries:
            yield from self._updated(piece, structure, self._attributes if piece is extra else "")
        if extra is None and generic_form:
            colon = next(piece for piece in written.pieces if piece.word == ":")
            yield Edit.inserting(colon.start, f"{{{self._attributes}}} ")
        elif extra is None:
            outs = written.after("outs")
            assert outs is not None
            yield Edit.inserting(outs.end, f" attrs = {{{self._attributes}}}")
        for index in self._site.indices:
            number = next(word for word in words(index.items) if word.isdecimal())
            place = self._order.index(self._site.stand_in.loops[int(number)])
            yield Edit.replacing([self._source.piece_of(number)], str(place))

    def _dictionaries(self) -> list[Piece]:
        """The operation's attributes and properties, each in braces or behind an alias."""
        pieces = (
            part for piece in self._written.pieces for part in (piece.parts if piece.word == "<" else [piece])
        )
        return [piece for piece in pieces if _is_dictionary(self._source.resolved(piece))]

    def _extra_dictionary(self) -> Piece | None:
        """The one that takes attributes which are not the operation's own."""
        if not self._site.operation.generic_form:
            return self._written.after("=")
        return next((piece for piece in self._dictionaries() if piece in self._written.pieces), None)

    def _updated(self, piece: Piece, values: Mapping[str, str], added: str) -> Iterator[Edit]:
        """An alias may serve other operations too, so what it stands for is copied."""
        braces = self._source.resolved(piece)
        edits = [
            Edit.replacing(entry[2:], values[key])
            for entry in braces.split()
            if (key := _key(entry)) in values
        ]
        if added:
            end = braces.parts[-1].end if braces.parts else braces.start + 1
            edits.append(Edit.inserting(end, f", {added}" if braces.parts else added))
        if edits:
            yield Edit.replacing([piece], self._source.edited(edits, braces))

    def _generalised(self) -> str:
        entries = (entry for piece in self._dictionaries() for entry in self._source.resolved(piece).split())
        kept = [self._source.of(entry) for entry in entries if not _INHERENT.fullmatch(_key(entry))]
        structure = ", ".join(f"{key} = {value}" for key, value in self._structure().items())
        *inputs, (output, type) = self._operands
        values, types = (", ".join(column) for column in zip(*inputs))
        label, *steps = self._body()
        return self._indent.join(
            [
                f"linalg.generic {{{structure}}}",
                f"    ins({values} : {types}) outs({output} : {type})",
                f"    attrs = {{{', '.join([*kept, self._attributes])}}} {{",
                label,
                *(f"  {step}" for step in steps),
                f"}} -> {type}",
            ]
        )

    def _body(self) -> Iterator[str]:
        """Its values get new names, since those that mlir-opt gave them may be taken here."""
        for step in self._site.generic.body:
            results = f"{', '.join(step.results)} = " if step.results else ""
            line = f"{results}{step.name}{'' if step.name[0] == '^' else ' '}{spelled(step.items)}"
            yield re.sub(r" ,|(?<=\)) :$", lambda gap: gap[0][1:], line).replace("%", self._prefix)


def _by_level(type: Stored, format: Format) -> Stored:
    levels, shape = by_level(format, [Extent(extent or 0) for extent in type.shape])
    return replace(type, shape=tuple(extent.sample or None for extent in shape), format=levels)


def _spelled_type(type: Stored) -> str:
    assert type.format
    shape = "".join(f"{'?' if extent is None else extent}x" for extent in type.shape)
    return f"tensor<{shape}{type.element}, {encoding(type.format)}>"


def _is_dictionary(piece: Piece) -> bool:
    """Other braces hold the body."""
    return piece.word == "{" and not any(part.word[0] in "^%" for part in piece.parts)


def _key(entry: Sequence[Piece]) -> str:
    return entry[0].word.strip('"')
