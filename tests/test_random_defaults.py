"""Random programs on structured matrices, through the calls that users make, against NumPy."""

import re
from itertools import count

import numpy as np
import pytest
from drawing_matrices import arriving, draw_pattern, draw_values, matrix_on, pick
from drawing_pipelines import Entries, Pipeline, Rows
from drawing_schedules import OF_SWEEPS
from drawing_surroundings import Surrounded, batches_of_seeds, checked_draws
from scipy import sparse

import autotune
from autotune.codegen import cpu
from autotune.compiler.knobs import KNOBS
from autotune.storage.value_forms import FORMS

FORMATS = ("dcsr", "bsr", "sliced", "diagonals", "columns", "stripes", "tiles", "reordered")

pytest_generate_tests = batches_of_seeds


def test_no_schedule_changes_a_value(seeds):
    chosen = checked_draws(Draw(seed, WAYS[seed % len(WAYS)]) for seed in seeds)
    wanted = (
        {*KNOBS, *FORMATS, *FORMS} - OF_SWEEPS - ({"vector_bits"} if cpu.host().vector_bits <= 256 else set())
    )
    assert len(seeds) < 200 or not wanted - chosen.keys(), f"Never chosen: {wanted - chosen.keys()}"


def test_no_schedule_changes_a_value_in_torch(seeds):
    pytest.importorskip("torch")
    assert checked_draws(Draw(seed, through_torch) for seed in seeds[::10])


class Draw(Surrounded):
    def __init__(self, seed, way):
        self.seed, self.way = seed, way
        self.random = random = np.random.default_rng([seed, way is through_torch])
        self.is_huge = seed % 397 == 100
        sizes = random.choice([(4, 300), (1025, 5000), (66_000, 70_000)], p=[0.66, 0.3, 0.04])
        extents = random.integers(*((400_000, 600_000) if self.is_huge else sizes), pick(random, 1, 1, 1, 2))
        widths = random.choice([1, 2, 3, 4] if extents[0] > 5000 else [1, 2, 3, 7, 8, 12, 16, 17, 32, 40], 2)
        self.dtype = np.dtype(pick(random, *["f8"] * 6, "f4", "f4", "c16", "i8"))
        self.threads = pick(random, 1, 1, 1, 2, 3)
        kind = self.dtype.kind
        while True:
            self.pipeline = Pipeline(random, extents.tolist(), widths.tolist(), kind != "c", kind != "i")
            self.pipeline.draw(pick(random, 1, 1, 1, 2, 2, 3))
            if way.accepts(self.pipeline) and (not self.is_huge or self.pipeline.is_light):
                break
        # An infinity for a NaN would make a finite difference only once it is divided by or compared.
        infinite = kind == "f" and (self.pipeline.is_linear or not self.pipeline.regroups)
        zeros, others = [0.0, -0.0], [np.nan, *[np.inf, -np.inf] * infinite]
        self.specials = pick(random, [], zeros, *[others, zeros + others] * 2 * (kind != "i"))
        self.patterns = {}
        self.operands = {name: self.operand(name, *own) for name, own in self.pipeline.operands.items()}
        manners = "csr", "csr", "csr", "csr", "csr", "csc", "coo", "unsorted", "duplicates"
        self.manners = {name: pick(random, *manners) for name in self.patterns}

    def operand(self, name, shape, is_sparse):
        """A sparse one keeps its pattern when it is drawn again."""
        random, specials = self.random, pick(self.random, [], self.specials)
        if not is_sparse:
            values = draw_values(
                random, int(np.prod(shape)), self.dtype, specials, pick(random, "any", "bytes")
            )
            return values.reshape(shape)
        if name not in self.patterns:
            symmetric = shape[0] == shape[1] and random.random() < 0.4
            self.patterns[name] = draw_pattern(random, shape, symmetric), symmetric
        pattern, symmetric = self.patterns[name]
        return matrix_on(random, pattern, shape, self.dtype, specials, symmetric and random.random() < 0.9)

    def draw_again(self, names):
        self.operands |= {name: self.operand(name, *self.pipeline.operands[name]) for name in names}

    def given(self, names=None):
        return {
            name: arriving(x, self.manners[name], self.seed) if sparse.issparse(x) else x.copy()
            for name, x in self.operands.items()
            if names is None or name in names
        }

    @property
    def outputs(self):
        return [name for name in self.pipeline.results if self.pipeline.text.count(f"{name}[") == 1]

    @property
    def kernel(self):
        formats = {name: "csr" for name in self.outputs if self.pipeline.results[name].is_sparse}
        return autotune.Kernel(self.pipeline.text, formats, dtype=self.dtype)

    def check(self, results):
        expected = self.pipeline.expected(self.operands)
        steps = [*expected.values(), *self.without_cancellation()]
        for name, result in zip(self.outputs, results if self.outputs[1:] else [results], strict=True):
            self.compare(result, expected[name], steps)

    def without_cancellation(self):
        """A·x − Aᵀ·x is zero for a symmetric A, but rounds as it would with other signs."""
        flipped, random = {}, np.random.default_rng(self.seed)
        for name in self.patterns if self.pipeline.is_linear else ():
            flipped[name] = self.operands[name].copy()
            flipped[name].data[random.random(flipped[name].nnz) < 0.5] *= -1
        return self.pipeline.expected(self.operands | flipped).values() if flipped else ()

    def compare(self, found, right, steps=()):
        assert found.dtype == self.dtype
        if isinstance(right, Entries):
            entries = found.tocoo()
            found = Entries(found.shape, *entries.coords, entries.data)
            found = found.where(np.argsort(found.keys))
            np.testing.assert_array_equal(found.keys, right.keys, "The entries differ")
            found = found.values
        found, finite = np.reshape(found, right.values.shape), np.isfinite(right.values)
        np.testing.assert_array_equal(np.isfinite(found), finite, "Other elements are finite")
        if self.dtype.kind == "f" and not self.pipeline.regroups:
            np.testing.assert_array_equal(found[~finite], right.values[~finite])
        largest = max(np.abs(s.values[np.isfinite(s.values)]).max(initial=1) for s in (right, *steps))
        # Few elements may all be small by cancellation.
        slack = 0 if self.dtype.kind == "i" else np.finfo(self.dtype).eps * (3e3 if finite.sum() > 3 else 1e5)
        np.testing.assert_allclose(found[finite], right.values[finite], rtol=0, atol=slack * largest)

    def __str__(self):
        shapes = {name: (x.shape, self.manners.get(name)) for name, x in self.operands.items()}
        return f"Draw {self.seed}, {self.way.__name__} in {self.dtype}: {self.pipeline.text} on {shapes}"


