"""The object file's functions in LLVM IR. Each finds the buffers among its parameters, and runs stages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from autotune.c_export.levels import UNFIT
from autotune.c_export.signature import Signature
from autotune.codegen.expressions import Expressions
from autotune.codegen.function import Function
from autotune.codegen.module import emit
from autotune.codegen.values import Value
from autotune.compiler.driver import Generated
from autotune.compiler.lowering.arrays import extent_variable
from autotune.frozen import replace
from autotune.loops.ir import Expr, Program
from autotune.native.arrays import ALIGNMENT

# No C name has a dot.
_PROGRAM = "run.stages"
_MEMSET = "@llvm.memset.p0.i64"


def module_text(
    generated: Generated, signature: Signature, phases: Sequence[str], routines: Mapping[str, Program]
) -> str:
    """`phases` names the entries that the header's function calls, if it has one."""
    if phases:
        texts = [_with_stages(generated, n, _phase_entry(signature, name)) for n, name in enumerate(phases)]
    else:
        texts = [_with_stages(generated, 0, _entry(signature))]
    if signature.extents and signature.has_workspace:
        texts.append(_workspace_bytes(signature))
    texts += [emit(program, generated.cpu, 128, c_name=name) for name, program in routines.items()]
    context = llvm.create_context()
    with llvm.parse_assembly(texts[0], context) as module:
        for text in texts[1:]:
            module.link_in(llvm.parse_assembly(text, context))
        return str(module)


def _with_stages(generated: Generated, phase: int, entry: str) -> str:
    stages = tuple(stage for stage in generated.program.stages if stage.phase == phase)
    text = replace(generated, program=replace(generated.program, stages=stages)).llvm(c_name=_PROGRAM)
    # Internal, so that several exported objects link into one program.
    text = text.replace(f"define void @{_PROGRAM}(", f"define internal void @{_PROGRAM}(")
    declared = "" if _MEMSET in text else f"declare void {_MEMSET}(ptr, i8, i64, i1)"
    return f"{text}\n{declared}\n{entry}\n"


class _Entry(Function):
    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self._signature = signature
        self._extents = {extent_variable(v): name for name, group in signature.extents.items() for v in group}

    def size(self, size: Expr) -> str:
        expressions = Expressions(self, 1, 128, False)
        for variable, name in self._extents.items():
            expressions.values[variable] = [Value(self, f"%{name}", "index")]
        return str(expressions.scalar(size))

    def element(self, type: str, array: str, index: int) -> str:
        return self.value(f"getelementptr {type}, ptr {array}, i64 {index}")

    def any(self, conditions: Sequence[str]) -> str:
        found = "false"
        for condition in conditions:
            found = self.value(f"or i1 {found}, {self.value(condition)}")
        return found

    def run(self, pointers: Mapping[str, str]) -> None:
        interface, pointers = self._signature.interface, {**pointers, **self._scratch()}
        arguments = [f"ptr {pointers[buffer]}" for buffer in interface.buffers]
        arguments += [f"i64 %{self._extents[variable]}" for variable in interface.extents]
        self.do(f"call void @{_PROGRAM}({', '.join(arguments)})")

    def text(self, name: str, pointers: Sequence[str], returned: str = "void", attributes: str = "#0") -> str:
        parameters = [*(f"ptr %{p}" for p in pointers), *(f"i64 %{e}" for e in self._signature.extents)]
        header = f"define {returned.split()[0]} @{name}({', '.join(parameters)}) {attributes} {{"
        return "\n".join([header, ".entry:", *self.lines, f"  ret {returned}", "}"])

    def _scratch(self) -> dict[str, str]:
        signature = self._signature
        if not signature.scratch:
            return {}
        first = self.element("i8", f"%{signature.workspace}", signature.guess_bytes)
        negated = self.value(f"sub i64 0, {self.value(f'ptrtoint ptr {first} to i64')}")
        gap = self.value(f"and i64 {negated}, {ALIGNMENT - 1}")
        start = self.value(f"getelementptr i8, ptr {first}, i64 {gap}")
        offsets, end = signature.scratch_offsets()
        if signature.extents:
            self._clear_if_resized(start, end)
        return {n: self.value(f"getelementptr i8, ptr {start}, {self.size(at)}") for n, at in offsets.items()}

    def _clear_if_resized(self, start: str, end: Expr) -> None:
        """Other extents move the arrays, and one that must be zero could land on another's leftovers."""
        last = {name: self.element("i64", start, n) for n, name in enumerate(self._signature.extents)}
        resized = self.any(
            [f"icmp ne i64 {self.value(f'load i64, ptr {at}')}, %{n}" for n, at in last.items()]
        )
        length = self.value(f"select i1 {resized}, {self.size(end)}, i64 0")
        self.do(f"call void {_MEMSET}(ptr {start}, i8 0, i64 {length}, i1 false)")
        for name, at in last.items():
            self.do(f"store i64 %{name}, ptr {at}")


