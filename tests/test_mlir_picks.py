"""Random kernels, written as MLIR here, get the same picks from us and from mlir-opt."""

import os
import re
from random import Random

import pytest
from test_mlir_support import needs_mlir

from autotune.mlir.reading.reader import read_mlir
from autotune.mlir.tools import MlirError, find_mlir_opt
from autotune.ordering import Choice
from autotune.ordering.strategy import load_strategy

# Set AUTOTUNE_TEST_SEED for other kernels.
SEED = int(os.environ.get("AUTOTUNE_TEST_SEED", "2718"))


def random_module(random):
    """Loop n has the extent n + 2, which identifies it once mlir-opt has renamed and permuted the loops."""
    count = random.randint(2, 5)
    inputs = []
    while {loop for loops in inputs for loop in loops} != set(range(count)):
        inputs = [
            random.sample(range(count), random.randint(1, min(count, 3))) for _ in range(random.randint(2, 3))
        ]
    output = random.sample(range(count), random.randint(0, min(count, 3)))
    chances = [1] + [0.5] * (len(inputs) - 1) + [0.25]
    types = [tensor_type(random, loops, chance) for loops, chance in zip([*inputs, output], chances)]
    dimensions = ", ".join(f"d{loop}" for loop in range(count))
    maps = [
        f"affine_map<({dimensions}) -> ({', '.join(f'd{n}' for n in loops)})>" for loops in [*inputs, output]
    ]
    iterators = ['"parallel"' if loop in output else '"reduction"' for loop in range(count)]
    numbers = range(len(inputs))
    products = "".join(
        f"%p{n} = arith.mulf %{'p' if n > 1 else 'e'}{n - 1}, %e{n} : f64\n" for n in numbers[1:]
    )
    # Converting an operand needs the bufferization dialect, which alloc_tensor loads.
    return f"""func.func @f({", ".join(f"%T{n}: {types[n]}" for n in numbers)}) -> {types[-1]} {{
      %Z = bufferization.alloc_tensor() : {types[-1]}
      %0 = linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(iterators)}]}}
          ins({", ".join(f"%T{n}" for n in numbers)} : {", ".join(types[:-1])}) outs(%Z : {types[-1]}) {{
      ^bb0({"".join(f"%e{n}: f64, " for n in numbers)}%old: f64):
        {products}
        %sum = arith.addf %old, %p{numbers[-1]} : f64
        linalg.yield %sum : f64
      }} -> {types[-1]}
      return %0 : {types[-1]}
    }}"""


def tensor_type(random, loops, chance):
    shape = "".join(f"{loop + 2}x" for loop in loops) + "f64"
    if not loops or random.random() >= chance:
        return f"tensor<{shape}>"
    names = list("abc"[: len(loops)])
    kinds = [random.choice(["dense", "compressed"]) for _ in names[1:]] + ["compressed"]
    levels = ", ".join(f"{name} : {kind}" for name, kind in zip(random.sample(names, len(names)), kinds))
    return f"tensor<{shape}, #sparse_tensor.encoding<{{map = ({', '.join(names)}) -> ({levels})}}>>"


def mlir_pick(text, strategy):
    """The order and the number of conversions, or None where MLIR gives up."""
    try:
        printed = (
            find_mlir_opt().run(text, f"--sparse-reinterpret-map=loop-ordering-strategy={strategy}").stdout
        )
    except MlirError:
        return None
    if "sorted = true" not in printed:
        return None
    aliases = dict(re.findall(r"(#map\d*) = affine_map<.* -> \((.*)\)>", printed))
    generic = re.search(r"linalg\.generic.*", printed)[0]
    extents = {}
    for alias, shape in zip(re.findall(r"#map\d*", generic), re.findall(r"tensor<([\dx]*)f64", generic)):
        extents |= dict(zip(re.findall(r"d\d", aliases[alias]), shape.split("x")))
    order = tuple(f"d{int(extents[loop]) - 2}" for loop in sorted(extents))
    return order, printed.count("sparse_tensor.convert")


@needs_mlir
@pytest.mark.parametrize("number", range(30))
def test_our_picks_are_those_of_mlir(number):
    text = random_module(Random(f"{SEED}-{number}"))
    kernel = read_mlir(text, "random")
    for strategy in ("default", "dense-outer"):
        ours = load_strategy(strategy).pick(Choice(kernel))
        assert (ours and (ours.order, len(ours.convert))) == mlir_pick(text, strategy), text
