"""The knob `values`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation
from autotune.nests import walking
from autotune.nests.tree import Tree
from autotune.nests.values import Element
from autotune.storage.packed import Packed
from autotune.storage.value_forms import CONSTANT, FORMS, TABLE, fits

_SAMPLE = 1024


@dataclass(frozen=True)
class Values(Knob):
    """Stores the first sparse input's values in a smaller form, where that is exact."""

    form: str

    name = "values"
    example = "f32"
    unset = ""
    depends_on_values = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(self.form in FORMS, f"it takes {', '.join(FORMS)}")
        tensor = next(iter(tree.problem.kernel.sparse_inputs), None)
        uses = [element for element in walking.reads(*tree.nests) if element.tensor == tensor]
        self.require(uses, "the kernel has no sparse input")
        self.require(
            not any(
                target.storage.format
                for target in walking.writes(*tree.nests)
                if target.storage.role == "output"
            )
            and (self.form != CONSTANT or not any(map(_is_padded_with_zeros, uses))),
            "it needs dense outputs, and a constant cannot stand for the zeros that pad a format",
        )

        def changed(element: Element) -> Element:
            if element.tensor != tensor or not element.storage.format:
                return element
            format = replace(element.storage.format, values=self.form)
            return replace(element, storage=replace(element.storage, format=format))

        return walking.with_nests(tree, lambda nest: walking.map_reads(nest, changed))

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        """The best guess decodes only where each entry takes little work, and comes from a far cache."""
        tensor = next(iter(tree.problem.kernel.sparse_inputs), "")
        source = situation.operands.get(tensor)
        if not (situation.bound and isinstance(source, Packed)):
            return
        values = source.arrays["values"].astype(tree.problem.kernel.type_of(tensor).numpy, copy=False)
        sample = values[:: 1 + len(values) // _SAMPLE]
        in_lanes = any(not walking.seekable(nest) and len(walking.loops(nest)) == 2 for nest in tree.nests)
        for form in (form for form in FORMS if fits(sample, form) and fits(values, form)):
            if not (in_lanes and form != TABLE and situation.outgrows_cache(tensor)):
                yield ()
            yield (cls(form),)


def _is_padded_with_zeros(element: Element) -> bool:
    return bool(element.storage.format and element.storage.format.pads and not element.has_gaps)
