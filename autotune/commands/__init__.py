"""The command line: one thin click command a file, each imported only when it is called."""

from importlib import import_module
from typing import Any

import click

from autotune import Error, __version__

_SUMMARIES = {
    "run": "Compile, check, time and rank every loop order.",
    "orders": "List the candidates and each strategy's pick.",
    "show": "Print one candidate as loops, LLVM IR or assembly.",
    "learn": "Fit the learned strategies to stored results.",
    "report": "Score strategies on stored results; write plots and a page.",
    "export": "Write the winner as MLIR, an object file or LLVM IR.",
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

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except (Error, OSError) as error:
            raise _Mistake(str(error)) from None
        except MemoryError as error:
            raise _Mistake(f"The work does not fit in the memory at hand. {error}") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="autotune")
def main() -> None:
    """Find the fastest loop order for a sparse tensor kernel.

    Start with: autotune run spmm
    """
