"""The exceptions that a caller's mistake raises. The command line prints them, and exits with status 2."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class Error(Exception):
    """The base of every error that the caller can put right."""


class KernelError(Error, ValueError):
    """An expression, format, view, size, order or kernel file is wrong."""


class SeveralOperationsError(KernelError):
    """A .mlir file has several operations, and none is chosen."""

    titles: Sequence[str] = ()


class DataError(Error, ValueError):
    """A matrix file, an operand or a results folder is wrong."""


class MisfitError(DataError):
    """Sound data does not suit this kernel. A campaign skips such a pair."""


class UnfitValues(MisfitError):
    """A matrix lacks what a knob counted on in its values, such as symmetry."""


class LimitError(Error):
    """The input is past a stated limit, or past the memory at hand."""


class ToolError(Error):
    """Something outside is missing or failed: MLIR, an extra, the network, the disk."""


class AutotuneWarning(UserWarning):
    """The work goes on, but not quite as it was asked for. The command line prints it on standard error."""


def warn(message: str) -> None:
    warnings.warn(message, AutotuneWarning, stacklevel=3)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file's or an operand's name before the message of any error raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise


def suggestion(word: str, known: Iterable[str]) -> str:
    """How to go on after an unknown name: the nearest known one, or else the choices."""
    choices = list(known)
    if close := get_close_matches(word, choices, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else ""
