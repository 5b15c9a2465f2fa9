"""The terms of the cost model. A candidate's cost is the sum of each term's count times its weight."""

from collections import defaultdict
from collections.abc import Mapping

from autotune.system import CACHE_LINE

Counts = defaultdict[str, float]
Weights = Mapping[str, float]
"""In nanoseconds for each count."""
LINE_BYTES = CACHE_LINE

TERMS = {
    "call": "one for each call",
    "outer dense": "iterations of the dense loops that are not innermost",
    "outer sparse": "entries that the sparse loops visit, other than innermost",
    "row start": "starts of a sparse loop",
    "row exit": "the same, where the row's length is a surprise to the branch predictor",
    "row restart": "starts of a sparse loop on the row that it has just walked",
    "run scan": "positions scanned to find where a COO coordinate's run ends, or passed over by a stride",
    "merge step": "coordinates compared while several levels are walked together",
    "merge start": "starts of such a walk",
    "window step": "searches for the next window of a compound subscript that holds an entry",
    "search": "searches within a level",
    "short entry": "entries that an innermost sparse loop sums one at a time",
    "long entry": "entries of rows that are long enough to be summed in vectors",
    "scattered entry": "entries of an innermost sparse loop that each update another element",
    "indexed load": "dense elements that an innermost sparse loop loads",
    "scalar update": "output elements that are written after a sum",
    "inner start": "starts of an innermost dense loop",
    "vector step": "vectors that an innermost dense loop computes",
    "vector load": "vectors that are loaded, where a loop cannot keep them in registers",
    "vector store": "vectors that are written to memory, likewise",
    "split vector": "those loads and stores that straddle two cache lines",
    "kept vector": "vectors that are loaded or stored once around the enclosing loop",
    "chained step": "vector additions that wait for the one before",
    "lane sum": "vectors whose lanes are added up",
    "gathered element": "elements that an innermost dense loop loads with a stride",
    "kept element": "elements that are loaded with a stride once around the enclosing loop",
    "scalar step": "its iterations that update the output one element at a time",
    "scalar load": "elements that are loaded one at a time",
    "scalar store": "elements that are written to memory one at a time",
    "serial step": "elements that an innermost dense loop sums one at a time",
    "scattered element": "elements that its vectors store with a stride",
    "far access": "accesses that go across more rows of an array than the prefetcher follows",
    "far store": "updates that go across more rows of the output than stores can wait for",
    "crowded access": "those whose rows are a power of two apart, and overflow a cache's sets",
    "cleared line": "cache lines of the output that are zeroed ahead of the nest",
    **{
        f"L{level} {kind}": f"cache lines that miss level {level}{wording}"
        for level in (1, 2, 3)
        for kind, wording in [
            ("miss", ""),
            ("jump", ", and do not follow the line before"),
            ("write", ", and are written"),
        ]
    },
    "L1 row miss": "the misses of level 1 in arrays that are walked along their rows",
    "workspace update": "products that go through a sparse output's workspace",
    "sorted entry": "output entries that are sorted or converted afterwards",
    "conversion": "conversions of an operand",
    "transposed entry": "entries converted between CSR and CSC",
    "repacked entry": "entries converted between other formats",
}

CODE_ONLY = {
    "scalar operation": "additions and multiplications of single values",
    "vector operation": "additions and multiplications of vectors",
    "index operation": "arithmetic on indices, and their tests",
    "comparison": "minima, maxima and choices between values",
    "division": "divisions and square roots",
    "function": "functions such as exp, written out in vector code",
    "library call": "functions that the C library computes, one value at a time",
    "shuffle": "vectors that are rearranged or change their type",
    "partial load": "loads of less than a whole vector",
    "partial store": "stores of less than a whole vector",
    "split load": "loads that straddle two cache lines",
    "split store": "stores that straddle two cache lines",
    "gathered lane": "lanes of vectors that are filled one at a time",
    "scattered lane": "lanes of vectors that are stored one at a time",
    "spilled register": "values that an innermost loop keeps, beyond the registers that there are",
    "prefetch": "prefetches",
    "chain wait": "cycles that an innermost loop waits for its own sum",
    "short chain wait": "the same in short loops, where the processor can look ahead to the next",
    "unrolled chain wait": "the same within one iteration",
    "loop start": "starts of a loop",
    "uneven loop": "the same, where its length differs from row to row",
    "outer step": "iterations of the loops that have others inside",
    "inner step": "iterations of the innermost loops",
    "branch": "tests of an index or of a row's length",
    "uneven branch": "those that go the less usual way",
    "data branch": "tests of a value or a coordinate",
    "copied line": "cache lines that repacking reads and writes",
    "far copied line": "the same, past the second-level cache",
    "appended entry": "entries that are appended to a sparse result",
    "phase": "returns from native code, to hand a sparse temporary on",
}
"""Counted on the generated code, beside some of `TERMS`."""

