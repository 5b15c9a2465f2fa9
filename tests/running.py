"""Runs one schedule in bounds-checked code."""

import numpy as np
from scipy import sparse

from autotune.compiler.cpu import host
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs, Schedule
from autotune.storage.operands import Operands, problem_for


def run_checked(kernel, operands, candidate, knobs=None, problem=None):
    """The result as a dense array, from a second call, since the first could leave its scratch dirty."""
    problem = problem or problem_for(kernel, operands)
    executable = generate(problem, Schedule(candidate, knobs or Knobs()), host()).compile(checked=True)
    call = executable.bind(Operands(problem, operands))
    call()
    call.poison()
    result = call()
    if not sparse.issparse(result):
        assert kernel.output.tensor not in kernel.formats
        return result
    assert_sorted_without_repeats(result, kernel.formats[kernel.output.tensor].dimensions)
    return result.toarray()


def assert_sorted_without_repeats(result, dimensions):
    entries = result.tocoo()
    keys = np.ravel_multi_index(
        [entries.coords[d] for d in dimensions], [result.shape[d] for d in dimensions]
    )
    assert (np.diff(keys) > 0).all()
