"""Where the bundled files and the user's cache are, and how files are written."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from autotune.errors import ToolError

_PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """`strategies`, `kernels`, `matrices` or `results`: inside an installed wheel, or in the checkout."""
    installed = _PACKAGE / "bundled"
    return (installed if installed.is_dir() else _PACKAGE.parent) / name


def cache() -> Path:
    if chosen := os.environ.get("AUTOTUNE_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("sparse-autotune")


def write_outputs(contents: Mapping[Path, str | bytes]) -> None:
    """Writes a user's files where a shell's `>` would. None is replaced until all are on disk."""
    encoded = {path: text.encode() if isinstance(text, str) else text for path, text in contents.items()}
    with ExitStack() as cleanup:
        try:
            drafts = {}
            for path, content in encoded.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                if draft := _draft_for(path, cleanup):
                    draft.write_bytes(content)
                    drafts[path] = draft
            for path in (path for path in encoded if path not in drafts):
                path.write_bytes(encoded[path])
            for path, draft in drafts.items():
                draft.replace(path.resolve())
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from None


def _draft_for(path: Path, cleanup: ExitStack) -> Path | None:
    """An empty file that can take the place of what `path` leads to. None means: write in place."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    folder = path.resolve().parent
    if old and not (
        stat.S_ISREG(old.st_mode)
        and old.st_nlink == 1
        and os.access(path, os.W_OK)
        and os.access(folder, os.W_OK)
    ):
        return None
    draft = folder / f".autotune-{os.urandom(8).hex()}.part"
    draft.touch(0o600 if old else 0o666, exist_ok=False)
    cleanup.callback(draft.unlink, missing_ok=True)
    if old:
        new = draft.stat()
        if (new.st_uid, new.st_gid, new.st_dev) != (old.st_uid, old.st_gid, old.st_dev):
            return None
        shutil.copystat(path, draft)
    return draft