def accepting(condition):
    def marked(way):
        way.accepts = condition
        return way

    return marked


def is_a_product(pipeline):
    return re.fullmatch(r"\w+\[[\w,]*] = \w+\[[\w,]*]( \* \w+\[[\w,]*])*", pipeline.text)


@accepting(lambda pipeline: True)
def through_evaluate(draw):
    for _ in range(2):
        draw.check(autotune.evaluate(draw.pipeline.text, threads=draw.threads, **draw.given()))
        draw.draw_again(draw.operands)


@accepting(is_a_product)
def through_einsum(draw):
    (_, output), *factors = re.findall(r"(\w+)\[([\w,]*)]", draw.pipeline.text)
    numbers, fresh, given = {}, count(), draw.given()

    def numbered(loops):
        return [numbers.setdefault(loop, next(fresh)) for loop in loops.split(",") if loop]

    arguments = [part for name, loops in factors for part in (given[name], numbered(loops))]
    draw.check(autotune.einsum(*arguments, numbered(output), threads=draw.threads))


@accepting(lambda pipeline: True)
def through_compile(draw):
    dynamic = pick(draw.random, None, None, True)
    compiled = autotune.compile(draw.kernel, draw.given(), threads=draw.threads, dynamic=dynamic)
    bind_and_update(draw, compiled)


@accepting(lambda pipeline: len(pipeline.statements) <= 2)
def through_tune(draw):
    compiled = autotune.tune(draw.kernel, draw.given(), budget=0.5, threads=draw.threads)
    draw.check(compiled(**draw.given()))
    bind_and_update(draw, compiled)


