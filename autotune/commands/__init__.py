"""The command line: one thin click command a file, each imported only when it is called."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from autotune import Error, __version__
from autotune.commands.streams import guarded_output, plain_warnings

_SUMMARIES = {
    "run": "Compile, check, time and rank every loop order.",
    "orders": "List the candidates and each strategy's pick.",
    "show": "Print one candidate as its nest tree, loops, LLVM IR or assembly.",
    "learn": "Fit the learned strategies to stored results.",
    "report": "Score strategies on stored results; write plots and a page.",
    "compare": "Show how two results folders differ; gate CI on it.",
    "export": "Write the winner as MLIR, an object file or LLVM IR.",
    "pin": "Pin a loop order on each sparse operation of an MLIR module.",
    "plugin": "Write the static rule as a pass plug-in for mlir-opt.",
    "fetch": "Search the SuiteSparse index and download matrices.",
}


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        return getattr(import_module(f"autotune.commands.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _plain_messages():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_messages():
            return super().invoke(ctx)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """What the user can put right is a line on standard error, never a traceback."""
    try:
        with guarded_output(), plain_warnings():
            yield
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except (Error, OSError) as error:
        raise _Mistake(_explained(error)) from None
    except MemoryError as error:
        raise _Mistake(f"The work does not fit in the memory at hand. {error}") from None


def _explained(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    try:
        Path.cwd()
    except FileNotFoundError:
        return f"{text} The working folder has been deleted: change to one that exists."
    return text


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="autotune")
def main() -> None:
    """Find the fastest loop order for a sparse tensor kernel.

    Start with: autotune run spmm
    """
