"""Text to Kernel: expressions, formats, views, kernel files and MLIR."""

from autotune.language.files import load_kernel, load_kernels
from autotune.language.formats import Format, Level
from autotune.language.kernel import Kernel

__all__ = ["Format", "Kernel", "Level", "load_kernel", "load_kernels"]
