"""The compiler from end to end."""

from __future__ import annotations

import hashlib
from contextlib import suppress

from autotune.codegen import jit
from autotune.codegen.cpu import Cpu
from autotune.codegen.module import emit
from autotune.compiler.describing import interface_of
from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.knobs.knob import IllegalKnob, Knob
from autotune.compiler.lowering.stages import lower
from autotune.compiler.passes import optimised
from autotune.compiler.schedule import Schedule
from autotune.execution.executable import Executable
from autotune.frozen import cached_property, frozen, replace
from autotune.language.extents import Problem
from autotune.loops.ir import Program
from autotune.nests import walking
from autotune.nests.tree import Tree

VERSION = "5"
"""Of the code generator. Raise it with any change that alters the speed of generated code."""


@frozen
class Generated:
    asked: Schedule
    tree: Tree
    program: Program
    cpu: Cpu

    def llvm(self, checked: bool = False, c_name: str | None = None) -> str:
        return emit(self.program, self.cpu, self.cpu.vector_bits, checked, c_name)

    @cached_property
    def _text(self) -> str:
        return self.llvm()

    @cached_property
    def fingerprint(self) -> str:
        """Equal for schedules that come to the same code on the same storage."""
        storages = sorted(
            {f"{e.storage.name} {e.storage.format}" for e in walking.elements(*self.tree.nests)}
        )
        return hashlib.sha256(f"{storages}{self._text}".encode()).hexdigest()[:24]

    @cached_property
    def idle(self) -> tuple[Knob, ...]:
        """The knobs that change nothing here: the code is the same without them."""
        found: list[Knob] = []
        for knob in self.asked.knobs:
            fewer = replace(self.asked, knobs=self.asked.knobs.without([*found, knob]))
            with suppress(IllegalKnob):
                if generate(self.tree.problem, fewer, self.cpu).fingerprint == self.fingerprint:
                    found.append(knob)
        return tuple(found)

    @property
    def schedule(self) -> Schedule:
        """The schedule without its idle knobs."""
        return replace(self.asked, knobs=self.asked.knobs.without(self.idle))

    def compile(self, checked: bool = False) -> Executable:
        """`checked` code tests every index against its buffer's size."""
        module = jit.optimise(self.llvm(checked=True) if checked else self._text, self.cpu)
        code, interface = jit.object_code(module, self.cpu), interface_of(self.tree, self.program)
        return Executable(interface, code, self.fingerprint, checked, self._inspector(checked))

    def _inspector(self, checked: bool) -> Executable | None:
        if not (inspection := self.asked.knobs.of(Inspect)):
            return None
        appending = replace(self.asked, knobs=self.asked.knobs.without(inspection))
        return generate(self.tree.problem, appending, self.cpu).compile(checked)


def generate(problem: Problem, schedule: Schedule, cpu: Cpu) -> Generated:
    tree = schedule.tree(problem, cpu)
    return Generated(schedule, tree, optimised(lower(tree, cpu.vector_bits)), cpu)


@frozen
class LlvmBackend:
    name: str = "llvm"
    version: str = VERSION

    def build(self, problem: Problem, schedule: Schedule, cpu: Cpu) -> Executable:
        return generate(problem, schedule, cpu).compile()
