"""Runs every function of an MLIR module on seeded operands, with mlir-opt and mlir-runner alone."""

import re
from pathlib import Path

import numpy as np

from autotune.language.mlir.tools import find_mlir_opt

MODULES = Path(__file__).parent / "modules"
_SIGNATURE = re.compile(r"func\.func @(\w+)\((.*)\) -> (tensor<[^>]*>)")
_TYPE = re.compile(r"tensor<([\d?x]*)xf32(, #\w+)?>")


def operands_of(module):
    """For each function: the type and the values of each argument. A dynamic extent is 12."""
    random, found = np.random.default_rng(0), {}
    for name, arguments, _ in _SIGNATURE.findall(module):
        found[name] = []
        for type in _TYPE.finditer(arguments):
            shape = [12 if extent == "?" else int(extent) for extent in type[1].split("x")]
            values = random.integers(1, 5, shape) * random.choice([-1.0, 1.0], shape)
            found[name].append((type[0], values * (random.random(shape) < (0.3 if type[2] else 1))))
    return found


def with_main(module):
    """The module, with a @main that calls each function and prints its result."""
    lines, results = [], {name: result for name, _, result in _SIGNATURE.findall(module)}
    for name, operands in operands_of(module).items():
        for number, (type, values) in enumerate(operands):
            dense, value = f"tensor<{'x'.join(map(str, values.shape))}xf32>", f"%{name}{number}"
            cast = "sparse_tensor.convert" if "#" in type else "tensor.cast"
            lines.append(f"{value}_dense = arith.constant dense<{values.tolist()}> : {dense}")
            lines.append(f"{value} = {cast} {value}_dense : {dense} to {type}")
        values = ", ".join(f"%{name}{number}" for number in range(len(operands)))
        types = ", ".join(type for type, _ in operands)
        lines.append(f"%{name} = func.call @{name}({values}) : ({types}) -> {results[name]}")
        lines.append(f"%{name}_any = tensor.cast %{name} : {results[name]} to tensor<*xf32>")
        lines.append(f"func.call @printMemrefF32(%{name}_any) : (tensor<*xf32>) -> ()")
    main = "func.func private @printMemrefF32(tensor<*xf32>)\nfunc.func @main() {\n"
    main += "\n".join([*lines, "return", "}\n"])
    return module[: module.rindex("}")] + main + "}\n" if "\nmodule" in module else module + main


def run(module):
    """What @main prints: a flat array for each call."""
    mlir_opt = find_mlir_opt()
    libraries = mlir_opt.path.resolve().parents[1] / "lib"
    shared = (str(next(libraries.glob(f"libmlir_{kind}runner_utils.so*"))) for kind in ("", "c_"))
    lowered = mlir_opt.run(module, "--sparsifier").stdout
    options = "--entry-point-result=void", f"--shared-libs={','.join(shared)}"
    printed = mlir_opt.sibling("mlir-runner").run(lowered, *options).stdout
    blocks = [block.partition("data =")[2] for block in printed.split("Unranked Memref")[1:]]
    return [np.array(re.findall(r"[-\w.+]+", block), float) for block in blocks]


def assert_same_results(module, other):
    results = run(module)
    assert results
    for ours, theirs in zip(run(other), results, strict=True):
        assert theirs.any()
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)
