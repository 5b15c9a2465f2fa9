"""Where the SuiteSparse collection's files come from: its site, another URL, or a folder."""

import os
from pathlib import Path

from autotune.errors import ToolError

SITE = "https://sparse.tamu.edu"


def location() -> str | Path:
    """A URL, or a folder."""
    setting = os.environ.get("AUTOTUNE_MIRROR") or SITE
    if setting.lower().startswith(("http://", "https://")):
        return setting.rstrip("/")
    folder = Path(setting.removeprefix("file://")).expanduser()
    if not folder.is_dir():
        raise ToolError(f"AUTOTUNE_MIRROR is {setting}, which is no folder and no http or https URL.")
    return folder
