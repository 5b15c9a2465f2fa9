"""Emits a program: one function for each stage, and for each phase an entry that runs its stages in turn.

An entry takes one array of words, which `words.layout` describes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from autotune.codegen import words
from autotune.codegen.cpu import Cpu
from autotune.codegen.expressions import Expressions
from autotune.codegen.function import Function
from autotune.codegen.memory import Place, element_type
from autotune.codegen.statements import METADATA, Statements
from autotune.codegen.values import Value
from autotune.loops import ir
from autotune.loops.traversal import vector_lanes, walk
from autotune.system import CACHE_LINE

_VECTOR_TYPE = re.compile(r"<\d+ x ")


def entry_name(phase: int) -> str:
    return f"kernel.{phase}"


def emit(
    program: ir.Program, cpu: Cpu, vector_bits: int, checked: bool = False, c_name: str | None = None
) -> str:
    """With `c_name`, one entry of that name runs all phases, and takes the buffers and then the extents."""
    declarations: dict[str, None] = {}
    functions = []
    layout = words.layout(len(program.parameters), len(program.extents), checked)
    for number, stage in enumerate(program.stages):
        function = Function(cpu.converts_halves, cpu.masks_bytes)
        _stage(function, program, stage.body, stage.vector_bits or vector_bits, checked, not c_name)
        declarations |= function.declarations
        signature = ", ".join([*_signature(program, checked), "ptr %.arguments", "i64 %.part"])
        header = f"define internal void @stage.{number}({signature}) alwaysinline #0"
        functions += [_text(header, function), *([] if c_name else [_unpacking(number, layout)])]
    if c_name:
        functions.append(_c_entry(program, c_name))
    else:
        functions += [_should_stop(layout), *(_entry(program, phase, layout) for phase in program.phases)]
    width = f'"prefer-vector-width"="{cpu.vector_bits}" "min-legal-vector-width"="{cpu.vector_bits}"'
    target = f'"target-cpu"="{cpu.name}" "target-features"="{cpu.features}"'
    # LLVM spills vectors wherever the caller left the stack. A spill across two pages can double the time.
    # Aligning the stack takes a register, which scalar code keeps.
    aligned = f"alignstack={CACHE_LINE} " if any(map(_VECTOR_TYPE.search, functions)) else ""
    attributes = f"attributes #0 = {{ nounwind {aligned}{target} {width} }}"
    return "\n\n".join([*functions, "\n".join(declarations), attributes, METADATA]) + "\n"


def _text(header: str, function: Function, result: str = "void") -> str:
    return "\n".join(
        [f"{header} {{", ".entry:", *function.allocations, *function.lines, f"  ret {result}", "}"]
    )


def _extent_names(program: ir.Program) -> list[str]:
    return [f"%.extent{number}" for number in range(len(program.extents))]


def _signature(program: ir.Program, checked: bool) -> list[str]:
    buffers = program.parameters
    pointers = [f'ptr noalias {"readonly " * (b.role == "input")}%"{b.name}"' for b in buffers]
    sizes = [*(f'i64 %"{b.name}:size"' for b in buffers), "ptr %.status"] if checked else []
    return [*pointers, *(f"i64 {name}" for name in _extent_names(program)), *sizes]


def _stage(
    function: Function, program: ir.Program, body: ir.Body, vector_bits: int, checked: bool, polls: bool
) -> None:
    expressions = Expressions(function, vector_lanes(body, vector_bits), vector_bits, checked)
    for var, name in zip((ir.PART, *program.extents), ("%.part", *_extent_names(program))):
        expressions.values[var.name] = [Value(function, name, "index")]
    statements = Statements(expressions, polls)
    for buffer in program.buffers:
        if buffer.role == "local":
            assert buffer.size
            size = expressions.scalar(buffer.size)
            function.do(f'%"{buffer.name}" = alloca {element_type(buffer)}, {size}')
            statements.emit((ir.Clear(buffer, ir.Const(0), buffer.size),))
    statements.emit(body)
    function.jump(".stop")
    if checked:
        function.start(".fault")
        function.do(f"store i64 {words.OUT_OF_BOUNDS}, ptr %.status")
        function.jump(".stop")
    function.start(".stop")
    if any(isinstance(statement, ir.Store) and statement.nontemporal for statement in walk(body)):
        # Otherwise, other threads might not yet see such stores.
        function.do("fence seq_cst")


def _word(function: Function, place: int) -> str:
    return "ptr " + function.value(f"getelementptr i64, ptr %.arguments, i64 {place}")


def _loaded(function: Function, type: str, place: int) -> Value:
    return Value(function, function.value(f"load {type}, {_word(function, place)}"), type)


def _unpacking(number: int, layout: words.Layout) -> str:
    function = Function()
    arguments = [str(_loaded(function, "ptr", place)) for place in layout.addresses]
    arguments += [str(_loaded(function, "i64", place)) for place in (*layout.extents, *layout.sizes)]
    arguments += [_word(function, layout.status)] if layout.sizes else []
    function.do(f"call void @stage.{number}({', '.join([*arguments, 'ptr %.arguments', 'i64 %.part'])})")
    return _text(f"define internal void @part.{number}(ptr %.arguments, i64 %.part) noinline #0", function)


def _should_stop(layout: words.Layout) -> str:
    """Its calling convention saves the caller's registers, so that a loop around the call can keep them."""
    function = Function()
    poll = _loaded(function, "ptr", layout.poll)
    stop = function.value(f"call i1 {poll.name}({_word(function, layout.status)})")
    header = "define internal preserve_mostcc i1 @should.stop(ptr %.arguments) cold noinline #0"
    return _text(header, function, f"i1 {stop}")


