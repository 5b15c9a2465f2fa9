"""The knob `values`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.tree import Tree
from autotune.nests.values import Element
from autotune.storage.value_forms import CONSTANT, FORMS


@frozen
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
        uses = [
            element
            for element in walking.reads(*tree.nests)
            if element.tensor == tensor and not element.is_diagonal
        ]
        self.require(uses, "the kernel has no sparse input")
        self.require(
            not any(
                target.storage.format
                for target in walking.writes(*tree.nests)
                if target.storage.role == "output" or target.storage.recurs
            )
            and (self.form != CONSTANT or not any(map(_is_padded_with_zeros, uses))),
            "it needs dense outputs, and a constant cannot stand for the zeros that pad a format",
        )

        def changed(element: Element) -> Element:
            if element.tensor != tensor or not element.storage.format or element.is_diagonal:
                return element
            format = replace(element.storage.format, values=self.form)
            return replace(element, storage=replace(element.storage, format=format))

        return walking.with_nests(tree, lambda nest: walking.map_reads(nest, changed))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound and context.values:
            yield from ((cls(form),) for form in context.values.forms)


def _is_padded_with_zeros(element: Element) -> bool:
    format = element.storage.format
    return bool(format and (format.levels[-1].dense or "structured" in format.kinds) and not element.has_gaps)
