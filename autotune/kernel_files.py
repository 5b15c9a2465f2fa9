"""Finds and reads kernels: a file, a folder, or the name of a bundled one."""

import os
from pathlib import Path

from autotune import folders, limits
from autotune.errors import KernelError, located, suggestion
from autotune.language.kernel import Kernel

_KEYS = (
    "description",
    "expr",
    "loops",
    "outputs",
    "dtype",
    "dtypes",
    "types",
    "formats",
    "sizes",
    "views",
    "matrix",
)
_SUFFIXES = (".toml", ".mlir")


def load_kernel(source: str | os.PathLike[str], operation: int | str | None = None) -> Kernel:
    """Reads a `.toml` or `.mlir` file, or a bundled kernel. `operation` chooses within a `.mlir` file."""
    path = _find(source)
    with located(path):
        limits.require_within(path.stat().st_size, limits.MAX_KERNEL_FILE_BYTES, "The file's size in bytes")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise KernelError("The file is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise KernelError(f"The file cannot be read: {error.strerror}.") from None
        if path.suffix.lower() == ".mlir":
            from autotune.mlir.reading.reader import read_mlir

            return read_mlir(text, path.stem, operation)
        if operation is not None:
            raise KernelError("Only a .mlir file has operations to choose from.")
        return _from_toml(text, path.stem)


def kernel_files(source: str | os.PathLike[str]) -> list[Path]:
    """One file, or those of a folder. Where no such folder is at hand, `kernels` means the bundled suite."""
    if not os.fspath(source):
        raise KernelError("The kernel's name is empty.")
    folder = Path(source)
    if folder == Path("kernels") and not folder.exists():
        folder = folders.bundled("kernels")
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [_find(source)]
    files = sorted(
        p for p in folder.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith(".")
    )
    if not files:
        raise KernelError(f"{source}: The folder has no .toml or .mlir file.")
    return files


def _find(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise KernelError(f"A kernel is a name or a path, not {source!r}.")
    if os.path.isfile(source):  # noqa: PTH113
        return Path(source)
    bundled = {path.stem: path for path in sorted(folders.bundled("kernels").glob("*.toml"))}
    name = os.fspath(source)
    if name.lower() in bundled:
        return bundled[name.lower()]
    if os.path.exists(source):  # noqa: PTH110
        raise KernelError(f"{name}: This is a folder, a pipe or a device. Name a .toml or .mlir file.")
    if os.sep in name or name.lower().endswith(_SUFFIXES):
        raise KernelError(f"{name}: There is no such kernel file.")
    raise KernelError(f'"{name}" is no kernel file and no bundled kernel. {suggestion(name, bundled)}')


def _from_toml(text: str, name: str) -> Kernel:
    import tomllib

    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise KernelError(
            f"The file is not valid TOML: {error}. A kernel is a .toml or .mlir file."
        ) from None
    fields = {key.lower(): value for key, value in table.items()}
    if len(fields) < len(table):
        raise KernelError("A key is given twice, in different letter case.")
    for key in fields:
        if key not in _KEYS:
            raise KernelError(f'Unknown key "{key}". {suggestion(key, _KEYS)}')
    if "expr" not in fields:
        raise KernelError('The file has no expr. Put one first, such as expr = "y[i] = A[i,k] * x[k]".')
    return Kernel(**fields, name=name, origin="toml")
