"""How a tensor crosses to Go: as its address and layout, without a copy."""

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from goccl._library import Error, code


def describe(tensor: torch.Tensor, words: list[int]) -> torch.Tensor:
    """Appends the tensor's words, and returns what keeps its memory alive."""
    if type(tensor) is not torch.Tensor:
        tensor = _unwrap(tensor)
    if not tensor.is_cpu:
        raise Error(f"goccl takes only CPU tensors, but this one is on {tensor.device}")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Error("goccl takes no nested or quantized tensor, and a sparse one only in all_reduce")
    if tensor.is_conj() or tensor.is_neg():
        raise Error("goccl takes no conjugate or negative view; call resolve_conj() or resolve_neg() first")
    address, length = tensor.data_ptr(), tensor.numel()
    if length and not tensor.untyped_storage().nbytes():
        raise Error("the tensor's storage has been freed")
    words += (address, code(tensor.dtype), tensor.element_size(), length)
    if tensor.is_contiguous():
        words.append(0)
    else:
        words.append(tensor.dim())
        for dimension in zip(tensor.shape, tensor.stride(), strict=True):
            words += dimension
    return tensor.detach()  # the caller may give the tensor itself other memory, by assigning to its data


def _unwrap(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, AsyncCollectiveTensor):
        return tensor.wait()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"goccl takes no {type(tensor).__name__}; give it the plain tensor, such as that of to_local()")
    return tensor
