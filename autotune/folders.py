"""Where the bundled files and the user's cache are."""

import os
from pathlib import Path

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


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
