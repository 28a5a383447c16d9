"""A dict of tensors that also carries what a file says beside them."""

from __future__ import annotations

from fatwood._native import Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Self

    from fatwood._typing import Layout


class Unsigned(int):
    """A scalar that its file declares unsigned, so that saving it again keeps that."""


class StateDict(dict[str, Tensor]):
    """Named tensors, with the `metadata`, `scalars` and `layout` that `save` writes back.

    A plain dict counts as PyTorch's layout, so keep this class, or use `copy()` and `|`, to keep a Burn file's.
    """

    __module__ = "fatwood"

    def __init__(
        self,
        tensors: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
        *,
        metadata: Mapping[str, str] | None = None,
        scalars: Mapping[str, float] | None = None,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(tensors)
        labelled = tensors if isinstance(tensors, StateDict) else None
        self.metadata: dict[str, str] = dict(labelled.metadata if metadata is None and labelled else metadata or {})
        self.scalars: dict[str, float] = dict(labelled.scalars if scalars is None and labelled else scalars or {})
        self.layout: Layout = layout or (labelled.layout if labelled else "pytorch")

    def copy(self) -> Self:
        """A shallow copy, with the same labels."""
        return type(self)(self, metadata=self.metadata, scalars=self.scalars, layout=self.layout)

    def __or__(self, other: Mapping[str, Tensor]) -> Self:  # type: ignore[override]
        merged = self.copy()
        merged.update(other)
        return merged
