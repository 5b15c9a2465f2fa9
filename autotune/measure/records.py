"""What a measurement gives: a timing for each schedule, gathered in a case."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from autotune.codegen.cpu import Cpu, host
from autotune.compiler.schedule import Knobs, Schedule
from autotune.frozen import frozen
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.candidates import pool
from autotune.storage.statistics import Statistics

if TYPE_CHECKING:
    from autotune.measure.backend import Backend

MLIR_STRATEGY = "mlir"
"""The name under which a case records the order that mlir-opt chose by itself."""
STATUSES = ("ok", "cut", "wrong", "crashed", "rejected", "reordered")
FAILURES = ("wrong", "crashed")
# The same code, loaded at another address, differs by this much however long it is timed.
TIE = 1.02
# A core's clock follows the load of its whole host, and moves by about this much from one run to the next.
CLOCK_DRIFT = 1.04


@frozen
class Setting:
    """Everything but the kernel and the data that a time depends on. Only equal settings are compared."""

    cpu: Cpu
    backend: str
    generator: str
    llvm: str
    cold: bool = False
    calls: int = 1
    """How many calls share the cost of converting an input. 0 leaves that cost out, as for a bound call."""
    threads: int = 1
    tuned: bool = False
    filter_loops: bool = False
    build: str = ""
    """A hash of the MLIR tools, their libraries and any plug-in."""
    flags: tuple[str, ...] = ()
    """What mlir-opt was given when it chose an order by itself."""
    moved: bool = False
    """The arrays moved between rounds, so a time and its interval hold for any placement, not for one."""
    drift: float = 1.0
    """Each interval was widened by this factor both ways, so that it holds for another run too."""
    surveyed: bool = False
    """With `tuned`: the schedules were drawn to learn from, and are not the finalists of a search."""

    @classmethod
    def here(cls, backend: Backend, **fields: Any) -> Setting:
        """Of this back end's code on this machine."""
        # Reading results should not wait for LLVM.
        from autotune.codegen.jit import LLVM_VERSION

        return cls(
            host(), backend.name, backend.version, LLVM_VERSION, moved=True, drift=CLOCK_DRIFT, **fields
        )

    def __str__(self) -> str:
        ours = f"code generator {self.generator}, LLVM {self.llvm}"
        extras = {
            f"build {self.build}": self.build,
            f"flags {' '.join(self.flags)}": self.flags,
            "cold caches": self.cold,
            f"conversions spread over {self.calls} calls": self.calls > 1,
            f"{self.threads} threads": self.threads > 1,
            "filter loops": self.filter_loops,
            "tuned": self.tuned and not self.surveyed,
            "a survey of knobs": self.surveyed,
            "moving arrays": self.moved,
        }
        stated = [text for text, holds in extras.items() if holds]
        return ", ".join([str(self.cpu), ours if self.backend == "llvm" else self.generator, *stated])

    @property
    def has_todays_code(self) -> bool:
        """Whether it is the code that the cost model counts. MLIR's always is."""
        from autotune.compiler.driver import VERSION

        return self.backend != "llvm" or self.generator == VERSION

    def plain(self, candidate: Candidate) -> Schedule:
        return Schedule(
            candidate, Knobs.from_dict({"threads": self.threads, "filter_loops": self.filter_loops})
        )


def once_and_each_call(conversions: Mapping[str, float], kernel: Kernel) -> tuple[float, float]:
    """The seconds of the conversions that `bind` makes once, and of the results', which each call makes."""
    results = (*kernel.outputs, *kernel.intermediates)
    once = sum(seconds for tensor, seconds in conversions.items() if tensor not in results)
    return once, sum(seconds for tensor, seconds in conversions.items() if tensor in results)


def charge(conversions: Mapping[str, float], kernel: Kernel, calls: int) -> float:
    """The seconds that conversions add to one of so many calls."""
    once, each = once_and_each_call(conversions, kernel)
    return once / (calls or math.inf) + each


