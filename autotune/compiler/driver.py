"""The compiler from end to end."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from autotune.compiler import jit
from autotune.compiler.cpu import Cpu
from autotune.compiler.emission.module import emit
from autotune.compiler.executable import Executable
from autotune.compiler.lowering.stages import lower
from autotune.compiler.passes import passes
from autotune.compiler.plan import Plan
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.loops.ir import Program

VERSION = "1"
"""Of the code generator. Raise it with any change that alters the speed of generated code."""


@dataclass(frozen=True)
class Generated:
    plan: Plan
    program: Program
    cpu: Cpu
    vector_bits: int

    def llvm(self, checked: bool = False, c_name: str | None = None) -> str:
        return emit(self.program, self.cpu, self.vector_bits, checked, c_name)

    @cached_property
    def _text(self) -> str:
        return self.llvm()

    @property
    def fingerprint(self) -> str:
        """Equal for schedules that come to the same code on the same storage."""
        storage = [input.format for input in self.plan.inputs], self.plan.output
        return hashlib.sha256(f"{storage}{self._text}".encode()).hexdigest()[:24]

    def compile(self, checked: bool = False) -> Executable:
        """`checked` code tests every index against its buffer's size."""
        module = jit.optimise(self.llvm(checked=True) if checked else self._text, self.cpu)
        code = jit.object_code(module, self.cpu)
        buffers = self.program.parameters
        return Executable(self.plan, buffers, code, self.fingerprint, checked, self._inspector(checked))

    def _inspector(self, checked: bool) -> Executable | None:
        schedule = self.plan.schedule
        if not schedule.knobs.inspect:
            return None
        appending = replace(schedule, knobs=replace(schedule.knobs, inspect=False))
        return generate(self.plan.problem, appending, self.cpu).compile(checked)


def generate(problem: Problem, schedule: Schedule, cpu: Cpu) -> Generated:
    plan = Plan(problem, schedule)
    narrowed = replace(cpu, vector_bits=min(cpu.vector_bits, schedule.knobs.vector_bits or cpu.vector_bits))
    lanes = narrowed.lanes(problem.kernel.dtype)
    program, knobs = lower(plan, lanes, cpu.vector_registers), schedule.knobs
    for optimise in passes(narrowed.vector_bits, knobs.accumulators, knobs.prefetch, knobs.stream).values():
        program = replace(program, stages=tuple(replace(s, body=optimise(s.body)) for s in program.stages))
    return Generated(plan, program, cpu, narrowed.vector_bits)


@dataclass(frozen=True)
class LlvmBackend:
    name: str = "llvm"
    version: str = VERSION

    def build(self, problem: Problem, schedule: Schedule, cpu: Cpu) -> Executable:
        return generate(problem, schedule, cpu).compile()
