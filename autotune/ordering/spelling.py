"""Orders as they are written. That of a program is its statements' orders, one after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, permutations

from autotune.errors import KernelError
from autotune.language.kernel import Kernel
from autotune.ordering.lookups import with_missing_lookups

Order = str | Sequence[str] | Sequence[Sequence[str]]
"""Loop names, in a list or between commas. A program's may be grouped by statement, in lists or with `;`."""


@lru_cache(maxsize=1024)
def _local_names(kernel: Kernel) -> tuple[dict[str, str], ...]:
    """For each statement, its own name for each of its loops, by the kernel's name."""
    return tuple({kernel.qualified(s, loop): loop for loop in s.loops} for s in kernel.statements)


def statement_orders(kernel: Kernel, order: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each statement's order, in its own loop names."""
    return tuple(tuple(names[loop] for loop in order if loop in names) for names in _local_names(kernel))


def joined_order(kernel: Kernel, orders: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """The opposite of `statement_orders`."""
    return tuple(kernel.qualified(s, loop) for s, order in zip(kernel.statements, orders) for loop in order)


def all_orders(kernel: Kernel) -> Iterator[tuple[str, ...]]:
    """Every permutation of each statement's loops, admissible or not. Lazy, as they may be very many."""

    def completions(start: tuple[str, ...], rest: Sequence[Iterable[str]]) -> Iterator[tuple[str, ...]]:
        if not rest:
            yield start
            return
        for order in permutations(rest[0]):
            yield from completions(start + order, rest[1:])

    return completions((), _local_names(kernel))


def read_order(kernel: Kernel, written: object) -> tuple[str, ...]:
    """The kernel's names for the loops of an `Order`. In a program, `i` may stand for `S.i`.

    The loop over an index array's value may be left out, and the array is then walked.
    """
    groups = _by_statement(kernel, written)
    if kernel.lookups:
        prefixes = [kernel.qualified(statement, "") for statement in kernel.statements]
        groups[: len(prefixes)] = [
            list(with_missing_lookups(statement, [word.removeprefix(prefix) for word in words]))
            for statement, prefix, words in zip(kernel.statements, prefixes, groups)
        ]
    orders = [
        [word if word in names else kernel.qualified(statement, word) for word in words]
        for statement, names, words in zip(kernel.statements, _local_names(kernel), groups)
    ]
    if len(groups) > len(orders) or list(map(sorted, orders)) != list(map(sorted, _local_names(kernel))):
        shown = ";".join(map(",".join, groups))
        loops = ";".join(",".join(statement.loops) for statement in kernel.statements)
        how = ", statement by statement" if kernel.is_program else ""
        raise KernelError(f"The order {shown} must name each of the loops {loops} once{how}.")
    return tuple(loop for order in orders for loop in order)


def _by_statement(kernel: Kernel, written: object) -> list[list[str]]:
    """The names in groups: as they were written, or else cut where each statement's loops end."""
    if isinstance(written, str) and ";" in written:
        return list(map(_words, written.split(";")))
    if isinstance(written, list | tuple) and any(isinstance(part, list | tuple) for part in written):
        return list(map(_words, written))
    words = _words(written)
    starts = list(accumulate((len(statement.loops) for statement in kernel.statements[:-1]), initial=0))
    return [words[start:end] for start, end in pairwise([*starts, len(words)])]


def _words(written: object) -> list[str]:
    if isinstance(written, str):
        return written.replace(",", " ").split()
    if not isinstance(written, Sequence):
        return [repr(written)]
    return [word for part in written for word in _words(part)]
