"""Many kernels on many matrices. Whatever goes wrong with one pair, the rest go on."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, Protocol

from autotune.compiler.schedule import Schedule
from autotune.errors import Error, MisfitError
from autotune.frozen import cached_property, frozen, replace
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.lab.results.store import Store
from autotune.language.kernel import Kernel
from autotune.measure.records import FAILURES, Case, Setting
from autotune.ordering import Candidate, Choice
from autotune.ordering.candidates import pool, sample
from autotune.ordering.strategy import Strategy
from autotune.planning.adaptive import context_of, problem_of
from autotune.planning.cost.counts import Counter
from autotune.planning.predicted_cost import tree_of
from autotune.planning.strategy_files import bundled, in_use
from autotune.progress import Progress, silent
from autotune.storage.inputs import default_source, given_inputs
from autotune.storage.sources import Source


@frozen
class Named:
    """A kernel, and the arguments that name it on the command line."""

    kernel: Kernel
    arguments: tuple[str, ...]


@frozen
class Outcome:
    """Of one pair, or of all the `pairs` that an unreadable matrix takes with it."""

    title: str
    case: Case | None = None
    error: Exception | None = None
    reused: bool = False
    pairs: int = 1

    @property
    def skipped(self) -> bool:
        return isinstance(self.error, MisfitError)

    @property
    def failures(self) -> list[str]:
        """A line for each schedule that was wrong or crashed."""
        failed = (t for t in self.case.timings if t.status in FAILURES) if self.case else ()
        return [f"{self.title}: {t.schedule}: {t.status}: {t.detail}" for t in failed]


class Executor(Protocol):
    def settings(self, method: Method) -> Collection[Setting]:
        """Those that its results can have."""

    def outcomes(self, work: Iterable[Job | Outcome]) -> Iterator[Outcome]:
        """Runs each job, and passes each outcome on, in any order."""


@frozen
class Here:
    progress: Progress

    def settings(self, method: Method) -> Collection[Setting]:
        return [method.setting()]

    def outcomes(self, work: Iterable[Job | Outcome]) -> Iterator[Outcome]:
        return (outcome_of(item, self.progress) if isinstance(item, Job) else item for item in work)


def title_of(job: Job) -> str:
    return f"{job.kernel.name} on {job.data.name}"


def outcome_of(job: Job, progress: Progress = silent) -> Outcome:
    try:
        return Outcome(title_of(job), job.run(progress))
    except Exception as error:
        return Outcome(title_of(job), error=error.with_traceback(None) if isinstance(error, Error) else error)


@frozen
class Campaign:
    kernels: Sequence[Named]
    matrices: Sequence[Source]
    """If there are none, each kernel runs on a sample or on generated data."""
    method: Method
    strategies: Sequence[Strategy]
    bound: Mapping[str, Any]
    options: tuple[str, ...]
    """The rest of the command that repeats a case."""
    convert: bool
    max_orders: int
    per_kernel: int | None
    """How many of the matrices each kernel gets, by a seeded draw."""
    max_work: float | None

    @cached_property
    def pairs(self) -> dict[Source | None, list[Named]]:
        pairs: dict[Source | None, list[Named]] = {source: [] for source in self.matrices} or {None: []}
        for named in self.kernels:
            # The start of one shuffle, so that a smaller sample is part of a larger one.
            for source in Random(named.kernel.key).sample(list(pairs), len(pairs))[: self.per_kernel]:
                pairs[source].append(named)
        return {source: kernels for source, kernels in pairs.items() if kernels}

    def run(self, executor: Executor, store: Store, reusable: Collection[Setting]) -> Iterator[Outcome]:
        """Each case is stored before it is yielded. One that is there with a `reusable` setting serves."""
        work = (_stored(item, store, reusable) if reusable else item for item in self.work())
        for outcome in executor.outcomes(work):
            if outcome.case and not outcome.reused:
                store.add(outcome.case)
            yield outcome

    def work(self) -> Iterator[Job | Outcome]:
        """Matrix by matrix, so that each is read once."""
        for source, kernels in self.pairs.items():
            try:
                data = data_of(source, self.bound)
            except Exception as error:
                yield Outcome(source.name if source else "", error=error, pairs=len(kernels))
                continue
            for named in kernels:
                job = Job(named.kernel, data, self.method)
                try:
                    if source is None:
                        job.data = default_data(named.kernel, self.bound)
                    if self.max_work:
                        _require_work_within(job, self.max_work)
                    job.arguments = (*named.arguments, *job.data.arguments, *self.options)
                    choose_candidates(job, self.strategies, self.convert, self.max_orders)
                except Exception as error:
                    yield Outcome(title_of(job), error=error)
                else:
                    yield job


def data_of(source: Source | None, bound: Mapping[str, Any]) -> Data:
    if source is None:
        return Data("given operands", "given", bound=bound) if bound else Data()
    return Data(source.name, source.group, (source.reference,), source.load(), bound)


def default_data(kernel: Kernel, bound: Mapping[str, Any]) -> Data:
    """What serves when no matrix is named."""
    return replace(data_of(default_source(kernel, bound), bound), arguments=())


def choose_candidates(job: Job, strategies: Sequence[Strategy], convert: bool, most: int) -> None:
    """A search of the knobs is shown beside the strategies' picks alone."""
    offered = pool(job.kernel, convert)
    choice = job.blank.choice(offered.candidates)
    picks = [strategy.pick(choice) for strategy in strategies]
    chosen = sample(offered.candidates, picks, 0 if job.method.has_knobs else most)
    job.candidates = _likeliest_first(replace(choice, candidates=chosen))
    job.picks = tuple(filter(None, picks))
    job.complete = offered.complete and set(offered.candidates) <= set(chosen)


def _likeliest_first(choice: Choice) -> tuple[Candidate, ...]:
    """The fastest time so far sets the deadline for the candidates that follow."""
    prices = in_use("adaptive").prices(choice)
    return tuple(sorted(prices, key=lambda candidate: prices[candidate].total))


def least_work(choice: Choice) -> float:
    """The products and merged coordinates of the order that `adaptive` picks, and the dense elements."""
    problem, context = problem_of(choice), context_of(choice, "llvm")
    picked = bundled("adaptive")(choice)
    assert picked
    counter, tree = Counter(context), tree_of(Schedule(picked), problem, context)
    dense = (shape for tensor, shape in problem.shapes.items() if tensor not in choice.kernel.formats)
    return counter.products(tree) + counter.counts(tree)["merge step"] + sum(map(math.prod, dense))


def _require_work_within(job: Job, most: float) -> None:
    """Before the other operands are generated, which can itself take long."""
    given = given_inputs(job.kernel, job.data.matrix, job.data.bound)
    shapes = {tensor: given.problem.shapes[tensor] for tensor in job.kernel.inputs}
    choice = Choice(job.kernel, pool(job.kernel).candidates, shapes, given.statistics())
    if (work := least_work(choice)) > most:
        raise MisfitError(f"It takes about {work:.2g} steps, past --max-work.")


def _stored(item: Job | Outcome, store: Store, settings: Collection[Setting]) -> Job | Outcome:
    """A stored case serves only if it has every candidate, since times from two runs cannot be compared."""
    if isinstance(item, Job):
        for case in reversed(store.cases(item.blank.digest)):
            same = (
                case.setting in settings
                and replace(case, setting=item.blank.setting).identity == item.blank.identity
            )
            whole = all(timing.status != "crashed" for timing in case.timings)
            if same and whole and all(map(case.timing, item.candidates)):
                return Outcome(title_of(item), case, reused=True)
    return item
