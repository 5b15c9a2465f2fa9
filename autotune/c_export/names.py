"""Keeps the user's text harmless in C: identifiers that clash with nothing, and comments that cannot end."""

from __future__ import annotations

import ctypes
import re
import textwrap
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from autotune.errors import KernelError

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if
    inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# What the object or the header calls, and names that are taken though the C library has no such symbol.
_TAKEN = """
    memset memcpy memmove memcmp bcmp bzero fma fmaf calloc malloc free qsort bsearch
    main std linux unix i386 NULL EOF I errno assert offsetof alloca atexit complex imaginary noreturn
    unreachable signbit isfinite isnormal fpclassify va_list va_start va_arg va_end va_copy FILE NAN INFINITY
    uint ulong ushort u_char u_short u_int u_long fd_set timeval timespec BYTE_ORDER BIG_ENDIAN LITTLE_ENDIAN
"""
_RESERVED = frozenset((_KEYWORDS + _TAKEN).split())
# Not every name in _t, since a transposed kernel is commonly called spmv_t.
_STANDARD = re.compile(
    r"(u_?)?int(\d+|_least\d+|_fast\d+|ptr|max)_t|char\d+_t|pthread_\w+"
    r"|(s?size|ptrdiff|max_align|nullptr|l*div|time|timer|clock|l?off|[pgu]?id|key|mode|dev|ino|register)_t"
    r"|[A-Z0-9_]+_(MIN|MAX|WIDTH)|U?INT\w+_C|EXIT_\w+|autotune_(c64|c128|entry|compare_\w+|sort|row_starts)"
)
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_COMMENT_WIDTH = 100


def function_name(path: Path, name: str | None = None) -> str:
    """`name` if it can name a C function; by default the file's stem, changed until it can."""
    if name is not None:
        return checked_name(name)
    stem = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_") or "kernel"
    return f"kernel_{stem}" if stem[0].isdigit() or _is_reserved(stem) else stem


def checked_name(name: str) -> str:
    if not _IDENTIFIER.fullmatch(name):
        raise KernelError(
            f"The function name {name!r} is no C identifier. "
            "Use ASCII letters, digits and underscores, and start with a letter."
        )
    if _is_reserved(name):
        raise KernelError(
            f'The function name "{name}" is reserved by C, C++ or their library. '
            f'Choose another, such as "kernel_{name.strip("_")}".'
        )
    return name


def _is_reserved(name: str) -> bool:
    if name.startswith("_") or name in _RESERVED or _STANDARD.fullmatch(name):
        return True
    return any(hasattr(library, name) for library in _c_libraries())


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    """An object that defined `read` or `exp` would replace it for the whole program."""
    libraries = []
    for file in ("libc.so.6", "libm.so.6", "libSystem.dylib"):
        with suppress(OSError):
            libraries.append(ctypes.CDLL(file))
    return libraries


class Names:
    """Hands out each identifier once."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def fresh(self, wanted: str) -> str:
        return self._claimed(wanted, [""])

    def fresh_prefix(self, wanted: str, suffixes: Collection[str]) -> str:
        """What makes a fresh identifier of each suffix."""
        return self._claimed(f"{wanted}_", suffixes)

    def _claimed(self, wanted: str, suffixes: Collection[str]) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        name = f"t{name}" if name.startswith("_") else name
        while any(name + suffix in self._taken for suffix in suffixes):
            name += "_"
        self._taken.update(name + suffix for suffix in suffixes)
        return name


def comment(text: str, first: str = "", rest: str | None = None) -> str:
    """Lines for the inside of a block comment, after the indents `first` and `rest`."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    # Apart go the pairs that end a comment, start one, or start a trigraph.
    harmless = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable)
    # A NUL stands in for each space within a subscript, so that no line breaks there.
    unbroken = re.sub(r"\[[^\[\]]*\]", lambda found: found[0].replace(" ", "\0"), harmless)
    return textwrap.fill(
        unbroken,
        _COMMENT_WIDTH,
        initial_indent=f" * {first}",
        subsequent_indent=f" * {' ' * len(first) if rest is None else rest}",
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")
