"""The exported function in LLVM IR: it finds the program's buffers among its parameters, and runs it."""

from __future__ import annotations

from autotune.compiler.counts import END, FIELDS, LIMIT
from autotune.compiler.driver import Generated
from autotune.compiler.emission.function import Function
from autotune.interop.c.signature import Signature
from autotune.storage.packed import ALIGNMENT

# No C name has a dot.
_PROGRAM = "run.stages"


def module_text(generated: Generated, signature: Signature) -> str:
    # Internal, so that several exported objects link into one program.
    program = generated.llvm(c_name=_PROGRAM).replace(
        f"define void @{_PROGRAM}(", f"define internal void @{_PROGRAM}("
    )
    return f"{program}\n{_entry(signature)}\n"


def _entry(signature: Signature) -> str:
    function = Function()
    pointers = {array.buffer.name: f"%{array.name}" for array in signature.input_arrays}
    counts = f"{signature.output.tensor}.counts"
    pointers |= _output(function, signature, counts) | _scratch(function, signature)
    arguments = ", ".join(f"ptr {pointers[buffer.name]}" for buffer in signature.buffers)
    function.do(f"call void @{_PROGRAM}({arguments})")
    returned = f"i32 {_mismatch(function, signature, pointers[counts])}" if signature.regions else "void"
    parameters = ", ".join(f"ptr %{name}" for name in signature.parameters)
    header = f"define {returned.split()[0]} @{signature.name}({parameters}) #0 {{"
    return "\n".join([header, ".entry:", *function.lines, f"  ret {returned}", "}"])


def _output(function: Function, signature: Signature, counts: str) -> dict[str, str]:
    arrays = list(signature.output.arrays.values())
    if not signature.regions:
        # A format whose levels are all dense has a counts buffer with nothing in it.
        return {arrays[0].buffer.name: f"%{arrays[0].name}", counts: "null"}
    fields = [
        function.value(f"getelementptr ptr, ptr %{signature.result}, i64 {number}")
        for number in range(len(arrays) + 1)
    ]
    loaded = {a.buffer.name: function.value(f"load ptr, ptr {field}") for a, field in zip(arrays, fields)}
    return {**loaded, counts: fields[-1]}


def _scratch(function: Function, signature: Signature) -> dict[str, str]:
    if not signature.offsets:
        return {}
    address = function.value(f"ptrtoint ptr %{signature.workspace} to i64")
    gap = function.value(f"and i64 {function.value(f'sub i64 0, {address}')}, {ALIGNMENT - 1}")
    start = function.value(f"getelementptr i8, ptr %{signature.workspace}, i64 {gap}")
    return {
        name: function.value(f"getelementptr i8, ptr {start}, i64 {offset}")
        for name, offset in signature.offsets.items()
    }


def _mismatch(function: Function, signature: Signature, counts: str) -> str:
    """1 unless every region filled exactly the room that it had."""

    def count(number: int) -> str:
        address = function.value(f"getelementptr i64, ptr {counts}, i64 {number}")
        return function.value(f"load i64, ptr {address}")

    differs = "false"
    for first in range(0, FIELDS * len(signature.regions), FIELDS):
        unequal = function.value(f"icmp ne i64 {count(first + END)}, {count(first + LIMIT)}")
        differs = function.value(f"or i1 {differs}, {unequal}")
    return function.value(f"zext i1 {differs} to i32")
