"""Runs random draws under random planners and CPUs.

Half the draws take the schedule that is predicted. The others take one that a search could have found, had
the times been different. Most see a CPU with tiny caches, so that small matrices take the large ones' paths.
"""

import re
import traceback
import zlib
from collections import Counter

import numpy as np
import pytest
from drawing_matrices import pick

from autotune import system
from autotune.codegen import cpu
from autotune.compiler import driver
from autotune.compiler.knobs import wave
from autotune.planning.planner import Planner
from autotune.planning.search import DECISIONS
from autotune.runtime import payback

BATCH = 1000
SELDOM_OFFERED = ("symmetric", "filter_loops", "gallop", "values", "wave")


def batches_of_seeds(metafunc):
    draws, first = metafunc.config.getoption("draws"), metafunc.config.getoption("first_draw")
    seeds = range(first, first + draws)
    batches = [seeds[start : start + BATCH] for start in range(0, draws, BATCH)]
    metafunc.parametrize("seeds", batches, ids=lambda batch: batch.start)


def checked_draws(draws):
    """Counts the knobs and the formats in the schedules that ran."""
    chosen, faults = Counter(), []
    for draw in draws:
        schedules = []
        with pytest.MonkeyPatch.context() as patch:
            draw.surround(patch, schedules)
            try:
                draw.way(draw)
            except Exception:
                faults.append(f"{draw}\n{[*map(str, schedules)]}\n{traceback.format_exc(-3)}")
        cpu.host.cache_clear()
        chosen.update({word for schedule in schedules for word in re.findall(r"\w+", str(schedule.knobs))})
    assert not faults, "\n".join(
        [f"{len(faults)} draws failed. One runs with --draws 1 --first-draw.", *faults]
    )
    return chosen


class Surrounded:
    """A draw with a `seed`, a `random`, and a `way` that runs it."""

    is_huge = False

    def surround(self, patch, schedules):
        """Gives the draw its CPU and its planner, and lists the schedules that are compiled."""
        if not self.is_huge and self.random.random() < 0.8:
            first = pick(self.random, 64, 256, 1024)
            patch.setattr(system, "cache_sizes", lambda: (first, 4 * first, 16 * first))
            patch.setattr(payback, "_COST_OF_PLANNING", 0)
            patch.setattr(wave, "WINDOW", {64: 8, 256: 32}.get(first, wave.WINDOW))
        cpu.host.cache_clear()
        if self.random.random() < 0.5:
            self.plan_at_random(patch)
        build, checks_bounds = driver.Generated.compile, self.random.random() < 0.3

        def recorded(code, checked=False):
            schedules.append(code.asked)
            return build(code, checked or checks_bounds)

        patch.setattr(driver.Generated, "compile", recorded)

    def plan_at_random(self, patch):
        def luck(word):
            return np.random.default_rng([self.seed, zlib.crc32(word.encode())]).random()

        def priority(option):
            """Each format is as likely as another, however many sizes it comes in, but two are rare."""
            name = re.sub(r"\(.*", "", str(option[0]))
            return luck(name) * (0.1 if name.endswith(("columns", "stripes")) else 1), luck(str(option))

        def drawn(planner):
            search, cost = planner.search, planner.predicted_cost
            likely = search.shortlist(planner.starts, 5, within=5)
            plan = pick(np.random.default_rng(self.seed), *likely[:1] * 3, *likely)
            for kind in (k for k in DECISIONS if k.name in SELDOM_OFFERED or luck(k.name) < 0.6):
                options = sorted(search.options(plan, kind), key=priority)
                rivals = (plan.taking(kind, option) for option in options)
                usable = (
                    r for r in rivals if cost(r) < 30 * cost(plan) and cost.trees[r] != cost.trees[plan]
                )
                plan = next(usable, plan)
            return plan

        patch.setattr(Planner, "best", drawn)
