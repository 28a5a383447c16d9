"""The models of transformers. Its `from_pretrained` takes a state dict, which it treats as it does a file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from transformers.integrations import is_deepspeed_zero3_enabled

from fatwood._errors import InvalidTypeError
from fatwood.torch._from_pretrained.files import choose_file, file_names
from fatwood.torch._from_pretrained.request import Request
from fatwood.torch._from_pretrained.source import Source
from fatwood.torch._from_pretrained.weights import Weights, top_level

# The options of `from_pretrained` that are not for the config.
_FOR_LOADING = (
    "allow_all_kernels", "fusion_config", "generation_config", "ignore_mismatched_sizes", "kernel_config",
    "kernels_mode", "key_mapping", "output_loading_info", "tqdm_class", "use_kernels",
)  # fmt: skip
_IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")
_LOOKUP_TABLE = re.compile(r"emb|\b(wte|wpe|shared)\b")


class LazyTensor:
    """Stands in a state dict, as a slice of safetensors does. Transformers takes `lazy[...].to(device, dtype)`.

    So it is read only if the model has a use for it, and at once in its final dtype.
    """

    def __init__(self, weights: Weights, name: str) -> None:
        self._weights, self._name = weights, name
        self.dtype, self.shape = weights.dtypes[name], torch.Size(weights.stored[name].shape)

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def to(self, device: object = None, dtype: torch.dtype | None = None, **_: object) -> torch.Tensor:
        """The device is ours to choose: transformers knows of none, since it needs accelerate for that."""
        dtype = device if isinstance(device, torch.dtype) else dtype
        return self._weights.take(self._name, dtype or self.dtype)

    def __getitem__(self, index: Any) -> Any:
        return self if index is ... else self.to()[index]

    def __getattr__(self, name: str) -> Any:
        """Any other use gets the tensor as it is stored."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.to(), name)


def load(cls: Any, request: Request) -> Any:
    source, is_auto = request.source, hasattr(cls, "_model_mapping")
    if not is_auto and not issubclass(cls, transformers.PreTrainedModel):
        raise InvalidTypeError(f"{cls.__name__} is no model, and has no weights; call its own from_pretrained")

    def hand_over(reason: str) -> Any:
        # Transformers would otherwise ask on the terminal whether to run the model's code.
        return request.hand_over(cls, reason, trust_remote_code=request.options.get("trust_remote_code") or False)

    if reason := request.obstacle(stored_config := source.json("config.json")):
        return hand_over(reason)
    if int(transformers.__version__.partition(".")[0]) < 5:
        return hand_over("transformers takes lazy tensors only from version 5 on")
    if is_deepspeed_zero3_enabled():
        return hand_over("DeepSpeed spreads it over several devices")
    if source.has("adapter_config.json"):
        return hand_over("it has an adapter")

    overrides = request.other_options()
    loading = {name: overrides.pop(name) for name in _FOR_LOADING if name in overrides}
    if request.device.type == "meta":
        loading.setdefault("use_kernels", False)  # Their choice fails for this device.
    config, unused = _config(cls, is_auto, source, overrides.pop("config", None), overrides)
    if getattr(config, "quantization_config", None):
        return hand_over("it is quantized")
    model_class, config = _choose_class(cls, config) if is_auto else (cls, config)
    if model_class is None or _has_own_loading(model_class, config):
        return hand_over("its class has its own way to load")
    file = _weights_file(request, config)
    if file is None:
        return hand_over("it has no file of weights under a usual name")

    weights = Weights(request, file)
    names, dtype = list(weights.stored), request.dtype
    if dtype is None and config.dtype is None:
        names, dtype = _dtype_from_file(source, file, names)
    usual = _usual_dtype(dtype or config.dtype, weights, names)
    implementations = {name: overrides[name] for name in _IMPLEMENTATIONS if name in overrides and not is_auto}
    # Under another type of config, the model is only a part of what the file has.
    is_whole = config.model_type == stored_config.get("model_type")
    likely = _likely_used(model_class, config, weights) if is_whole else {}
    with weights.reading_ahead(usual, _kept_in_float32(model_class, usual), likely):
        state = {name: LazyTensor(weights, name) for name in names}
        options = loading | unused | implementations
        result = model_class.from_pretrained(
            None, *request.model_args, config=config, state_dict=state, dtype=dtype, **options
        )
    model = result[0] if isinstance(result, tuple) else result
    weights.untie(model)
    request.move(model)
    _restore_name(model, source.address)
    if model.can_generate() and loading.get("generation_config") is None:
        shared = {name: value for name, value in overrides.items() if name not in _IMPLEMENTATIONS}
        _load_generation_config(model, source, unused if is_auto else shared)
    return result


