"""`from_pretrained`: the libraries build their models and decide what goes where, and we supply the tensors.

`request` holds the arguments, `source` and `files` find the checkpoint, and `weights` reads it. There is a module for
each kind of class, which is imported only with its library.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import torch

from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood.torch._from_pretrained.request import Request, library_of, torch_dtype
from fatwood.torch._from_pretrained.source import HUB_OPTIONS, Source

if TYPE_CHECKING:
    from fatwood._typing import DTypeLike, Path

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential", "disk")


def from_pretrained(
    cls: type[Any],
    source: Path,
    *model_args: Any,
    device: torch.device | str | int | None = None,
    dtype: DTypeLike | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    revision: str | None = None,
    verify: bool | None = None,
    **options: Any,
) -> Any:
    """`cls.from_pretrained(source, *model_args, **options)`, with the weights mapped or read straight onto `device`.

    `cls` is a model of transformers or diffusers, a pipeline of diffusers, or an Auto class of either. `source` is a
    folder, a repository's id or an `hf://` URL, and its weights may also be Burnpack. Checksums are checked before the
    call returns, unless `verify` is False.

    The library itself loads what is quantized, has an adapter or code of its own, or is spread over several devices.
    A warning then says so.
    """
    library = library_of(cls)
    if library is None or not hasattr(cls, "from_pretrained"):
        raise InvalidTypeError(
            f"expected a class of transformers or diffusers, not {cls!r}; load_model fills any other module"
        )
    if model_args and library == "diffusers":
        raise InvalidTypeError(f"{cls.__name__} is a class of diffusers, which takes only keywords after the source")
    if os.path.isfile(source):
        raise InvalidValueError(
            f"{os.fsdecode(source)} is a file; pass the folder that holds it and the model's config"
        )
    old_spelling = options.pop("torch_dtype", None)
    dtype = torch_dtype(old_spelling if dtype is None else dtype)
    target = _device(device, options)
    hub_options = {name: value for name in HUB_OPTIONS if (value := options.pop(name, None)) is not None}
    if revision == "main" and os.path.isdir(source):  # Scripts pass this default whatever the source is.
        revision = None
    found = Source(os.fsdecode(source), revision, hub_options)
    found = found.inside(subfolder) if subfolder else found
    request = Request(found, target, dtype, variant or None, verify, options, model_args)

    if library == "diffusers":
        from fatwood.torch._from_pretrained.diffusers_classes import load
    else:
        from fatwood.torch._from_pretrained.transformers_models import load
    if torch.get_default_device().type == "cpu":
        return load(cls, request)
    # `target` stands for the default device, for which the libraries would need accelerate.
    with torch.device("cpu"):
        return load(cls, request)


def _device(device: object, options: dict[str, Any]) -> torch.device:
    """The one device to load to. A `device_map` that names only one is taken out of `options`."""
    placement = options.get("device_map")
    if placement is not None and device is not None:
        raise InvalidValueError("device= and device_map= both say where the model goes; leave one out")
    if isinstance(placement, dict) and list(placement) == [""]:
        placement = placement[""]
    if not isinstance(placement, dict | None) and placement not in _STRATEGIES:
        # Transformers gives each process of a job its own GPU.
        device = f"cuda:{os.environ['LOCAL_RANK']}" if placement == "cuda" and "LOCAL_RANK" in os.environ else placement
        del options["device_map"]
    if device is None:
        return torch.get_default_device()
    # A tensor shows that the device exists, and has the index of the current one, which other threads would not see.
    return torch.empty(0, device=f"cuda:{device}" if isinstance(device, int) else str(device)).device
