"""The dependences of a recurrence: which points of an equation read what which points of another wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.absence import absence_causes
from autotune.language.equations import Equation, guarded_reads
from autotune.language.expression import Access, Expression, Guard
from autotune.language.index import Index
from autotune.language.inequalities import Case, cases_of, compared, has_a_point, together
from autotune.language.operators import REDUCERS

Direction = Literal["forward", "backward", "any"]


@frozen
class Dependence:
    """The equations are given by their numbers."""

    writer: int
    reader: int
    read: Access
    written: dict[str, Index]
    """The writer's loops in terms of the reader's. One that the read leaves open has a prime."""
    cases: tuple[Case, ...]

    def where(self, own: str, comparison: str, readers: str) -> Dependence | None:
        """The part in which a loop of the writer compares so with one of the reader, if there is any."""
        tests = compared(self.written[own], comparison, Index.of(readers))
        cases = ((*case, *test) for case, test in product(self.cases, tests))
        return replace(self, cases=left) if (left := tuple(filter(has_a_point, cases))) else None


def dependences_of(equations: Sequence[Equation]) -> list[Dependence]:
    found = []
    for (number, reader), (source, writer) in product(enumerate(equations), repeat=2):
        for read, around in dict.fromkeys(guarded_reads(reader.value, reader.conditions)):
            if read.tensor != writer.target.tensor:
                continue
            written = {loop: Index.of(f"{loop}'") for loop in writer.loops}
            written |= dict(zip(writer.target.loops, read.subscripts))
            guards = [tuple(index.substituted(written, {}) for index in case) for case in _writing(writer)]
            in_range: list[Case] = [(*written.values(), *map(Index.of, reader.loops))]
            if cases := together([in_range, *map(cases_of, around), guards]):
                found.append(Dependence(source, number, read, written, tuple(cases)))
    return found


def _writing(equation: Equation) -> list[Case]:
    """The points at which it may change its target."""
    value, reduction, parts = equation.value, equation.reduction, list(map(cases_of, equation.conditions))
    if reduction and REDUCERS[reduction.reducer].skips_absent:
        parts.append(_present(value))
    elif reduction and isinstance(value, Guard):
        parts.append(cases_of(value.condition))
    return together(parts)


def _present(value: Expression) -> list[Case]:
    groups = ([case for child in group for case in _present(child)] for group in absence_causes(value))
    return together([*groups, cases_of(value.condition) if isinstance(value, Guard) else [()]])


def shared_loop(
    dependences: Sequence[Dependence], loops: Sequence[str]
) -> tuple[Direction, list[Dependence]] | None:
    """Where the equations run these loops, one each, as one: its direction, and the dependences left inside.

    None if neither direction keeps them all.
    """

    def parts(comparison: str) -> list[Dependence]:
        found = (each.where(loops[each.writer], comparison, loops[each.reader]) for each in dependences)
        return [part for part in found if part]

    earlier, later = parts("<"), parts(">")
    if earlier and later:
        return None
    return "forward" if earlier else "backward" if later else "any", parts("==")


def require_orderable(equations: Sequence[Equation]) -> None:
    """Some order and direction of the output's loops must make each read one of an earlier element."""
    output, reads = equations[-1].target, reads_of_output(equations)
    for count, dependence in enumerate(reads, 1):
        if is_orderable(reads[:count], equations):
            continue
        read = dependence.read
        if read.subscripts == output.subscripts:
            raise KernelError(
                f"{read} reads the very element that it gives. Rename one, or add to it with +=."
            )
        guards = (
            text
            for text, case in _possible_guards(read, output)
            if (cases := tuple(filter(has_a_point, ((*old, *case) for old in dependence.cases))))
            and is_orderable([*reads[: count - 1], replace(dependence, cases=cases)], equations)
        )
        guard = next(guards, None)
        advice = (
            f"A guard would do: {read} if {guard}. Or" if guard else "No comparison of its loops would do, so"
        )
        raise KernelError(
            f"{read} reads the statement's own output, but no guard shows that it is an earlier element. "
            f"{advice} give the output another name."
        )


def reads_of_output(equations: Sequence[Equation]) -> list[Dependence]:
    return [each for each in dependences_of(equations) if each.writer == len(equations) - 1]


def is_orderable(
    reads: Sequence[Dependence], equations: Sequence[Equation], nested: tuple[str, str] | None = None
) -> bool:
    """Whether an order of the output's loops keeps them. It must have the two `nested` in that order."""
    left = list(equations[-1].target.loops)
    while reads:
        allowed = (loop for loop in left if not (nested and loop == nested[1] and nested[0] in left))
        tried = ((loop, shared_loop(reads, [loop] * len(equations))) for loop in allowed)
        # A loop that keeps the dependences leaves fewer inside, so the first will do.
        loop, shared = next((pair for pair in tried if pair[1]), ("", None))
        if shared is None:
            return False
        left.remove(loop)
        reads = shared[1]
    return True


def _possible_guards(read: Access, output: Access) -> Iterator[tuple[str, Case]]:
    for comparison, (own, loop) in product("<>", zip(read.subscripts, output.subscripts)):
        if not own.lookup:
            yield f"{own} {comparison} {loop}", compared(own, comparison, loop)[0]
