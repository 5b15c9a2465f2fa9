"""Runs one schedule in bounds-checked code."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from autotune.codegen.cpu import host
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs, Schedule
from autotune.storage.operands import Operands, problem_for


def run_checked(kernel, operands, candidate, knobs=None, problem=None):
    """The one result of a kernel, as a dense array."""
    problem = problem or problem_for(kernel, operands)
    (result,) = results_of(compile_checked(problem, candidate, knobs), problem, operands)
    return dense(result)


def compile_checked(problem, candidate, knobs=None, tiny_caches=False):
    """With `tiny_caches`, threads share a small problem out as they would a large one."""
    cpu = replace(host(), caches=(4, 8, 16)) if tiny_caches else host()
    return generate(problem, Schedule(candidate, knobs or Knobs()), cpu).compile(checked=True)


def results_of(executable, problem, operands):
    """The outputs of a second call, since the first could leave its scratch dirty. No operand is changed."""
    kernel = problem.kernel
    targets = {name: np.array(operands[name]) for name in kernel.outputs if name in operands}
    call = executable.bind(Operands(problem, operands | targets))
    call()
    call.poison()
    for name, target in targets.items():
        target[...] = operands[name]
    results = call() if kernel.outputs[1:] else (call(),)
    for name, result in zip(kernel.outputs, results, strict=True):
        assert result is targets.get(name, result)
        assert sparse.issparse(result) == (name in kernel.formats)
        if name in kernel.formats:
            assert_sorted_without_repeats(result, kernel.formats[name].dimensions)
        else:
            assert result.dtype == kernel.type_of(name).numpy
    return results


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


def assert_sorted_without_repeats(result, dimensions):
    entries = result.tocoo()
    keys = np.ravel_multi_index(
        [entries.coords[d] for d in dimensions], [result.shape[d] for d in dimensions]
    )
    assert (np.diff(keys) > 0).all()