STATIC_ONLY = {
    "strided sweep": "accesses to a plain array whose last loop stands outside a long loop of the same array",
    "converted entry": "entries of the inputs that are converted",
}

STATIC_TERMS = (
    "outer sparse",
    "row start",
    "row restart",
    "merge step",
    "window step",
    "short entry",
    "scattered entry",
    "inner start",
    "vector step",
    "vector store",
    "lane sum",
    "gathered element",
    "scalar step",
    "scalar load",
    "serial step",
    "scattered element",
    "far access",
    "far store",
    "strided sweep",
    "sorted entry",
    "converted entry",
)
"""Those of an `adaptive-static` file of format 1. Later ones hold the rule in `rule/`."""

STATIC_SUMS = {
    "converted entry": ("transposed entry", "repacked entry"),
    "scalar load": ("scalar load", "indexed load"),
    "short entry": ("short entry", "long entry"),
    "window step": ("window step", "search"),
}

_NEVER_COUNTED = {
    "llvm": {"serial step", "scattered element"},
    "mlir": {
        "long entry", "vector load", "vector store", "split vector", "kept vector", "chained step",
        "lane sum", "kept element", "scalar store",
    },
}  # fmt: skip

_FROM_THE_NESTS_ALONE = {
    "outer dense", "outer sparse", "short entry", "long entry", "scattered entry", "indexed load",
    "scalar update", "inner start", "vector step", "split vector", "kept vector", "chained step",
    "gathered element", "kept element", "scalar step", "serial step", "scattered element",
}  # fmt: skip
CODE_TERMS = tuple(term for term in TERMS | CODE_ONLY if term not in _FROM_THE_NESTS_ALONE)

_FIRST_GUESSES = {
    0.05: ("index operation", "partial load", "branch", "inner step", "outer step"),
    0.15: (
        "scalar operation", "vector operation", "comparison", "shuffle", "gathered lane", "scattered lane",
        "partial store", "split load", "prefetch", "spilled register", "chain wait", "short chain wait",
        "unrolled chain wait",
    ),
    0.8: ("division", "copied line", "far copied line", "data branch", "uneven loop"),
    2.0: ("uneven branch", "appended entry"),
    6.0: ("function", "library call"),
    5000.0: ("phase",),
    0.1: ("vector step", "vector load", "scalar step", "scalar load", "indexed load", "L1 write"),
    1.0: ("row start", "row restart", "merge start", "lane sum", "workspace update", "L2 miss", "L2 jump"),
    3.0: ("row exit", "merge step", "L3 miss", "L3 jump"),
    10.0: ("call", "window step", "search", "transposed entry"),
    30.0: ("sorted entry", "repacked entry"),
    50_000.0: ("conversion",),
}  # fmt: skip


def terms_for(backend: str) -> list[str]:
    return [term for term in TERMS if term not in _NEVER_COUNTED.get(backend, ())]


def soft_step(value: float, middle: float) -> float:
    """Rises from 0 to 1 as the value passes the middle."""
    return value**3 / (value**3 + middle**3)


def first_guess(term: str) -> float:
    """In nanoseconds, from what such work costs on any modern core. With little data a fit stays near."""
    return next((guess for guess, terms in _FIRST_GUESSES.items() if term in terms), 0.3)
