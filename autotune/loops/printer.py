"""Prints the loop IR as readable loops. `A[i :8]` is a vector of eight elements that starts at `i`."""

from collections.abc import Iterator

from autotune.language.operators import REDUCERS
from autotune.loops import ir
from autotune.loops.ir import Body, Expr

_LOOSEST_FIRST = [
    ("or",),
    ("and",),
    ir.COMPARISONS,
    ("|",),
    ("&",),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "//", "%"),
]
_PRECEDENCE = {op: rank for rank, ops in enumerate(_LOOSEST_FIRST, 1) for op in ops}
_TIGHTEST = len(_LOOSEST_FIRST) + 1


def program_text(program: ir.Program) -> str:
    sections = []
    for stage in program.stages:
        threads = f", in {stage.threads} parts" if stage.threads > 1 else ""
        rounds = f", in each of {stage.rounds.count.name}[0] rounds" if stage.rounds else ""
        sections.append("\n".join([f"# {stage.title}{threads}{rounds}", *_lines(stage.body)]))
    return "\n\n".join(sections)


def text(expr: Expr, tightness: int = 0) -> str:
    match expr:
        case ir.Const(value, type):
            return str(bool(value)).lower() if type == "bool" else str(value)
        case ir.Var(name):
            return name
        case ir.Binary(op, left, right) if op in _PRECEDENCE:
            spelled = f"{text(left, _PRECEDENCE[op])} {op} {text(right, _PRECEDENCE[op] + 1)}"
            return f"({spelled})" if _PRECEDENCE[op] < tightness else spelled
        case ir.Binary(op, left, right):
            return f"{'pow' if op == '**' else op}({text(left)}, {text(right)})"
        case ir.Unary(op, operand) | ir.Reduce(op, operand) | ir.Cast(operand, op):
            return f"{op}({text(operand)})"
        case ir.Select(condition, then, otherwise):
            return f"({text(then, 1)} if {text(condition)} else {text(otherwise, 1)})"
        case ir.Load(buffer, index, lanes):
            return _element(buffer, index, lanes)
        case ir.Lanes(items):
            shown = list(map(text, items)) if len(items) <= 2 else [text(items[0]), "...", text(items[-1])]
            return f"<{', '.join(shown)}>"
        case ir.Shuffle(left, right, picks):
            return f"shuffle({text(left)}, {text(right)}, {list(picks)})"


def _element(buffer: ir.Buffer, index: Expr, lanes: int = 1) -> str:
    contiguous = lanes > 1 and not isinstance(index, ir.Lanes)
    return f"{buffer.name}[{text(index)}{f' :{lanes}' if contiguous else ''}]"


def _update(combine: str | None) -> str:
    return f"{REDUCERS[combine].operator}=" if combine else "="


def _lines(body: Body) -> Iterator[str]:
    for statement in body:
        match statement:
            case ir.Let(var, value, mutable):
                yield f"{'var ' * mutable}{var.name}{f' :{var.lanes}' * (var.lanes > 1)} = {text(value)}"
            case ir.Assign(var, value, combine):
                yield f"{var.name} {_update(combine)} {text(value)}"
            case ir.Store(buffer, index, value, combine, lanes):
                manner = ", past the caches" if statement.nontemporal else ""
                yield f"{_element(buffer, index, lanes)} {_update(combine)} {text(value)}{manner}"
            case ir.Clear(buffer, index, count):
                yield f"{buffer.name}[{text(index)} :{text(count, _TIGHTEST)}] = 0"
            case ir.Prefetch(buffer, index):
                yield f"prefetch {_element(buffer, index)}"
            case ir.Routine(summary):
                yield summary
            case ir.For(var, start, stop, inner, step):
                yield f"for {var.name} in {text(start)} .. {text(stop)}{f' step {step}' * (step > 1)}:"
                yield from _indented(inner)
            case ir.While(condition, inner):
                yield f"while {text(condition)}:"
                yield from _indented(inner)
            case ir.If(condition, inner, otherwise):
                yield f"if {text(condition)}:"
                yield from _indented(inner)
                if otherwise:
                    yield "else:"
                    yield from _indented(otherwise)


def _indented(body: Body) -> Iterator[str]:
    return ("  " + line for line in _lines(body))
