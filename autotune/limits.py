"""The stated limits, which docs/limits.md lists."""

from numbers import Integral

from autotune import system
from autotune.errors import KernelError, LimitError

MAX_LOOPS = 16
MAX_OPERANDS = 32
MAX_RANK = 16
MAX_NESTING = 32
MAX_DEPTH = 80
MAX_STATEMENTS = 64
MAX_VIEWS = 8
MAX_TOP = 2**16
MAX_TERMS = 1024
MAX_TEXT = 10_000
MAX_KERNEL_FILE_BYTES = 4 * 2**20
MAX_LISTED_ORDERS = 500_000
MAX_THREADS = 256
MAX_EXTENT = 2**40
MAX_ELEMENTS = 2**60
MAX_ENTRIES = 2**31 - 1
MAX_UNPACKED_BYTES = 64 * 2**30


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,}, past the limit of {limit:,}.")


def checked_threads(threads: object) -> int:
    """-1 stands for every core that the process may use."""
    count = int(threads) if isinstance(threads, Integral) and not isinstance(threads, bool) else 0
    if count == -1:
        return min(system.usable_cores(), MAX_THREADS)
    if not 1 <= count <= MAX_THREADS:
        raise KernelError(
            f"threads is {threads!r}, but must be -1 or a whole number from 1 to {MAX_THREADS}."
        )
    return count
