"""`convert`."""

from __future__ import annotations

from fatwood import _store
from fatwood._errors import InvalidValueError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Literal

    from fatwood._typing import Change, DTypeLike, Filter, Format, LayoutName, Path, Progress, Remap, Sizes, Source


def convert(
    source: Source,
    path: Path,
    *,
    key: str | None = None,
    remap: Remap | None = None,
    filter: Filter | None = None,
    layout: LayoutName | None = None,
    kinds: Mapping[str, str] | None = None,
    dtype: DTypeLike | None = None,
    quantize: Literal[4, 8] | None = None,
    block: Sizes | None = None,
    burn: str = "0.21",
    quantize_filter: Filter | None = None,
    metadata: Mapping[str, str] | None = None,
    overwrite: bool = False,
    durable: bool = True,
    format: Format | None = None,
    max_shard_size: int | str | None = None,
    zero_copy: Literal[False] | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Change]:
    """Streams any checkpoint into a Burnpack or safetensors one, all or nothing, and lists what that changed.

    The steps come in the order of the arguments. To change the `layout`, `kinds` maps patterns of paths to kinds of
    layer, such as `{r"fc\\d": "Linear"}`; a weight that might be affected and that none names is an error. `quantize`
    gives the bits for the matrices that `quantize_filter` chooses, by default all that are called `weight`.
    `zero_copy=False` reads the source instead of mapping it, which is slower but survives its truncation.
    """
    if quantize is None and (block is not None or quantize_filter is not None):
        raise InvalidValueError(
            "a block and a choice of tensors are options of quantizing; say how many bits are wanted"
        )
    reading = {"key": key, "remap": remap, "filter": filter, "zero_copy": zero_copy, "storage_options": storage_options}
    saving = {
        "metadata": metadata,
        "overwrite": overwrite,
        "durable": durable,
        "format": format,
        "max_shard_size": max_shard_size,
        "progress": progress,
        "storage_options": storage_options,
    }
    target, store = _store.for_saving(path, saving), _store.for_source(source, reading)
    changes, warnings = target.convert(store, dtype, layout, kinds or {}, quantize, block, burn, quantize_filter)
    _store.warn(warnings, stacklevel=2)
    return [{"sources": sources, "name": name, "steps": steps} for sources, name, steps in changes]
