"""Fills in the header that goes with an exported object."""

from __future__ import annotations

from collections.abc import Sequence

from autotune import __version__, limits
from autotune.c_export import layout, types
from autotune.c_export.forms import Conversion
from autotune.c_export.levels import environment, levels_of
from autotune.c_export.packer import CPacker, Routines
from autotune.c_export.phases import Wrapper
from autotune.c_export.signature import Signature
from autotune.c_export.targets import architecture, needed_features
from autotune.codegen.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.loops.arithmetic import evaluate
from autotune.storage.value_forms import CODES


class Header:
    """Its code comes before the object file, which holds what it calls. Its comment comes after."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.wrapper = Wrapper(signature) if signature.wrapped else None
        self.routines = Routines(signature.helper)
        self._packers, self._slicer = signature.packers(), signature.slicer()
        self._code = self._declarations()

    def text(self, schedule: Schedule, cpu: Cpu, math_functions: Sequence[str]) -> str:
        signature = self._signature
        return self._rendered(
            "header.h.jinja",
            schedule=schedule,
            version=__version__,
            cpu=cpu,
            architecture=architecture(),
            features=needed_features(cpu),
            math_functions=math_functions,
            operands=[
                *(layout.describe_input(signature, form) for form in signature.inputs.values()),
                *(layout.describe_output(signature, form) for form in signature.outputs.values()),
            ],
            most_entries=limits.MAX_ENTRIES,
            code=self._code,
        )

    def _declarations(self) -> str:
        signature = self._signature
        conversions: list[Conversion] = [
            *(conversion for own in self._packers.values() for conversion in own),
            *filter(None, [self._slicer]),
            *(self.wrapper.conversions if self.wrapper else ()),
        ]
        fixed = signature.has_workspace and not signature.extents
        return self._rendered(
            "declarations.h.jinja",
            conversions=conversions,
            workspace_bytes=fixed and evaluate(signature.workspace_bytes, {}),
        )

    def _rendered(self, template: str, **values: object) -> str:
        signature = self._signature
        return (
            environment()
            .get_template(f"c_export/{template}")
            .render(
                signature=signature,
                name=signature.name,
                kernel=signature.kernel,
                wrapper=self.wrapper,
                packers=self._packers,
                slicer=self._slicer,
                types=types,
                levels_of=levels_of,
                packer_of=lambda form: CPacker(form, self.routines),
                CODES=CODES,
                **values,
            )
        )
