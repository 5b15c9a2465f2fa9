"""Emits a program: one function for each stage, and an entry that runs them in turn.

The entry takes one array of 64-bit words: the address of each buffer that is not local; then the pool's
`share` function and its mailboxes; then, in bounds-checked code, each buffer's size and a word that a fault
sets to 1.
"""

from __future__ import annotations

from autotune.compiler import ir
from autotune.compiler.cpu import Cpu
from autotune.compiler.emission.expressions import Expressions
from autotune.compiler.emission.function import Function, Piece, element_type
from autotune.compiler.emission.statements import METADATA, Statements

ENTRY = "kernel"


def parameters(program: ir.Program) -> list[ir.Buffer]:
    return [buffer for buffer in program.buffers if buffer.role != "local"]


def emit(program: ir.Program, cpu: Cpu, lanes: int, checked: bool = False, c_name: str | None = None) -> str:
    """With `c_name`, the entry has that name and takes the buffers as separate arguments."""
    declarations: dict[str, None] = {}
    functions = []
    for number, stage in enumerate(program.stages):
        function = _stage(program, stage, lanes, checked)
        declarations |= function.declarations
        signature = f"{_signature(program, checked)}, i64 %.part"
        header = f"define internal void @stage.{number}({signature}) alwaysinline #0"
        functions += [_text(header, function), *([] if c_name else [_unpacking(program, number, checked)])]
    functions.append(_c_entry(program, c_name) if c_name else _entry(program))
    width = f'"prefer-vector-width"="{cpu.vector_bits}" "min-legal-vector-width"="{cpu.vector_bits}"'
    attributes = (
        f'attributes #0 = {{ nounwind "target-cpu"="{cpu.name}" "target-features"="{cpu.features}" {width} }}'
    )
    return "\n\n".join([*functions, "\n".join(declarations), attributes, METADATA]) + "\n"


def _text(header: str, function: Function) -> str:
    return "\n".join([f"{header} {{", ".entry:", *function.allocations, *function.lines, "  ret void", "}"])


def _signature(program: ir.Program, checked: bool) -> str:
    buffers = parameters(program)
    pointers = [f'ptr noalias {"readonly " * (b.role == "input")}%"{b.name}"' for b in buffers]
    sizes = [*(f'i64 %"{b.name}:size"' for b in buffers), "ptr %.faulted"] if checked else []
    return ", ".join(pointers + sizes)


def _stage(program: ir.Program, stage: ir.Stage, lanes: int, checked: bool) -> Function:
    function = Function()
    expressions = Expressions(function, "float" if program.dtype == "f32" else "double", lanes, checked)
    expressions.values[ir.PART.name] = [Piece("%.part", "i64")]
    statements = Statements(expressions)
    for buffer in program.buffers:
        if buffer.role == "local":
            function.allocations.append(
                f'  %"{buffer.name}" = alloca {element_type(buffer)}, i64 {buffer.size}'
            )
            statements.emit((ir.Clear(buffer, ir.Const(0), ir.Const(buffer.size or 0)),))
    statements.emit(stage.body)
    if checked:
        function.do("ret void")
        function.start(".fault")
        function.do("store i64 1, ptr %.faulted")
    return function


def _word(function: Function, number: int) -> str:
    return "ptr " + function.value(f"getelementptr i64, ptr %.arguments, i64 {number}")


def _unpacking(program: ir.Program, number: int, checked: bool) -> str:
    function, count = Function(), len(parameters(program))
    arguments = ["ptr " + function.value(f"load ptr, {_word(function, n)}") for n in range(count)]
    if checked:
        arguments += [
            "i64 " + function.value(f"load i64, {_word(function, count + 2 + n)}") for n in range(count)
        ]
        arguments.append(_word(function, 2 * count + 2))
    function.do(f"call void @stage.{number}({', '.join(arguments)}, i64 %.part)")
    return _text(f"define internal void @part.{number}(ptr %.arguments, i64 %.part) noinline #0", function)


def _entry(program: ir.Program) -> str:
    function, count = Function(), len(parameters(program))
    for number, stage in enumerate(program.stages):
        if stage.threads == 1:
            function.do(f"call void @part.{number}(ptr %.arguments, i64 0)")
        else:
            share, mailboxes = (function.value(f"load ptr, {_word(function, count + n)}") for n in range(2))
            function.do(
                f"call void {share}(ptr {mailboxes}, ptr @part.{number}, "
                f"ptr %.arguments, i64 {stage.threads})"
            )
    return _text(f"define void @{ENTRY}(ptr %.arguments) #0", function)


def _c_entry(program: ir.Program, name: str) -> str:
    function = Function()
    arguments = ", ".join(f'ptr %"{buffer.name}"' for buffer in parameters(program))
    for number in range(len(program.stages)):
        function.do(f"call void @stage.{number}({arguments}, i64 0)")
    return _text(f"define void @{name}({arguments}) #0", function)
