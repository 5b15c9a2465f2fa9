"""Seeded random schedules that are legal."""

from contextlib import suppress

from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs, Schedule

OF_SWEEPS = {"triangles", "wavefronts", "reciprocal", "residual"}
"""The knobs that drawing_recurrences.py is there for."""


def draw_words(random, kernel):
    """Several spellings of every knob, legal or not. Those that later ones may depend on come first."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def places():
        first = random.integers(max(1, len(kernel.accesses)))
        adjacent = range(first, first + pick(2, 2, 3, 4))
        return ":".join(map(str, pick(adjacent, sorted(random.permutation(len(kernel.accesses))[:2]) or [0])))

    def strip(*widths):
        loops = [*kernel.loops, *kernel.loops, *(f"t1.{loop}" for loop in kernel.loops), "none"]
        return f"{pick(*loops)}:{pick(*widths)}"

    plain = [name for name in kernel.tensors if name not in kernel.formats] or ["none"]
    storages = ["dcsr", "bsr(2,3)", "sliced(1)", "sliced(4)", "sliced(8)"]
    storages += ["diagonals(4)", "columns(4)", "columns(2)", "stripes(3)", "tiles(2,4)", "reordered"]
    choices = [
        (0.6, [f"temporary={places()}" for _ in range(8)]),
        (0.3, ["factor"]),
        (
            0.5,
            [
                f"store={name}:{pick('fused', 'row', 'whole', 'dense')}"
                for name in (*kernel.intermediates, "t1", "t2")
            ],
        ),
        (0.35, [f"restore={pick(*storages)}"]),
        (0.5, [f"tile={strip(2, 3, 7, 8, 16, 32)}" for _ in range(2)]),
        (0.3, [f"jam={strip(2, 3, 4)}" for _ in range(2)]),
        (0.3, [f"accumulators={pick(2, 4)}"]),
        (0.3, [f"vector_bits={pick(128, 256)}"]),
        (0.2, ["prefetch=4"]),
        (0.2, ["stream=64"]),
        (0.35, [f"repack={':'.join({pick(*plain): None for _ in range(2)})}"]),
        (0.3, [f"panel={pick(2, 8, 1024)}"]),
        (0.25, ["narrow"]),
        (0.5, [f"wave={pick(1, 4, 1024)}"]),
        (0.3, ["nontemporal"]),
        (0.4, [f"scatter={pick(2, 4)}"]),
        (0.4, ["gallop"]),
        (0.5, ["inspect"]),
        (0.2, ["filter_loops"]),
        (0.35, [f"threads={pick(2, 3)}"]),
    ]
    words = [word for chance, words in choices if random.random() < chance for word in words]
    return [*sweep_words(random, kernel), *words] if kernel.recurs or " if " in kernel.expr else words


def sweep_words(random, kernel):
    height, scope = random.choice([1, 2, 4, 8]), random.choice(["window", "whole"])
    strips = [f"{random.choice(['tile', 'jam'])}={loop}.sweep:{max(2, height)}" for loop in kernel.loops]
    choices = [
        (0.7, ["residual"]),
        (0.7, ["triangles"]),
        (0.7, [f"wavefronts={scope}({height})"]),
        (0.8, strips),
        (0.5, ["reciprocal"]),
    ]
    return [word for chance, words in choices if random.random() < chance for word in words]


def draw_knobs(random, problem, candidate, first=()):
    """At least one knob, and all of them legal for this order. The `first` are tried before any other."""
    for _ in range(10):
        legal = []
        for word in [*first, *draw_words(random, problem.kernel)]:
            with suppress(IllegalKnob):
                Schedule(candidate, Knobs.parse(" ".join([*legal, word]))).tree(problem, host())
                legal.append(word)
        if legal:
            return Knobs.parse(" ".join(legal))
    raise AssertionError(f"No knob is legal for {problem.kernel} in the order {candidate}.")