def _entry(signature: Signature) -> str:
    entry, returned = _Entry(signature), "void"
    if signature.extents:
        largest = signature.largest_extents.items()
        unfit, returned = entry.any([f"icmp ugt i64 %{name}, {most}" for name, most in largest]), "i32 0"
        entry.lines += [
            f"  br i1 {unfit}, label %.unfit, label %.fit",
            ".unfit:",
            f"  ret i32 {UNFIT}",
            ".fit:",
        ]
    ports = (*signature.interface.dense_outputs, *signature.builds)
    forms = signature.inputs | {port.name: signature.outputs[port.tensor] for port in ports}
    pointers = {name: f"%{form.arrays['values']}" for name, form in forms.items() if not form.is_index_array}
    pointers |= {
        f"{n}.{part}": f"%{array}" for n, form in forms.items() for part, array in form.arrays.items()
    }
    # A format whose levels are all dense has a counts buffer with nothing in it.
    pointers |= {f"{port.name}.counts": "null" for port in signature.builds}
    for tensor, struct in signature.structs.items():
        parts = [*struct.form.types, "counts"]
        *fields, counts = (
            entry.element("ptr", f"%{signature.pointer(tensor)}", n) for n in range(len(parts))
        )
        loaded = [*(entry.value(f"load ptr, ptr {field}") for field in fields), counts]
        pointers |= {f"{tensor}.{part}": pointer for part, pointer in zip(parts, loaded)}
    entry.run(pointers)
    for tensor, struct in signature.structs.items():
        returned = f"i32 {_mismatch(entry, struct.regions, pointers[f'{tensor}.counts'])}"
    return entry.text(
        signature.name, [p for p in signature.parameters if p not in signature.extents], returned
    )


def _mismatch(entry: _Entry, regions: Sequence[Mapping[str, int]], counts: str) -> str:
    """1 unless every region filled exactly the room that it had."""

    def count(number: int) -> str:
        return entry.value(f"load i64, ptr {entry.element('i64', counts, number)}")

    differs = entry.any([f"icmp ne i64 {count(r['end'])}, {count(r['limit'])}" for r in regions])
    return entry.value(f"zext i1 {differs} to i32")


def _phase_entry(signature: Signature, name: str) -> str:
    entry, buffers = _Entry(signature), signature.interface.buffers
    places = {buffer: entry.element("ptr", "%.arrays", n) for n, buffer in enumerate(buffers)}
    entry.run({buffer: entry.value(f"load ptr, ptr {place}") for buffer, place in places.items()})
    return entry.text(name, [".arrays", signature.workspace])


def _workspace_bytes(signature: Signature) -> str:
    entry = _Entry(signature)
    size = entry.size(signature.workspace_bytes)
    return "\n".join(
        [entry.text(f"{signature.name}_workspace_bytes", [], size, "nounwind"), *entry.declarations]
    )