def _entry(program: ir.Program, phase: int, layout: words.Layout) -> str:
    function = Function()
    status = _word(function, layout.status)
    function.do(f"store i64 0, {status}")
    for number, stage in enumerate(program.stages):
        if stage.phase != phase:
            continue
        with _in_rounds(function, program, stage.rounds, layout) if stage.rounds else nullcontext():
            # A stage trusts what those before it wrote, so none may run after one has stopped early.
            (onward,) = function.labels("stage")
            function.branch(_loaded(function, "i64", layout.status).test("==", 0).name, onward, ".stop")
            function.start(onward)
            if stage.threads == 1:
                function.do(f"call void @part.{number}(ptr %.arguments, i64 0)")
            else:
                share, mailboxes = (_loaded(function, "ptr", at) for at in (layout.share, layout.mailboxes))
                task = f"ptr @part.{number}, ptr %.arguments, i64 {stage.threads}"
                function.do(f"call void {share.name}({mailboxes}, {task}, {status})")
    function.jump(".stop")
    function.start(".stop")
    return _text(f"define void @{entry_name(phase)}(ptr %.arguments) #0", function)


@contextmanager
def _in_rounds(
    function: Function, program: ir.Program, rounds: ir.Rounds, layout: words.Layout
) -> Iterator[None]:
    counts, cell = (
        Place(buffer, _loaded(function, "ptr", layout.addresses[program.parameters.index(buffer)]), 1)
        for buffer in (rounds.count, rounds.number)
    )
    count = counts.load()
    test, inside, done = function.labels("rounds", "round", "done")
    cell.store(count.like(0))
    function.jump(test)
    function.start(test)
    number = cell.load()
    function.branch(number.test("<", count).name, inside, done)
    function.start(inside)
    yield
    cell.store(number + 1)
    function.jump(test)
    function.start(done)


def _c_entry(program: ir.Program, name: str) -> str:
    function = Function()
    arguments = [f'ptr %"{buffer.name}"' for buffer in program.parameters]
    arguments += [f"i64 {extent}" for extent in _extent_names(program)]
    for number in range(len(program.stages)):
        function.do(f"call void @stage.{number}({', '.join([*arguments, 'ptr null', 'i64 0'])})")
    return _text(f"define void @{name}({', '.join(arguments)}) #0", function)
