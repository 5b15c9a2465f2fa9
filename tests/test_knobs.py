"""Each knob changes the code as last reviewed. `--refresh-golden` rewrites the nests."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from running import run_checked
from scipy import sparse

from autotune import Kernel, load_kernel
from autotune.codegen.cpu import Cpu
from autotune.compiler.driver import generate
from autotune.compiler.knobs import KNOBS
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.extents import infer_problem
from autotune.loops.printer import program_text
from autotune.nests.printing import tree_text
from autotune.ordering.admissible import candidate_for

CPU = Cpu("haswell", "+avx2,+fma", "golden", 256)
CHAIN = Kernel("y[i] = A[i,j] * A[j,k] * A[k,l] * x[l]", {"A": "csr"})
SQUARE = Kernel("u[i] = max[k](x[k] if A[i,k]); v[i] = max[k](u[k] if A[i,k])", {"A": "csr"})
SOFTMAX = Kernel("E[i,k] = exp(A[i,k]) if A[i,k]; z[i] = E[i,k]; y[i] = E[i,k] * x[k] / z[i]", {"A": "csr"})

# The kernel, the order, the knobs that it needs beside it, and the knob.
CASES = {
    "tile": ("spmm", "i,k,j", "", "tile=j:16"),
    "jam": ("spmm", "i,j,k", "", "jam=j:2"),
    "accumulators": ("spmv", "i,k", "", "accumulators=2"),
    "vector_bits": ("spmm", "i,k,j", "", "vector_bits=128"),
    "prefetch": ("spmm", "i,k,j", "tile=j:32", "prefetch=8"),
    "nontemporal": ("spmm", "i,k,j", "tile=j:32", "nontemporal"),
    "stream": ("spmv", "i,k", "", "stream=512"),
    "repack": ("spmm-bt", "i,k,j", "", "repack=B"),
    "panel": ("spmm-ct", "i,k,j", "repack=C", "panel=64"),
    "wave": (SQUARE, "i,k;i,k", "", "wave=16"),
    "restore": ("spmv", "i,k", "", "restore=sliced(4)"),
    "narrow": ("spmv", "i,k", "", "narrow"),
    "values": ("spmv", "i,k", "restore=diagonals(4) tile=i:4", "values=i8"),
    "symmetric": ("spmv", "i,k", "", "symmetric"),
    "inspect": ("spgemm", "i,k,j", "", "inspect"),
    "scatter": ("triangles", "i,k,j", "", "scatter=2"),
    "gallop": ("triangles", "i,k,j", "", "gallop"),
    "factor": ("ata-x", "i,j,k", "", "factor"),
    "temporary": (CHAIN, "i,j,k,l", "temporary=2:3", "temporary=1:2:3"),
    "store": (SOFTMAX, "i,k;i,k;i,k", "", "store=E:whole"),
    "filter_loops": ("conv1d", "i,p", "", "filter_loops"),
    "triangles": ("trsv", "i,k", "", "triangles"),
    "wavefronts": ("trsv", "i,k", "triangles", "wavefronts=window(4)"),
    "reciprocal": ("trsv", "i,k", "triangles", "reciprocal"),
    "residual": ("gauss-seidel", "i,k;i,k", "", "residual"),
    "threads": ("spmv-t", "i,k", "", "threads=2"),
}


def generated(kernel, order, knobs):
    kernel = load_kernel(kernel) if isinstance(kernel, str) else kernel
    schedule = Schedule(candidate_for(kernel, order), Knobs.parse(knobs))
    return generate(infer_problem(kernel, {}, fallback=100), schedule, CPU)


def test_every_knob_has_a_golden_nest():
    assert {knob.partition("=")[0] for *_, knob in CASES.values()} == KNOBS.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_knob_changes_the_code_as_reviewed(name, request):
    kernel, order, others, knob = CASES[name]
    code = generated(kernel, order, f"{others} {knob}")
    assert code.fingerprint != generated(kernel, order, others).fingerprint
    title = f"# {code.tree.problem.kernel.expr}, as {code.asked}"
    text = f"{title}\n\n{tree_text(code.tree)}\n\n{program_text(code.program)}\n"
    path = Path(__file__).parent / "golden" / "knobs" / f"{name}.txt"
    if request.config.getoption("refresh_golden"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize(
    ("kernel", "order", "knobs"),
    [
        ("spmv", "i,k", "gallop filter_loops nontemporal factor vector_bits=512 panel=64"),
        ("spmm-ct", "i,k,j", "nontemporal"),
        ("add", "i,j", "gallop"),
        ("triangles", "i,k,j", "accumulators=2 prefetch=8 stream=512"),
        (SOFTMAX, "i,k;i,k;i,k", "store=E:row"),
    ],
)
def test_a_knob_that_can_do_nothing_leaves_no_mark(kernel, order, knobs):
    assert generated(kernel, order, knobs).tree == generated(kernel, order, "").tree


def test_knobs_that_change_nothing_are_named_and_left_out():
    code = generated("spmm", "i,k,j", "nontemporal stream=512 accumulators=4 panel=64 narrow")
    assert {knob.name for knob in code.idle} == {"nontemporal", "stream", "accumulators", "panel"}
    assert str(code.schedule) == "i,k,j narrow"


@pytest.mark.parametrize(
    "text", ["", "tile=j:8 tile=t1.j:4 narrow", "temporary=2:3 temporary=1:2:3 store=t1:fused", "repack=B:C"]
)
def test_knobs_survive_printing_and_json(text):
    knobs = Knobs.parse(text)
    assert str(knobs) == text
    assert Knobs.from_dict(json.loads(json.dumps(knobs.changed))) == knobs


@pytest.mark.parametrize("amount", ["fused", "row", "whole", "dense"])
def test_an_intermediate_gives_the_same_however_much_is_stored(amount):
    random = np.random.default_rng(0)
    a, x = random.random((7, 9)) * (random.random((7, 9)) < 0.4), random.random(9)
    a[2] = 0
    weights = np.where(a != 0, np.exp(a), 0)
    wanted = weights @ x / np.maximum(weights.sum(axis=1), 1e-300)
    order, knobs = candidate_for(SOFTMAX, "i,k;i,k;i,k"), Knobs.parse(f"store=E:{amount}")
    np.testing.assert_allclose(run_checked(SOFTMAX, {"A": sparse.csr_array(a), "x": x}, order, knobs), wanted)


def test_the_internals_page_shows_the_real_forms():
    kernel = Kernel("C[i,j] = relu(sum[k](A[i,k] * B[k,j]))", {"A": "csr"}, {"j": 8})
    fused, tiled = (generated(kernel, "i,k,j", knobs) for knobs in ("", "tile=j:8"))
    forms = [tree_text(code.tree).split("\n\n", 1)[1] for code in (fused, tiled)]
    forms.append(program_text(tiled.program))
    page = (Path(__file__).parent.parent / "docs" / "internals.md").read_text()
    assert re.findall(r"```text\n(.*?)\n```", page, re.DOTALL) == forms


@pytest.mark.parametrize(
    "text", ["scatter=2 scatter=5", "temporary=1:2", "tile=i:4 tile=j:8 repack=B:C", "store=S:row"]
)
def test_knobs_come_back_from_their_stored_form(text):
    assert str(Knobs.from_dict(json.loads(json.dumps(Knobs.parse(text).changed)))) == text
