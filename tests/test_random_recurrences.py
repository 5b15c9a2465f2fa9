"""Random recurrences against plain Python. `--draws 3000` runs more."""

import numpy as np
from drawing_recurrences import draw_recurrence
from drawing_schedules import draw_knobs
from running import compile_checked, dense, results_of
from scipy import sparse

import autotune
from autotune.measure.reference.statements import expected_result
from autotune.storage.operands import problem_for

SIZES = (0, 1, 2, 5, 7, 9, 12, 14, 19)


def assert_right(drawn, results, arrays, size, how):
    results, tolerance = (
        results if isinstance(results, tuple) else (results,),
        1e-4 if drawn.dtype == "f32" else 1e-10,
    )
    for found, (values, entries) in zip(results, arrays["expected"], strict=True):
        scale = tolerance * max(1, np.abs(values).max(initial=0)) * (drawn.dtype != "i64")
        np.testing.assert_allclose(
            dense(found), values, 0, scale, err_msg=f"{drawn.expr} {drawn.formats} {size} {how}"
        )
        if sparse.issparse(found):
            assert set(zip(*found.tocoo().coords)) == set(zip(*np.nonzero(entries))), how


def operands_of(drawn, size):
    given, arrays = drawn.operands(size)
    with np.errstate(all="ignore"):
        return given, {**arrays, "expected": drawn.expected(arrays, size)}


def test_a_random_recurrence_matches_plain_python(recurrence_seed):
    drawn, random = draw_recurrence(recurrence_seed), np.random.default_rng(recurrence_seed)
    size = random.choice(SIZES) if drawn.dtype != "i64" else random.choice(SIZES[:5])
    given, arrays = operands_of(drawn, size)
    kernel = autotune.Kernel(drawn.expr, drawn.formats, dtype=drawn.dtype, outputs=drawn.outputs)
    problem = problem_for(kernel, given)
    by_users = (through_evaluate, through_bind, through_dynamic_extents)[recurrence_seed % 3]
    by_users(drawn, kernel, given, arrays, size)

    reference, candidates = expected_result(problem, given), autotune.orders(kernel, convert=True)
    assert reference.unchecked == 0 or "> 0." in drawn.expr or "Z" in drawn.outputs
    assert not reference.fault(tuple(values for values, _ in arrays["expected"]))
    for number in random.permutation(len(candidates))[:2]:
        knobs = draw_knobs(random, problem, candidates[number])
        results = results_of(compile_checked(problem, candidates[number], knobs), problem, given)
        assert_right(drawn, results, arrays, size, f"{candidates[number]} {knobs}")
        assert not reference.fault(results)


def through_evaluate(drawn, kernel, given, arrays, size):
    formats = {name: drawn.formats.get(name, "dense") for name in ("Y",)}
    results = autotune.evaluate(drawn.expr, **given, formats=formats, outputs=drawn.outputs)
    assert_right(drawn, results, arrays, size, "evaluate")


def through_bind(drawn, kernel, given, arrays, size):
    """It is bound to other values first."""
    held = {name: given[name].copy() for name in kernel.sparse_inputs}
    for matrix in held.values():
        matrix.data *= 2
    compiled = autotune.compile(kernel, given | held, threads=1 + size % 2)
    call = compiled.bind(**held)
    free = {name: operand for name, operand in given.items() if name not in held}
    call(**free)
    call.update(**{name: given[name] for name in held})
    assert_right(drawn, call(**free), arrays, size, compiled.schedule)
    assert_right(drawn, compiled.bind(**given)(), arrays, size, compiled.schedule)


def through_dynamic_extents(drawn, kernel, given, arrays, size):
    """It is planned for a larger matrix, which gets other knobs."""
    large, _ = drawn.operands(300)
    compiled = autotune.compile(kernel, large, dynamic=True)
    assert_right(drawn, compiled.bind(**given)(), arrays, size, compiled.schedule)
