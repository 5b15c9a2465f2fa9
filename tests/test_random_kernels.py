"""Random expressions, formats, views, orders, knobs and data, against NumPy. `--draws 10000` runs more."""

from dataclasses import replace

import numpy as np
from drawing import draw, draw_knobs
from running import run_checked

import autotune
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.storage.operands import problem_for


def test_a_random_kernel_matches_numpy(seed):
    random = np.random.default_rng(seed)
    while not (candidates := autotune.orders((case := draw(seed)).kernel, convert=True)):
        seed += 10**6
    # An operand's shape may leave a loop room for more than the drawn extent.
    problem = replace(problem_for(case.kernel, case.operands), extents=case.extents)
    problem.shapes["Z"] = case.expected.shape

    def check(knobs):
        candidate = candidates[random.integers(len(candidates))]
        result = run_checked(case.kernel, case.operands, candidate, knobs, problem)
        np.testing.assert_array_equal(
            result, case.expected, f"{case.kernel} {case.kernel.views} {candidate} {knobs}"
        )

    check(None)
    for _ in range(30):
        try:
            return check(draw_knobs(random, case.kernel))
        except IllegalKnob:
            continue
