"""What a MATRIX argument means: a file, a folder, a sample, a suite, a generated or a SuiteSparse matrix."""

# Path's own tests raise on a name that is too long.
# ruff: noqa: PTH110, PTH112, PTH113

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from autotune import folders, limits
from autotune.errors import DataError, MisfitError, ToolError, located
from autotune.frozen import frozen, replace
from autotune.language.typecheck import element_type
from autotune.storage import suitesparse, synthetic
from autotune.storage.readers import files
from autotune.storage.readers.canonical import canonical
from autotune.storage.readers.unpacking import refuse_other_packers
from autotune.storage.values import DType, converted, is_half

_DEFAULT_SAMPLES = {2: "unsymmetric", 3: "tensor3"}
_SUITES = ("smoke", "standard")
_MAX_SUITE_BYTES = 4 * 2**20
_GENERATED = re.compile(r"[A-Za-z]{2,}:[^/]*")
_ROW_OF_NUMBERS = re.compile(rb"^[ \t]*-?\d[-+\d.eE]*+(?:[ \t,;]++-?\d[-+\d.eE]*+)+[ \t\r]*$", re.MULTILINE)
_UNKNOWN = "The file is in no known matrix format, so it was read as a suite, with a matrix's name a line."
_COMMENT = re.compile(r"(^|\s)#.*")


@frozen
class Source:
    """One matrix, not read yet. `reference` is the MATRIX argument that names it again."""

    name: str
    group: str
    reference: str
    reader: Callable[[DType | None], Any] = field(compare=False, repr=False)

    def load(self, dtype: DType | None = None) -> Any:
        """A canonical `csr_array` or `coo_array`, or a NumPy array for a dense file. See `load_tensor`."""
        return self.reader(dtype)


def resolve(text: str | os.PathLike[str]) -> list[Source]:
    """The matrices that one MATRIX argument names. None is read or downloaded."""
    if not isinstance(text, str | os.PathLike) or not os.fspath(text):
        raise DataError(f"A matrix is a name or a path, not {text!r}.")
    return _resolve(os.fspath(text), suites=())


def told_apart(sources: Iterable[Source]) -> list[Source]:
    """Each source once. Where several share a name, each takes its group before it, or else its path."""
    named = list(dict.fromkeys(sources))
    for longer in ("{0.group}/{0.name}", "{0.reference}"):
        counts = Counter(source.name for source in named)
        named = [replace(s, name=longer.format(s)) if counts[s.name] > 1 else s for s in named]
    return named


def load_tensor(source: str | os.PathLike[str], dtype: Any = None) -> Any:
    """Reads one MATRIX, as on the command line, into a SciPy sparse array.

    Its values are complex128 for a complex file and float64 for any other, unless `dtype` gives an element
    type such as "i64", or a NumPy type. A value that would lose more than rounding takes is refused.
    """
    wanted = None if dtype is None else element_type(dtype).numpy
    if wanted is not None and is_half(wanted):
        raise DataError(f"SciPy's sparse arrays cannot hold {wanted}. Load f32, which a kernel converts.")
    found = resolve(source)
    if len(found) != 1:
        raise DataError(
            f'{source}: This names {len(found)} matrices. Give one, such as "{found[0].reference}".'
        )
    tensor = found[0].load(wanted)
    if not isinstance(tensor, np.ndarray):
        return tensor
    if not tensor.ndim:
        raise DataError(f"{source}: The file holds one number, not a matrix or a tensor.")
    return canonical(sparse.coo_array(tensor), wanted)


def sample(rank: int) -> Source | None:
    """The bundled sample that serves when no MATRIX is given."""
    return _samples()[_DEFAULT_SAMPLES[rank]] if rank in _DEFAULT_SAMPLES else None


def _resolve(text: str, suites: tuple[Path, ...]) -> list[Source]:
    """`suites` are the suite files being read. Paths are relative to the innermost."""
    place = os.path.expanduser(text)  # noqa: PTH111 (Path's raises on an unknown user)
    if suites:
        place = str(suites[-1].parent / place)
    path = Path(place)
    if os.path.isfile(path):
        return [_file(path, place)] if files.is_matrix_file(path) else _suite(path, suites)
    if os.path.isdir(path):
        return _folder(path)
    if os.path.exists(path):
        raise DataError(f"{place}: This is a pipe or a device. Save the matrix as a file.")
    if text.lower() in _SUITES:
        return _suite(folders.bundled("matrices") / text.lower(), suites)
    if text.lower() in (samples := _samples()):
        return [samples[text.lower()]]
    if Path(text) == Path("matrices"):
        return list(samples.values())
    if _GENERATED.fullmatch(text) and not files.has_matrix_suffix(text):
        with located(text):
            kind, entries = synthetic.parse(text)
        return [Source(f"{kind}-{entries}", "generated", text, partial(_generated, kind, entries))]
    _require_reachable(path)
    return [_from_collection(text, path, is_line=bool(suites))]


