"""Downloads one file of the mirror into the cache, whole or not at all. No message shows the whole URL."""

import logging
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn
from urllib3 import BaseHTTPResponse, Retry, exceptions

from autotune import limits
from autotune.errors import ToolError
from autotune.storage import mirror

BACKOFF_SECONDS = 0.5

_TRIES = 3
_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 30
_LONGEST_WAIT_SECONDS = 120
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 2**16
_HTTP_LOGS = [logging.getLogger(f"urllib3.{part}") for part in ("connection", "connectionpool", "util.retry")]
_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
_WAY_ON = "Name a local file instead, or set AUTOTUNE_MIRROR to a folder or URL that has the collection."


class _Failure(Exception):
    """Why a download is given up."""


class _Retry(Retry):
    """Waits as long as Retry-After asks, unless that would look like a hang."""

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        seconds = super().get_retry_after(response)
        if seconds and seconds > _LONGEST_WAIT_SECONDS:
            raise _Failure(f": the server asks to come back in {seconds / 60:.0f} minutes")
        return seconds


def download(name: str, target: Path, check: Callable[[Path], object]) -> None:
    """`target` appears only once the whole body is there, and `check` has raised no ValueError on it."""
    # Unlike a temporary file, this one follows the umask, so that users can share a cache.
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    url = mirror.url_of(name)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _unlogged(name):
                _fetch_whole(url, partial, check, target.name)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except _Failure as failure:
        raise ToolError(
            f"{name} could not be downloaded from {mirror.shown(url)}{failure}. {_WAY_ON}"
        ) from None
    except OSError as error:
        raise ToolError(
            f"{target} cannot be written: {error.strerror}. Set AUTOTUNE_CACHE to another folder."
        ) from None


@contextmanager
def _unlogged(name: str) -> Iterator[None]:
    """urllib3 would log the path and the query of the file's URL."""

    def is_of_other_work(record: logging.LogRecord) -> bool:
        return name not in record.getMessage()

    with ExitStack() as undo:
        for log in _HTTP_LOGS:
            log.addFilter(is_of_other_work)
            undo.callback(log.removeFilter, is_of_other_work)
        yield


def _fetch_whole(url: str, file: Path, check: Callable[[Path], object], title: str) -> None:
    retry = _Retry(_TRIES - 1, backoff_factor=BACKOFF_SECONDS, status_forcelist=_PASSING_STATUSES)
    # An archive is wanted as it was published. Some servers label its own packing as the encoding.
    encoding = "identity" if title.endswith(".gz") else "gzip"
    while True:
        with _answer(url, retry, encoding) as response:
            try:
                _save(response, file, title, decode=encoding == "gzip")
                check(file)
                return
            except (exceptions.HTTPError, ValueError):
                # urllib3 retries only up to the headers. A bad body draws on the tries that it has left.
                retry = response.raw.retries
        try:
            retry = retry.increment()
        except exceptions.MaxRetryError:
            raise _Failure(f" in {_TRIES} tries: the answer was cut short, or was another file") from None
        retry.sleep()


def _answer(url: str, retry: Retry, encoding: str) -> requests.Response:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry.new(raise_on_status=False)))
    try:
        with session:
            response = session.get(
                url,
                headers={"Accept-Encoding": encoding},
                stream=True,
                timeout=(_CONNECT_SECONDS, _SILENCE_SECONDS),
            )
    except requests.exceptions.SSLError:
        raise _Failure(
            ": the secure connection failed. REQUESTS_CA_BUNDLE names other certificates"
        ) from None
    except (requests.ConnectionError, requests.Timeout):
        raise _Failure(f" in {_TRIES} tries: the connection failed, or the server stayed silent") from None
    except ValueError:
        raise _Failure(": the URL is malformed. In a password, write / ? # as %2F %3F %23") from None
    except (requests.RequestException, exceptions.HTTPError) as error:
        raise _Failure(f": the request failed with {type(error).__name__}") from None
    if not response.ok:
        response.close()
        tries = f" in {_TRIES} tries" if response.status_code in _PASSING_STATUSES else ""
        raise _Failure(f"{tries}: the server answered {response.status_code}")
    return response


def _save(response: requests.Response, file: Path, title: str, decode: bool) -> None:
    with (
        Progress(
            *_COLUMNS, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        ) as bars,
        file.open("wb") as sink,
    ):
        task = bars.add_task(f"Downloading {title}", total=response.raw.length_remaining)
        for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=decode):
            sink.write(chunk)
            limits.require_within(sink.tell(), limits.MAX_UNPACKED_BYTES, "The download's size in bytes")
            bars.update(task, completed=response.raw.tell())