@frozen
class Timing:
    """`seconds`, `low` and `high` include conversions. For a cut, `seconds` is a lower bound."""

    schedule: Schedule
    status: str
    seconds: float | None = None
    low: float | None = None
    high: float | None = None
    kernel_seconds: float | None = None
    conversions: Mapping[str, float] = field(default_factory=dict)
    """The seconds that converting each tensor once takes."""
    compile_seconds: float | None = None
    detail: str = ""
    code: str = ""
    """A hash of the code and its storage, equal from run to run. Empty where none was built or recorded."""
    drift: float = 1.0
    """That of its setting."""

    @property
    def candidate(self) -> Candidate:
        return self.schedule.candidate

    @property
    def rank_key(self) -> tuple[int, float]:
        return STATUSES.index(self.status), self.seconds or 0.0

    def ties_with(self, other: Timing) -> bool:
        """For two timings of one run. They shared the clock, so the allowance for its drift is taken out."""
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return False
        reach = TIE / (self.drift * other.drift)
        return self.low <= other.high * reach and other.low <= self.high * reach


@frozen
class Case:
    """One kernel on one set of inputs. Its timings come from one interleaved run, fastest first."""

    kernel: Kernel
    matrix: str
    group: str
    arguments: tuple[str, ...]
    """What `autotune run` takes to measure it again: KERNEL, MATRIX and their options."""
    digest: str
    shapes: Mapping[str, tuple[int, ...]]
    statistics: Mapping[str, Statistics]
    setting: Setting
    timings: tuple[Timing, ...] = ()
    complete: bool = True
    """False where the timings are of a sample of the candidates."""
    busy: bool = False
    notes: tuple[str, ...] = ()
    created: str = ""
    recorded_picks: Mapping[str, Candidate | None] = field(default_factory=dict)
    """By strategy: picks that only the measuring machine could make. None where the strategy gave up."""

    def __hash__(self) -> int:
        return hash((self.digest, self.created))

    @property
    def best(self) -> Timing | None:
        return next((timing for timing in self.timings if timing.status == "ok"), None)

    def candidates(self, untried: bool = False) -> tuple[Candidate, ...]:
        """In the order of `autotune.orders`. The timings' order would give the winner away."""
        number = self.kernel.loops.index
        found = {timing.candidate for timing in self.timings}
        found |= set(pool(self.kernel).candidates) if untried and not self.complete else set()
        return tuple(sorted(found, key=lambda c: (len(c.convert), list(map(number, c.order)))))

    @property
    def failed(self) -> bool:
        return any(timing.status in FAILURES for timing in self.timings)

    @property
    def subject(self) -> str:
        """The input that the case is named after."""
        return self.kernel.matrix or next(iter(self.kernel.sparse_inputs), self.kernel.inputs[0])

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two runs of the same work."""
        return self.kernel.name, self.kernel.key, self.matrix, self.digest, self.setting

    def timing(self, candidate: Candidate | None) -> Timing | None:
        """Of the plain order."""
        plain = candidate and self.setting.plain(candidate)
        return next((timing for timing in self.timings if timing.schedule == plain), None)

    def slowdown(self, timing: Timing | None) -> float | None:
        """A lower bound if the timing was cut."""
        if timing is None or timing.seconds is None or self.best is None or not self.best.seconds:
            return None
        return max(1.0, timing.seconds / self.best.seconds)

    def choice(self, candidates: tuple[Candidate, ...] | None = None) -> Choice:
        """The question that a strategy is asked. By default it is offered the candidates that were tried."""
        if candidates is None:
            candidates = self.candidates()
        setting = self.setting
        return Choice(
            self.kernel, candidates, self.shapes, self.statistics, setting.cpu, setting.backend, setting.calls
        )

    def pays_after(self, timing: Timing) -> float | None:
        """The calls after which converting the inputs has paid for itself; None if it never does."""

        def costs(t: Timing) -> tuple[float, float]:
            once, each = once_and_each_call(t.conversions, self.kernel)
            return once, (t.kernel_seconds or 0.0) + each

        timed = [costs(t) for t in self.timings if t.seconds is not None]
        cost, each = costs(timing)
        saving = min((theirs for once, theirs in timed if not once), default=0.0) - each
        return cost / saving if cost and saving > 0 else None
