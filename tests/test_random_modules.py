"""Random modules, run by mlir-runner as they are, pinned, and through the plug-in.

Stock MLIR has faults of its own. Where it fails on a module, or differs from NumPy, the draw proves nothing
under those options, and is recorded as such.
"""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from mlir_modules import SPARSIFIERS, lowered, printed_by, results_in
from random_modules import RandomFunction
from test_mlir_support import needs_mlir

from autotune import Error, orders
from autotune.mlir.pinning.sites import sites_in
from autotune.mlir.tools import FUSING_PASSES

pytestmark = [needs_mlir, pytest.mark.usefixtures("here")]

SPLIT = "\n// -----\n"
ANY_OTHER_ORDER = """
from random import Random
from autotune.ordering.strategy import load_strategy

def strategy(choice):
    default = load_strategy("default").pick(choice)
    return Random({seed}).choice([c for c in choice.candidates if c != default] or [default])
"""


def operand_lines(tensor):
    """It is packed with its dimensions in the order of its levels, since MLIR is slow to compile a sort."""
    order = [int(dimension) for dimension in re.findall(r"d(\d) :", tensor.encoding)]
    stored, numbers = tensor, count()
    if order:
        encoding = re.sub(r"d\d :", lambda _: f"d{next(numbers)} :", tensor.encoding)
        stored = replace(tensor, values=tensor.values.transpose(order), encoding=encoding)
    name, plain, sized = tensor.name, stored.plain.type, replace(stored, encoding="").type
    values = stored.values.astype(float if tensor.element[0] == "f" else int).tolist()
    cast = "sparse_tensor.reinterpret_map" if order else "sparse_tensor.convert"
    return f"""
      {name}.constant = arith.constant dense<{values}> : {plain}
      {name}.copy = bufferization.alloc_tensor() copy({name}.constant) : {plain}
      {name}.sized = tensor.cast {name}.copy : {plain} to {sized}
      {name}.stored = sparse_tensor.convert {name}.sized : {sized} to {stored.type}
      {name} = {cast} {name}.stored : {stored.type} to {tensor.type}"""


def harness(function, names):
    """A @main that calls each of these copies of the function on new operands, and prints its results."""
    result = function.result
    values, types = (", ".join(getattr(t, part) for t in function.arguments) for part in ("name", "type"))
    calls = "\n".join(
        f"""%{name}:{len(function.arguments)} = call @operands() : () -> ({types})
        %{name}.result = call @{name}({", ".join(f"%{name}#{n}" for n in range(len(function.arguments)))})
            : ({types}) -> {result.type}
        call @show(%{name}.result) : ({result.type}) -> ()"""
        for name in names
    )
    dense, printer = replace(result, encoding="").type, f"@printMemref{result.element.upper()}"
    return f"""
    func.func @operands() -> ({types}) {{
      {"".join(map(operand_lines, function.arguments))}
      return {values} : {types}
    }}
    func.func private {printer}(tensor<*x{result.element}> {{bufferization.access = "read"}})
    func.func @show(%result: {result.type}) {{
      %dense = sparse_tensor.convert %result : {result.type} to {dense}
      %any = tensor.cast %dense : {dense} to tensor<*x{result.element}>
      call {printer}(%any) : (tensor<*x{result.element}>) -> ()
      {f"sparse_tensor.print %result : {result.type}" if result.encoding else ""}
      return
    }}
    func.func @main() {{
      {calls}
      return
    }}"""


def results_of(function, texts, sparsifier):
    """For each text, its result's elements and then how they are stored. None if a tool fails."""
    names = [f"f{number}" for number in range(len(texts))]
    module = "".join(text.replace("@f(", f"@{name}(") for name, text in zip(names, texts))
    results = results_in(printed_by(module + harness(function, names), sparsifier) or "")
    return results if len(results) == len(texts) else None


def alone(function, text, sparsifier):
    return (results_of(function, [text], sparsifier) or [None])[0]


