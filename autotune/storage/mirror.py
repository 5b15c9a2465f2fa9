"""Where the SuiteSparse collection's files come from: its site, another URL, or a folder."""

import os
import re
from pathlib import Path

from autotune.errors import ToolError

SITE = "https://sparse.tamu.edu"


def location() -> str | Path:
    """A URL, or a folder."""
    setting = os.environ.get("AUTOTUNE_MIRROR") or SITE
    if setting.lower().startswith(("http://", "https://")):
        return setting
    # A mistyped URL may hold a secret anywhere, so it is not shown. Path's own methods may raise with it.
    folder = os.path.expanduser(setting.removeprefix("file://"))  # noqa: PTH111
    if not os.path.isdir(folder):  # noqa: PTH112
        raise ToolError("AUTOTUNE_MIRROR must be a folder that exists, or start with http:// or https://.")
    return Path(folder)


def url_of(file: str) -> str:
    base, mark, query = str(location()).partition("?")
    return f"{base.rstrip('/')}/{file}{mark}{query}"


def shown(url: str) -> str:
    """Only its scheme and host, since a password or a token may be anywhere else."""
    parts = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?((?:[\w.-]+|\[[\w:.]+\])(?::\d{1,5})?)(?:[/?#][^@]*)?", url)
    return parts[1] + parts[2] if parts else "the URL in AUTOTUNE_MIRROR"
