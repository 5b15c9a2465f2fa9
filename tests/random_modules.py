"""Draws MLIR functions of up to three sparse operations, each with its operands and NumPy's result."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np

_DTYPES = {"f64": np.float64, "f32": np.float32, "i32": np.int32, "i64": np.int64}
_BODIES = ["product"] * 6 + ["sum", "factored", "difference", "copy", "copy", "index", "index"]
_BODIES += ["xor", "mixed", "least", "stored", "overlap"]


@dataclass(frozen=True)
class Tensor:
    name: str
    values: np.ndarray
    element: str
    encoding: str
    dynamic: bool

    @property
    def type(self):
        shape = "".join("?x" if self.dynamic else f"{extent}x" for extent in self.values.shape)
        return f"tensor<{shape}{self.element}{self.encoding and ', '}{self.encoding}>"

    @property
    def plain(self):
        return replace(self, encoding="", dynamic=False)


class RandomFunction:
    """`text` defines @f. Without `indices`, it has 1 wherever it would read a loop's index."""

    def __init__(self, seed, indices=True):
        self._random, self._numbers, self._indices = Random(seed), np.random.default_rng(seed), indices
        self.seed = seed
        self._element = self._random.choice(["f64", "f64", "f32", "i32", "i64"])
        self._dynamic = self._random.random() < 0.5
        self._lines, self.arguments = [], []
        self.numpy_knows = True
        """False if the result depends on MLIR's order, or on which zeros it stores."""
        self.result = None
        for _ in range(self._random.choice([1, 1, 1, 2, 2, 3])):
            self.result = self._operation(self.result)
            if self.result.values.ndim and self._random.random() < 0.25:
                self.result = self._converted(self.result)
        signature = ", ".join(f"{tensor.name}: {tensor.type}" for tensor in self.arguments)
        self._lines.append(f"return {self.result.name} : {self.result.type}")
        self.text = f"func.func @f({signature}) -> {self.result.type} {{\n" + "\n".join(self._lines) + "\n}\n"

    def _define(self, operation):
        self._lines.append(f"%v{len(self._lines)} = {operation}")
        return f"%v{len(self._lines) - 1}"

    def _constant(self, number):
        return self._define(f"arith.constant {_DTYPES[self._element](number)} : {self._element}")

    def _encoding(self, shape, is_input):
        random, rank = self._random, len(shape)
        kinds = [random.choice(["dense", "compressed"]) for _ in shape]
        if rank == 1 or random.random() < 0.85:
            kinds[-1] = "compressed" if random.random() < 0.9 else "loose_compressed"
        if rank > 1 and random.random() < 0.3:
            start, soa = random.randrange(rank - 1), ["soa"] * (random.random() < 0.5)
            middle = [f"singleton({', '.join(['nonunique', *soa])})"] * (rank - start - 2)
            kinds[start:] = ["compressed(nonunique)", *middle, "singleton" + "(soa)" * len(soa)]
        order = random.sample(range(rank), rank) if random.random() < 0.4 else range(rank)
        levels = ", ".join(f"d{dimension} : {kind}" for dimension, kind in zip(order, kinds))
        if is_input and rank == 2 and not shape[0] % 2 + shape[1] % 2 and random.random() < 0.15:
            levels = "d0 floordiv 2 : dense, d1 floordiv 2 : compressed, d0 mod 2 : dense, d1 mod 2 : dense"
        widths = ", posWidth = 32, crdWidth = 32" * (random.random() < 0.2)
        dimensions = ", ".join(f"d{dimension}" for dimension in range(rank))
        return f"#sparse_tensor.encoding<{{ map = ({dimensions}) -> ({levels}){widths} }}>"

    def _argument(self, shape, is_sparse):
        values = self._numbers.integers(1, 4, shape) * self._numbers.choice([-1, 1], shape)
        if is_sparse:
            values *= self._numbers.random(shape) < 0.5
            for axis, extent in enumerate(shape):
                np.moveaxis(values, axis, 0)[self._random.randrange(extent)] *= extent < 3
        encoding = self._encoding(shape, is_input=True) if is_sparse else ""
        name = f"%in{len(self.arguments)}"
        self.arguments.append(Tensor(name, np.asarray(values), self._element, encoding, self._dynamic))
        return self.arguments[-1]

    def _converted(self, source):
        keeps_levels = not source.encoding or self._random.random() < 0.6
        encoding = self._encoding(source.values.shape, is_input=False) if keeps_levels else ""
        target = replace(source, encoding=encoding)
        if self._reduces and not encoding:
            # MLIR would fold the conversion into the reduction, which would then add to uninitialised memory.
            source = replace(source, name=self._define(f"sparse_tensor.load {source.name} : {source.type}"))
        operation = f"sparse_tensor.convert {source.name} : {source.type} to {target.type}"
        return replace(target, name=self._define(operation))

    def _output(self, shape, is_read):
        random = self._random
        is_sparse = bool(shape) and random.random() < 0.5
        if not is_sparse and is_read and random.random() < 0.6:
            return self._argument(shape, is_sparse=False)
        encoding = self._encoding(shape, is_input=False) if is_sparse else ""
        output = Tensor("", np.zeros(shape, int), self._element, encoding, self._dynamic)
        sizes = [self._define(f"arith.constant {extent} : index") for extent in shape if self._dynamic]
        name = self._define(f"tensor.empty({', '.join(sizes)}) : {output.type}")
        if is_read and not is_sparse:
            operands = f"ins({self._constant(0)} : {self._element}) outs({name} : {output.type})"
            name = self._define(f"linalg.fill {operands} -> {output.type}")
        return replace(output, name=name)

    def _inputs(self, earlier, extents, count):
        """Each with its subscripts, and a subscript with the loops that it adds up."""
        random, loops, inputs = self._random, list(extents), []
        if earlier:
            used = random.sample(loops, earlier.values.ndim)
            extents.update(zip(used, earlier.values.shape))
            inputs.append((earlier, used))
        while len(inputs) < count:
            used = random.sample(loops, random.randint(1, min(3, len(loops))))
            if len(inputs) == count - 1:
                used += [loop for loop in loops if loop not in used and all(loop not in u for _, u in inputs)]
            elif len(used) < len(loops) and random.random() < 0.1:
                used[-1] += random.choice([loop for loop in loops if loop not in used])
            shape = [sum(extents[loop] - 1 for loop in subscript) + 1 for subscript in used]
            is_sparse = not any(tensor.encoding for tensor, _ in inputs) or random.random() < 0.3
            inputs.append((self._argument(shape, is_sparse), used))
        random.shuffle(inputs)
        return inputs

    def _operation(self, earlier):
        random = self._random
        kind, rank = random.choice(_BODIES), earlier.values.ndim if earlier else 0
        if kind in ("xor", "mixed") and self._element[0] == "f":
            kind = "product"
        count = {"copy": 1, "overlap": 2, "factored": 3}.get(kind, random.choice([1, 2, 2, 2, 3]))
        if earlier and rank < 2:
            kind, count = "product", 2
        loops = "ijkl"[: rank if earlier and count == 1 else max(rank, random.choice([2, 3, 3, 3, 4]))]
        extents = {loop: random.choice([2, 3, 4, 5, 6, 8]) for loop in loops}
        extents[random.choice(loops)] = random.choice([1, 6, 9, 16, 32])
        inputs = self._inputs(earlier, extents, count)
        kept = random.sample(loops, len(loops) if kind == "copy" else random.randint(0, min(3, len(loops))))
        self._reduces = reduces = len(kept) < len(loops)
        output = self._output([extents[loop] for loop in kept], is_read=reduces)

        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(map(' + '.join, used))})>"
            for used in (*(used for _, used in inputs), kept)
        )
        iterators = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in loops)
        names, types = (", ".join(getattr(tensor, part) for tensor, _ in inputs) for part in ("name", "type"))
        operands = f"ins({names} : {types}) outs({output.name} : {output.type})"
        one = self._constant(1)
        name = self._define(f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}")
        arguments = [f"%x{number}" for number in range(count)]
        self._lines.append(f"{operands} {{ ^bb0({self._typed(*arguments, '%old')}):")

        grid = dict(zip(loops, np.indices(tuple(extents.values()))))
        seen = [t.values[tuple(sum(grid[loop] for loop in each) for each in used)] for t, used in inputs]
        term, values = self._term(kind, arguments, seen, list(grid.values()), one)
        values = np.broadcast_to(values, tuple(extents.values()))
        values = values.transpose(
            [*map(loops.index, kept), *(loops.index(r) for r in loops if r not in kept)]
        )
        values = values.reshape(*output.values.shape, -1)
        term, values = self._reduced(kind, term, values, output, one) if reduces else (term, values[..., 0])
        self._lines.append(f"linalg.yield {term} : {self._element} }} -> {output.type}")
        return replace(output, name=name, values=np.asarray(values))

    def _typed(self, *names):
        return ", ".join(f"{name}: {self._element}" for name in names)

    def _apply(self, operation, left, right):
        suffix = self._element[0] if operation in ("add", "sub", "mul") else ""
        return self._define(f"arith.{operation}{suffix} {left}, {right} : {self._element}")

    def _region(self, operation, *arguments):
        suffix = self._element[0] if operation in ("add", "mul") else ""
        step = f"%z = arith.{operation}{suffix} {arguments[0]}, {arguments[-1]} : {self._element}"
        return f"{{ ^bb0({self._typed(*arguments)}): {step} sparse_tensor.yield %z : {self._element} }}"

    def _term(self, kind, names, seen, indices, one):
        """What the body computes from its inputs at each point: its name, and its values."""
        element, term, values = self._element, names[0], seen[0]
        if kind == "overlap":
            regions = f"overlap={self._region('mul', '%p', '%q')} left={{}} right={{}}"
            types = f"{element}, {element} to {element}"
            return self._define(f"sparse_tensor.binary %x0, %x1 : {types} {regions}"), seen[0] * seen[1]
        for number, (name, other) in enumerate(zip(names[1:], seen[1:])):
            adds = kind == "sum" or (kind == "factored" and not number)
            term = self._apply("add" if adds else "mul", term, name)
            values = values + other if adds else values * other
        if kind == "stored":
            regions = f"present={self._region('mul', '%p')} absent={{}}"
            return self._define(f"sparse_tensor.unary {term} : {element} to {element} {regions}"), values**2
        if kind == "index":
            loop, factor = self._random.randrange(len(indices)), one
            if self._indices:
                index = self._define(f"linalg.index {loop} : index")
                whole = element if element[0] == "i" else "i32"
                factor = self._define(f"arith.index_cast {index} : index to {whole}")
                factor = (
                    factor if whole == element else self._define(f"arith.sitofp {factor} : i32 to {element}")
                )
            return self._apply("mul", term, factor), values * (indices[loop] if self._indices else 1)
        return term, values

    def _reduced(self, kind, term, values, output, one):
        self.numpy_knows &= kind not in ("mixed", "least")
        if kind == "mixed":
            return self._apply("xori", self._apply("add", "%old", term), term), output.values
        if kind == "least":
            region = self._region("minimumf" if self._element[0] == "f" else "minsi", "%p", "%q")
            operation = f"sparse_tensor.reduce %old, {term}, {one} : {self._element} {region}"
            return self._define(operation), output.values
        if kind == "xor":
            return self._apply("xori", "%old", term), output.values ^ np.bitwise_xor.reduce(values, -1)
        if kind == "difference":
            return self._apply("sub", "%old", term), output.values - values.sum(-1)
        return self._apply("add", "%old", term), output.values + values.sum(-1)