def _require_reachable(path: Path) -> None:
    """A file in a folder that may not be entered looks as if it were missing."""
    try:
        path.stat()
    except PermissionError as error:
        raise DataError(f"{path}: The file cannot be reached: {error.strerror}.") from None
    except (OSError, ValueError):
        return


def _generated(kind: str, entries: int, dtype: DType | None) -> sparse.csr_array:
    matrix = synthetic.generate(kind, entries)
    if dtype is not None:
        try:
            matrix.data = converted(matrix.data, dtype)
        except MisfitError:
            # Generated values mean nothing, so a type that cannot hold them gets the pattern.
            matrix.data = np.ones(matrix.nnz, dtype)
    return matrix


def _samples() -> dict[str, Source]:
    paths = sorted(p for p in folders.bundled("matrices").iterdir() if files.has_matrix_suffix(p.name))
    return {p.stem: Source(p.stem, "samples", p.stem, partial(files.read_file, p)) for p in paths}


def _file(path: Path, reference: str) -> Source:
    folder = path.parent.resolve()
    group = "samples" if folder == folders.bundled("matrices").resolve() else folder.name
    return Source(files.matrix_name(path), group, reference, partial(files.read_file, path))


def _folder(folder: Path) -> list[Source]:
    visible = (p for p in folder.rglob("*") if not any(s[0] == "." for s in p.relative_to(folder).parts))
    matrices = (p for p in visible if os.path.isfile(p) and files.is_matrix_file(p))
    paths = sorted(p for p in matrices if not files.is_zip_of_other_files(p))
    if not paths:
        raise DataError(f"{folder}: The folder has no matrix file, such as a .mtx, .tar.gz or .tns.")
    return [_file(path, str(path)) for path in paths]


def _suite(path: Path, outer: tuple[Path, ...]) -> list[Source]:
    with located(path):
        if any(path.samefile(suite) for suite in outer):
            raise DataError("The suite file lists itself.")
        limits.require_within(len(outer), limits.MAX_NESTING, "The nesting of suite files")
        sources: list[Source] = []
        for number, line in enumerate(_suite_text(path).splitlines(), start=1):
            if entry := _COMMENT.sub("", line).strip().strip('"'):
                # Until a line has named a matrix, the file may well be data in some other format.
                with located(f"Line {number} of the suite" if sources else f"{_UNKNOWN} Line {number}"):
                    sources += _resolve(entry, (*outer, path))
        if not sources:
            raise DataError("The suite file lists no matrix. Put one a line, such as HB/bcsstk13.")
        return list(dict.fromkeys(sources))


def _suite_text(path: Path) -> str:
    refuse_other_packers(opening := files.opening_of(path))
    if _ROW_OF_NUMBERS.search(opening):
        raise DataError(
            "The file holds rows of numbers, such as a graph's edge list, and is no suite of matrix names. "
            "Its shape and its first index cannot be told from it: save it as Matrix Market (.mtx)."
        )
    neither = (
        "The file has no matrix suffix (.mtx, .tar.gz, .mat, .rb, .npz, .npy, .tns, .smtx, .svm), and is"
    )
    if path.stat().st_size > _MAX_SUITE_BYTES:
        raise DataError(f"{neither} too large for a suite file. Rename it after its format.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{neither} not UTF-8 text. Rename a matrix, or save a suite as UTF-8.") from None
    except OSError as error:
        raise DataError(f"The file cannot be read: {error.strerror}.") from None


def _from_collection(text: str, path: Path, is_line: bool) -> Source:
    """The last meaning to be tried, since it may need the network. `is_line` if it is from a suite file."""
    local = [*_samples(), *_SUITES]
    if os.path.isdir(path.parent):
        with suppress(OSError):
            local += [str(Path(text).parent / p.name) for p in path.parent.iterdir()]
    close = get_close_matches(text, local, n=1, cutoff=0.75)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    if files.has_matrix_suffix(text) or not suitesparse.NAME.fullmatch(text):
        shown = text if text.isprintable() and len(text) < 300 else ascii(text[:60])
        if is_line:
            # The user named the suite file, which must not seem to be what is missing.
            raise DataError(f'"{shown}" is not the name of a matrix, or the path of one that exists.{hint}')
        raise DataError(f"{shown}: There is no such file or folder.{hint}")
    try:
        group, name = suitesparse.identify(text, advice=hint.strip())
    except ToolError as error:
        raise DataError(f'"{text}" is no file and no bundled sample.{hint} {error}') from None
    return Source(name, group, f"{group}/{name}", partial(suitesparse.load, group, name))
