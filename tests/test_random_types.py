"""Random programs on operands of random types, under random schedules. `--draws 10000` runs 500 of them."""

import itertools

import numpy as np
from drawing_programs import draw_program
from running import compile_checked, results_of
from scipy import sparse
from test_random_kernels import schedules

import autotune
from autotune.dropin.numpy_host import NumPyHost
from autotune.language.parser import parse_statements
from autotune.language.promotion import ValueType, Weight, promoted_program
from autotune.language.types import TYPES
from autotune.measure.reference.statements import expected_result
from autotune.ordering.candidates import pool
from autotune.storage.operands import problem_for
from autotune.storage.values import for_scipy


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("draws") // 20))


def retyped(operand, type):
    """Small whole numbers, so that rounding decides no condition."""
    if sparse.issparse(operand):
        operand = operand.copy()
        operand.sum_duplicates()
        operand.data = for_scipy(retyped(operand.data, type))
        return operand
    whole = np.nan_to_num(operand.real + 0.0, posinf=1, neginf=1).astype(np.int64) % 5 - 1
    return np.asarray(whole * (1 - 1j) if type.kind == "complex" else whole).astype(type.numpy)


def draw_typed(seed):
    """One that has no types, or no order, is drawn again."""
    random = np.random.default_rng(seed)
    for attempt in itertools.count():
        program = draw_program(seed + attempt * 10**6, large=False)
        fields = program.kernel.to_dict()
        types = {name: TYPES[random.choice(list(TYPES))] for name in program.kernel.inputs}
        values = {name: ValueType(type, Weight.ARRAY) for name, type in types.items()}
        try:
            statements = parse_statements(fields["expr"])
            typed = promoted_program(statements, values, program.kernel.sparse_inputs, NumPyHost())
            kernel = typed.kernel(
                **{key: fields.get(key) for key in ("formats", "sizes", "views", "outputs")}
            )
            operands = {name: retyped(program.operands[name], type) for name, type in types.items()}
            problem = problem_for(kernel, operands)
            return problem, operands, schedules(random, problem, pool(kernel, convert=True).candidates)
        except autotune.Error:
            assert attempt < 100


def test_a_program_with_inferred_types_matches_the_reference(seed):
    problem, operands, chosen = draw_typed(seed)
    expected = expected_result(problem, operands)
    for candidate, knobs in chosen:
        fault = expected.fault(results_of(compile_checked(problem, candidate, knobs), problem, operands))
        assert not fault, f"{fault}: {problem.kernel!r} {candidate} {knobs}"
