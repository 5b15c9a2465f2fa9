"""Standard output and warnings, as every command has them."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, cast

from autotune.errors import AutotuneWarning, ToolError


class _Output:
    """Standard output that takes any character, and says what failed when a write does."""

    # Told of a narrower encoding, click would go around this stream and write UTF-8.
    encoding = "utf-8"

    def __init__(self, stream: TextIO | None) -> None:
        if stream is None:
            raise ToolError("Standard output is closed. To discard it, send it to /dev/null.")
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        self._stream = stream

    def write(self, text: str) -> int:
        with self._naming_failure():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._naming_failure():
            self._stream.flush()

    def finish(self) -> None:
        try:
            self.flush()
        except ToolError:
            # Python flushes once more as it exits, and would report the failure again.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ToolError(f"Standard output cannot be written: {error.strerror}.") from None


@contextmanager
def guarded_output() -> Iterator[None]:
    output = _Output(sys.stdout)
    with redirect_stdout(cast(TextIO, output)):
        try:
            yield
        finally:
            output.finish()


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Ours are for the user, so each is printed once, with no line of source."""
    printed: set[str] = set()
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        from autotune.lab.report.console import printable

        if not issubclass(category, AutotuneWarning):
            show_other(message, category, *place)
        elif str(message) not in printed:
            printed.add(str(message))
            print(printable(f"Warning: {message}"), file=sys.stderr, flush=True)

    with warnings.catch_warnings(action="always", category=AutotuneWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield
