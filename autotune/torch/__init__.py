"""Kernels as differentiable functions of PyTorch tensors."""

from importlib.util import find_spec

from autotune.errors import ToolError

if find_spec("torch") is None:
    raise ToolError('autotune.torch needs PyTorch. In your clone of autotune, run: pip install ".[torch]"')

from autotune.torch.functions import Function, function
from autotune.torch.tensors import Sparse

__all__ = ["Function", "Sparse", "function"]
