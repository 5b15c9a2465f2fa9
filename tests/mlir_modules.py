"""Runs every function of an MLIR module on seeded operands, with mlir-opt and mlir-runner alone."""

import hashlib
import os
import re
import resource
import shutil
import signal
import subprocess
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pytest
from commandline import autotune as command

from autotune import ToolError
from autotune.mlir.tools import find_mlir_opt

MODULES = Path(__file__).parent / "modules"
CASES = Path(__file__).parent / "cases" / "mlir"
SPARSIFIERS = [
    f"--sparsifier=enable-runtime-library={library} vl={length}"
    for library in ("true", "false")
    for length in (0, 4)
]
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


def _limit():
    """Wrong code may loop for ever, and allocate as it goes."""
    resource.setrlimit(resource.RLIMIT_CPU, (4, 4))
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(60)
    # On a corrupt heap, LLVM's report of a crash can wait for ever on a lock.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSEGV, signal.SIGBUS])


def _output_of(tool, text, *options, **environment):
    with TemporaryFile("w+") as source, TemporaryFile("w+", errors="replace") as output:
        print(text, file=source, flush=True)
        source.seek(0)
        streams = {"stdin": source, "stdout": output, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [tool.path, *options], env=environment, preexec_fn=_limit, **streams
        ) as process:
            if process.stderr.read(1):
                process.kill()
                return None
        output.seek(0)
        return None if process.returncode else output.read()


@lru_cache(maxsize=16)
def _executed(code):
    """Kept, since many modules are lowered alike at every vector length."""
    mlir_opt = find_mlir_opt()
    libraries = mlir_opt.path.resolve().parents[1] / "lib"
    shared = (str(next(libraries.glob(f"libmlir_{kind}runner_utils.so*"))) for kind in ("", "c_"))
    options = "-O0", "--entry-point-result=void", f"--shared-libs={','.join(shared)}"
    # With this glibc overwrites what is freed, so that a later read of it shows.
    return _output_of(mlir_opt.sibling("mlir-runner"), code, *options, MALLOC_PERTURB_="85")


def lowered(module, *options):
    return _output_of(find_mlir_opt(), module, *options, "--mlir-disable-threading", "--verify-each=false")


def printed_by(module, sparsifier="--sparsifier"):
    """What @main prints. None if it cannot be compiled, crashes or hangs."""
    return (code := lowered(module, sparsifier)) and _executed(code)


def numbers_in(printed):
    return [float(word) for word in re.findall(r"-?(?:\d[\d.]*(?:e[-+]\d+)?|nan|inf)", printed)]


def results_in(printed):
    """The numbers of each array that is printed, with those that follow it."""
    return [numbers_in(block.partition("data =")[2]) for block in printed.split("Unranked Memref")[1:]]


def run(module):
    """What @main prints: a flat array for each call."""
    return list(map(np.array, results_in(printed_by(module))))


def assert_same_results(module, other):
    results = run(module)
    assert results
    for ours, theirs in zip(run(other), results, strict=True):
        assert theirs.any()
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def built_plugin(folder, kept):
    """A function that runs the pass on a module. Each source is built once, and its library put in `kept`."""
    try:
        mlir_opt = find_mlir_opt()
    except ToolError as error:
        pytest.skip(str(error))
    package = mlir_opt.path.resolve().parents[1] / "lib" / "cmake" / "mlir"
    if not package.is_dir() or not shutil.which("cmake"):
        pytest.skip("Building the plug-in takes cmake and MLIR's headers (libmlir-22-dev, llvm-22-dev).")
    command("plugin", "-o", folder)
    sources = [path.read_text() for path in sorted(folder.iterdir())]
    digest = hashlib.sha256(repr((sources, mlir_opt.path.stat().st_ctime_ns)).encode()).hexdigest()
    if not (library := kept / f"{digest}.so").exists():
        for step in (["-S", folder, "-B", folder / "b", f"-DMLIR_DIR={package}"], ["--build", folder / "b"]):
            done = subprocess.run(["cmake", *step], capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        # Another worker may be loading the same library.
        Path(shutil.copy(folder / "b" / "autotune_plugin.so", kept / f"{os.getpid()}.new")).replace(library)
    flags = f"--load-pass-plugin={library}", "--pass-pipeline=builtin.module(autotune-order-loops)"
    return lambda text, *options: mlir_opt.run(text, *flags, *options).stdout
