"""PyTorch's rules for code that reads or writes a tensor's memory directly. PyTorch is not imported here."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from autotune.errors import DataError
from autotune.language.types import TYPES
from autotune.storage.values import Array, DType


def is_tensor(operand: Any) -> bool:
    # Whoever holds a tensor has imported PyTorch already.
    return isinstance(operand, getattr(sys.modules.get("torch"), "Tensor", ()))


def shared_array(tensor: Any) -> Array:
    """A dense tensor's memory, until its storage moves. A conjugate or a negative view is copied.

    Unlike `numpy()`, it leaves the storage resizable, which `add_` on a CSR tensor needs.
    """
    require_on_cpu(tensor)
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.clone()
    dtype = _numpy_type(tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    size = dtype.itemsize
    strides = None if tensor.is_contiguous() else [size * step for step in tensor.stride()]
    try:
        memory = np.asarray(_Bytes(tensor.untyped_storage()))
        return np.ndarray(tensor.shape, dtype, memory, size * tensor.storage_offset(), strides)
    except (RuntimeError, TypeError, ValueError):
        raise DataError("Its storage does not hold its values: it was freed, or it is a wrapper.") from None


class _Bytes:
    """A storage as NumPy can see it, kept alive."""

    def __init__(self, storage: Any) -> None:
        self._storage, start = storage, storage.data_ptr()
        # NumPy checks a view's bounds against these bytes, but not if there are none.
        if not start or not (size := storage.nbytes()):
            raise ValueError("The storage is empty.")
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (start, False)}


@cache
def _numpy_type(dtype: Any) -> DType:
    torch = sys.modules["torch"]
    if dtype == torch.bfloat16:
        return TYPES["bf16"].numpy
    try:
        return np.dtype(torch.empty(0, dtype=dtype, device="cpu").numpy().dtype)
    except TypeError:
        raise DataError(f"It has the type {dtype}, which no kernel reads. Convert it with to().") from None


def active_tracer() -> str | None:
    """What is recording or transforming this thread's operators, and so would miss a direct access."""
    core = sys.modules["torch"]._C
    if core._dynamo.eval_frame.get_eval_frame_callback():
        return "torch.compile"
    if core._is_tracing():
        return "torch.jit.trace"
    if core._are_functorch_transforms_active():
        return "a transform of torch.func"
    if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch):
        return "torch.export or make_fx"
    for depth in range(core._len_torch_dispatch_stack()):
        # Other modes, such as one that counts operations, leave the tensors as they are.
        if core._get_dispatch_stack_at(depth).is_infra_mode():
            return "make_fx or a mode with fake tensors"
    return None


def has_tangent(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level < 0 or tensor.layout != torch.strided:
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


def require_on_cpu(tensor: Any) -> None:
    if not tensor.is_cpu:
        raise DataError(f"It is on the device {tensor.device}, and kernels run on the CPU. Pass its cpu().")
    if tensor.is_nested:
        raise DataError("It is a nested tensor, which has no one shape. Pass its parts, or pad it.")


def require_plain(tensor: Any, subject: str = "It") -> None:
    """Refuses a tensor that stands for more than the values in its memory."""
    if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        raise DataError(
            f"{subject} is a {type(tensor).__name__}, with operators of its own. Pass a plain tensor."
        )
    if has_tangent(tensor):
        raise DataError(f"{subject} is a dual tensor, and kernels have no forward mode. Use reverse mode.")


def require_resolved(tensor: Any) -> None:
    """For a tensor that is used in place."""
    if tensor.is_conj() or tensor.is_neg():
        kind, method = ("conjugate", "resolve_conj") if tensor.is_conj() else ("negative", "resolve_neg")
        raise DataError(f"It is a {kind} view, which cannot be used in place. Use its {method}(), a copy.")


def announce_write(tensor: Any) -> None:
    """Refuses what PyTorch's own in-place operators refuse, and tells autograd that the values change."""
    torch = sys.modules["torch"]
    require_resolved(tensor)
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise DataError("It is an inference tensor, so only inference mode may change it. Use its clone().")
    if not tensor.is_contiguous() and any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride())
    ):
        raise DataError("Several of its elements share one place in memory. Use its clone().")
    torch.autograd.graph.increment_version(tensor)
