"""The arguments and options that several commands share."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune import folders
from autotune.errors import DataError, Error, KernelError, located, suggestion
from autotune.language import Kernel
from autotune.language.files import kernel_files, load_kernel
from autotune.learn import generator
from autotune.ordering import Strategy, load_strategy
from autotune.ordering.strategy import BUNDLED

if TYPE_CHECKING:
    from autotune.campaigns.job import Job
    from autotune.storage.sources import Source

Command = Callable[..., Any]


class Pair(click.ParamType):
    def __init__(self, example: str) -> None:
        self.name, self._example = example, example

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self._example

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, _, text = (part.strip() for part in value.partition("="))
        if not name or not text:
            self.fail(f'"{value}" must be written like {self._example}.', param, ctx)
        return name, text


class Seconds(click.ParamType):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds <= 1e6 or math.isnan(seconds):
            self.fail(f"{value} is no number of seconds above 0 and up to a million.", param, ctx)
        return seconds


def by_name(pairs: Sequence[tuple[str, str]], option: str) -> dict[str, str]:
    table = dict(pairs)
    if clashing := [name for name, text in pairs if table[name] != text]:
        raise KernelError(f"{option} gives {clashing[0]} twice, with different values.")
    return table


@dataclass(frozen=True)
class KernelArgument:
    """KERNEL, with the options that complete or alter it."""

    text: str
    formats: dict[str, str]
    sizes: dict[str, str]
    dtype: str | None
    operation: str | None

    def each(self) -> Iterator[tuple[Kernel | Error, tuple[str, ...]]]:
        """Each kernel, or why it cannot be read, with the arguments that name it alone."""
        loaders = self._loaders()
        kernels: dict[str, Kernel | Error] = {}
        for text, load in loaders.items():
            try:
                kernels[text] = load()
            except Error as error:
                if len(loaders) == 1:
                    raise
                kernels[text] = error
        sound = [kernel for kernel in kernels.values() if isinstance(kernel, Kernel)]
        _require_known(self.formats, "--format", "tensor", [t for k in sound for t in _tensors(k)])
        _require_known(self.sizes, "--size", "loop", [loop for k in sound for loop in k.variables])
        for text, kernel in kernels.items():
            try:
                yield self._altered(kernel, text) if isinstance(kernel, Kernel) else (kernel, (text,))
            except Error as error:
                if len(loaders) == 1:
                    raise
                yield type(error)(f"{text}: {error}"), (text,)

    def one(self) -> Kernel:
        kernels = list(self.each())
        if len(kernels) > 1:
            raise KernelError(
                f'"{self.text}" names {len(kernels)} kernels. Give one, such as {kernels[0][1][0]}.'
            )
        assert isinstance(kernels[0][0], Kernel)
        return kernels[0][0]

    def _loaders(self) -> dict[str, Callable[[], Kernel]]:
        text = self.text
        if not os.path.exists(text):  # noqa: PTH110 (Path's raises on a name that is too long)
            if text.lower().startswith(generator.PREFIX):
                numbers = generator.generated_numbers(text)
                return {f"{generator.PREFIX}{n}-{n}": partial(generator.generated_kernel, n) for n in numbers}
            if re.search(r"[=\[*,]|->", text) and not text.lower().endswith((".toml", ".mlir")):
                return {text: partial(Kernel, text)}
        files = kernel_files(text)
        bundled = not os.path.exists(text)  # noqa: PTH110
        return {
            path.stem if bundled else str(path): partial(load_kernel, path, self.operation) for path in files
        }

    def _altered(self, kernel: Kernel, text: str) -> tuple[Kernel, tuple[str, ...]]:
        """Among several kernels, each takes the options that concern it."""
        formats = {tensor: format for tensor, format in self.formats.items() if tensor in _tensors(kernel)}
        sizes = {loop: size for loop, size in self.sizes.items() if loop in kernel.variables}
        options = [
            *(("--format", f"{tensor}={format}") for tensor, format in formats.items()),
            *(("--size", f"{loop}={size}") for loop, size in sizes.items()),
            *(
                (name, value)
                for name, value in [("--dtype", self.dtype), ("--operation", self.operation)]
                if value
            ),
        ]
        fields = kernel.to_dict()
        by_default = kernel.matrix == next(iter(kernel.sparse_inputs), None)
        altered = kernel.replace(
            formats={**fields["formats"], **formats},
            sizes={**kernel.sizes, **{loop: _number(size) for loop, size in sizes.items()}},
            dtype=self.dtype or kernel.dtype,
            matrix=None if by_default else fields["matrix"],
        )
        return altered, (text, *(word for option in options for word in option))


def _tensors(kernel: Kernel) -> tuple[str, ...]:
    return (*kernel.inputs, kernel.output.tensor)


def _number(text: str) -> object:
    """What is no number is passed on, for the kernel to refuse in its own words."""
    try:
        return float(text) if re.search(r"\D", text) else int(text)
    except ValueError:
        return text


def _require_known(given: dict[str, str], option: str, noun: str, known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            advice = suggestion(name, dict.fromkeys(known))
            raise KernelError(f'{option} names "{name}", which is no {noun} of the kernel. {advice}')


@contextmanager
def _mlir_in(folder: Path) -> Iterator[None]:
    """The reader of .mlir files looks in the environment, as it does for a caller in Python."""
    before = os.environ.get("AUTOTUNE_MLIR", "")
    os.environ["AUTOTUNE_MLIR"] = str(folder.resolve())
    try:
        yield
    finally:
        os.environ["AUTOTUNE_MLIR"] = before


def kernel_argument(command: Command) -> Command:
    """Gives the command one parameter, `kernel`, a KernelArgument."""

    @click.argument("kernel")
    @click.option("--format", "formats", type=Pair("A=csr"), multiple=True, help="A tensor's format.")
    @click.option("--size", "sizes", type=Pair("j=32"), multiple=True, help="A loop's extent.")
    @click.option("--dtype", metavar="f32|f64", help="The type of the values.")
    @click.option("--operation", metavar="N|NAME", help="Which operation of a .mlir file.")
    @click.option(
        "--mlir", type=click.Path(path_type=Path), metavar="DIR", help="The folder of an MLIR build."
    )
    @wraps(command)
    def with_kernel(
        kernel: str, formats: Any, sizes: Any, dtype: Any, operation: Any, mlir: Any, **rest: Any
    ) -> Any:
        if mlir:
            click.get_current_context().with_resource(_mlir_in(mlir))
        tables = by_name(formats, "--format"), by_name(sizes, "--size")
        return command(kernel=KernelArgument(kernel, *tables, dtype, operation), **rest)

    return with_kernel


input_option = click.option(
    "--input", "inputs", type=Pair("B=file"), multiple=True, help="Bind an operand to a MATRIX."
)
strategy_option = click.option(
    "--strategy",
    "strategies",
    metavar="NAME|FILE",
    multiple=True,
    help="Also this strategy: a .py plug-in or a learned .json. Repeatable.",
)
convert_option = click.option("--convert", is_flag=True, help="Add every order that needs a conversion.")


def stored_results(command: Command) -> Command:
    """Gives the command `sources`, the folders to read, and `folder`, the one to write to."""

    @click.argument("more", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
    @click.option(
        "--results",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="DIR",
        help="A results folder (default: results). Repeatable; output goes to the first.",
    )
    @click.option("--reference", is_flag=True, help="Use the bundled reference results, and each DIR.")
    @wraps(command)
    def with_folders(more: Any, results: Any, reference: bool, **rest: Any) -> Any:
        given = [*results, *more] or [Path("results")]
        sources = [folders.bundled("results") / "reference", *more] if reference else given
        return command(sources=sources, folder=given[0], **rest)

    return with_folders


def all_strategies(extra: Sequence[str]) -> list[Strategy]:
    """The bundled ones, then the user's. Where two files have one name, each goes by its path."""
    loaded = {source: load_strategy(source) for source in dict.fromkeys([*BUNDLED, *extra])}
    strategies: dict[str, Strategy] = {}
    for source, strategy in loaded.items():
        clashes = strategy.name in strategies and strategy.name not in BUNDLED
        strategies.setdefault(
            source if clashes else strategy.name, replace(strategy, name=source) if clashes else strategy
        )
    return list(strategies.values())


def mlir_folder() -> Path | None:
    return Path(folder) if (folder := os.environ.get("AUTOTUNE_MLIR")) else None


def one_source(text: str) -> Source:
    from autotune.storage.sources import resolve

    if len(found := resolve(text)) > 1:
        raise DataError(f'{text} names {len(found)} matrices. Give one, such as "{found[0].reference}".')
    return found[0]


def bound_operands(inputs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    bound = {}
    for tensor, text in by_name(inputs, "--input").items():
        with located(f"--input {tensor}"):
            bound[tensor] = one_source(text).load()
    return bound


def job_for(kernel: Kernel, matrix: str | None, inputs: Sequence[tuple[str, str]]) -> Job:
    from autotune.campaigns.campaign import data_of, default_data
    from autotune.campaigns.job import Job
    from autotune.campaigns.method import Method

    bound = bound_operands(inputs)
    data = default_data(kernel, bound) if matrix is None else data_of(one_source(matrix), bound)
    return Job(kernel, data, Method())
