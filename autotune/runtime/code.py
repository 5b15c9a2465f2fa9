"""The machine code of one schedule. The compiler is imported only when the cache lacks it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune import forks, pickles
from autotune.cache import cached
from autotune.codegen.cpu import host
from autotune.errors import MisfitError, UnfitValues, located
from autotune.execution.executable import Executable
from autotune.frozen import cached_property, replace
from autotune.language.dimensions import resizable
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.language.types import ElementType
from autotune.storage.checking import checked
from autotune.storage.duplicates import has_duplicates, too_narrow_for_sums
from autotune.storage.entries import Entries
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldOperands
from autotune.storage.operands import problem_for
from autotune.storage.values import converted

if TYPE_CHECKING:
    from autotune.compiler.driver import Generated
    from autotune.compiler.schedule import Schedule


class StoredSchedule(NamedTuple):
    """A schedule as plain values, which can be read without importing the compiler."""

    order: tuple[str, ...]
    convert: tuple[str, ...]
    knobs: dict[str, Any]

    @staticmethod
    def of(schedule: Schedule) -> StoredSchedule:
        return StoredSchedule(schedule.candidate.order, schedule.candidate.convert, schedule.knobs.changed)

    @staticmethod
    def plain(order: tuple[str, ...], convert: tuple[str, ...], threads: int) -> StoredSchedule:
        return StoredSchedule(order, convert, {"threads": threads} if threads > 1 else {})

    def restored(self) -> Schedule:
        with forks.importing():
            from autotune.compiler.schedule import Knobs, Schedule
            from autotune.ordering import Candidate

        return Schedule(Candidate(self.order, self.convert), Knobs.from_dict(self.knobs))


def problem_key(problem: Problem) -> tuple[Any, ...]:
    """All of a problem that decides its plan or its code."""
    kernel = problem.kernel
    return kernel.key, kernel.pinned, problem.extents, problem.shapes, sorted(problem.dynamic)


class Code:
    def __init__(self, problem: Problem, stored: StoredSchedule) -> None:
        self.problem, self.stored = problem, stored
        self._for_other_extents: list[Code] = []
        self._for_sums: dict[tuple[str, ...], Code] = {}

    @cached_property
    def schedule(self) -> Schedule:
        return self.stored.restored()

    def generated(self) -> Generated:
        with forks.importing():
            from autotune.compiler.driver import generate

        return generate(self.problem, self.schedule, host())

    @cached_property
    def executable(self) -> Executable:
        return cached(self._key, forks.collector_paused()(lambda: self.generated().compile()))

    def keep(self, executable: Executable) -> None:
        """It was built elsewhere, and need not be again."""
        cached(self._key, lambda: executable)

    @property
    def _key(self) -> tuple[Any, ...]:
        return "code", problem_key(self.problem), self.stored, host()

    def prepared(self, given: Mapping[str, Any]) -> tuple[Executable, HeldOperands]:
        """The operands, checked, and a variant of the code that serves their extents and their values."""
        if self._too_narrow and (listed := self._to_merge(given)):
            return self._storing_sums_of(tuple(listed)).prepared({**given, **listed})
        try:
            operands, interface = HeldOperands(self.problem, given), self.executable.interface
        except MisfitError:
            if not (self.problem.kernel.lookups and (other := self._relinked(given))):
                raise
            return other.prepared(given)
        if not interface.serves(operands.problem):
            return self._serving(operands.problem).prepared(given)
        try:
            for port in interface.operands:
                if port.format and port.depends_on_values:
                    operands.packed(port.tensor, port.format, port.index_types)
        except UnfitValues:
            return self.for_any_values.prepared(given)
        return self.executable, operands

    def for_binding(self, bound: Mapping[str, Any]) -> Code:
        """The variant of the code whose types in memory hold the sums of these operands' duplicates."""
        found = []
        for name in (name for name in self._too_narrow if is_sparse(bound.get(name))):
            with located(name):
                found += [name] if has_duplicates(bound[name]) else []
        return self._storing_sums_of(tuple(found)) if found else self

    def __reduce__(self) -> tuple[Any, ...]:
        """It holds no machine code, so it loads on any processor."""
        described = _described(self.problem)
        cached(("problem", described), lambda: self.problem)
        cached(("applicable", described, self.stored, host()), lambda: self.stored)
        return pickles.reduced("code", **described, **self.stored._asdict())

    @cached_property
    def _too_narrow(self) -> dict[str, ElementType]:
        return too_narrow_for_sums(self.problem.kernel)

    def _to_merge(self, given: Mapping[str, Any]) -> dict[str, Entries]:
        """Those that packing would add up in too narrow a type. A search for duplicates would not pay."""
        found, ports = {}, self.executable.interface.operands
        for name in (name for name in self._too_narrow if is_sparse(given.get(name))):
            if any(p.tensor == name and (not p.format or p.format.levels[-1].unique) for p in ports):
                with located(name):
                    if isinstance(entries := checked(given[name]), Entries):
                        own = converted(entries.values, self.problem.kernel.type_of(name).numpy)
                        found[name] = replace(entries, values=own)
        return found

    def _storing_sums_of(self, tensors: tuple[str, ...]) -> Code:
        if tensors not in self._for_sums:
            kernel = self.problem.kernel
            types = kernel.types | {name: self._too_narrow[name].name for name in tensors}
            self._for_sums[tensors] = Code(
                replace(self.problem, kernel=kernel.replace(types=types)), self.stored
            )
        return self._for_sums[tensors]

    def _relinked(self, given: Mapping[str, Any]) -> Code | None:
        """For operands in which the dimensions that an index array indexes differ in other ways."""
        own, kernel = self.problem, self.problem.kernel
        problem = problem_for(kernel, given)
        changed = {
            variable for variable, extent in problem.extents.items() if extent != own.extents[variable]
        }
        if not own.dynamic or problem.shapes == own.shapes or not changed <= own.dynamic:
            return None
        problem = problem.with_dynamic(own.dynamic & resizable(kernel, problem.dimensions))
        return Code(problem, StoredSchedule.of(self.schedule.applicable(problem, host())))

    def _serving(self, problem: Problem) -> Code:
        """Made for operands with an empty loop, or with indices too large for the sample's widths."""
        found = next(
            (code for code in self._for_other_extents if code.executable.interface.serves(problem)), None
        )
        if found is None:
            stored = cached(
                ("applicable", problem_key(problem), self.stored, host()),
                lambda: StoredSchedule.of(self.schedule.applicable(problem, host())),
            )
            self._for_other_extents.append(found := Code(problem, stored))
        return found

    @cached_property
    def for_any_values(self) -> Code:
        """Without the knobs that serve only some values."""
        if not any(port.depends_on_values for port in self.executable.interface.operands):
            return self

        def without_them() -> StoredSchedule:
            knobs = self.schedule.knobs
            return self.stored._replace(knobs=knobs.without(k for k in knobs if k.depends_on_values).changed)

        return Code(self.problem, cached(("for any values", self.stored), without_them))


def unpickled(
    order: tuple[str, ...], convert: tuple[str, ...], knobs: dict[str, Any], **described: Any
) -> Code:
    """Without the knobs that do not apply in this release."""
    old = Code(
        cached(("problem", described), lambda: _rebuilt(**described)), StoredSchedule(order, convert, knobs)
    )
    applicable = cached(
        ("applicable", described, old.stored, host()),
        lambda: StoredSchedule.of(old.schedule.applicable(old.problem, host())),
    )
    return Code(old.problem, applicable)


def _described(problem: Problem) -> dict[str, Any]:
    sizes = {"extents": problem.extents, "shapes": problem.shapes, "dynamic": sorted(problem.dynamic)}
    return {"kernel": problem.kernel.arguments(), **sizes}


def _rebuilt(kernel: dict[str, Any], extents: Any, shapes: Any, dynamic: list[str]) -> Problem:
    return Problem(Kernel(**kernel), extents, shapes, frozenset(dynamic))
