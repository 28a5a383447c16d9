"""Which of torch's tensors share memory. Other libraries import these helpers, so they have the official names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of the tensor's storage, or 0 if it has none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except RuntimeError:
        return 0


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes in the tensor's storage."""
    return int(tensor.untyped_storage().nbytes())


def _end_ptr(tensor: torch.Tensor) -> int:
    """The address just after the tensor's last element."""
    steps = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.data_ptr() + (tensor.element_size() * (steps + 1) if tensor.numel() else 0))


def _is_complete(tensor: torch.Tensor) -> bool:
    """Whether the tensor starts where its storage does, and has as many bytes."""
    return (tensor.data_ptr(), tensor.nbytes) == (storage_ptr(tensor), storage_size(tensor))


def _find_shared_tensors(state_dict: Mapping[str, torch.Tensor]) -> list[set[str]]:
    """The names of the tensors that have memory, in groups that overlap. Most groups have one name."""
    by_storage: dict[object, list[str]] = {}
    for name, tensor in state_dict.items():
        if not tensor.is_meta and (address := storage_ptr(tensor)) and (size := storage_size(tensor)):
            by_storage.setdefault((tensor.device, address, size), []).append(name)
    groups: list[set[str]] = []
    for names in by_storage.values():
        if len(names) == 1:
            groups.append(set(names))
            continue
        # Each is compared only with the one before it. The official package does so, and must keep the same names.
        previous_end = 0
        for start, end, name in sorted((state_dict[n].data_ptr(), _end_ptr(state_dict[n]), n) for n in names):
            if start >= previous_end:
                groups.append(set())
            groups[-1].add(name)
            previous_end = end
    return groups


def _remove_duplicate_names(
    state_dict: Mapping[str, torch.Tensor],
    *,
    preferred_names: Iterable[str] | None = None,
    discard_names: Iterable[str] | None = None,
) -> dict[str, list[str]]:
    """For each group that shares memory: the name to store, and the others.

    It stores the first name that covers the whole storage: if it can, a preferred one, or else one not discarded.
    """
    preferred, discarded = set(preferred_names or ()), set(discard_names or ())
    duplicates: dict[str, list[str]] = defaultdict(list)
    for group in _find_shared_tensors(state_dict):
        whole = {name for name in group if _is_complete(state_dict[name])}
        if not whole:
            raise RuntimeError(
                f"found no suitable name to keep for saving amongst: {group}. None of them covers its whole storage, "
                "so clone() them, or use fatwood.torch.save_model, which saves any view"
            )
        if len(group) > 1:
            kept = min(whole & preferred or whole - discarded or whole)
            duplicates[kept] = sorted(group - {kept})
    return duplicates
