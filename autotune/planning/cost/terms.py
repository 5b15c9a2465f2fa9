"""The terms of the cost model. A tree's cost is the sum of each term's count times its weight."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from autotune.system import CACHE_LINE

Counts = defaultdict[str, float]
Weights = Mapping[str, float]
"""In nanoseconds for each count."""
LINE_BYTES = CACHE_LINE
ARRAYS_OF_A_ROW = 3
"""Of a sparse matrix: its positions, coordinates and values."""


class Term(NamedTuple):
    meaning: str
    first_guess: float
    """Of its weight, from what such work costs on any modern core. With little data a fit stays near it."""


TERMS = {
    "call": Term("one for each call", 100.0),
    "phase": Term("returns from native code, to hand a sparse temporary on", 5000.0),
    "thread start": Term("nests that threads share", 1000.0),
    # Loops.
    "loop start": Term("starts of a loop", 0.3),
    "outer step": Term("steps of the loops that have others inside", 0.1),
    "inner step": Term("steps of the innermost loops", 0.1),
    "row start": Term("starts of a sparse loop", 0.5),
    "row restart": Term("starts of a sparse loop on the row that it has just walked", 0.5),
    "slice start": Term("starts of a sparse loop on a slice of rows", 1.5),
    "uneven loop": Term("starts of a sparse loop whose length differs from the last", 0.5),
    "row exit": Term("the same, where the rows are too many for the branch predictor to learn", 4.0),
    "lone slot": Term("slots of a slice whose rows cannot run side by side", 1.0),
    "sorted row": Term("rows that are visited by their length", 0.5),
    "reordered row": Term("rows that are visited in an order of their own", 5.0),
    "row remainder": Term("rows whose last entries are left to a second loop", 1.0),
    "run scan": Term("positions scanned to find where a run of coordinates ends, or passed over", 0.3),
    "merge start": Term("starts of a loop that walks several levels together", 2.0),
    "merge step": Term("coordinates that it compares", 1.5),
    "gallop step": Term("the same, where it searches ahead", 3.0),
    "window step": Term("searches for the next window of a compound subscript that holds an entry", 10.0),
    "search": Term("searches within a level", 10.0),
    "look-up": Term("searches for one element, such as a row's diagonal", 3.0),
    "sweep wait": Term("nanoseconds that the iterations of a sweep wait for those before", 1.0),
    # Instructions.
    "scalar load": Term("elements and coordinates that are loaded one at a time", 0.1),
    "scalar store": Term("elements that are stored one at a time", 0.2),
    "vector load": Term("loads of a whole vector", 0.15),
    "vector store": Term("stores of a whole vector", 0.3),
    "partial load": Term("loads of less than a whole vector", 0.1),
    "partial store": Term("stores of less than a whole vector", 0.2),
    "joined vector": Term("those parts that are joined into one register, or taken out of one", 0.3),
    "split load": Term("loads that straddle two cache lines", 0.15),
    "split store": Term("stores that straddle two cache lines", 0.4),
    "gathered lane": Term("lanes of vectors that are filled one at a time", 0.12),
    "scattered lane": Term("lanes of vectors that are stored one at a time", 0.25),
    "indirect update": Term("updates of an element that a sparse coordinate picks", 0.15),
    "overlapping update": Term("those in vectors along a diagonal, which wait for the store before", 1.0),
    "promoted update": Term("updates of an array's elements that LLVM may keep in registers", 0.03),
    "gap test": Term("tests of whether a position of a padded format holds an entry", 0.15),
    "masked store": Term(
        "updates in memory that such a test may skip, without the help of mask registers", 1.0
    ),
    "bound test": Term("tests of whether an element lies in a view's padding", 0.15),
    "masked load": Term("loads that depend on such a test", 0.1),
    "block slot": Term("positions within the blocks of a matrix", 0.05),
    "listed pair": Term("entries that list both their coordinates", 0.2),
    "flag test": Term("tests of whether an element of a temporary is present", 0.2),
    "flag lane": Term("the same, for a vector or a gathered lane, which needs no branch", 0.1),
    "flag branch": Term("the tests of single flags that the processor cannot predict", 0.5),
    "flag store": Term("stores that mark one as present", 0.2),
    "prefetch": Term("prefetches", 0.15),
    "spilled register": Term("values that an innermost loop keeps, beyond the registers that there are", 0.2),
    "spilled total": Term("those that are sums, and so go through memory in each step", 0.5),
    "long step": Term("operations of a step that is too long for the passes to jam in full", 0.3),
    "index operation": Term("arithmetic on indices, and their tests", 0.05),
    "scalar operation": Term("additions and multiplications of single values", 0.1),
    "vector operation": Term("additions and multiplications of vectors", 0.1),
    "complex product": Term("multiplications of complex values or vectors", 0.4),
    "comparison": Term("comparisons and choices between values", 0.2),
    "extremum": Term("minima and maxima of floats, which must pass a NaN on", 0.3),
    "data branch": Term("tests of a value", 0.5),
    "shuffle": Term("values or vectors that change their type", 0.1),
    "lane sum": Term("steps in adding up the lanes of a vector", 0.3),
    "division": Term("divisions and square roots", 0.8),
    "function": Term("functions such as exp, written out in vector code", 6.0),
    "library call": Term("functions that the C library computes, one value at a time", 6.0),
    "chain wait": Term("cycles that an innermost loop waits for its own sum", 0.2),
    "short chain wait": Term("the same in short loops, where the processor can look ahead to the next", 0.05),
    "unrolled chain wait": Term("the same within one step", 0.1),
    # Memory.
    "far access": Term("accesses that go across more rows of an array than the prefetcher follows", 0.2),
    "far store": Term("updates that go across more rows of the output than stores can wait for", 0.3),
    "L1 crowded access": Term("those whose rows are a power of two apart, and overflow level 1's sets", 0.3),
    "L2 crowded access": Term("the same for level 2", 1.0),
    **{
        f"L{level} {kind}": Term(f"cache lines that miss level {level}{wording}", share * miss)
        for level, miss in ((1, 0.3), (2, 0.5), (3, 1.5))
        for kind, wording, share in [
            ("miss", "", 1.0),
            ("jump", ", and do not follow the line before", 1.0),
            ("prefetched jump", ", and are fetched ahead of such a jump", 0.3),
            ("write", ", and are written", 0.5),
            ("sparse line", ", and belong to a sparse operand that is not fetched ahead", 0.2),
        ]
    },
    "L1 row miss": Term("the misses of level 1 in arrays that are walked along their rows", 0.1),
    "late prefetch": Term("lines from memory that are fetched too few entries ahead to have arrived", 1.0),
    "early prefetch": Term("lines that are fetched so far ahead that level 1 drops them again", 0.3),
    "contended line": Term("lines from beyond level 2 that threads wait for at the same time", 0.3),
    "bypassing line": Term("cache lines that are stored past the caches", 2.0),
    "torn line": Term("those that ordinary stores write a part of", 50.0),
    "cleared line": Term("cache lines that are zeroed ahead of the nest that sums into them", 1.0),
    "cleared row line": Term("the same, where each row is zeroed just before its turn", 0.3),
    "copied line": Term("cache lines that repacking reads and writes", 0.6),
    "copied element": Term("the elements in them", 0.1),
    "panel": Term("panels that are copied", 20.0),
    # Sparse results and conversions.
    "workspace update": Term("products that go through a sparse result's workspace", 0.4),
    "marking update": Term("those that also mark their place in it, since its entries are not known", 0.6),
    "masked update": Term("products that reach it only where a scattered row has an entry", 0.3),
    "workspace entry": Term("entries that are found by their marks in a workspace", 3.0),
    "appended entry": Term("entries that are appended to a sparse result", 1.0),
    "sorted entry": Term("entries of a result that are sorted afterwards", 30.0),
    "conversion": Term("conversions of an operand", 50_000.0),
    "re-stored entry": Term("entries that are stored in another format, row by row", 4.0),
    "transposed entry": Term("entries converted between CSR and CSC", 10.0),
    "handed-on entry": Term("entries of a temporary that are converted for its reader", 20.0),
    "repacked entry": Term("entries converted in other ways", 30.0),
}
UNTIMED = {
    "lost line": Term("bypassing lines that a cache would have held for the caller to read", 1.0),
    "missing byte": Term("bytes that temporaries and sparse results need, beyond the free memory", 1e9),
}
"""These do not show in the time of a call, so no fit learns their weights."""
TERMS |= UNTIMED

OVERHEADS = {
    *UNTIMED, "sorted row", "reordered row", "row remainder", "lone slot", "long step", "gap test", "panel",
    "overlapping update", "promoted update", "torn line", "masked store", "flag branch", "spilled total",
    "marking update", "workspace entry", "look-up", "sweep wait", "late prefetch", "early prefetch",
    "conversion", "re-stored entry", "transposed entry", "repacked entry", "handed-on entry",
}  # fmt: skip
"""The network does not read these, so they can only add to a cost. It would take one for a sign of a gain."""


def first_guesses() -> Weights:
    return {name: term.first_guess for name, term in TERMS.items()}


def summed(parts: Iterable[Mapping[str, float]]) -> Counts:
    total: Counts = defaultdict(float)
    for part in parts:
        for term, count in part.items():
            total[term] += count
    return total


def soft_step(value: float, middle: float) -> float:
    """Rises from 0 to 1 as the value passes the middle."""
    return value**3 / (value**3 + middle**3)