def agree(result, other):
    """To the six digits that are printed."""
    return bool(result and other) and len(result) == len(other) and np.allclose(result, other, 2e-5, 1e-3)


def is_right(function, result):
    if not function.numpy_knows:
        return all(agree(result, alone(function, function.text, other)) for other in SPARSIFIERS)
    return bool(result) and agree(
        result[: function.result.values.size], function.result.values.ravel().tolist()
    )


def rewritten(function, seed, ordered):
    Path("in.mlir").write_text(function.text)
    Path("other.py").write_text(ANY_OTHER_ORDER.format(seed=seed))
    command("pin", "in.mlir", "-o", "out.mlir", "--strategy", "other.py" if seed % 4 else "adaptive")
    module = ordered(function.text, "--mlir-print-local-scope")
    inner = module[module.index("func.func") : module.rindex("}")]
    return {"pin": Path("out.mlir").read_text(), "the plug-in": inner}


def leaves_a_choice(function):
    """Whether an operation has several orders, or needs a conversion or a new number for an index."""
    with suppress(Error):
        for site in sites_in(function.text):
            found = orders(site.stand_in.kernel)
            if len(found) != 1 or found[0].convert or site.indices:
                return True
    return False


def compiles(function):
    code = lowered(function.text, "--sparsifier")
    return code is not None and "linalg.generic" not in code


def adds_to_uninitialised_memory(function):
    """Stock MLIR folds a dense copy of a sparse sum into that sum. Its result is then right only by luck."""
    fused = lowered(function.text, f"--pass-pipeline=builtin.module({FUSING_PASSES})") or ""
    empty = re.findall(r"(%\w+) = tensor\.empty\(.*\) : tensor<[^,\n]*>$", fused, re.MULTILINE)
    return any(re.search(rf'"reduction".* outs\({name} :', fused) for name in empty)


def with_new_code(function, ours):
    """Leaves out each text that is compiled to the very code of the function, or of an earlier text."""
    texts = SPLIT.join([function.text, *ours.values()])
    codes = (lowered(texts, SPARSIFIERS[-1], "--split-input-file") or "").split(SPLIT)
    if len(codes) == 1:
        return ours
    codes = [code.strip() for code in codes]
    return {way: ours[way] for number, way in enumerate(ours, 1) if codes[number] not in codes[:number]}


def test_a_random_module_computes_what_it_did(module_seed, ordered, record_property):
    drawn = map(RandomFunction, count(module_seed, 10**6))
    usable = (each for each in drawn if leaves_a_choice(each) and compiles(each))
    function = next(each for each in usable if not adds_to_uninitialised_memory(each))
    if not function.numpy_knows:
        # Only NumPy could show that stock MLIR has read the wrong loop's index.
        function = RandomFunction(function.seed, indices=False)
    ours = with_new_code(function, rewritten(function, module_seed, ordered))
    record_property("changed by", list(ours))
    for sparsifier in SPARSIFIERS if ours else ():
        together = results_of(function, [function.text, *ours.values()], sparsifier)
        if together and all(agree(together[0], result) for result in together):
            continue
        if is_right(function, stock := alone(function, function.text, sparsifier)):
            for way, text in ours.items():
                assert agree(alone(function, text, sparsifier), stock), f"{way}, {sparsifier}:\n{text}"
            continue
        record_property("stock MLIR is at fault", sparsifier)
        # Its sorter does not permute linalg.index. If that is its only fault, a pin must mend it.
        if "vl=0" not in sparsifier:
            continue
        twin = RandomFunction(function.seed, indices=False)
        if (
            twin.text != function.text
            and twin.numpy_knows
            and is_right(twin, alone(twin, twin.text, sparsifier))
        ):
            for way, text in ours.items():
                if text.count("sorted") == text.count("linalg.generic"):
                    assert is_right(function, alone(function, text, sparsifier)), (
                        f"{way}, {sparsifier}:\n{text}"
                    )