def _config(cls: Any, is_auto: bool, source: Source, given: Any, overrides: Mapping[str, Any]) -> tuple[Any, Any]:
    """The config, and the keywords that it has no use for, which are for the model's constructor."""
    if isinstance(given, transformers.PreTrainedConfig):
        return given, dict(overrides)
    path, options = (source.folder_with("config.json"), {}) if given is None else (given, source.unpinned_options())
    if is_auto:
        options = {**options, "trust_remote_code": False}
    config_class = transformers.AutoConfig if is_auto else cls.config_class
    config, unused = config_class.from_pretrained(path, return_unused_kwargs=True, **options, **overrides)
    return config, {name: value for name, value in unused.items() if name in overrides}


def _choose_class(auto: Any, config: Any) -> tuple[Any, Any]:
    """The class that an Auto class stands for, which it cannot pass a state dict to; and that class's config."""
    # A backbone may be one of timm's.
    found = None if "Backbone" in auto.__name__ else auto._model_mapping.get(type(config), None)
    if isinstance(found, tuple | list):
        by_name = {one.__name__: one for one in found}
        found = next((by_name[name] for name in config.architectures or () if name in by_name), found[0])
    is_for_text = found is not None and found.config_class is config.sub_configs.get("text_config", False)
    return found, config.get_text_config() if is_for_text else config


def _has_own_loading(cls: Any, config: Any) -> bool:
    """Whether the class may read further files, for which it must be told the source."""
    is_usual = cls.from_pretrained.__func__ is transformers.PreTrainedModel.from_pretrained.__func__
    return not is_usual or bool(getattr(config, "extra_files", ()))


def _weights_file(request: Request, config: Any) -> str | None:
    if name := getattr(config, "transformers_weights", None):
        return str(name) if name in request.source.files() else None
    safetensors = file_names("model", "safetensors", request.variant)
    return choose_file(request, safetensors, file_names("pytorch_model", "bin", request.variant))


def _dtype_from_file(source: Source, file: str, names: list[str]) -> tuple[list[str], str | None]:
    """Transformers takes the dtype from an index, or else from the first tensor: so, the names as it would see them."""
    index = source.json(file) if file.endswith(".json") else {}
    shards = index.get("weight_map", {})
    ordered = sorted(sorted(names) if "safetensors" in file else names, key=lambda name: shards.get(name, ""))
    return ordered, index.get("metadata", {}).get("dtype")


def _usual_dtype(dtype: Any, weights: Weights, names: list[str]) -> torch.dtype:
    """What most tensors will be asked for as. A wrong guess only costs time."""
    dtype = dtype.get("") if isinstance(dtype, dict) else dtype
    stored = (one for one in map(weights.dtypes.__getitem__, names) if one.is_floating_point)
    return (getattr(torch, dtype) if isinstance(dtype, str) else dtype) or next(stored, torch.float32)


def _kept_in_float32(cls: Any, dtype: torch.dtype) -> list[str]:
    names = {
        torch.float16: ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"),
        torch.bfloat16: ("_keep_in_fp32_modules_strict",),
    }
    return [module for name in names.get(dtype, ()) for module in getattr(cls, name, None) or ()]


def _likely_used(cls: Any, config: Any, weights: Weights) -> dict[str, bool]:
    """The names that the model probably has, and for each whether a forward pass reads all of it."""
    ignored = "|".join(cls._keys_to_ignore_on_load_unexpected or ())
    names = [name for name in weights.stored if not (ignored and re.search(ignored, name))]
    if names and cls.__name__ not in (config.architectures or ()):
        # The largest top-level module is the body, and the others are often another class's heads.
        sizes = Counter[str]()
        for name in names:
            sizes[top_level(name)] += weights.stored[name].data_len
        largest = max(sizes, key=sizes.__getitem__)
        names = [name for name in names if top_level(name) == largest]
    # Few rows of a table are read, unless the output layer is tied to it.
    ties = cls._tied_weights_keys if getattr(config, "tie_word_embeddings", False) else None
    tied = list(ties.values()) if isinstance(ties, dict) else []
    return {name: not _LOOKUP_TABLE.search(name) or any(one.endswith(name) for one in tied) for name in names}


def _restore_name(model: Any, name: str) -> None:
    """Transformers has recorded the source as "None"."""
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            for owner in (module, module.config):
                if owner.name_or_path == "None":
                    owner.name_or_path = name


def _load_generation_config(model: Any, source: Source, overrides: Mapping[str, Any]) -> None:
    if source.has("generation_config.json"):
        folder = source.folder_with("generation_config.json")
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder, **overrides)
    elif source.has("config.json"):  # Older models keep these settings there.
        model.generation_config = transformers.GenerationConfig.from_model_config(source.json("config.json"))
