"""The arguments of one load, and the way to leave it to the library."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import torch

from fatwood import _store
from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood.torch._from_pretrained.source import Source

PIPELINE_INDEX = "model_index.json"

# The libraries' options for ways of loading that we do not have.
_LEFT_TO_THE_LIBRARY = (
    "adapter_kwargs", "custom_pipeline", "device_map", "device_mesh", "distributed_config", "force_download",
    "gguf_file", "load_connected_pipeline", "parallel_config", "proxies", "quantization_config", "state_dict",
    "tp_plan", "tp_size", "use_flashpack", "use_onnx",
)  # fmt: skip
# Those that matter only there, or that we follow as we read.
_ABOUT_READING = (
    "disable_mmap", "low_cpu_mem_usage", "max_memory", "offload_buffers", "offload_folder", "offload_state_dict",
    "trust_remote_code", "use_safetensors", "weights_only",
)  # fmt: skip


@dataclass(frozen=True)
class Request:
    source: Source
    device: torch.device
    dtype: Any
    """A torch dtype, a dict of them, or None for the library's default."""
    variant: str | None = None
    verify: bool | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The caller's other keywords, which are the library's."""
    model_args: tuple[Any, ...] = ()
    """What transformers passes to the model's constructor after the config."""

    def reading_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in _ABOUT_READING}

    def other_options(self) -> dict[str, Any]:
        """The options that are not about how the weights are read."""
        return {
            name: value for name, value in self.options.items() if name not in _LEFT_TO_THE_LIBRARY + _ABOUT_READING
        }

    def obstacle(self, config: Mapping[str, Any]) -> str | None:
        """Why only the library can do this load, if so. `config` is the content of the model's file."""
        for name in _LEFT_TO_THE_LIBRARY:
            if self.options.get(name) not in (None, False, {}):
                return f"{name}= is given"
        if _is_quantized(config):
            return "it is quantized"
        has_code = "auto_map" in config or self.source.has("custom_generate/generate.py")
        return "it comes with code of its own" if has_code and self.options.get("trust_remote_code") else None

    def hand_over(self, cls: Any, reason: str, **options: Any) -> Any:
        """The result of the library's own `from_pretrained`."""
        only = f"only {cls.__name__}.from_pretrained itself can load {self.source.name}, since {reason}"
        if self.verify:
            raise InvalidValueError(f"{only}, and it checks nothing; leave verify= out, and call fatwood.verify")
        address, options = self.source.address, {**self.source.unpinned_options(), **self.options, **options}
        # Diffusers would ignore the subfolder, and load the pipeline above it.
        if is_pipeline(cls) and (subfolder := options.pop("subfolder", None)):
            if not os.path.isdir(address):
                raise InvalidValueError(f"{only}, and it takes no subfolder of a repository; download that first")
            address = os.path.join(address, subfolder)
        options |= {
            name: value for name, value in ((_dtype_keyword(cls), self.dtype), ("variant", self.variant)) if value
        }
        is_placed = options.get("device_map") is not None
        # Some quantized models cannot be moved afterwards.
        if not is_placed and self.device.type != "cpu" and not is_pipeline(cls) and find_spec("accelerate"):
            options["device_map"], is_placed = self.device, True
        result = cls.from_pretrained(address, *self.model_args, **options)
        _store.warn_caller(f"{self.source.name} was loaded by {cls.__name__}.from_pretrained itself, since {reason}")
        if not is_placed:
            self.move(result[0] if isinstance(result, tuple) else result)
        return result

    def move(self, model: Any) -> None:
        """Moves what the library has made on the CPU, such as buffers and new heads."""
        if self.device.type != "cpu":
            model.to(self.device)


def _dtype_keyword(cls: Any) -> str:
    """Older releases ignore `dtype=` in silence, and newer ones warn of `torch_dtype=`."""
    library = library_of(cls)
    version = tuple(map(int, sys.modules[str(library)].__version__.split(".")[:2]))
    return "dtype" if version >= ((0, 43) if library == "diffusers" else (4, 56)) else "torch_dtype"


def library_of(cls: Any) -> str | None:
    """Which of the two libraries `cls` or one of its bases belongs to."""
    packages = {base.__module__.partition(".")[0] for base in getattr(cls, "__mro__", ())}
    return next((library for library in ("diffusers", "transformers") if library in packages), None)


def is_pipeline(cls: Any) -> bool:
    # Diffusers' `AutoModel` changes its `config_name` as it loads.
    return getattr(cls, "config_name", None) == PIPELINE_INDEX and cls.__name__ != "AutoModel"


def _is_quantized(config: Mapping[str, Any]) -> bool:
    parts = (part for part in config.values() if isinstance(part, dict))
    return bool(config.get("quantization_config")) or any(map(_is_quantized, parts))


def torch_dtype(dtype: Any) -> Any:
    """Torch's dtype for any spelling of one, also within a dict. "auto" becomes None."""
    if isinstance(dtype, Mapping):
        return {name: torch_dtype(one) for name, one in dtype.items()}
    if dtype is None or dtype == "auto":
        return None
    found = getattr(torch, str(getattr(dtype, "__name__", dtype)).removeprefix("torch."), None)
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise InvalidTypeError(f"dtype= is a floating-point dtype, such as torch.bfloat16, not {dtype!r}")
    return found
