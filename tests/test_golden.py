"""Loop nests as they were last reviewed. After a change on purpose, run with `--refresh-golden`."""

from pathlib import Path

import pytest

from autotune import load_kernel
from autotune.codegen.cpu import Cpu
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Schedule
from autotune.language.extents import infer_problem
from autotune.loops.printer import program_text
from autotune.ordering.admissible import candidate_for

CPU = Cpu("haswell", "+avx2,+fma", "golden", 256)
ORDERS = {
    "spmv": "i,k",
    "spmv-coo": "i,k",
    "spmv-bsr": "i.o,k.o,i.i,k.i",
    "spmm": "i,k,j",
    "spmm-at": "i,k,j",
    "spmm-bias": "i,j,k",
    "sddmm": "i,k,j",
    "add": "i,j",
    "spgemm": "i,k,j",
    "triangles": "i,k,j",
    "mttkrp": "i,k,l,j",
    "conv2d": "i,j,p,q",
    "trsv-t": "k,i",
    "ilu0": "i,k,j",
}


@pytest.mark.parametrize("name", ORDERS)
def test_the_loop_nest_is_unchanged(name, request):
    kernel = load_kernel(name)
    schedule = Schedule(candidate_for(kernel, ORDERS[name]))
    program = generate(infer_problem(kernel, {}, fallback=100), schedule, CPU).program
    text = f"# {kernel.expr}, in the order {schedule}\n\n{program_text(program)}\n"
    path = Path(__file__).parent / "golden" / f"{name}.txt"
    if request.config.getoption("refresh_golden"):
        path.write_text(text)
    assert text == path.read_text()
