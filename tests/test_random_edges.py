"""Random programs with index arrays and ranks, through the calls that users make, against NumPy and SciPy."""

import numpy as np
import pytest
from drawing_edges import EdgeProgram, draw_indices, draw_matrix
from drawing_matrices import arriving, pick
from drawing_surroundings import Surrounded, batches_of_seeds, checked_draws
from scipy import sparse

import autotune

pytest_generate_tests = batches_of_seeds


def test_no_schedule_changes_a_value(seeds):
    """A draw takes nearly half a second, so a run of the default length takes every third."""
    seeds = seeds if len(seeds) > 200 else seeds[::3]
    assert checked_draws(Draw(seed, WAYS[seed % len(WAYS)]) for seed in seeds)


def test_values_and_gradients_in_torch(seeds):
    pytest.importorskip("torch")
    assert checked_draws(Draw(seed, through_torch) for seed in seeds[::10])


class Draw(Surrounded):
    def __init__(self, seed, way):
        self.seed, self.way = seed, way
        self.random = random = np.random.default_rng([seed, way is through_torch])
        self.sizes = pick(random, *[(1, 12)] * 10, *[(12, 300)] * 25, *[(1025, 5000)] * 14, (66_000, 70_000))
        widths = [1, 2, 4] if self.sizes[0] > 5000 else [1, 2, 3, 7, 8, 16, 17, 40]
        self.extents = {"width": pick(random, *widths), "corners": pick(random, 1, 3, 4)}
        self.resize()
        self.program = EdgeProgram(random, self.extents)
        self.learns = way is through_torch and not self.program.is_ranked
        self.dtype = np.dtype("f8" if self.learns else pick(random, "f8", "f8", "f4"))
        self.threads = pick(random, 1, 1, 2, 3)
        self.manner = pick(random, "csr", "csr", "csc", "coo", "unsorted")
        self.operands = {}
        self.draw_again()

    def resize(self):
        sources, targets = self.random.integers(*self.sizes, 2).tolist()
        edges = max(1, int(sources * pick(self.random, 0.5, 2, 4)))
        self.extents |= {"sources": sources, "targets": pick(self.random, sources, targets)}
        self.extents |= {"edges": edges, "elements": edges // 3 + 1}

    def draw_again(self, but=()):
        for name, (sets, into) in self.program.index_arrays.items():
            if name not in but:
                shape = [self.extents[own] for own in sets]
                self.operands[name] = draw_indices(self.random, shape, self.extents[into])
        for tensor in (tensor for tensor in self.program.inputs if tensor.name not in but):
            shape = [self.extents[name] for name in tensor.sets]
            if tensor.is_sparse:
                values = draw_matrix(self.random, shape)
            else:
                # Ties and zeros would put the finite differences on a kink.
                values = self.random.integers(-6, 7, shape) / 4 + self.learns * self.random.random(shape) / 4
            self.operands[tensor.name] = values.astype(self.dtype)

    def given(self, names=None):
        return {
            name: arriving(x.tocoo(), self.manner, self.seed) if sparse.issparse(x) else x.copy()
            for name, x in self.operands.items()
            if names is None or name in names
        }

    @property
    def kernel(self):
        formats = {t.name: "csr" for t in (*self.program.inputs, *self.program.outputs) if t.is_sparse}
        return autotune.Kernel(self.program.text, formats, dtype=self.dtype)

    def check(self, results):
        results = results if self.program.outputs[1:] else [results]
        for found, right in zip(results, self.program.expected(self.operands), strict=True):
            assert found.shape == right.shape
            is_place = right.dtype.kind == "i"
            assert found.dtype == (np.int64 if is_place else self.dtype)
            slack = 0 if is_place else 2e3 * np.finfo(self.dtype).eps * max(1, abs(right).max())
            assert abs(found - right).max() <= slack
            assert not sparse.issparse(right) or found.nnz == right.nnz

    def __str__(self):
        return f"Draw {self.seed}, {self.way.__name__} in {self.dtype}: {self.program.text}, {self.extents}"


def through_evaluate(draw):
    for _ in range(2):
        draw.check(autotune.evaluate(draw.program.text, threads=draw.threads, **draw.given()))
        draw.draw_again()


def through_compile(draw):
    dynamic = pick(draw.random, None, True)
    compiled = autotune.compile(draw.kernel, draw.given(), threads=draw.threads, dynamic=dynamic)
    if dynamic:
        draw.resize()
        draw.draw_again()
    bind_and_call(draw, compiled)


def through_tune(draw):
    bind_and_call(draw, autotune.tune(draw.kernel, draw.given(), budget=0.3, threads=draw.threads))


def bind_and_call(draw, compiled):
    patterns = list(draw.kernel.patterned_inputs)
    bound = pick(draw.random, patterns, patterns, patterns[:1], [])
    call, free = compiled.bind(**draw.given(bound)), draw.operands.keys() - set(bound)
    for _ in range(2):
        draw.check(call(**draw.given(free)))
        draw.draw_again(but=bound)


def through_torch(draw):
    import torch

    from autotune.torch import Sparse, function

    def operand(x):
        if not sparse.issparse(x):
            values = torch.from_numpy(x.astype(np.int32) if x.dtype.kind == "u" else x)
            return values.requires_grad_(draw.learns and x.dtype.kind == "f")
        indices = torch.from_numpy(x.indptr), torch.from_numpy(x.indices)
        return Sparse("csr", x.shape, indices, torch.tensor(x.data, requires_grad=draw.learns))

    def array(result):
        if result.layout == torch.strided:
            return result.detach().numpy()
        entries = result.detach().to_sparse_coo().coalesce()
        return sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), shape=result.shape)

    given = {name: operand(x) for name, x in draw.operands.items()}
    bound = {name: given[name] for name in pick(draw.random, draw.kernel.patterned_inputs, ())}
    results = function(draw.program.text).bind(**bound)(**{n: x for n, x in given.items() if n not in bound})
    draw.check(tuple(map(array, results)) if isinstance(results, tuple) else array(results))
    if draw.learns:
        results = results if isinstance(results, tuple) else (results,)
        sum((r if r.layout == torch.strided else r.values()).square().sum() for r in results).backward()
        leaves = {t.name: given[t.name].values if t.is_sparse else given[t.name] for t in draw.program.inputs}
        for name, leaf in leaves.items():
            check_gradient(draw, name, leaf.grad.numpy())


def check_gradient(draw, name, gradient):
    """Of the outputs' sum of squares, along one random direction."""
    step = 1e-7 * draw.random.normal(size=gradient.shape)

    def outputs(sign):
        moved = draw.operands[name].copy()
        (moved.data if sparse.issparse(moved) else moved)[...] += sign * step
        return draw.program.expected(draw.operands | {name: moved})

    pairs = list(zip(outputs(1), outputs(-1)))
    change = sum(((above - below) * (above + below)).sum() for above, below in pairs) / 2
    rounding = 1e-14 * sum((above * above).sum() for above, _ in pairs)
    assert abs((gradient * step).sum() - change) <= 1e-4 * np.linalg.norm(gradient * step) + rounding, name


WAYS = [*[through_compile] * 23, *[through_evaluate] * 15, through_tune]
