"""Compiles a candidate with MLIR's own sparsifier, for the same harness as our code."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from autotune.compiler import jit
from autotune.compiler.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError, ToolError
from autotune.interop.mlir import abi
from autotune.interop.mlir.nests import Nest, plan_nests
from autotune.interop.mlir.runner import MlirBuilt
from autotune.interop.mlir.writer import write_function
from autotune.language.extents import Problem, infer_problem
from autotune.language.index import Index
from autotune.language.mlir.affine import dimension
from autotune.language.mlir.generic import Generic, read_generic
from autotune.language.mlir.operations import parse_module
from autotune.language.mlir.tools import MlirError, find_mlir_opt
from autotune.measure.backend import Unbuildable

_OPTIONS = "enable-runtime-library=false reassociate-fp-reductions enable-index-optimizations"


class MlirBackend:
    name = "mlir"

    def __init__(self, folder: Path | None = None, vector_length: int = 0) -> None:
        """Raises ToolError if the tools are missing."""
        self.vector_length = vector_length
        self._opt = find_mlir_opt(folder)
        self._translate = self._opt.sibling("mlir-translate")

    @cached_property
    def version(self) -> str:
        found = re.search(r"LLVM version (\S+)", self._opt.run("", "--version").stdout)
        if found is None:
            raise ToolError(f"{self._opt.path} does not tell its version, so it is no mlir-opt.")
        return f"MLIR {found[1]}, vl={self.vector_length}, LLVM {jit.LLVM_VERSION}"

    def build(self, problem: Problem, schedule: Schedule, cpu: Cpu) -> MlirBuilt:
        if schedule.knobs.changed:
            raise Unbuildable("rejected", f"MLIR has no knobs, but {schedule.knobs} is asked for")
        if any("batch" in format.kinds for format in problem.kernel.formats.values()):
            raise Unbuildable("rejected", "MLIR needs every batch to have the same number of entries")
        problem = _with_widths(_with_whole_blocks(problem))
        if self.vector_length:
            problem = _with_separate_coordinates(problem)
        try:
            nests = plan_nests(problem, schedule.candidate)
            arguments = list(dict.fromkeys((i.access.tensor, i.format) for n in nests for i in n.inputs))
            output_format = nests[0].output.format
            module = self._lower(write_function(problem, nests, arguments, output_format, False), nests)
        except (KernelError, MlirError) as error:
            raise Unbuildable("rejected", str(error)) from None
        output_bytes = math.prod(problem.output_shape) * problem.kernel.numpy_dtype.itemsize
        module, argument_words = abi.with_entry(module, 0 if output_format else output_bytes)
        try:
            code = jit.object_code(jit.optimise(module, cpu, vectorise=True), cpu)
        except RuntimeError as error:
            raise Unbuildable(
                "rejected", f"LLVM {jit.LLVM_VERSION} cannot read MLIR's output: {error}"
            ) from None
        return MlirBuilt(code, problem, tuple(arguments), argument_words, output_format)

    def _lower(self, text: str, nests: Sequence[Nest]) -> str:
        """To LLVM IR. The run that lowers also prints what it scheduled, so the two cannot differ."""
        done = self._opt.run(
            text,
            f"--sparsifier={_OPTIONS} vl={self.vector_length}",
            "--mlir-print-ir-before=sparsification",
            "--mlir-disable-threading",
        )
        require_order_kept(done.stderr, nests)
        module = self._translate.run(done.stdout, "--mlir-to-llvmir").stdout
        # An unresolved symbol would end the process when the code is loaded.
        if needed := re.search(r"^declare .*@(?!llvm\.|malloc\(|free\()(\w+)", module, re.MULTILINE):
            raise Unbuildable("rejected", f"the code needs {needed[1]} from MLIR's runtime library")
        return module


def require_order_kept(scheduled: str, nests: Sequence[Nest]) -> None:
    """`scheduled` is the module as the sparsification pass receives it, with subscripts in storage order."""
    module = parse_module(scheduled[max(0, scheduled.find("// -----//")) :])
    generics = [read_generic(operation) for operation in module.walk() if operation.name == "linalg.generic"]
    for nest in nests:
        if not any(_is_nest(generic, nest) for generic in generics):
            raise Unbuildable(
                "reordered", f"MLIR did not keep the loops in the order {','.join(nest.extents)}"
            )


def _is_nest(generic: Generic, nest: Nest) -> bool:
    """MLIR may drop or add an operand that gives only a shape, so the others' maps decide."""
    numbers = {loop: Index.of(dimension(number)) for number, loop in enumerate(nest.extents)}
    found = iter([list(map(_unordered, affine.results)) for affine in generic.maps])
    return len(generic.iterators) == len(numbers) and all(
        [_unordered(index.substituted(numbers, {})) for index in operand.levels] in found
        for operand in (*nest.inputs, nest.output)
    )


def _unordered(index: Index) -> tuple[frozenset[object], int]:
    return frozenset(index.terms), index.constant


def _with_widths(problem: Problem) -> Problem:
    """The widths that our own code uses where the kernel states none."""
    formats = {}
    for tensor, format in problem.kernel.formats.items():
        enough = 32 if max(problem.shapes[tensor]) < 2**31 else 64
        formats[tensor] = replace(
            format,
            position_width=format.position_width or 32,
            coordinate_width=format.coordinate_width or enough,
        )
    return replace(problem, kernel=problem.kernel.replace(formats=formats))


def _with_separate_coordinates(problem: Problem) -> Problem:
    """MLIR's vectoriser ignores the stride of interleaved COO coordinates, and would give wrong results."""
    formats = {
        tensor: replace(format, levels=tuple(replace(v, soa=v.kind == "singleton") for v in format.levels))
        for tensor, format in problem.kernel.formats.items()
    }
    return replace(problem, kernel=problem.kernel.replace(formats=formats))


def _with_whole_blocks(problem: Problem) -> Problem:
    """MLIR has no partial blocks, so operands are padded with zeros where that leaves the result the same."""
    kernel = problem.kernel
    uneven = {v: block for v, block in kernel.blocks.items() if problem.extents[v] % block}
    subscripts = [index for access in kernel.accesses for index in access.subscripts]
    if not uneven or kernel.views or not all(index.bare for index in subscripts):
        return problem
    sizes = {v: extent + -extent % uneven.get(v, 1) for v, extent in problem.extents.items()}
    shapes = {a.tensor: tuple(sizes[str(index.bare)] for index in a.subscripts) for a in kernel.accesses}
    consistent = all(
        shapes[a.tensor] == tuple(sizes[str(index.bare)] for index in a.subscripts) for a in kernel.accesses
    )
    return infer_problem(kernel.replace(sizes=sizes), shapes) if consistent else problem
