"""Runs loop IR that a test has built by hand, through the passes and in bounds-checked code."""

from dataclasses import replace

import numpy as np

from autotune.codegen import jit
from autotune.codegen.cpu import host
from autotune.codegen.module import emit, entry_name
from autotune.compiler import passes
from autotune.execution import entry as runtime
from autotune.loops import ir
from autotune.loops.builder import Builder


def optimised(program, vector_bits=None, nontemporal=False):
    marks = {"vector_bits": vector_bits or host().vector_bits, "nontemporal": nontemporal}
    return passes.optimised(replace(program, stages=tuple(replace(s, **marks) for s in program.stages)))


def compiled(program, cpu=None, vector_bits=None, checked=True, nontemporal=False):
    """A function of the extents, and of the arrays by name."""
    cpu = cpu or host()
    bits = vector_bits or cpu.vector_bits
    text = emit(optimised(program, bits, nontemporal), cpu, bits, checked)
    library = jit.Library(jit.object_code(jit.optimise(text, cpu), cpu))

    def run(*extents, repeats=None, **arrays):
        ordered = [arrays[buffer.name] for buffer in program.parameters]
        assert [x.dtype for x in ordered] == [buffer.numpy for buffer in program.parameters]
        threads, sizes = (
            max(s.threads for s in program.stages),
            [x.size for x in ordered] if checked else None,
        )
        arguments = runtime.Arguments([x.ctypes.data for x in ordered], extents, threads, sizes)
        for entry in (runtime.Entry(library, entry_name(phase)) for phase in program.phases):
            arguments.repeat(entry, repeats) if repeats else arguments.run(entry)

    return run


def elementwise(outputs, inputs, **options):
    """`inputs` are pairs of a type and an array. `outputs` are pairs of a type and a function of their loads.

    The length is read at run time, so that vectors of every width run.
    """
    builder = Builder()
    sources = [builder.buffer(f"x{n}", type, "input") for n, (type, _) in enumerate(inputs)]
    targets = [builder.buffer(f"y{n}", type, "output") for n, (type, _) in enumerate(outputs)]
    for target, (_, compute) in zip(targets, outputs):
        with builder.stage("map"), builder.loop("i", 0, builder.extent("n"), loop="i") as i:
            builder.store(target, i, compute(*(ir.Load(source, i) for source in sources)))
    length = len(inputs[0][1])
    results = {target.name: np.zeros(length, target.numpy) for target in targets}
    given = {source.name: np.ascontiguousarray(array) for source, (_, array) in zip(sources, inputs)}
    compiled(builder.program(), **options)(length, **given, **results)
    return list(results.values())
