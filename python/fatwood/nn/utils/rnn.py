"""Batches of sequences that differ in length: padded to the longest, or packed for a recurrent layer."""

from __future__ import annotations

from collections import namedtuple

from fatwood._errors import InvalidValueError
from fatwood._native import adopt_arrays, arange, full, tensor
from fatwood._native.ops import argsort, stack
from fatwood.nn import functional as F

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Self

    from fatwood._native import Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(namedtuple("PackedSequence", "data batch_sizes sorted_indices unsorted_indices")):
    """Sequences without their padding.

    `data` holds the first element of each, longest sequence first, then the second of each that has one, and so on.
    `batch_sizes` counts the elements of each step. The indices lead from the batch's order to that one, and back.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = argsort(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Moves or casts the data. The indices follow it to its device, and `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        return type(self)(data, self.batch_sizes, *(None if one is None else one.to(data.device) for one in self[2:]))


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stacks sequences as `[longest, batch, ...]`, or with `batch_first` as `[batch, longest, ...]`."""
    sequences = adopt_arrays(tuple(sequences))
    if padding_side not in ("left", "right"):
        raise InvalidValueError(f'padding_side is "left" or "right", not {padding_side!r}')
    if not sequences:
        raise InvalidValueError("there are no sequences to pad")
    longest, padded = max(len(sequence) for sequence in sequences), []
    for sequence in sequences:
        sides = (0, longest - len(sequence)) if padding_side == "right" else (longest - len(sequence), 0)
        padded.append(F.pad(sequence, (0, 0) * (sequence.ndim - 1) + sides, value=padding_value))
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    """The reverse of `pad_sequence`."""
    rows = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    return [row[:length] for row, length in zip(rows, _as_integers(lengths), strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs the first `lengths` elements of the padded sequences. With `enforce_sorted`, those must not increase."""
    (input,), lengths = adopt_arrays((input,)), _as_integers(lengths)
    steps = input.transpose(0, 1) if batch_first else input
    if steps.ndim < 2 or not 0 < len(lengths) == steps.shape[1] or not 0 < min(lengths) <= max(lengths) <= len(steps):
        raise InvalidValueError(f"lengths {lengths} must be positive, and fit an input of shape {list(input.shape)}")
    longest_first, order = sorted(lengths, reverse=True), None
    if not enforce_sorted:
        order = tensor(sorted(range(len(lengths)), key=lambda at: -lengths[at]), device=input.device)
        steps = steps[:, order]
    elif lengths != longest_first:
        raise InvalidValueError(f"lengths {lengths} must not increase, unless enforce_sorted=False")
    present = arange(longest_first[0], device="cpu")[:, None] < tensor(longest_first, device="cpu")
    return PackedSequence(steps[: longest_first[0]][present], present.sum(1), order)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The sequences, padded to the longest or to `total_length`, and their lengths."""
    data, batch_sizes, _, inverse = sequence
    longest, batch = len(batch_sizes), int(batch_sizes[0])
    if total_length is not None and total_length < longest:
        raise InvalidValueError(f"total_length {total_length} is less than the longest sequence, of {longest}")
    present = arange(batch, device="cpu") < batch_sizes[:, None]
    padded = full(
        (total_length or longest, batch, *data.shape[1:]), padding_value, dtype=data.dtype, device=data.device
    )
    padded[:longest][present] = data
    lengths = present.sum(0)
    padded = padded.transpose(0, 1) if batch_first else padded
    if inverse is None:
        return padded, lengths
    return padded.index_select(0 if batch_first else 1, inverse), lengths[inverse.cpu()]


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs sequences that are not padded."""
    sequences = list(sequences)
    return pack_padded_sequence(pad_sequence(sequences), [len(one) for one in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The reverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)


def _as_integers(lengths: Any) -> list[int]:
    return [int(length) for length in (lengths.tolist() if hasattr(lengths, "tolist") else lengths)]
