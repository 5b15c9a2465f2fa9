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
    folder = Path(setting.removeprefix("file://")).expanduser()
    if not folder.is_dir():
        # A mistyped URL may hold a password.
        named = "" if re.search("[@:?]", setting) else f" {setting}, which is"
        raise ToolError(f"AUTOTUNE_MIRROR is{named} no folder and no http or https URL.")
    return folder


def url_of(file: str) -> str:
    base, mark, query = str(location()).partition("?")
    return f"{base.rstrip('/')}/{file}{mark}{query}"


def shown(url: str) -> str:
    """Only its scheme and host, since a password or a token may be anywhere else."""
    parts = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?([\w.\[\]:-]+)(?:[/?#][^@]*)?", url)
    return parts[1] + parts[2] if parts else "the URL in AUTOTUNE_MIRROR"
