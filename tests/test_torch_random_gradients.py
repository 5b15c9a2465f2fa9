"""Gradients of random programs with index arrays and ranks, against differences of plain loops."""

from itertools import count

import numpy as np
import pytest
from brute_force import BruteForce
from drawing_indexed import IndexedDrawing
from drawing_programs import draw_program
from drawing_surroundings import batches_of_seeds
from scipy import sparse

from autotune import KernelError, LimitError

torch = pytest.importorskip("torch")

from autotune.torch import Sparse, function  # noqa: E402

pytest_generate_tests = batches_of_seeds
STEP = 1e-6


def test_a_gradient_is_the_slope_along_a_random_direction(seeds):
    """A draw takes about two seconds, so a run of the default length takes few."""
    checked = [seed for seed in (seeds if len(seeds) > 200 else seeds[:8]) if is_checked(seed)]
    assert checked


def small_real_program(seed):
    for attempt in count():
        program = draw_program(seed * 1000 + attempt, False, IndexedDrawing)
        kernel = program.kernel
        is_real = kernel.dtype == "f64" and set(kernel.types) <= set(kernel.index_arrays)
        is_plain = not any(s.adds for s in kernel.statements) and not any(
            f.pads for f in kernel.formats.values()
        )
        if is_real and is_plain and len(kernel.accesses) <= 5 and len(kernel.lookups) <= 3:
            return program


def is_checked(seed):
    """False where the program has no finite, varying result, or its gradient is refused."""
    try:
        return has_the_right_gradient(seed)
    except LimitError:
        return False
    except KernelError as refusal:
        if "has no loop order" not in str(refusal):
            raise
        return False


def has_the_right_gradient(seed):
    program, random = small_real_program(seed), np.random.default_rng(seed)
    kernel, operands = program.kernel, dict(program.operands)
    leaves, given = {}, {name: torch.tensor(operands[name].astype("i8")) for name in kernel.index_arrays}
    for name in (name for name in kernel.inputs if name not in kernel.index_arrays):
        if name in kernel.formats:
            operands[name] = x = sparse.coo_array(operands[name], copy=True)
            x.sum_duplicates()
            leaves[name] = torch.tensor(random.uniform(0.3, 1.5, x.nnz), requires_grad=True)
            given[name] = Sparse("coo", x.shape, (torch.tensor(np.array(x.coords, "i8")),), leaves[name])
        else:
            values = random.uniform(0.3, 1.5, operands[name].shape)
            leaves[name] = given[name] = torch.tensor(values, requires_grad=True)

    results = function(kernel)(**given)
    results = [r.to_dense() for r in (results if isinstance(results, tuple) else [results])]
    found = torch.cat([result.ravel().double() for result in results])
    if not (found.requires_grad and found.isfinite().all()):
        return False
    weights = random.normal(size=len(found))
    loss = found @ torch.tensor(weights)
    gradients = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
    direction = {name: random.normal(size=leaf.shape) for name, leaf in leaves.items()}

    def by_plain_loops(step):
        moved = {
            name: np.asarray(leaf.detach().numpy() + step * direction[name]) for name, leaf in leaves.items()
        }
        for name in moved.keys() & kernel.formats.keys():
            moved[name] = sparse.coo_array((moved[name], operands[name].coords), operands[name].shape)
        return BruteForce(program.problem, operands | moved)

    ends = [by_plain_loops(step) for step in (STEP, -STEP)]
    above, below = (np.concatenate([np.ravel(output.values) for output in end.outputs]) for end in ends)
    slope = (above.astype(float) - below) @ weights / (2 * STEP)
    derived = sum((gradient.numpy() * direction[name]).sum() for name, gradient in zip(leaves, gradients))
    # Behind an infinite intermediate, the chain rule multiplies it by zero.
    if not all(np.isfinite(tensor.values).all() for tensor in ends[0].tensors.values()):
        return False
    slack = 1e-4 * (1 + abs(slope)) + 1e-8 * found.abs().sum().item()
    assert abs(derived - slope) <= slack, f"Draw {seed}: {kernel}"
    return True
