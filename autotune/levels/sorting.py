"""The sort that packers use, in the loop IR."""

from __future__ import annotations

from collections.abc import Callable

from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Clear, Const, Expr, Load, Var

_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS


def sort_by_key(
    code: Builder,
    items: Buffer,
    spare: Buffer,
    span: tuple[Expr, Expr],
    key: Callable[[Expr], Expr],
    largest: Expr,
) -> None:
    """A stable radix sort of a span of `items`, by keys up to `largest`. `spare` is as long as the span."""
    begin, end = span
    cursors, shift = code.buffer("sort.cursors", "uint64", "local", _DIGITS), code.declare("shift", 0)

    def digit(at: Expr) -> Expr:
        return code.let("digit", a.binary("&", a.binary(">>", key(Load(items, at)), shift), _DIGITS - 1))

    with code.repeat_while(a.all_of(a.less(a.add(begin, 1), end), a.less(0, a.binary(">>", largest, shift)))):
        code.emit(Clear(cursors, Const(0), Const(_DIGITS)))
        with code.loop("at", begin, end) as at:
            next_in(code, cursors, digit(at))
        counts_to_starts(code, cursors, (Const(0), Const(_DIGITS)), code.declare("start", 0))
        with code.loop("at", begin, end) as at:
            code.store(spare, next_in(code, cursors, digit(at)), Load(items, at))
        with code.loop("at", begin, end) as at:
            code.store(items, at, Load(spare, a.subtract(at, begin)))
        code.assign(shift, a.add(shift, _DIGIT_BITS))


def next_in(code: Builder, cursors: Buffer, bucket: Expr) -> Expr:
    """A bucket's cursor, which is then moved on by one."""
    at = code.let("next", Load(cursors, bucket))
    code.store(cursors, bucket, a.add(at, 1))
    return at


def counts_to_starts(code: Builder, cursors: Buffer, buckets: tuple[Expr, Expr], start: Var) -> None:
    """Replaces each count by `start`, which it is then added to."""
    with code.loop("bucket", *buckets) as bucket:
        count = code.let("count", Load(cursors, bucket))
        code.store(cursors, bucket, start)
        code.assign(start, a.add(start, count))
