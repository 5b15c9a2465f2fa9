"""Where the SuiteSparse collection's files come from: its site, another URL, or a folder."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from autotune.errors import ToolError

SITE = "https://sparse.tamu.edu"
RETRY_PAUSE_SECONDS = 1.0

_CONNECT_SECONDS = 4
_SILENCE_SECONDS = 30
_ATTEMPTS = 3
_WAY_ON = "Name a local file instead, or set AUTOTUNE_MIRROR to a folder or URL that has the collection."


def location() -> str | Path:
    """A URL, or a folder."""
    setting = os.environ.get("AUTOTUNE_MIRROR") or SITE
    if setting.lower().startswith(("http://", "https://")):
        return setting.rstrip("/")
    folder = Path(setting.removeprefix("file://")).expanduser()
    if not folder.is_dir():
        raise ToolError(f"AUTOTUNE_MIRROR is {setting}, which is no folder and no http or https URL.")
    return folder


def download(url: str, target: Path, check: Callable[[Path], object], patient: bool) -> None:
    """`target` appears only once the whole body is there, and `check` has raised no ValueError on it."""
    import pooch
    import requests
    from rich.console import Console
    from rich.progress import Progress

    attempts = _ATTEMPTS if patient else 1
    timeout = (_CONNECT_SECONDS, _SILENCE_SECONDS if patient else _CONNECT_SECONDS)

    def downloader(url: str, partial: str, _: object) -> None:
        with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
            bar = _Bar(bars, target.name)
            pooch.HTTPDownloader(progressbar=bar, timeout=timeout, chunk_size=2**16)(url, partial, None)
        check(Path(partial))

    for attempt in range(1, attempts + 1):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # With no published hash to compare, pooch.retrieve would never refresh the index.
            pooch.core.stream_download(url, target, None, downloader)
            return
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else 500
            cause, lasting = f"the server answered {status}", status < 500 and status != 429
        except requests.Timeout:
            cause, lasting = "the server did not answer in time", False
        except requests.ConnectionError:
            cause, lasting = "the connection failed", False
        except (requests.RequestException, ValueError):
            cause, lasting = "the answer was cut short, or was another file", False
        except OSError as error:
            raise ToolError(
                f"{target} cannot be written: {error.strerror}. Set AUTOTUNE_CACHE to another folder."
            ) from None
        if lasting or attempt == attempts:
            tries = f" in {attempt} tries" if attempt > 1 else ""
            raise ToolError(f"{url} could not be downloaded{tries}: {cause}. {_WAY_ON}")
        time.sleep(RETRY_PAUSE_SECONDS * attempt)


class _Bar:
    """A rich progress bar, with the interface that pooch expects."""

    def __init__(self, bars: Any, title: str) -> None:
        self.total = 0
        self._bars = bars
        self._task = bars.add_task(f"Downloading {title}", total=None)

    def update(self, count: int) -> None:
        self._bars.update(self._task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self._bars.reset(self._task)

    def close(self) -> None:
        self._bars.stop_task(self._task)