def bind_and_update(draw, compiled):
    if not draw.is_huge and draw.random.random() < 0.25:
        # Other matrices than those that the schedule was chosen for.
        draw.patterns.clear()
        draw.draw_again(draw.operands)
    bound = pick(
        draw.random, list(draw.patterns), [name for name in draw.operands if name not in draw.outputs]
    )
    call, free = compiled.bind(**draw.given(bound)), draw.operands.keys() - set(bound)
    draw.check(call(**draw.given(free)))
    draw.draw_again(sorted(free))
    draw.check(call(**draw.given(free)))
    if draw.random.random() < 0.6:
        draw.draw_again(draw.patterns)
        call.update(**{name: pick(draw.random, x, x.data) for name, x in draw.given(draw.patterns).items()})
        draw.check(call(**draw.given(free)))


@accepting(lambda pipeline: re.fullmatch(r"R0\[i(,j)?] = A0\[\w,\w] \* X1\[k(,j)?]", pipeline.text))
def through_operator(draw):
    op = autotune.operator(draw.given()["A0"], threads=draw.threads)
    transposed = "A0[k" in draw.pipeline.text
    side, ones = op.T if transposed else op, np.ones(op.shape[transposed], draw.dtype)
    draw.check(side @ draw.operands["X1"])
    (product,) = op._matrix.products.values()
    for _ in range(pick(draw.random, 1, 1, 2)):
        product._specialise(for_good=product._is_planned)
    for _ in range(3):
        draw.check(side @ draw.operands["X1"])
        if draw.random.random() < 0.3:
            # A product that has not switched reads another copy of the values.
            matrix = draw.operands["A0"].T if transposed else draw.operands["A0"]
            draw.compare(ones @ side, Rows(ones @ matrix, None))
        draw.draw_again(draw.operands)
        op.update(draw.given()["A0"].data)


@accepting(through_operator.accepts)
def through_accelerate(draw):
    X = autotune.accelerate(draw.given()["A0"], threads=draw.threads)
    side = X.T if "A0[k" in draw.pipeline.text else X
    for _ in range(2):
        draw.check(side @ draw.operands["X1"])
        draw.draw_again(draw.operands)
        X.update(draw.given()["A0"])


@accepting(lambda pipeline: True)
def through_torch(draw):
    import torch

    import autotune.torch

    def tensor(x):
        if not sparse.issparse(x):
            return torch.from_numpy(x)
        entries = x.tocoo()
        indices = torch.from_numpy(np.stack(entries.coords).astype(np.int64))
        return autotune.torch.Sparse("coo", x.shape, indices, torch.from_numpy(entries.data))

    def array(result):
        if result.layout == torch.strided:
            return result.detach().numpy()
        entries = result.detach().to_sparse_coo().coalesce()
        return sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), shape=result.shape)

    text, given = draw.pipeline.text, {name: tensor(x) for name, x in draw.given().items()}
    once = [name for name in given if name.startswith("X") and text.count(f"{name}[") == 1]
    is_affine = once and ";" not in text and draw.pipeline.is_linear and not draw.specials
    if learns := is_affine and draw.dtype == float:
        given[name := pick(draw.random, *once)].requires_grad_()
    results = autotune.torch.function(text)(**given)
    draw.check(tuple(map(array, results)) if draw.outputs[1:] else array(results))
    if learns and results.layout == torch.strided:
        weights, step = draw.random.normal(size=results.shape), draw.random.normal(size=given[name].shape)
        results.backward(torch.from_numpy(weights))
        before, after = (
            draw.pipeline.expected(draw.operands | {name: draw.operands[name] + own})["R0"].values.ravel()
            for own in (0, step)
        )
        change, scale = weights.ravel() @ (after - before), np.abs([before, after]).sum()
        assert abs((given[name].grad.numpy() * step).sum() - change) <= 1e-12 * scale


WAYS = [
    *[through_compile] * 19,
    *[through_operator] * 11,
    *[through_accelerate] * 3,
    *[through_evaluate] * 10,
    *[through_einsum] * 6,
    through_tune,
]
