"""Random programs and knobs, through each way of calling a compiled kernel."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from test_random_kernels import Judge, draw_case

import autotune
from autotune.compiler.schedule import Schedule


@pytest.mark.parametrize("number", range(50))
def test_every_way_of_calling_a_random_program_agrees(number):
    program, problem, (_, (candidate, knobs)) = draw_case(number)
    kernel, compiled = problem.kernel, autotune.CompiledKernel(problem, Schedule(candidate, knobs))
    for operands in filter(None, (program.operands, program.resized)):
        judge = Judge(problem, operands, large=True)
        held = {name: x for name, x in operands.items() if sparse.issparse(x) and x.shape}
        blank = {name: x.tocoo(copy=True) for name, x in held.items()}
        for x in blank.values():
            x.data[...] = 1
        partial = compiled.bind(**(held if any(f.pads for f in kernel.formats.values()) else blank))
        ways = [(compiled, {})] * 2 + [(partial, held)] * 3
        for turn, (call, bound) in enumerate([*ways, (None, held)]):
            given = {name: x for name, x in operands.items() if name not in bound}
            given |= {name: np.array(given[name]) for name in kernel.outputs if name in given}
            results = (call or pickle.loads(pickle.dumps(partial)))(**given)
            if turn == 2:
                partial.update(**held)
                continue
            fault = judge.fault(results if kernel.outputs[1:] else (results,))
            assert not fault, f"{fault} in call {turn}: {kernel} {candidate} {knobs}"
