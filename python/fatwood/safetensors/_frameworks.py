"""How the tensors of an open file reach each framework and device."""

from __future__ import annotations

from importlib import import_module

from fatwood import _native
from fatwood._errors import CudaOutOfMemoryError
from fatwood.cuda._pipeline import has_pipeline
from fatwood.safetensors._errors import SafetensorError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FRAMEWORKS = {
    "pt": "pytorch", "torch": "pytorch", "pytorch": "pytorch", "np": "numpy", "numpy": "numpy", "tf": "tensorflow",
    "tensorflow": "tensorflow", "jax": "flax", "flax": "flax", "mlx": "mlx", "paddle": "paddle",
}  # fmt: skip
_ACCELERATORS = ("cuda", "musa", "npu", "xpu", "xla", "mlu", "hpu")
# The module and the function that copy a NumPy array.
_CONSTRUCTORS = {
    "tensorflow": ("tensorflow", "convert_to_tensor"),
    "flax": ("jax.numpy", "array"),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}


class Target:
    """Tensors that stay where they were read, in the form that `convert` gives them."""

    def __init__(self, convert: Callable[[_native.Tensor], Any], *, shares: bool = False, copies: bool = False) -> None:
        self.convert = convert
        self.shares = shares
        """Whether the tensors may be views of the file."""
        self.copies = copies
        """Whether `convert` copies, so that reading all tensors first would hold them twice."""
        self.gpu: str | None = None

    def one(self, read: Callable[..., _native.Tensor | None], *arguments: object) -> Any:
        tensor = read(*arguments)
        return None if tensor is None else self.convert(tensor)

    def all(self, file: _native.SafetensorsFile) -> dict[str, Any]:
        if self.copies:
            return {name: self.convert(file.tensor(name)) for name in file.offset_keys()}
        return {name: self.convert(tensor) for name, tensor in file.tensors().items()}


class CudaTarget(Target):
    """Torch's tensors on a GPU: filled by our pipeline, in memory from torch's allocator."""

    def __init__(self, gpu: str) -> None:
        from fatwood.torch._allocator import Allocator

        self._allocator = Allocator()
        super().__init__(self._allocator.to_torch)
        self.gpu = gpu

    def one(self, read: Callable[..., _native.Tensor | None], *arguments: object) -> Any:
        return self._run(lambda: Target.one(self, read, *arguments))

    def all(self, file: _native.SafetensorsFile) -> dict[str, Any]:
        return dict(self._run(lambda: Target.all(self, file)))

    def _run(self, work: Callable[[], Any]) -> Any:
        try:
            return self._allocator.run(work)
        except CudaOutOfMemoryError as error:
            raise import_module("torch").cuda.OutOfMemoryError(str(error)) from None


def framework_named(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a framework is named by a string, not by {type(name).__name__}")
    if name not in _FRAMEWORKS:
        raise SafetensorError(f"framework {name} is invalid; use one of {', '.join(_FRAMEWORKS)}")
    return _FRAMEWORKS[name]


def target_for(framework: str, device: str | int | None) -> Target:
    device = _device(device)
    if framework == "pytorch":
        return _torch_target(device)
    if device != "cpu" and framework != "paddle":
        raise SafetensorError(f"Device {device} is not supported for framework {framework}")
    if framework == "numpy":
        return Target(_native.Tensor.numpy)
    module, function = _CONSTRUCTORS[framework]
    options = {"place": device.replace("cuda", "gpu") if isinstance(device, str) else device}
    options = options if framework == "paddle" else {}
    return Target(lambda tensor: getattr(import_module(module), function)(tensor.numpy(), **options), copies=True)


def torch_converter() -> Callable[[_native.Tensor], Any]:
    """`Tensor.torch` for plain tensors on the host. Passing torch a capsule spares most of its time."""
    import torch
    from torch.utils.dlpack import from_dlpack

    def convert(tensor: _native.Tensor | tuple[_native.Tensor, str, list[int]]) -> Any:
        if not isinstance(tensor, tuple):
            return from_dlpack(tensor.__dlpack__())
        misaligned_bytes, dtype, shape = tensor
        return convert(misaligned_bytes).view(getattr(torch, dtype)).view(shape)

    return convert


def _torch_target(device: str | int) -> Target:
    convert = torch_converter()
    if device == "cpu":
        return Target(convert, shares=True)
    gpu = f"cuda:{device}" if isinstance(device, int) else device
    if has_pipeline(gpu.partition(":")[0]):
        return CudaTarget(gpu)
    return Target(lambda tensor: convert(tensor).to(device), copies=True)


def _device(device: object) -> str | int:
    """As in the official package, an accelerator without an index is the first, and not the current one."""
    if device is None or device == "cpu":
        return "cpu"
    if isinstance(device, str):
        kind, colon, index = device.partition(":")
        if device in ("mps", "mps:0"):
            return "mps"
        if kind in _ACCELERATORS and (index.isdecimal() or not colon):
            return f"{kind}:{int(index or 0)}"
    elif hasattr(device, "__index__") and device.__index__() >= 0:
        return int(device.__index__())
    raise SafetensorError(f'device {device!r} is invalid; give a string such as "cpu" or "cuda:0", or an index')
