"""The arguments and options that several commands share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune import folders
from autotune.errors import DataError, Error, KernelError, located, suggestion, warn
from autotune.frozen import frozen, replace
from autotune.kernel_files import kernel_files, load_kernel
from autotune.lab import generator
from autotune.language.kernel import Kernel
from autotune.language.types import TYPES
from autotune.mlir.tools import FOLDER_VARIABLE
from autotune.ordering.strategy import BUNDLED, Strategy, load_strategy

if TYPE_CHECKING:
    from autotune.lab.campaigns.job import Job
    from autotune.storage.sources import Source

Command = Callable[..., Any]


class Pair(click.ParamType):
    def __init__(self, example: str) -> None:
        self.name = example

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, _, text = (part.strip() for part in value.partition("="))
        if not name or not text:
            self.fail(f'"{value}" must be written like {self.name}.', param, ctx)
        return name, text


class Seconds(click.ParamType):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds <= 1e6:
            self.fail(f"{value} is no number of seconds above 0 and up to a million.", param, ctx)
        return seconds


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator for several options, which the help lists in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def given(parameter: str) -> bool:
    """Whether the user gave this option of the running command."""
    source = click.get_current_context().get_parameter_source(parameter)
    return source is click.core.ParameterSource.COMMANDLINE


def flag(parameter: str) -> str:
    """How an option of the running command is written."""
    return next(p.opts[-1] for p in click.get_current_context().command.params if p.name == parameter)


def warn_if_given(parameter: str, reason: str) -> None:
    """No option is ignored in silence. Scripts may rely on a command, so this is no error."""
    if given(parameter):
        warn(f"{flag(parameter)} has no effect, since {reason}.")


def by_name(pairs: Sequence[tuple[str, str]], option: str) -> dict[str, str]:
    table = dict(pairs)
    if clashing := [name for name, text in pairs if table[name] != text]:
        raise KernelError(f"{option} gives {clashing[0]} twice, with different values.")
    return table


@frozen
class KernelArgument:
    """KERNEL, with the options that complete or alter it."""

    text: str
    formats: dict[str, str]
    sizes: dict[str, str]
    dtype: str | None
    operation: str | None
    types: dict[str, str]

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
        tensors = [tensor for kernel in sound for tensor in kernel.tensors]
        loops = [loop for kernel in sound for loop in kernel.variables_by_name]
        require_known(self.formats, "--format", "tensor of the kernel", tensors)
        require_known(self.types, "--type", "tensor of the kernel", tensors)
        require_known(self.sizes, "--size", "loop of the kernel", loops)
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

    @property
    def reads_mlir(self) -> bool:
        behind = _file_behind(self.text) or ()
        return any(str(text).lower().endswith(".mlir") for text in (*self._loaders(), *behind))

    def _loaders(self) -> dict[str, Callable[[], Kernel]]:
        text = self.text
        if not os.path.exists(text):  # noqa: PTH110 (Path's raises on a name that is too long)
            if generated := generator.named_kernels(text):
                return generated
            if re.search(r"[=\[*,]|->", text) and not text.lower().endswith((".toml", ".mlir")):
                return {text: partial(Kernel, text)}
        try:
            files = kernel_files(text)
        except KernelError:
            if not (named := _file_behind(text)):
                raise
            return {text: partial(load_kernel, named[0], self.operation or named[1])}
        bundled = not os.path.exists(text)  # noqa: PTH110
        return {
            path.stem if bundled else str(path): partial(load_kernel, path, self.operation) for path in files
        }

    def _altered(self, kernel: Kernel, text: str) -> tuple[Kernel, tuple[str, ...]]:
        """Among several kernels, each takes the options that concern it."""
        formats = {tensor: format for tensor, format in self.formats.items() if tensor in kernel.tensors}
        sizes = {loop: size for loop, size in self.sizes.items() if loop in kernel.variables_by_name}
        types = {tensor: type for tensor, type in self.types.items() if tensor in kernel.tensors}
        options = [
            *(("--type", f"{tensor}={type}") for tensor, type in types.items()),
            *(("--format", f"{tensor}={format}") for tensor, format in formats.items()),
            *(("--size", f"{loop}={size}") for loop, size in sizes.items()),
            *(
                (name, value)
                for name, value in [("--dtype", self.dtype), ("--operation", self.operation)]
                if value
            ),
        ]
        fields = kernel.to_dict()
        by_default = kernel.matrix == kernel.default_matrix
        altered = kernel.replace(
            formats={**fields["formats"], **formats},
            sizes={**kernel.sizes, **{loop: _number(size) for loop, size in sizes.items()}},
            dtype=self.dtype or kernel.dtype,
            types={**kernel.types, **types},
            matrix=None if by_default else fields["matrix"],
        )
        return altered, (text, *(word for option in options for word in option))


def _file_behind(name: str) -> tuple[str, str | None] | None:
    """The file and operation that a printed name stands for: `stem`, or `stem-2` for one of several."""
    stem, _, number = name.rpartition("-")
    choices: list[tuple[str, str | None]] = [(f"{name}.toml", None), (f"{name}.mlir", None)]
    if number.isdecimal():
        choices.append((f"{stem}.mlir", number))
    return next((choice for choice in choices if os.path.isfile(choice[0])), None)  # noqa: PTH113


def _number(text: str) -> object:
    """What is no number is passed on, for the kernel to refuse in its own words."""
    try:
        return float(text) if re.search(r"\D", text) else int(text)
    except ValueError:
        return text


def require_known(given: Iterable[str], option: str, noun: str, known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            advice = suggestion(name, dict.fromkeys(known))
            raise KernelError(f'{option} names "{name}", which is no {noun}. {advice}')


def _set_mlir_folder(context: click.Context, parameter: click.Parameter, folder: Path | None) -> None:
    """The reader of .mlir files looks in the environment, as it does for a caller in Python."""
    if folder:
        before = os.environ.get(FOLDER_VARIABLE, "")
        context.call_on_close(lambda: os.environ.update({FOLDER_VARIABLE: before}))
        os.environ[FOLDER_VARIABLE] = str(folder.resolve())


mlir_option = click.option(
    "--mlir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    callback=_set_mlir_folder,
    expose_value=False,
    help=f"Use the MLIR build in this folder. By default, ${FOLDER_VARIABLE}'s or the one on PATH.",
)


def _uses_mlir(kernel: KernelArgument, options: dict[str, Any]) -> bool:
    """To read the kernel, to check an exported module, or as the back end that is asked for an order."""
    is_decided = options.get("order") is not None or options.get("strategy")
    writes = str(options.get("output")).lower().endswith(".mlir")
    return kernel.reads_mlir or writes or (options.get("backend") == "mlir" and not is_decided)


def kernel_argument(command: Command) -> Command:
    """Gives the command one parameter, `kernel`, a KernelArgument."""

    @click.argument("kernel")
    @click.option(
        "--format",
        "formats",
        type=Pair("A=csr"),
        multiple=True,
        help="Store a tensor in this format. Repeatable; by default, the kernel's own or dense.",
    )
    @click.option(
        "--size",
        "sizes",
        type=Pair("j=32"),
        multiple=True,
        help="Give a loop this extent, unless the data has one. Repeatable; by default, the kernel's own.",
    )
    @click.option(
        "--dtype",
        metavar="TYPE",
        help="Compute in this type, such as f32. By default, the kernel's own or f64.",
    )
    @click.option(
        "--type",
        "types",
        type=Pair("A=f16"),
        multiple=True,
        help="Keep a tensor in this type in memory. Repeatable; by default, the kernel's own or --dtype.",
    )
    @click.option(
        "--operation",
        metavar="N|NAME",
        help="Read this operation of a .mlir file, by number or function. By default it must have only one.",
    )
    @mlir_option
    @wraps(command)
    def with_kernel(
        kernel: str, formats: Any, sizes: Any, dtype: Any, types: Any, operation: Any, **rest: Any
    ) -> Any:
        tables = by_name(formats, "--format"), by_name(sizes, "--size")
        argument = KernelArgument(kernel, *tables, dtype, operation, by_name(types, "--type"))
        if operation and not argument.reads_mlir:
            warn_if_given("operation", "the kernel is no .mlir file")
        if given("mlir") and not _uses_mlir(argument, rest):
            warn_if_given("mlir", "MLIR neither reads, times nor checks anything here")
        return command(kernel=argument, **rest)

    return with_kernel


backend_option = partial(
    click.option, "--backend", type=click.Choice(["llvm", "mlir"], False), default="llvm", show_default=True
)
"""Each command gives its own `help`."""
input_option = click.option(
    "--input",
    "inputs",
    type=Pair("B=file"),
    multiple=True,
    help="Take this operand from a MATRIX. Repeatable; by default it is generated from a fixed seed.",
)
strategy_option = click.option(
    "--strategy",
    "strategies",
    metavar="NAME|FILE",
    multiple=True,
    help="Add a .py plug-in or a learned .json to the bundled strategies. Repeatable.",
)
convert_option = click.option(
    "--convert",
    is_flag=True,
    help="Add every order that needs a conversion. By default only those that a strategy picks.",
)
budget_option = click.option(
    "--budget", type=Seconds(), help="Let a search take this long; 5 s by default. Implies --tune."
)


def stored_results(command: Command) -> Command:
    """Gives the command `sources`, the folders to read, and `folder`, the one to write to."""

    @click.argument("more", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
    @click.option(
        "--results",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="DIR",
        help="Read this folder; by default, results. Repeatable; output goes to the first.",
    )
    @click.option(
        "--reference",
        is_flag=True,
        help="Read the bundled reference results and each DIR, instead of --results.",
    )
    @wraps(command)
    def with_folders(more: Any, results: Any, reference: bool, **rest: Any) -> Any:
        named = [*results, *more] or [Path("results")]
        sources = [folders.bundled("results") / "reference", *more] if reference else named
        for unread in results[1:] if reference else ():
            warn(f"--results {unread} has no effect with --reference. To read it too, leave out --results.")
        return command(sources=sources, folder=named[0], **rest)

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
    return Path(folder) if (folder := os.environ.get(FOLDER_VARIABLE)) else None


def one_source(text: str) -> Source:
    from autotune.storage.sources import resolve

    if len(found := resolve(text)) > 1:
        raise DataError(f'{text} names {len(found)} matrices. Give one, such as "{found[0].reference}".')
    return found[0]


def bound_operands(inputs: Sequence[tuple[str, str]], kernels: Sequence[Kernel] = ()) -> dict[str, Any]:
    bound = {}
    for tensor, text in by_name(inputs, "--input").items():
        # A file is read as float64 by default, which holds only the smaller of these integers.
        wide = {kernel.type_of(tensor).name for kernel in kernels if tensor in kernel.inputs} == {"i64"}
        with located(f"--input {tensor}"):
            bound[tensor] = one_source(text).load(TYPES["i64"].numpy if wide else None)
    return bound


def job_for(kernel: Kernel, matrix: str | None, inputs: Sequence[tuple[str, str]]) -> Job:
    from autotune.lab.campaigns.campaign import data_of, default_data
    from autotune.lab.campaigns.job import Job
    from autotune.lab.campaigns.method import Method

    bound = bound_operands(inputs, [kernel])
    data = default_data(kernel, bound) if matrix is None else data_of(one_source(matrix), bound)
    return Job(kernel, data, Method())
