"""The strategy `adaptive-static`. It keeps MLIR's default order unless the rule predicts a clear gain."""

from __future__ import annotations

from autotune.frozen import frozen
from autotune.ordering import Candidate, Choice
from autotune.planning.learned import Learned, Price
from autotune.planning.rule.caution import default_of, handicap
from autotune.planning.rule.counts import counts_without_data
from autotune.planning.rule.terms import TERMS


@frozen
class Rule(Learned):
    name = "adaptive-static"
    format_version = 2
    meanings = {name: term.meaning for name, term in TERMS.items()}  # noqa: RUF012 (a class variable)

    def __call__(self, choice: Choice) -> Candidate | None:
        if len(choice.candidates) < 2:
            return next(iter(choice.candidates), None)
        kernel, weights = choice.kernel, self.fit(choice.backend).weights
        counts, default = counts_without_data(kernel, choice.calls), default_of(kernel)
        numbering = default.order if default else kernel.loops

        def rank(candidate: Candidate) -> tuple[int, float, list[int]]:
            barred, total = 0, 0.0
            for statement, own in counts.by_statement(candidate):
                found, factor = statement.of(own), handicap(statement, own, choice.backend)
                barred += factor is None
                total += (factor or 1.0) * sum(weight * found[term] for term, weight in weights.items())
            # The plug-in meets tied orders in this sequence, and keeps the first.
            return barred, float(f"{total:.9g}"), list(map(numbering.index, candidate.order))

        return min(choice.candidates, key=rank)

    def prices(self, choice: Choice) -> dict[Candidate, Price]:
        weights, counter = self.fit(choice.backend).weights, counts_without_data(choice.kernel, choice.calls)

        def price(candidate: Candidate) -> Price:
            counts = {term: count for term, count in counter.of(candidate).items() if term in TERMS}
            return Price(counts, {term: 1e-9 * n * weights.get(term, 0.0) for term, n in counts.items()})

        return {candidate: price(candidate) for candidate in choice.candidates}
