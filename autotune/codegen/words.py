"""The layout of the one array of 64-bit words that every entry point takes."""

from __future__ import annotations

from typing import NamedTuple

OUT_OF_BOUNDS, INTERRUPTED = 1, 2
"""Values of the status word, which is 0 while all is well."""


class Layout(NamedTuple):
    """The place of each word."""

    addresses: range
    """Of the buffers that are not local."""
    extents: range
    share: int
    """The pool's function that runs a stage on several threads."""
    mailboxes: int
    poll: int
    """The function that long loops call now and then, to learn whether to stop."""
    status: int
    sizes: range
    """Of the buffers, in elements. Only bounds-checked code has them."""

    @property
    def length(self) -> int:
        return self.sizes.stop


def layout(buffers: int, extents: int, checked: bool) -> Layout:
    share, mailboxes, poll, status, first_size = range(buffers + extents, buffers + extents + 5)
    sizes = range(first_size, first_size + (buffers if checked else 0))
    return Layout(range(buffers), range(buffers, share), share, mailboxes, poll, status, sizes)
