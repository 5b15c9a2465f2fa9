"""Random kernels, formats, views, orders, knobs and data. `--draws 10000` runs more."""

import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from brute_force import BruteForce
from drawing import draw
from drawing_indexed import IndexedDrawing
from drawing_programs import Drawing, draw_program
from drawing_schedules import OF_SWEEPS, draw_knobs
from running import compile_checked, dense, results_of, run_checked

import autotune
from autotune.call_counts import calls_for
from autotune.codegen.cpu import host
from autotune.compiler.knobs import KNOBS
from autotune.compiler.schedule import Knobs, Schedule
from autotune.measure.reference.statements import expected_result
from autotune.ordering.candidates import pool
from autotune.planning.cost.terms import TERMS
from autotune.planning.planners import planner_for
from autotune.runtime.compiling import choice_for
from autotune.storage.operands import Operands, problem_for

DRAWINGS = {"affine": Drawing, "indexed": IndexedDrawing}


def test_a_random_sum_of_products_matches_numpy(seed):
    random = np.random.default_rng(seed)
    while not (candidates := autotune.orders((case := draw(seed)).kernel, convert=True)):
        seed += 10**6
    # An operand's shape may leave a loop room for more than the drawn extent.
    problem = replace(problem_for(case.kernel, case.operands), extents=case.extents)
    problem.shapes["Z"] = case.expected.shape
    for candidate, knobs in schedules(random, problem, candidates):
        result = run_checked(case.kernel, case.operands, candidate, knobs, problem)
        np.testing.assert_array_equal(result, case.expected, f"{case.kernel} {candidate} {knobs}")


@pytest.mark.parametrize("drawing", DRAWINGS)
def test_a_random_program_matches_plain_loops(seed, drawing):
    """One that is too large for them is compared with the reference alone."""
    program, problem, chosen = draw_case(seed, drawing)
    judges = [
        Judge(problem, operands, program.large)
        for operands in (program.operands, program.resized)
        if operands
    ]
    for candidate, knobs in chosen:
        executable = compile_checked(problem, candidate, knobs, tiny_caches=seed % 2)
        for judge in (judge for judge in judges if executable.interface.serves(judge.problem)):
            fault = judge.fault(results_of(executable, problem, judge.operands))
            assert not fault, (
                f"{fault}: {program.kernel} {judge.problem.extents} {problem.dynamic} {candidate} {knobs}"
            )


@pytest.mark.parametrize("drawing", DRAWINGS)
def test_any_tree_has_a_price_and_the_planned_one_is_right(seed, drawing):
    program, problem, chosen = draw_case(seed, drawing)
    planner = planner_for(
        problem, choice_for(program.kernel, program.operands), 1 + seed % 3, calls_for(seed % 2 == 0)
    )
    for candidate, knobs in chosen:
        counts = planner.predicted_cost.counter.counts(Schedule(candidate, knobs).tree(problem, host()))
        assert counts.keys() <= TERMS.keys() and all(0 <= count < math.inf for count in counts.values())
    if seed % 5 == 0:
        best = planner.best().schedule
        assert Knobs.from_dict(json.loads(json.dumps(best.knobs.changed))) == best.knobs
        judge = Judge(problem, program.operands, program.large)
        fault = judge.fault(
            results_of(compile_checked(problem, best.candidate, best.knobs), problem, judge.operands)
        )
        assert not fault, f"{fault}: {program.kernel} {problem.extents} {best}"


def test_the_draws_reach_every_knob_and_feature():
    seen = Counter()
    for seed in range(200):
        program, problem, (_, (_, knobs)) = draw_case(seed)
        names = [knob.name for knob in knobs]
        seen.update([*set(names), program.kernel.dtype])
        seen["temporaries"] += names.count("temporary") > 1
        seen["dynamic"] += bool(problem.dynamic)
        seen["outputs"] += len(program.kernel.outputs) > 1
        seen["adds"] += program.kernel.statements[-1].adds
        seen["rows"] += 1024 < max(problem.extents.values(), default=0) < 65536
        seen["columns"] += max(problem.extents.values(), default=0) > 65536
    # Two hold only for operands with special values, which the draws do not have.
    assert KNOBS.keys() - seen.keys() <= {"values", "symmetric", *OF_SWEEPS}
    assert {"f64", "f32", "c128", "c64", "i64", "i32", "bool"} <= seen.keys()
    assert min(seen.values()) > 0, seen


def draw_case(seed, drawing="affine"):
    random, program = np.random.default_rng(seed), draw_program(seed, drawing=DRAWINGS[drawing])
    problem = program.problem
    if program.resized:
        problem = problem.with_dynamic(program.changed if random.random() < 0.5 else True)
    # A grouping inside a dense loop would take too long on large operands.
    convert = not (program.large and program.kernel.lookups)
    return program, problem, schedules(random, problem, pool(program.kernel, convert).candidates)


def schedules(random, problem, candidates):
    """A plain order, and one with knobs."""
    first, second = (candidates[number] for number in random.integers(len(candidates), size=2))
    return [(first, Knobs()), (second, draw_knobs(random, problem, second))]


class Judge:
    """The reference gives the tolerances. Plain loops also give the entries, the NaNs and the infinities."""

    def __init__(self, problem, operands, large):
        self.operands = operands
        self.problem = Operands(problem, operands).problem
        self.expected = expected_result(self.problem, operands)
        self.loops = None if large else BruteForce(self.problem, operands)

    def fault(self, results):
        kernel = self.problem.kernel
        if self.loops:
            assert not self.expected.fault(tuple(output.values for output in self.loops.outputs))
        if fault := self.expected.fault(results):
            return fault
        # Padding is stored zeros, which make entries of their own, and NaN of an infinity.
        if not self.loops or self.loops.fragile or any(format.pads for format in kernel.formats.values()):
            return ""
        for name, result, wanted in zip(kernel.outputs, results, self.loops.outputs):
            found, right = (np.asarray(values).astype(complex) for values in (dense(result), wanted.values))
            if not np.array_equal(*(np.where(np.isfinite(x), 0, x) for x in (found, right)), equal_nan=True):
                return f"{name} has its NaNs or infinities in the wrong places"
            if name in kernel.formats:
                stored = np.zeros(result.shape, bool)
                stored[result.tocoo().coords] = True
                if not np.array_equal(stored, wanted.present):
                    return f"{name} has the wrong entries"
        return ""
