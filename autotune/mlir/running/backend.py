"""Compiles a candidate with MLIR's own sparsifier, for the same harness as our code."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path

from autotune.codegen import jit
from autotune.codegen.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError, ToolError
from autotune.frozen import cached_property, replace
from autotune.language.expression import Access, Number, Product, Sum, walk
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import Format
from autotune.language.operators import OPERATORS
from autotune.measure.backend import Unbuildable
from autotune.mlir.hazards import without_duplicates
from autotune.mlir.running import abi, identity
from autotune.mlir.running.own_pick import scheduled_candidate, unpinned_module, unpinned_nests
from autotune.mlir.running.runner import MlirBuilt
from autotune.mlir.running.scheduled import PRINT_SCHEDULED, Scheduled
from autotune.mlir.tools import MlirError, find_mlir_opt
from autotune.mlir.writing.generics import nests_for
from autotune.mlir.writing.writer import write_function
from autotune.nests import walking
from autotune.nests.tree import Nest
from autotune.ordering import Candidate

_OPTIONS = "enable-runtime-library=false reassociate-fp-reductions enable-index-optimizations"
_MATH = [
    str(row.mlir.float).removeprefix("math.") for row in OPERATORS.values() if "math." in str(row.mlir.float)
]
_C_FUNCTION = re.compile(rf"malloc|free|({'|'.join(_MATH)}|pow|fabs|atan2)f?")
"""What MLIR may call for an operator. The last is for complex numbers."""


class MlirBackend:
    name = "mlir"

    def __init__(self, folder: Path | None = None, vector_length: int = 0, flags: Sequence[str] = ()) -> None:
        """`flags` serve only for `own_pick`. Raises ToolError if the tools are missing."""
        self.vector_length, self.flags = vector_length, tuple(flags)
        self._opt = find_mlir_opt(folder)
        self._translate = self._opt.sibling("mlir-translate")

    @property
    def digest(self) -> str:
        """Of the tools, their libraries and any plug-in. Raises ToolError if mlir-opt refuses the flags."""
        return identity.digest_of(self._files)

    @cached_property
    def _files(self) -> set[Path]:
        if self.flags and (failure := self._schedule("")[1]):
            raise ToolError(f"Even on an empty module, {failure.rstrip('.')}. Check each --mlir-flag.")
        return identity.files_of(self._opt, self.flags) | identity.files_of(self._translate, ["--version"])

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
        problem = self._as_compiled(problem)
        try:
            nests = nests_for(problem, schedule.candidate)
            read = (element.storage for element in walking.reads(*nests))
            arguments = list(dict.fromkeys((s.name, s.format) for s in read if s.role == "input"))
            written = {target.tensor: target.storage for target in walking.writes(*nests)}
            outputs = [written[tensor] for tensor in problem.kernel.outputs]
            results = {storage.name: storage.format for storage in outputs}
            module = self._lower(write_function(problem, nests, arguments, results, False), nests)
        except (KernelError, MlirError) as error:
            raise Unbuildable("rejected", str(error)) from None
        zeroed = [storage for storage in outputs if not (storage.format or storage.initialised)]
        sizes = [math.prod(problem.shapes[storage.name]) * storage.type.size for storage in zeroed]
        module, argument_words = abi.with_entry(module, sizes)
        try:
            code = jit.object_code(jit.optimise(module, cpu, vectorise=True), cpu)
        except RuntimeError as error:
            raise Unbuildable(
                "rejected", f"LLVM {jit.LLVM_VERSION} cannot read MLIR's output: {error}"
            ) from None
        return MlirBuilt(code, problem, tuple(arguments), argument_words, tuple(results.items()))

    def own_pick(self, problem: Problem) -> Candidate:
        """The order that this build chooses by itself, with its flags. Raises Unbuildable if it has none."""
        problem = self._as_compiled(problem)
        nests = unpinned_nests(problem)
        # An order that a later pass fails on is the build's pick all the same.
        printed, failure = self._schedule(unpinned_module(problem, nests))
        if not (scheduled := Scheduled(printed)).complete:
            raise Unbuildable("rejected", failure or "its sorter found no order")
        if (candidate := scheduled_candidate(problem, nests, scheduled)) is None:
            raise Unbuildable("reordered", "what it scheduled is no order of the whole kernel")
        return candidate

    def _schedule(self, text: str) -> tuple[str, str]:
        """What mlir-opt prints as it sparsifies with the flags, and how it failed, if it did."""
        flags = [flag for flag in self.flags if not re.match(r"--?(pass-pipeline|p)=", flag)]
        printed = ""
        try:
            # mlir-opt takes a pipeline or single passes, but not both.
            if len(flags) < len(self.flags):
                done = self._opt.run(text, *self.flags, *PRINT_SCHEDULED)
                text, printed = done.stdout, done.stderr
            return printed + self._opt.run(text, *flags, self._sparsifier, *PRINT_SCHEDULED).stderr, ""
        except MlirError as error:
            return printed + error.printed, str(error)

    @property
    def _sparsifier(self) -> str:
        return f"--sparsifier={_OPTIONS} vl={self.vector_length}"

    def _as_compiled(self, problem: Problem) -> Problem:
        problem = _with_whole_blocks(problem)
        formats = {}
        for tensor, format in problem.kernel.formats.items():
            format = _with_widths(without_duplicates(format), problem.shapes[tensor])
            formats[tensor] = _with_separate_coordinates(format) if self.vector_length else format
        return replace(problem, kernel=problem.kernel.replace(formats=formats))

    def _lower(self, text: str, nests: Sequence[Nest]) -> str:
        """To LLVM IR. The run that lowers also prints what it scheduled, so the two cannot differ."""
        done = self._opt.run(text, self._sparsifier, *PRINT_SCHEDULED)
        Scheduled(done.stderr).require(nests)
        module = self._translate.run(done.stdout, "--mlir-to-llvmir").stdout
        # An unresolved symbol would end the process when the code is loaded.
        declared = re.findall(r"^declare .*@(?!llvm\.)(\w+)", module, re.MULTILINE)
        if needed := [name for name in declared if not _C_FUNCTION.fullmatch(name)]:
            raise Unbuildable("rejected", f"the code needs {needed[0]} from MLIR's runtime library")
        return module


def _with_widths(format: Format, shape: Sequence[int]) -> Format:
    """The widths that our own code uses where the kernel states none."""
    enough = 32 if max(shape) < 2**31 else 64
    return replace(
        format, position_width=format.position_width or 32, coordinate_width=format.coordinate_width or enough
    )


def _with_separate_coordinates(format: Format) -> Format:
    """MLIR's vectoriser ignores the stride of interleaved COO coordinates, and would give wrong results."""
    return replace(format, levels=tuple(replace(v, soa=v.kind == "singleton") for v in format.levels))


def _with_whole_blocks(problem: Problem) -> Problem:
    """MLIR has no partial blocks, so operands are padded with zeros where that leaves the result the same."""
    kernel = problem.kernel
    uneven = {v: block for v, block in kernel.blocks.items() if problem.extents[v] % block}
    if not uneven or kernel.views or kernel.is_program or kernel.adds:
        return problem
    subscripts = [index for access in kernel.accesses for index in access.subscripts]
    polynomial = all(isinstance(node, Access | Number | Product | Sum) for node in walk(kernel.right))
    if not (polynomial and all(index.bare for index in subscripts)):
        return problem
    sizes = {v: extent + -extent % uneven.get(v, 1) for v, extent in problem.extents.items()}
    shapes = {a.tensor: tuple(sizes[str(index.bare)] for index in a.subscripts) for a in kernel.accesses}
    consistent = all(
        shapes[a.tensor] == tuple(sizes[str(index.bare)] for index in a.subscripts) for a in kernel.accesses
    )
    return infer_problem(kernel.replace(sizes=sizes), shapes) if consistent else problem
